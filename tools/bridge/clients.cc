// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bridge/clients.h"

#include "rdmaport/os.h"
#include "tools/common/output.h"
#include "tools/common/parse.h"

#include <algorithm>
#include <utility>

namespace rp::cli {

namespace {

// A client that has just connected is about to speak.
constexpr uint64_t first_message_ns = 2 * RP_SECOND;
constexpr uint64_t descriptors_per_session = 2;
constexpr uint64_t log_period_ns = 10 * RP_SECOND;
constexpr unsigned max_lines_in_period = 10;

using Host = std::array<uint8_t, sizeof(rp_addr::ip)>;

bool stands(const Place& place, std::initializer_list<Place::Standing> standings)
{
    return place.evicted_for.empty() && std::ranges::count(standings, place.standing.load()) != 0;
}

} // namespace

Clients::Clients(Networks allowed, uint32_t max_clients, uint64_t descriptors)
    : allowed_{std::move(allowed)}, max_clients_{max_clients}
{
    while (max_clients_ > 1 && descriptors_per_session * max_sessions() > descriptors)
        --max_clients_;
    if (max_clients_ != max_clients)
        limit_ = format("there are descriptors for only %u clients; raise the limit with ulimit -n", max_clients_);
}

bool Clients::admit(const rp_addr& client, Place* place)
{
    if (!allowed_.contain(client)) {
        log(client, "refused: not within --allow");
        return false;
    }
    const std::lock_guard lock{places_mutex_};
    const bool has_room = make_room();
    if (!has_room)
        log(client, "refused: " + limit_);
    else if (place != nullptr)
        places_.push_back(place);
    return has_room;
}

bool Clients::make_room_at_server()
{
    const std::lock_guard lock{places_mutex_};
    return evict({Place::Standing::stuck}, 0,
                 "dropped with what it left unanswered or unsent, since the server has no place for another client");
}

void Clients::remove(Place& place)
{
    const std::lock_guard lock{places_mutex_};
    places_.remove(&place);
}

size_t Clients::count(Standings standings) const
{
    return std::ranges::count_if(places_, [&](const Place* place) { return stands(*place, standings); });
}

bool Clients::make_room()
{
    using enum Place::Standing;
    if (places_.size() < max_clients_)
        return true;
    const size_t present = count({silent, active});
    if (present >= max_clients_ &&
        !evict({silent}, first_message_ns, "dropped: it has sent no whole message, and " + limit_))
        return false;
    if (count({silent, active, stuck, departed}) >= max_sessions())
        evict({stuck, departed}, 0, "dropped with what it left unanswered or unread, since " + limit_);
    return true;
}

// The oldest session of the host that has most of them, so that one host's churn costs only itself.
bool Clients::evict(Standings standings, uint64_t min_age_ns, const std::string& problem)
{
    struct Share {
        Place* oldest;
        size_t sessions;
    };
    const uint64_t now_ns = rp_clock_ns();
    std::map<Host, Share> shares;
    Share largest{};
    for (Place* place : places_) {
        if (!stands(*place, standings) || now_ns - place->since_ns < min_age_ns)
            continue;
        Share& share = shares.try_emplace(std::to_array(place->client.ip), Share{place, 0}).first->second;
        if (++share.sessions > largest.sessions)
            largest = share;
    }
    if (largest.oldest == nullptr)
        return false;
    largest.oldest->evicted_for = problem;
    largest.oldest->post_eviction();
    return true;
}

void Clients::log(const rp_addr& client, const std::string& problem)
{
    const std::lock_guard lock{log_mutex_};
    if (const uint64_t period = rp_clock_ns() / log_period_ns; period != std::exchange(log_period_, period))
        log_lines_.clear();
    if (const unsigned lines = ++log_lines_[problem]; lines <= max_lines_in_period)
        log_line("rdmaport: client " + format_address(client) + ": " + problem +
                 (lines == max_lines_in_period ? " (more of these are not shown for a few seconds)" : ""));
}

} // namespace rp::cli
