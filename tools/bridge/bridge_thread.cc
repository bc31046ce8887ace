// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bridge/bridge_thread.h"

#include <cstdio>
#include <cstdlib>

namespace rp::cli {

BridgeThread::BridgeThread(const Arguments& arguments, const Bridge& first, const Listener* listener)
{
    rp_callback* stop = [](void* flag) { *static_cast<bool*>(flag) = true; };
    rp_task_init(&stop_, stop, &is_stopping_);
    std::future<Bridge*> started = started_.get_future();
    try {
        thread_ = std::jthread{[&, listener] { run(arguments, first, listener); }};
    } catch (const std::system_error& error) {
        throw Failure{rp_status_name(RP_E_NO_RESOURCES), std::string{"cannot start a thread: "} + error.what()};
    }
    bridge_ = started.get();
}

BridgeThread::~BridgeThread()
{
    rp_loop_post(bridge_->loop, &stop_);
}

void BridgeThread::run(const Arguments& arguments, const Bridge& first, const Listener* listener)
try {
    const Loop loop{arguments, Loop::TurnedBy::this_thread};
    Bridge bridge{loop, first.settings, first.clients};
    std::unique_ptr<Listener> joined;
    if (const rp_status status = listener != nullptr ? listener->join(bridge, joined) : RP_OK; status != RP_OK)
        throw loop.failure(status, "cannot listen on another thread");
    started_.set_value(&bridge);
    try {
        bridge.reactor.run_until([this] { return is_stopping_; });
    } catch (const std::bad_alloc&) {
        // The other threads still use this Bridge, so it cannot be unwound.
        std::fputs("rdmaport: out of memory\n", stderr);
        std::_Exit(1);
    }
} catch (...) {
    started_.set_exception(std::current_exception());
}

} // namespace rp::cli
