// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bridge/bridge.h"

#include <malloc.h>

namespace rp::cli {

static constexpr unsigned trims_after_a_session = 8;

Bridge::Bridge(const Loop& rdma, const Settings& chosen, Clients& everyone)
    : SessionOwner{rdma, chosen, everyone}, reactor{rdma}, trim_timer_{rdma, method<&Bridge::trim_heap>, this}
{
}

// NOLINTNEXTLINE(bugprone-exception-escape): only for lack of memory, which ends the command anyway
Bridge::~Bridge()
{
    is_closing_ = true;
    abort_sessions();
    loop.run_until([this] { return sessions_.empty(); });
}

void Bridge::abort_sessions()
{
    for (const auto& session : sessions_)
        session->abort("");
}

void Bridge::remove(Session& session)
{
    clients.remove(session.place);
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

} // namespace rp::cli
