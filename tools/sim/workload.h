// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a workload is, and what its trial does for it. Workloads use the public API alone.
// Both ends are in this process, so a receiver checks what it got against the sender's own record.
#pragma once

#include "core/util/callbacks.h"
#include "rdmaport/sim.h"
#include "tools/sim/trial.h"

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <vector>

// Fails the trial unless the condition holds, and is that condition.
#define VERIFY(condition, ...) ((condition) || (trial.fail(__VA_ARGS__), false))

namespace rp::trial {

class Trial;

struct Machine {
    void tick();
    void power(bool is_now_on);

    Trial& trial;
    uint32_t index;
    rp_sim_host* host = nullptr;
    rp_loop* loop = nullptr;
    rp_loop* second_loop = nullptr;
    bool is_on = true;
    rp_timer timer{};
    uint64_t idle_ns = 0; // the pause grows while there is nothing to do
};

class Workload : Pinned {
public:
    explicit Workload(Trial& owner) : trial{owner} {}
    virtual ~Workload() = default;

    // From time to time, and as soon as the host is up: opens what is missing, and answers what waits.
    virtual void tend(Machine& machine) = 0;
    // Does one thing of the seed's choice. False if there was nothing to do.
    virtual bool act(Machine& machine) = 0;
    // Closes everything on the host.
    virtual void halt(Machine& machine) = 0;
    // Null, or what has yet to happen although the faults have stopped.
    virtual const char* unfinished() const = 0;
    // Shows that new work succeeds, at the full depth that was agreed.
    virtual void prove_progress() = 0;
    // Requests that were accepted, and whose callback has not run.
    virtual size_t outstanding() const = 0;
    // A protocol may let a peer run into a key that has been withdrawn.
    virtual bool excuses_bad_key() const { return false; }

protected:
    Trial& trial;
};

std::unique_ptr<Workload> make_cm_workload(Trial& trial);
std::unique_ptr<Workload> make_datagram_workload(Trial& trial);
std::unique_ptr<Workload> make_rpc_workload(Trial& trial);
std::unique_ptr<Workload> make_rds_workload(Trial& trial);
std::unique_ptr<Workload> make_p9_workload(Trial& trial);

constexpr uint32_t max_pattern_bytes = 1200 << 10;

// Bytes that differ with `tag`. They come from one table, so that making and checking them costs a copy.
ConstBytes pattern(uint32_t tag, size_t bytes);
void fill(void* to, uint32_t tag, size_t bytes);
bool holds(const void* data, uint32_t tag, size_t bytes);

// The statuses with which the library may answer a failed allocation, registration or queue.
bool is_shortage_or_removal(rp_status status);

class Trial : Pinned {
public:
    explicit Trial(const Plan& plan);
    Outcome run();

    uint32_t below(size_t bound) { return static_cast<uint32_t>(rp_sim_random(sim_, bound)); }
    uint32_t between(uint32_t least, uint32_t most) { return least + below(most - least + 1); }
    bool one_in(uint32_t odds) { return below(odds) == 0; }
    uint64_t duration(uint64_t most_ns);
    // Mostly small, often next to `edge`, and now and then up to `most`.
    uint32_t size(uint32_t edge, uint32_t most);
    template <class Items>
    auto pick(const Items& items)
    {
        return *std::next(items.begin(), below(items.size()));
    }

    uint64_t now_ns() const;
    rp_addr address(uint32_t machine, uint16_t port) const;
    bool may_suffer(uint32_t faults) const { return (faults_ & faults) != 0; }
    // Nothing has gone wrong so far, and so nothing may fail.
    bool is_calm() const { return !may_suffer(RP_SIM_DELAY) && query().faults == 0; }
    bool is_healed() const { return is_healed_; }
    // From a callback: perhaps acts at once, as applications do.
    void react(Machine& machine);
    // Runs until `is_done`. False if that takes longer, or the trial has failed.
    bool await(uint64_t duration_ns, const std::function<bool()>& is_done);
    // Fails unless one of many attempts succeeds: connections that the faults have doomed may take a while to end.
    void insist(const char* goal, const std::function<bool()>& attempt);

    void note(const char* pattern, ...) __attribute__((format(printf, 2, 3)));
    void fail(const char* pattern, ...) __attribute__((format(printf, 2, 3)));
    void count_verified() { ++outcome_.verified; }

    std::vector<Machine> machines; // the first is the server, where there is one

private:
    friend Machine;

    void add_machines(const char* profile);
    bool act(Machine& machine);
    void recover();
    void take_down();
    void on_report(const rp_sim_report* report);
    rp_sim_info query() const;

    const Plan plan_;
    Outcome outcome_{};
    rp_sim* sim_ = nullptr;
    std::unique_ptr<Workload> workload_;
    rp_family family_;
    uint32_t faults_;
    uint32_t actions_left_;
    uint64_t pace_ns_;
    bool is_healed_ = false;
};

} // namespace rp::trial
