// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/sim/host.h"

#include <cstring>

using namespace rp;
using namespace rp::sim;

rp_addr Nic::address(uint32_t family, uint16_t port) const
{
    if (family == RP_IPV4)
        return {RP_IPV4, port, 0, {10, 0, host.number, number}};
    return {RP_IPV6, port, 0, {0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, host.number, 0, number}};
}

uint16_t Nic::lid() const
{
    return host.profile.transport == RP_TRANSPORT_INFINIBAND ? host.number << 4 | number : 0;
}

void Nic::put_gid(uint32_t family, uint8_t gid[16]) const
{
    const bool is_roce = host.profile.transport == RP_TRANSPORT_ROCE;
    if (is_roce && family == RP_IPV4) {
        const uint8_t mapped[16] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, host.number, number};
        std::memcpy(gid, mapped, sizeof mapped);
        return;
    }
    std::memcpy(gid, address(RP_IPV6).ip, sizeof(rp_addr::ip));
    if (!is_roce) {
        gid[0] = 0xfe;
        gid[1] = 0x80;
    }
}

bool Nic::reaches(const Nic& other) const
{
    const auto is_off = [](const Host& end) { return end.is_under(RP_SIM_PARTITION) || end.is_under(RP_SIM_RESTART); };
    if (&host == &other.host)
        return !host.is_under(RP_SIM_RESTART);
    return host.profile.transport == other.host.profile.transport && !is_off(host) && !is_off(other.host);
}

Nic* rp::sim::find_nic(rp_sim& sim, const rp_addr& addr)
{
    const size_t host = addr.ip[addr.family == RP_IPV4 ? 2 : 13];
    if (host == 0 || host > sim.hosts.size())
        return nullptr;
    for (Nic& nic : sim.hosts[host - 1]->nics) {
        if (std::memcmp(nic.address(addr.family).ip, addr.ip, sizeof addr.ip) == 0)
            return &nic;
    }
    return nullptr;
}

Host::rp_sim_host(rp_sim& world, const Profile& device, const rp_sim_host_options& chosen)
    : sim{world}, profile{device}, number{static_cast<uint8_t>(world.hosts.size() + 1)}, name{print("host%u", number)},
      options_{chosen}, next_bus_addr_{uint64_t{0xd000U + number} << 48}
{
    for (uint32_t index = 1; index <= chosen.devices; ++index)
        nics.push_back({*this, static_cast<uint8_t>(index)});
    add_devices();
}

uint64_t Host::draw_delay(Stage stage)
{
    if (suffers(RP_SIM_DELAY))
        return sim.random.spread(50 * RP_MICROSECOND, 300 * RP_MILLISECOND);
    return 1 + sim.random.below(sim.longest_ns[static_cast<size_t>(stage)]);
}

// The events run inside this call, so it returns only after any call that began to take its time meanwhile.
void Host::take_time()
{
    if ((sim.provider.flags & OS_PROVIDER_NEVER_SLEEPS) == 0 && sim.random.one_in(2))
        sim.run(draw_delay(Stage::worker), nullptr, nullptr);
}

void Host::preempt()
{
    if (!sim.random.one_in(16))
        return;
    is_preempted = true;
    sim.run(sim.random.spread(RP_MICROSECOND, 256 * RP_MICROSECOND), nullptr, nullptr);
    is_preempted = false;
    for (Env& env : envs)
        env.resume();
}

Nic* Host::nic_with(uint64_t device_id)
{
    const auto found =
        std::find_if(nics.begin(), nics.end(), [&](const Nic& nic) { return nic.device_id == device_id; });
    return found != nics.end() ? &*found : nullptr;
}

Endpoint& Host::add_endpoint()
{
    Endpoint& endpoint = endpoints.emplace_back(*this);
    endpoint.place = std::prev(endpoints.end());
    return endpoint;
}

// No address is used twice, none is a process's, and a mapping may start anywhere in a page.
// Of `addr` they keep only the alignment that atomics need.
uint64_t Host::take_bus_addresses(const void* addr, size_t bytes)
{
    const uint64_t first =
        next_bus_addr_ + sim.random.below(page_bytes) / 8 * 8 + reinterpret_cast<uintptr_t>(addr) % 8;
    next_bus_addr_ = round_up<uint64_t>(first + bytes + page_bytes, page_bytes);
    return first;
}

void Host::orphan_mappings(const Block& block)
{
    for (const auto& mapping : mappings) {
        if (std::ranges::count(mapping->blocks, &block) != 0)
            mapping->orphan();
    }
}

Culprit Host::find_user(const Mapping& mapping) const
{
    const auto blame = [](const Work& work) { return Culprit{work.wr, ": " + work.describe()}; };
    for (const Endpoint& endpoint : endpoints) {
        if (const Work* work = endpoint.find_user(mapping))
            return blame(*work);
    }
    for (const ReceiveQueue& queue : shared_queues) {
        if (const Work* work = sim::find_user(queue.posted, mapping))
            return blame(*work);
    }
    return {};
}

void Host::report_leak(const Env& env)
{
    std::string text = name + " leaves " + sim.heap.describe_left(env);
    const rp_wr* wr = nullptr;
    if (!mappings.empty()) {
        const Culprit user = find_user(*mappings.front());
        text += print("; %zu mapping%s", mappings.size(), mappings.size() != 1 ? "s" : "") + user.text;
        wr = user.wr;
    }
    for (const Endpoint& endpoint : endpoints) {
        if (endpoint.ep != nullptr && &env_of(*endpoint.ep->instance) == &env)
            text += "; " + endpoint.describe() + " is open";
    }
    sim.report(RP_SIM_LEAK, *this, wr, text);
}
