// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The fixture of the OS suite: a loop, some work queues that serve as threads, and flags to meet at.
// A case runs on the caller's thread, where it may sleep, and outwaits whatever refers to its stack.
#pragma once

#include "rdmaport/os.h"
#include "tests/contract/suite.h"

namespace rp::contract {

class Bench : public Verdict, Pinned {
public:
    static constexpr uint32_t max_threads = 8;

    static void run(void (*body)(Bench&), uint32_t threads, const contract_config& config, contract_result& result);

    // Calls `body` on a thread. It must live until join().
    template <class Body>
    void spawn(uint32_t thread, Body& body)
    {
        prepare(works_[thread], body);
        check(rp_work_queue(queues[thread], &works_[thread], 0), "an idle item can be queued");
    }
    void join();

    template <class Body>
    void on_loop(Body body, rp_loop* other = nullptr)
    {
        const auto call = [](void* context) {
            (*static_cast<Body*>(context))();
            return RP_OK;
        };
        check_status(RP_OK, rp_loop_call(other != nullptr ? other : loop, call, &body), "rp_loop_call");
    }

    template <class Body>
    static void prepare(rp_work& work, Body& body)
    {
        rp_work_init(&work, invoke<Body>, &body);
    }

    template <class Body>
    static void prepare(rp_task& task, Body& body)
    {
        rp_task_init(&task, invoke<Body>, &body);
    }

    template <class Body>
    static void prepare(rp_timer& timer, Body& body)
    {
        rp_timer_init(&timer, invoke<Body>, &body);
    }

    // Counts that any thread may raise, read or wait for. A wait that outlasts the patience fails the case.
    void raise(uint32_t& count);
    uint32_t read(const uint32_t& count);
    void wait_for(const uint32_t& count, uint32_t value, Place place = {});
    void sleep(uint64_t duration_ns);

    uint64_t deadline_ns() const { return deadline_ns_; }

    static uint64_t counter(const rp_loop* loop, const char* name);
    // Repeats `attempt` until it has entered the loop.
    template <class Attempt>
    void until_entered(Attempt attempt)
    {
        for (; open(); sleep(RP_MILLISECOND)) {
            const uint64_t before = counter(loop, "loop_entries");
            attempt();
            if (counter(loop, "loop_entries") != before)
                return;
            check(rp_clock_ns() < deadline_ns_, "a caller enters an idle loop");
        }
    }

    const contract_config* config = nullptr;
    rp_loop* loop = nullptr;
    rp_mutex* mutex = nullptr;
    rp_cond* cond = nullptr;
    rp_workqueue* queues[max_threads] = {};

private:
    template <class Body>
    static void invoke(void* body)
    {
        (*static_cast<Body*>(body))();
    }

    bool set_up(uint32_t threads);
    void tear_down();

    uint64_t deadline_ns_ = 0;
    rp_work works_[max_threads] = {};
};

template <void (*body)(Bench&), uint32_t threads = 0>
void on_bench(const contract_config& config, contract_result& result)
{
    static_assert(threads <= Bench::max_threads);
    Bench::run(body, threads, config, result);
}

} // namespace rp::contract
