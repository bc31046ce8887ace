// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/util/assert.h"
#include "core/util/sized.h"
#include "soft/sim/host.h"

#include <cstring>

using namespace rp;
using namespace rp::sim;

namespace {

constexpr size_t max_hosts = 255;
constexpr uint32_t max_devices = 8;
// Far beyond any of the library's timeouts.
constexpr uint64_t max_closing_ns = 3600 * RP_SECOND;

} // namespace

const char* rp_sim_profile_name(uint32_t index)
{
    return index < profiles().size() ? profiles()[index].name : nullptr;
}

rp_status rp_sim_create(const rp_sim_options* given, rp_sim** sim)
{
    rp_sim_options options;
    RP_TRY(load_sized(given, options));
    if (options.reserved != 0)
        return RP_E_INVALID;
    *sim = new rp_sim{options};
    return RP_OK;
}

rp_status rp_sim_destroy(rp_sim* sim)
{
    if (sim == nullptr)
        return RP_OK;
    if (sim->is_in_event())
        return RP_E_CONTEXT;
    // A host that is down stays down, or it would open what has just been closed.
    for (const auto& host : sim->hosts)
        host->forget_power();
    sim->set_faults(0);
    sim->stuck_at_ns = sim->now_ns() + max_closing_ns;
    // Twice, since a loop may be kept busy by an owner whose last connection is still closing on a later one.
    for (int pass = 0; pass < 2; ++pass) {
        for (const auto& host : sim->hosts) {
            for (Env& env : host->envs)
                rp_loop_destroy(env.loop);
        }
    }
    // Only now, since one loop may free what another allocated.
    bool has_leak = false;
    for (const auto& host : sim->hosts) {
        for (const Env& env : host->envs) {
            if (env.loop == nullptr && sim->heap.describe_left(env).empty())
                continue;
            host->report_leak(env);
            has_leak = true;
        }
    }
    sim->stuck_at_ns = RP_FOREVER;
    if (has_leak)
        return RP_E_BUSY;
    const bool has_logged_misuse = sim->has_logged_misuse();
    delete sim;
    return has_logged_misuse ? RP_E_PROTOCOL : RP_OK;
}

rp_status rp_sim_query(const rp_sim* sim, rp_sim_info* info)
{
    return store_sized(sim->info, info);
}

rp_status rp_sim_add_host(rp_sim* sim, const rp_sim_host_options* given, rp_sim_host** host)
{
    rp_sim_host_options options;
    RP_TRY(load_sized(given, options));
    options.devices = or_default(options.devices, 1);
    const auto is_wanted = [&](const Profile& profile) {
        return options.profile == nullptr || std::strcmp(options.profile, profile.name) == 0;
    };
    const auto profile = std::find_if(profiles().begin(), profiles().end(), is_wanted);
    if (profile == profiles().end())
        return RP_E_NO_DEVICE;
    if (options.devices > max_devices || sim->hosts.size() == max_hosts)
        return RP_E_TOO_BIG;
    auto added = std::make_unique<Host>(*sim, *profile, options);
    SIM_TRACE(*sim, "%s has %s", added->name.c_str(), profile->name);
    *host = sim->hosts.emplace_back(std::move(added)).get();
    return RP_OK;
}

rp_addr rp_sim_address(const rp_sim_host* host, uint32_t device, rp_family family, uint16_t port)
{
    return device < host->nics.size() ? host->nics[device].address(family, port) : rp_addr{};
}

rp_status rp_sim_add_loop(rp_sim_host* host, rp_loop** loop)
{
    Env& env = host->envs.emplace_back(*host);
    RP_TRY(env.create_loop());
    *loop = env.loop;
    return RP_OK;
}

rp_status rp_sim_run(rp_sim* sim, uint64_t duration_ns, bool (*is_done)(void* context), void* context)
{
    return sim->is_in_event() ? RP_E_CONTEXT : sim->run(duration_ns, is_done, context);
}

uint64_t rp_sim_random(rp_sim* sim, uint64_t bound)
{
    return bound != 0 ? sim->random.below(bound) : sim->random.next();
}

void rp_sim_note(rp_sim* sim, const char* line)
{
    if (sim->is_tracing())
        sim->trace(line);
}

void rp_sim_set_faults(rp_sim* sim, uint32_t faults)
{
    sim->set_faults(faults);
}

rp_status rp_sim_inject(rp_sim_host* host, rp_sim_fault fault, uint64_t nth, uint64_t duration_ns)
{
    return host->inject(fault, nth, duration_ns);
}
