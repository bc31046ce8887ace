// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The simulator: hosts, their RDMA devices and a clock, in one thread. It stands in for both halves of the seam, so the
// shared code runs on it unchanged: env.cc is a loop's operating system, and provider.cc its RDMA stack.
//
// How it works. Everything that happens is an event: a loop's turn, a worker's call, a packet's arrival, a fault.
// Events run in the order of (time, creation), and one seeded generator draws every delay and fault. So a seed replays
// exactly, as long as nothing depends on the value of a pointer. A posted request becomes a Work (queues.h), which
// requester.cc sends and responder.cc delivers, with the checks of the device that profiles.cc describes. The device
// works on its own copy of memory (mapping.h), which shows who touched what they did not own; heap.h finds leaks.
//
// Who runs it. The caller of rp_sim_run, or of any call that waits on a simulated loop. A slow call and a preempted
// turn run further events inside themselves, which is how one thread shows the races of many.
//
// Who owns what. The simulation owns the hosts, and a host its loops, workers, queues and endpoints. All are kept until
// the simulation goes, so an event may name one that has ended. The core's os_* objects hold only a pointer to ours.
#pragma once

#include "core/util/objects.h"
#include "os/provider.h"
#include "rdmaport/sim.h"
#include "soft/sim/heap.h"
#include "soft/sim/random.h"

#include <array>
#include <functional>
#include <list>
#include <string>
#include <vector>

namespace rp::sim {

using Action = std::function<void()>;
using Host = rp_sim_host;

constexpr size_t fault_kinds = std::bit_width(uint32_t{RP_SIM_ALL_FAULTS});

// What takes time. The seed gives each its own speed, so that every race goes either way.
enum class Stage : uint8_t { wire, device, turn, worker, count };

std::string print(const char* pattern, ...) __attribute__((format(printf, 1, 2)));
std::string print_time(uint64_t time_ns);

} // namespace rp::sim

// Formats only if someone reads it, so the arguments must have no effects.
#define SIM_TRACE(world, ...) ((world).is_tracing() ? (world).trace(rp::sim::print(__VA_ARGS__)) : (void)0)

struct rp_sim : rp::Pinned {
    explicit rp_sim(const rp_sim_options& chosen);
    ~rp_sim();

    uint64_t now_ns() const { return info.now_ns; }
    void after(uint64_t delay_ns, rp::sim::Action action);
    // Runs the next event, unless there is none by `limit_ns`.
    bool step(uint64_t limit_ns);
    rp_status run(uint64_t duration_ns, bool (*is_done)(void*), void* context);
    bool is_in_event() const { return depth_ != 0; }
    void absorb(uint64_t value) { info.fingerprint = rp::sim::scramble(info.fingerprint + value); }

    bool is_tracing() const { return options_.trace != nullptr; }
    void trace(const std::string& line) const;
    void report(rp_sim_misuse misuse, rp::sim::Host& host, const rp_wr* wr, const std::string& text);
    bool has_logged_misuse() const { return options_.report == nullptr && info.misuses != 0; }

    void set_faults(uint32_t faults);
    bool draws(rp_sim_fault fault);

    rp::sim::Random random;
    rp_sim_info info{};
    os_provider provider;
    rp::sim::Heap heap;
    std::vector<std::unique_ptr<rp::sim::Host>> hosts;
    std::array<uint64_t, static_cast<size_t>(rp::sim::Stage::count)> longest_ns{};
    uint64_t stuck_at_ns = RP_FOREVER; // a wait that lasts until then will never end
    uint32_t last_number = 0;          // of devices, endpoints and keys

private:
    struct Event {
        uint64_t due_ns;
        uint64_t order;
        uint32_t slot; // in actions_

        bool operator<(const Event& other) const
        {
            return due_ns != other.due_ns ? due_ns > other.due_ns : order > other.order;
        }
    };

    const rp_sim_options options_;
    std::vector<Event> events_; // a heap, with the earliest on top
    std::vector<rp::sim::Action> actions_;
    std::vector<uint32_t> free_slots_;
    uint64_t events_made_ = 0;
    uint32_t depth_ = 0;
    std::array<uint64_t, rp::sim::fault_kinds> odds_{}; // one in this many; 0 for never
};
