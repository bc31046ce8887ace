// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bridge/bridge.h"

#include "tools/parse.h"

namespace rp::cli {

namespace {

constexpr uint64_t linger_ns = 60 * RP_SECOND;
constexpr uint64_t log_period_ns = 10 * RP_SECOND;
constexpr unsigned max_lines_in_period = 10;

} // namespace

Session::Session(Bridge& bridge, const rp_addr& client) : bridge_{bridge}, client_{client}
{
    rp_callback* give_up = [](void* self) { static_cast<Session*>(self)->fail("gave up on unanswered requests"); };
    rp_callback* destroy = [](void* self) {
        const Session& session = *static_cast<Session*>(self);
        session.bridge_.sessions_.erase(session.place_);
    };
    rp_timer_init(&timer_, give_up, this);
    rp_task_init(&leaving_, destroy, this);
}

Session::~Session()
{
    rp_timer_stop(bridge_.loop, &timer_);
    rp_task_cancel(bridge_.loop, &leaving_);
}

void Session::log(const std::string& problem) const
{
    bridge_.log(client_, problem);
}

void Session::fail(const std::string& problem)
{
    if (!problem.empty())
        log(problem);
    close();
}

void Session::linger()
{
    if (!std::exchange(lingering_, true))
        rp_timer_start(bridge_.loop, &timer_, linger_ns);
}

void Session::leave()
{
    rp_loop_post(bridge_.loop, &leaving_);
}

Bridge::~Bridge()
{
    close_sessions();
    loop.run_until([this] { return sessions_.empty(); });
}

void Bridge::close_sessions()
{
    for (const auto& session : sessions_)
        session->close();
}

bool Bridge::admits(const rp_addr& client)
{
    if (!settings.allowed.contain(client))
        log(client, "refused: not within --allow");
    else if (sessions_.size() >= settings.max_clients)
        log(client, "refused: --max-clients has been reached");
    else
        return true;
    return false;
}

void Bridge::log(const rp_addr& client, const std::string& problem)
{
    if (const uint64_t period = rp_now_ns(loop) / log_period_ns; period != std::exchange(log_period_, period))
        log_lines_ = 0;
    if (++log_lines_ <= max_lines_in_period)
        print_diagnostic("rdmaport: client " + format_address(client) + ": " + problem);
    else if (log_lines_ == max_lines_in_period + 1)
        print_diagnostic("rdmaport: further problems are not shown for a few seconds");
}

} // namespace rp::cli
