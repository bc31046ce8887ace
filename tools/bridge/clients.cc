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
constexpr uint64_t log_period_ns = 10 * RP_SECOND;
constexpr unsigned max_lines_in_period = 10;

using Host = std::array<uint8_t, sizeof(rp_addr::ip)>;

bool stands(const Place& place, Place::Standing standing)
{
    return place.evicted_for == nullptr && place.standing == standing;
}

} // namespace

bool Clients::admit(const rp_addr& client, Place* place)
{
    const char* refusal = "refused: not within --allow";
    if (allowed_.contain(client)) {
        const std::lock_guard lock{places_mutex_};
        refusal = make_room();
        if (refusal == nullptr && place != nullptr)
            places_.push_back(place);
    }
    if (refusal != nullptr)
        log(client, refusal);
    return refusal == nullptr;
}

void Clients::remove(Place& place)
{
    const std::lock_guard lock{places_mutex_};
    places_.remove(&place);
}

size_t Clients::count(Place::Standing standing) const
{
    return std::ranges::count_if(places_, [&](const Place* place) { return stands(*place, standing); });
}

// Null, or why there is none.
const char* Clients::make_room()
{
    using enum Place::Standing;
    if (places_.size() < max_clients_)
        return nullptr;
    const size_t present = count(silent) + count(active);
    if (present >= max_clients_) {
        return evict(silent, first_message_ns, "dropped: it has sent nothing, and --max-clients has been reached")
                   ? nullptr
                   : "refused: --max-clients has been reached";
    }
    if (present + count(departed) >= max_sessions())
        evict(departed, 0, "dropped with what it left unanswered or unread, since --max-clients has been reached");
    return nullptr;
}

// The oldest session of the host that has most of them, so that one host's churn costs only itself.
bool Clients::evict(Place::Standing standing, uint64_t min_age_ns, const char* problem)
{
    struct Share {
        Place* oldest;
        size_t sessions;
    };
    const uint64_t now_ns = rp_clock_ns();
    std::map<Host, Share> shares;
    Share largest{};
    for (Place* place : places_) {
        if (!stands(*place, standing) || now_ns - place->since_ns < min_age_ns)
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
        print_diagnostic("rdmaport: client " + format_address(client) + ": " + problem +
                         (lines == max_lines_in_period ? " (more of these are not shown for a few seconds)" : ""));
}

} // namespace rp::cli
