// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Where a loop sends the provider calls that may wait for a device.
//
// Jobs of one provider run one at a time in the order of submission, and their `done` callbacks follow on the loop in
// the same order. Everything above leans on that: a queue pair's creation simply queues behind its completion queue's.
// A task that `work` posted to the loop also runs before its `done`.
#pragma once

#include "core/util/containers.h"
#include "core/util/lock.h"
#include "os/provider.h"

#include <atomic>

namespace rp {

// Embedded in its owner, which it must not outlive. Free for the next submission once `done` starts.
struct Job : ListHook<> {
    rp_callback* work;
    rp_callback* done;
    void* context;
    rp_loop* loop;
    rp_task task;
};

class SlowCalls : Pinned {
public:
    explicit SlowCalls(rp_loop* loop) : loop_{loop} {}

    // Both sleep. Only a loop with a provider that sleeps needs them.
    [[nodiscard]] rp_status start();
    void stop();

    // On the loop; cannot fail. With a null `done`, `work` may free the job.
    void submit(const os_provider& provider, Job& job, rp_callback* work, rp_callback* done, void* context);
    bool idle() const { return unfinished_.load() == 0; }

private:
    static void run(Job& job);
    void run_waiting();

    rp_loop* loop_;
    os_worker* worker_ = nullptr;
    Monitor monitor_{"rp_slow_calls"};
    List<Job> waiting_;
    std::atomic<uint32_t> unfinished_{0};
};

} // namespace rp
