// SPDX-License-Identifier: MIT OR GPL-2.0-only
// When faults strike, and what they do to a host.
//
// A fault is drawn at a message or an operation rather than at a time, so it always meets work in progress. It takes
// effect in an event of its own.
#include "soft/sim/host.h"

using namespace rp::sim;

namespace {

struct FaultKind {
    const char* name;
    // The seed picks odds between these.
    uint64_t shortest_odds;
    uint64_t longest_odds;
};

// In the order of enum rp_sim_fault.
constexpr FaultKind fault_table[fault_kinds] = {
    {"link break", 16, 1024},
    {"crossed close", 32, 2048},
    {"partition", 32, 2048},
    {"freeze", 16, 1024},
    {"restart", 64, 2048},
    {"device removal", 64, 2048},
    {"address change", 128, 4096},
    {"allocation failure", 16, 2048},
    {"registration failure", 4, 256},
    {"queue failure", 32, 2048},
    {"datagram loss", 2, 64},
    {"delay", 8, 1024},
};

constexpr uint32_t at_messages = RP_SIM_FAIL_ALLOCATION - 1;
constexpr uint32_t at_endpoints = RP_SIM_BREAK_LINK | RP_SIM_CROSSED_CLOSE | RP_SIM_CHANGE_ADDRESS;

const FaultKind& kind_of(rp_sim_fault fault)
{
    return fault_table[std::countr_zero<uint32_t>(fault)];
}

} // namespace

// Each seed leaves some kinds out, since a fault that always ends the connection would hide the subtler ones.
void rp_sim::set_faults(uint32_t faults)
{
    for (const auto& host : hosts)
        host->heal();
    for (size_t kind = 0; kind < fault_kinds; ++kind) {
        const bool is_used = (faults >> kind & 1) != 0 && !random.one_in(3);
        odds_[kind] = is_used ? random.spread(fault_table[kind].shortest_odds, fault_table[kind].longest_odds) : 0;
    }
}

bool rp_sim::draws(rp_sim_fault fault)
{
    const uint64_t odds = odds_[std::countr_zero<uint32_t>(fault)];
    return odds != 0 && random.one_in(odds);
}

rp_status Host::inject(rp_sim_fault fault, uint64_t nth, uint64_t duration_ns)
{
    if (!std::has_single_bit<uint32_t>(fault) || fault > RP_SIM_ALL_FAULTS ||
        (fault == RP_SIM_RESTART && options_.power == nullptr))
        return RP_E_INVALID;
    FaultState& state = fault_state(fault);
    state.countdown = (fault & at_messages) != 0 ? nth : std::max<uint64_t>(nth, 1);
    state.duration_ns = duration_ns;
    if (state.countdown == 0)
        strike_later(0, fault, duration_ns, nullptr);
    return RP_OK;
}

void Host::heal()
{
    ++healings_;
    for (size_t kind = 0; kind < fault_kinds; ++kind) {
        faults_[kind].countdown = 0;
        end(static_cast<rp_sim_fault>(1U << kind));
    }
}

bool Host::is_scripted_now(rp_sim_fault fault)
{
    FaultState& state = fault_state(fault);
    return state.countdown != 0 && --state.countdown == 0;
}

bool Host::suffers(rp_sim_fault fault)
{
    if (is_under(fault))
        return true;
    uint64_t duration_ns = 0;
    if (is_scripted_now(fault))
        duration_ns = fault_state(fault).duration_ns;
    else if (!sim.draws(fault))
        return false;
    else if (fault != RP_SIM_DELAY && sim.random.one_in(8))
        duration_ns = sim.random.spread(RP_MICROSECOND, 100 * RP_MILLISECOND);

    if (fault != RP_SIM_DELAY) {
        ++sim.info.faults;
        SIM_TRACE(sim, "%s FAULT %s", name.c_str(), kind_of(fault).name);
    }
    if (duration_ns != 0)
        begin(fault, duration_ns);
    return true;
}

void Host::count_message(Endpoint& sender, bool is_send)
{
    for (uint32_t bit = 1; (bit & at_messages) != 0; bit <<= 1) {
        const auto fault = static_cast<rp_sim_fault>(bit);
        Host* victim = this;
        uint64_t delay_ns = 0;
        uint64_t duration_ns = fault_state(fault).duration_ns;
        if (!is_send || !is_scripted_now(fault)) {
            if (!sim.draws(fault))
                continue;
            if (sender.remote != nullptr && sim.random.one_in(2))
                victim = &sender.remote->host;
            delay_ns = sim.random.spread(1, 256 * RP_MICROSECOND);
            duration_ns = sim.random.spread(100 * RP_MICROSECOND, 10 * RP_SECOND);
        }
        Endpoint* only = fault != RP_SIM_CHANGE_ADDRESS ? &sender : nullptr;
        victim->strike_later(delay_ns, fault, duration_ns, only);
    }
}

void Host::strike_later(uint64_t delay_ns, rp_sim_fault fault, uint64_t duration_ns, Endpoint* only)
{
    sim.after(delay_ns, [this, fault, duration_ns, only, healings = healings_] {
        if (healings_ == healings)
            strike(fault, duration_ns, only);
    });
}

void Host::strike(rp_sim_fault fault, uint64_t duration_ns, Endpoint* only)
{
    if (is_under(RP_SIM_RESTART) || (fault == RP_SIM_RESTART && options_.power == nullptr))
        return;
    if (fault == RP_SIM_RESTART && is_preempted)
        return strike_later(RP_MICROSECOND, fault, duration_ns, only);
    ++sim.info.faults;
    if ((fault & at_endpoints) != 0) {
        if (only != nullptr)
            return strike_endpoint(fault, *only);
        for (Endpoint& endpoint : endpoints)
            strike_endpoint(fault, endpoint);
        return;
    }
    SIM_TRACE(sim, "%s FAULT %s", name.c_str(), kind_of(fault).name);
    begin(fault, duration_ns);
    for (Endpoint& endpoint : endpoints) {
        if (fault != RP_SIM_FREEZE && endpoint.peer != nullptr) {
            endpoint.watch_peer();
            endpoint.peer->watch_peer();
        }
    }
    if (fault == RP_SIM_REMOVE_DEVICE)
        remove_devices(sim.random.one_in(2));
    if (fault == RP_SIM_RESTART) {
        end(RP_SIM_FREEZE);
        remove_devices(true);
        options_.power(options_.context, false);
        resume_loops();
    }
}

void Host::strike_endpoint(rp_sim_fault fault, Endpoint& endpoint)
{
    if (endpoint.ep == nullptr || (fault != RP_SIM_CHANGE_ADDRESS && endpoint.peer == nullptr))
        return;
    SIM_TRACE(sim, "%s FAULT %s", endpoint.describe().c_str(), kind_of(fault).name);
    if (fault == RP_SIM_CHANGE_ADDRESS)
        return core_ep_address_changed(endpoint.ep);
    for (Endpoint* side : {&endpoint, endpoint.peer}) {
        if (fault == RP_SIM_CROSSED_CLOSE) {
            side->host.after(Stage::wire, [side] { side->on_end(RP_E_PEER_CLOSED); });
            continue;
        }
        // An end that does not notice finds out when it sends, or probes.
        side->is_cut = true;
        side->watch_peer();
        if (!sim.random.one_in(4))
            side->host.after(Stage::device, [side] { side->fail(RP_E_CONNECTION_LOST); });
    }
}

void Host::begin(rp_sim_fault fault, uint64_t duration_ns)
{
    FaultState& state = fault_state(fault);
    state.is_on = true;
    tell_watches();
    sim.after(duration_ns, [this, fault, current = ++state.number] {
        if (fault_state(fault).number == current)
            end(fault);
    });
}

void Host::end(rp_sim_fault fault)
{
    if (!is_under(fault))
        return;
    if (fault == RP_SIM_RESTART && is_preempted)
        return begin(fault, RP_MICROSECOND);
    fault_state(fault).is_on = false;
    tell_watches();
    SIM_TRACE(sim, "%s %s is over", name.c_str(), kind_of(fault).name);
    if (!is_under(RP_SIM_RESTART) && !is_under(RP_SIM_REMOVE_DEVICE))
        add_devices();
    if (fault == RP_SIM_RESTART && options_.power != nullptr)
        options_.power(options_.context, true);
    if (fault == RP_SIM_RESTART || fault == RP_SIM_FREEZE)
        resume_loops();
}

void Host::remove_devices(bool is_silent)
{
    for (Nic& nic : nics)
        nic.device_id = 0;
    for (Endpoint& endpoint : endpoints) {
        // A wildcard listener outlives its devices, but not its host.
        if (endpoint.nic == nullptr && !is_under(RP_SIM_RESTART))
            continue;
        endpoint.is_cut |= is_silent;
        endpoint.holds_port = false;
        endpoint.fail(RP_E_DEVICE_REMOVED);
    }
    for (os_device* device : std::exchange(open_devices, {}))
        core_device_removed(device);
}

void Host::add_devices()
{
    for (Nic& nic : nics) {
        if (nic.device_id == 0)
            nic.device_id = ++sim.last_number;
    }
}

// They look in a later turn, by when the fault has had its effect.
void Host::tell_watches()
{
    for (os_device_watch* watch : watches)
        core_devices_changed(watch);
}

void Host::resume_loops()
{
    for (Env& env : envs) {
        env.wake();
        env.resume();
    }
}
