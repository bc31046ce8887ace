// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A loop's environment in a simulation. Its turns and its workers' calls are events, and callers enter it as
// they do a background loop.
#pragma once

#include "soft/sim/world.h"

struct os_worker {
    rp_callback* run;
    void* context;
    bool is_kicked = false;
    bool is_running = false;
};

namespace rp::sim {

struct Env : os_env, Pinned {
    explicit Env(Host& owner);

    rp_status create_loop();
    bool can_run() const;
    void wake();
    // Makes up for the turns and calls that a freeze or a preemption has dropped.
    void resume();
    void turn_by(uint64_t deadline_ns);
    void wait(uint64_t deadline_ns);
    void kick(os_worker& worker);

    Host& host;
    rp_loop* loop = nullptr; // null once it is destroyed
    uint64_t last_own_allocation = 0;
    std::list<os_worker> workers;

private:
    void turn();
    void schedule(os_worker& worker);

    bool is_woken_ = false;
    bool is_awaited_ = false; // the application is inside rp_loop_run, and will do the next turn itself
    bool is_due_ = false;
    bool has_missed_turn_ = false;
    uint64_t alarm_ns_ = RP_FOREVER;
};

inline Env& env_of(const os_instance& instance)
{
    return *static_cast<Env*>(core_loop_env(instance.loop));
}

} // namespace rp::sim
