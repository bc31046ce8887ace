// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/sim/workload.h"

#include <bit>
#include <cstdarg>
#include <cstdio>
#include <cstring>

namespace rp::trial {
namespace {

struct WorkloadKind {
    const char* name;
    std::unique_ptr<Workload> (*make)(Trial& trial);
    uint32_t weight;
};

constexpr WorkloadKind workload_kinds[] = {
    {"cm", make_cm_workload, 4},   {"datagram", make_datagram_workload, 1},
    {"rpc", make_rpc_workload, 7}, {"rds", make_rds_workload, 6},
    {"9p", make_p9_workload, 2},
};

// Devices that can talk to each other.
constexpr const char* fabrics[][2] = {{"qedr-roce", "rxe"}, {"qedr-iwarp", "siw"}, {"hermon", "tavor"}};

constexpr uint64_t max_storm_ns = 60 * RP_SECOND;
constexpr uint64_t max_recovery_ns = 200 * RP_SECOND;
constexpr uint64_t max_idle_ns = 500 * RP_MILLISECOND;
// A hundred times what a seed takes. Past it, something spins.
constexpr uint64_t max_events = 2'000'000;
constexpr uint32_t pattern_starts = 65521;

const WorkloadKind& choose_workload(const char* name, Trial& trial)
{
    std::vector<const WorkloadKind*> lots;
    for (const WorkloadKind& kind : workload_kinds) {
        if (name == nullptr || std::strcmp(name, kind.name) == 0)
            lots.insert(lots.end(), kind.weight, &kind);
    }
    return *trial.pick(lots);
}

std::string print_list(const char* pattern, va_list arguments)
{
    char text[1024];
    std::vsnprintf(text, sizeof text, pattern, arguments);
    return text;
}

} // namespace

ConstBytes pattern(uint32_t tag, size_t bytes)
{
    static const std::vector<uint8_t> table = [] {
        std::vector<uint8_t> made(max_pattern_bytes + pattern_starts);
        uint64_t state = 1;
        for (uint8_t& byte : made) {
            state = state * 6364136223846793005 + 1442695040888963407;
            byte = static_cast<uint8_t>(state >> 56);
        }
        return made;
    }();
    return ConstBytes{table}.subspan(tag * uint64_t{7919} % pattern_starts, bytes);
}

void fill(void* to, uint32_t tag, size_t bytes)
{
    copy_bytes(to, pattern(tag, bytes).data(), bytes);
}

bool holds(const void* data, uint32_t tag, size_t bytes)
{
    return bytes == 0 || std::memcmp(data, pattern(tag, bytes).data(), bytes) == 0;
}

bool is_shortage_or_removal(rp_status status)
{
    return is_shortage(status) || status == RP_E_DEVICE_REMOVED;
}

void Machine::tick()
{
    trial.workload_->tend(*this);
    bool has_acted = false;
    for (uint32_t burst = trial.one_in(4) ? trial.below(12) : 0; trial.act(*this); --burst) {
        has_acted = true;
        if (burst == 0)
            break;
    }
    idle_ns = has_acted ? 0 : std::min<uint64_t>(2 * idle_ns + 10 * RP_MICROSECOND, max_idle_ns);
    rp_timer_start(loop, &timer, idle_ns + trial.duration(trial.pace_ns_));
}

void Machine::power(bool is_now_on)
{
    is_on = is_now_on;
    if (is_on)
        return tick();
    rp_timer_stop(loop, &timer);
    trial.workload_->halt(*this);
}

Trial::Trial(const Plan& plan) : plan_{plan}
{
    const rp_sim_options options{.size = sizeof options,
                                 .seed = plan.seed,
                                 .report = method<&Trial::on_report>,
                                 .trace = plan.trace,
                                 .context = this};
    if (rp_sim_create(&options, &sim_) != RP_OK)
        throw std::bad_alloc{};
    family_ = one_in(4) ? RP_IPV6 : RP_IPV4;
    // The checks are strictest where nothing goes wrong, and next to that where only one thing does.
    const uint32_t weather = below(8);
    faults_ = weather == 0 ? 0 : below(RP_SIM_ALL_FAULTS + 1);
    if (weather == 1)
        faults_ &= below(RP_SIM_ALL_FAULTS + 1);
    if (weather == 2)
        faults_ = 1U << below(std::bit_width(uint32_t{RP_SIM_ALL_FAULTS}));
    if (weather == 3)
        faults_ = RP_SIM_ALL_FAULTS;
    actions_left_ = between(20, 40) << below(5);
    pace_ns_ = RP_MICROSECOND << between(3, 16);
}

void Trial::add_machines(const char* profile)
{
    const auto& fabric = fabrics[below(std::size(fabrics))];
    outcome_.profile = profile != nullptr ? profile : fabric[below(2)];
    const bool is_mixed = profile == nullptr && one_in(4);
    const uint32_t count = between(2, 3);
    machines.reserve(count);
    for (uint32_t index = 0; index < count; ++index) {
        Machine& machine = machines.emplace_back(Machine{*this, index});
        const rp_sim_host_options options{.size = sizeof options,
                                          .profile = is_mixed && index != 0 ? fabric[below(2)] : outcome_.profile,
                                          .power = method<&Machine::power>,
                                          .context = &machine};
        if (rp_sim_add_host(sim_, &options, &machine.host) != RP_OK ||
            rp_sim_add_loop(machine.host, &machine.loop) != RP_OK ||
            rp_sim_add_loop(machine.host, &machine.second_loop) != RP_OK)
            throw std::bad_alloc{};
        rp_timer_init(&machine.timer, method<&Machine::tick>, &machine);
    }
}

Outcome Trial::run()
{
    const WorkloadKind& kind = choose_workload(plan_.workload, *this);
    outcome_.workload = kind.name;
    note("seed %llu: workload %s, faults %#x", static_cast<unsigned long long>(plan_.seed), kind.name, faults_);
    add_machines(plan_.profile);
    workload_ = kind.make(*this);
    for (Machine& machine : machines) {
        workload_->tend(machine);
        rp_timer_start(machine.loop, &machine.timer, duration(pace_ns_));
    }

    rp_sim_set_faults(sim_, faults_);
    await(max_storm_ns, [this] { return actions_left_ == 0; });
    actions_left_ = 0;
    await(duration(64 * pace_ns_), [] { return false; });
    // Otherwise everything is closed in the thick of it.
    if (outcome_.problem.empty() && !one_in(8))
        recover();
    if (outcome_.problem.empty())
        take_down();
    return outcome_;
}

void Trial::recover()
{
    note("the faults stop");
    is_healed_ = true;
    rp_sim_set_faults(sim_, 0);
    if (!await(max_recovery_ns, [this] { return workload_->unfinished() == nullptr; }))
        return fail("no progress after the faults stopped: %s", workload_->unfinished());
    note("all is settled");
    workload_->prove_progress();
}

void Trial::take_down()
{
    note("everything is closed");
    rp_sim_set_faults(sim_, 0);
    for (Machine& machine : machines)
        machine.power(false);
    await(max_recovery_ns, [this] { return workload_->outstanding() == 0; });
    if (workload_->outstanding() != 0)
        fail("%zu requests never completed after everything was closed", workload_->outstanding());
    const rp_sim_info info = query();
    outcome_.events = info.events;
    outcome_.faults = info.faults;
    outcome_.fingerprint = info.fingerprint;
    if (outcome_.problem.empty())
        rp_sim_destroy(sim_); // a leak comes as a report
}

bool Trial::act(Machine& machine)
{
    if (actions_left_ == 0 || !machine.is_on)
        return false;
    --actions_left_;
    const bool has_acted = workload_->act(machine);
    actions_left_ += has_acted ? 0 : 1;
    return has_acted;
}

void Trial::react(Machine& machine)
{
    if (one_in(3))
        act(machine);
}

bool Trial::await(uint64_t duration_ns, const std::function<bool()>& is_done)
{
    struct Wait {
        bool is_over() { return !trial.outcome_.problem.empty() || ++events == max_events || condition(); }

        Trial& trial;
        const std::function<bool()>& condition;
        uint64_t events = 0;
    } wait{*this, is_done};
    const rp_status status = rp_sim_run(sim_, duration_ns, method<&Wait::is_over>, &wait);
    if (wait.events == max_events)
        fail("a host spins: %llu events without an end", static_cast<unsigned long long>(max_events));
    return status == RP_OK && outcome_.problem.empty();
}

void Trial::insist(const char* goal, const std::function<bool()>& attempt)
{
    const uint64_t deadline_ns = now_ns() + max_recovery_ns;
    while (outcome_.problem.empty() && !attempt()) {
        if (now_ns() > deadline_ns)
            fail("no progress after the faults stopped: %s", goal);
        await(max_idle_ns, [] { return false; });
    }
}

uint64_t Trial::duration(uint64_t most_ns)
{
    return 1 + rp_sim_random(sim_, std::max<uint64_t>(most_ns >> below(6), 1));
}

uint32_t Trial::size(uint32_t edge, uint32_t most)
{
    const uint32_t lot = below(256);
    uint32_t bytes = below(200);
    if (lot == 0 && one_in(16))
        bytes = most - below(most / 4);
    else if (lot < 4)
        bytes = below(std::min(most, 100'000U));
    else if (lot < 48)
        bytes = below(3 * edge);
    else if (lot < 80)
        bytes = edge - below(std::min(edge, 160U));
    else if (lot < 96)
        bytes = between(1, 3) * edge + below(9) - 4;
    return std::min(bytes, most);
}

rp_sim_info Trial::query() const
{
    rp_sim_info info{.size = sizeof info};
    rp_sim_query(sim_, &info);
    return info;
}

uint64_t Trial::now_ns() const
{
    return query().now_ns;
}

rp_addr Trial::address(uint32_t machine, uint16_t port) const
{
    return rp_sim_address(machines[machine].host, 0, family_, port);
}

void Trial::on_report(const rp_sim_report* report)
{
    if (report->misuse != RP_SIM_BAD_KEY || !workload_->excuses_bad_key())
        fail("%s", report->text);
}

void Trial::note(const char* pattern, ...)
{
    if (plan_.trace == nullptr)
        return;
    va_list arguments;
    va_start(arguments, pattern);
    rp_sim_note(sim_, print_list(pattern, arguments).c_str());
    va_end(arguments);
}

void Trial::fail(const char* pattern, ...)
{
    if (!outcome_.problem.empty())
        return;
    va_list arguments;
    va_start(arguments, pattern);
    outcome_.problem = print_list(pattern, arguments);
    va_end(arguments);
    note("FAILED: %s", outcome_.problem.c_str());
}

const char* workload_name(uint32_t index)
{
    return index < std::size(workload_kinds) ? workload_kinds[index].name : nullptr;
}

Outcome run(const Plan& plan)
{
    // Never destroyed, so that a leak checker has nothing to add to the failure.
    static auto& abandoned = *new std::list<Trial>;
    Outcome outcome = abandoned.emplace_back(plan).run();
    if (outcome.problem.empty())
        abandoned.pop_back();
    return outcome;
}

} // namespace rp::trial
