// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "tools/bridge/bridge.h"

#include <future>
#include <thread>

namespace rp::cli {

// One more Bridge like `first`, on a thread of its own.
class BridgeThread : Pinned {
public:
    // Returns once it runs, and has joined `listener` if there is one. Throws a Failure otherwise.
    BridgeThread(const Arguments& arguments, const Bridge& first, const Listener* listener);
    ~BridgeThread();

    Bridge& bridge() const { return *bridge_; }

private:
    void run(const Arguments& arguments, const Bridge& first, const Listener* listener);

    std::promise<Bridge*> started_;
    Bridge* bridge_ = nullptr;
    rp_task stop_{};
    bool is_stopping_ = false;
    std::jthread thread_;
};

} // namespace rp::cli
