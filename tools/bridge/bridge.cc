// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bridge/bridge.h"

#include "tools/common/parse.h"

#include <algorithm>
#include <malloc.h>

namespace rp::cli {

namespace {

// A client that has just connected is about to speak.
constexpr uint64_t first_message_ns = 2 * RP_SECOND;
constexpr uint64_t log_period_ns = 10 * RP_SECOND;
constexpr unsigned max_lines_in_period = 10;
constexpr unsigned trims_after_a_session = 8;

using Host = std::array<uint8_t, sizeof(rp_addr::ip)>;

} // namespace

Bridge::Bridge(const Loop& rdma, Settings chosen)
    : loop{rdma}, reactor{rdma}, settings{std::move(chosen)}, trim_timer_{rdma, method<&Bridge::trim_heap>, this}
{
}

Bridge::~Bridge()
{
    abort_sessions();
    loop.run_until([this] { return sessions_.empty(); });
}

void Bridge::abort_sessions()
{
    for (const auto& session : sessions_)
        session->abort("");
}

size_t Bridge::count(Session::Standing standing) const
{
    return std::ranges::count(sessions_, standing, &Session::standing);
}

bool Bridge::admits(const rp_addr& client)
{
    using enum Session::Standing;
    if (!settings.allowed.contain(client)) {
        log(client, "refused: not within --allow");
        return false;
    }
    if (sessions_.size() < settings.max_clients)
        return true;
    const size_t present = count(silent) + count(active);
    if (present >= settings.max_clients) {
        if (evict(silent, first_message_ns, "dropped: it has sent nothing, and --max-clients has been reached"))
            return true;
        log(client, "refused: --max-clients has been reached");
        return false;
    }
    if (present + count(departed) >= max_sessions())
        evict(departed, 0, "dropped with what it left unanswered or unread, since --max-clients has been reached");
    return true;
}

// The oldest session of the host that has most of them, so that one host's churn costs only itself.
bool Bridge::evict(Session::Standing standing, uint64_t min_age_ns, const std::string& problem)
{
    struct Share {
        Session* oldest;
        size_t sessions;
    };
    const uint64_t now_ns = rp_now_ns(loop);
    std::map<Host, Share> shares;
    Share largest{};
    for (const auto& session : sessions_) {
        if (session->standing() != standing || now_ns - session->since_ns() < min_age_ns)
            continue;
        Share& share = shares.try_emplace(std::to_array(session->client().ip), Share{session.get(), 0}).first->second;
        if (++share.sessions > largest.sessions)
            largest = share;
    }
    if (largest.oldest != nullptr)
        largest.oldest->abort(problem);
    return largest.oldest != nullptr;
}

void Bridge::remove(const Session& session)
{
    sessions_.remove_if([&](const auto& other) { return other.get() == &session; });
    if (std::exchange(trims_left_, trims_after_a_session) == 0)
        trim_timer_.start(RP_SECOND);
}

// glibc keeps freed memory that lies below any block in use. The library frees its idle buffers only after a while.
void Bridge::trim_heap()
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    if (--trims_left_ != 0)
        trim_timer_.start(RP_SECOND);
}

void Bridge::log(const rp_addr& client, const std::string& problem)
{
    if (const uint64_t period = rp_now_ns(loop) / log_period_ns; period != std::exchange(log_period_, period))
        log_lines_.clear();
    if (const unsigned lines = ++log_lines_[problem]; lines <= max_lines_in_period)
        print_diagnostic("rdmaport: client " + format_address(client) + ": " + problem +
                         (lines == max_lines_in_period ? " (more of these are not shown for a few seconds)" : ""));
}

} // namespace rp::cli
