// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A simulated machine: its devices, its loops, and what it has on them. faults.cc has what befalls it.
#pragma once

#include "soft/sim/endpoint.h"
#include "soft/sim/env.h"
#include "soft/sim/profiles.h"

namespace rp::sim {

// A place for a device, with its addresses.
struct Nic {
    rp_addr address(uint32_t family, uint16_t port = 0) const;
    uint16_t lid() const;
    // On RoCE it follows the address family.
    void put_gid(uint32_t family, uint8_t gid[16]) const;
    bool reaches(const Nic& other) const;

    Host& host;
    uint8_t number;         // from 1
    uint64_t device_id = 0; // 0 while the place is empty
};

// For a report. `text` is empty, or a clause to append.
struct Culprit {
    const rp_wr* wr = nullptr;
    std::string text;
};

// Null if nothing has that address.
Nic* find_nic(rp_sim& sim, const rp_addr& addr);

} // namespace rp::sim

struct rp_sim_host : rp::Pinned {
    rp_sim_host(rp_sim& world, const rp::sim::Profile& device, const rp_sim_host_options& chosen);

    uint64_t draw_delay(rp::sim::Stage stage);
    void after(rp::sim::Stage stage, rp::sim::Action action) { sim.after(draw_delay(stage), std::move(action)); }
    // In a slow call: lets the rest of the world, this host's loops included, go on for a while.
    void take_time();
    // In a turn: now and then the CPU is taken away, while the devices, the workers and other hosts go on.
    void preempt();

    rp::sim::Nic* nic_with(uint64_t device_id);
    rp::sim::Endpoint& add_endpoint();
    uint64_t take_bus_addresses(const void* addr, size_t bytes);
    void orphan_mappings(const rp::sim::Block& block);
    rp::sim::Culprit find_user(const rp::sim::Mapping& mapping) const;
    void report_leak(const rp::sim::Env& env);

    // Counts one operation of the fault's kind, and says whether it fails.
    bool suffers(rp_sim_fault fault);
    // Counts one message of the endpoint, at which faults may strike. Scripts count only Sends.
    void count_message(rp::sim::Endpoint& sender, bool is_send);
    bool is_under(rp_sim_fault fault) const { return faults_[std::countr_zero<uint32_t>(fault)].is_on; }
    rp_status inject(rp_sim_fault fault, uint64_t nth, uint64_t duration_ns);
    void heal();
    void forget_power() { options_.power = nullptr; }

    rp_sim& sim;
    const rp::sim::Profile& profile;
    const uint8_t number; // from 1
    const std::string name;
    std::vector<rp::sim::Nic> nics; // fixed for life
    std::list<rp::sim::Env> envs;
    std::list<rp::sim::Endpoint> endpoints;
    std::list<rp::sim::Endpoint> closed_endpoints;
    std::list<rp::sim::CompletionQueue> completion_queues;
    std::list<rp::sim::ReceiveQueue> shared_queues;
    std::list<std::shared_ptr<rp::sim::Mapping>> mappings;
    std::vector<os_device*> open_devices;
    std::vector<os_device_watch*> watches;
    uint16_t last_port = 0;
    bool is_preempted = false; // in the middle of the library, so nothing else may enter it

private:
    struct FaultState {
        bool is_on = false;
        uint64_t number = 0;    // tells an end that is due from that of an earlier strike
        uint64_t countdown = 0; // scripted
        uint64_t duration_ns = 0;
    };

    FaultState& fault_state(rp_sim_fault fault) { return faults_[std::countr_zero<uint32_t>(fault)]; }
    bool is_scripted_now(rp_sim_fault fault);
    void strike_later(uint64_t delay_ns, rp_sim_fault fault, uint64_t duration_ns, rp::sim::Endpoint* only);
    void strike(rp_sim_fault fault, uint64_t duration_ns, rp::sim::Endpoint* only);
    void strike_endpoint(rp_sim_fault fault, rp::sim::Endpoint& endpoint);
    void begin(rp_sim_fault fault, uint64_t duration_ns);
    void end(rp_sim_fault fault);
    void remove_devices(bool is_silent);
    void add_devices();
    void tell_watches();
    void resume_loops();

    rp_sim_host_options options_;
    std::array<FaultState, rp::sim::fault_kinds> faults_{};
    uint64_t next_bus_addr_;
    uint64_t healings_ = 0; // a fault that was drawn before the latest does not strike
};
