// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/sim/world.h"

#include "soft/sim/host.h"
#include "soft/sim/provider.h"

#include <cinttypes>
#include <cstdarg>
#include <cstdio>

using namespace rp::sim;

std::string rp::sim::print(const char* pattern, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, pattern);
    std::vsnprintf(text, sizeof text, pattern, arguments);
    va_end(arguments);
    return text;
}

std::string rp::sim::print_time(uint64_t time_ns)
{
    return print("%llu.%09llu", time_ns / RP_SECOND, time_ns % RP_SECOND);
}

rp_sim::rp_sim(const rp_sim_options& chosen) : random{chosen.seed}, provider{make_provider()}, options_{chosen}
{
    for (uint64_t& longest : longest_ns)
        longest = random.spread(500, 64 * RP_MICROSECOND);
    if (random.one_in(8))
        provider.flags |= OS_PROVIDER_NEVER_SLEEPS;
    if (!random.one_in(4))
        provider.flags |= OS_PROVIDER_SIGNALS_SELECTIVELY;
}

rp_sim::~rp_sim() = default;

void rp_sim::after(uint64_t delay_ns, Action action)
{
    if (delay_ns >= RP_FOREVER - now_ns())
        return;
    if (free_slots_.empty()) {
        free_slots_.push_back(static_cast<uint32_t>(actions_.size()));
        actions_.emplace_back();
    }
    const uint32_t slot = free_slots_.back();
    free_slots_.pop_back();
    actions_[slot] = std::move(action);
    events_.push_back({now_ns() + delay_ns, events_made_++, slot});
    std::push_heap(events_.begin(), events_.end());
}

bool rp_sim::step(uint64_t limit_ns)
{
    if (events_.empty() || events_.front().due_ns > limit_ns)
        return false;
    std::pop_heap(events_.begin(), events_.end());
    const Event event = events_.back();
    events_.pop_back();
    const Action action = std::exchange(actions_[event.slot], nullptr);
    free_slots_.push_back(event.slot);

    info.now_ns = event.due_ns;
    ++info.events;
    absorb(event.due_ns);
    ++depth_;
    action();
    --depth_;
    return true;
}

rp_status rp_sim::run(uint64_t duration_ns, bool (*is_done)(void*), void* context)
{
    const uint64_t limit_ns = now_ns() + std::min<uint64_t>(duration_ns, RP_FOREVER - now_ns());
    do {
        if (is_done != nullptr && is_done(context))
            return RP_OK;
    } while (step(limit_ns));
    if (limit_ns != RP_FOREVER)
        info.now_ns = std::max(now_ns(), limit_ns);
    return is_done != nullptr ? RP_E_TIMEOUT : RP_OK;
}

void rp_sim::trace(const std::string& line) const
{
    if (is_tracing())
        options_.trace(options_.context, (print_time(now_ns()) + " " + line).c_str());
}

void rp_sim::report(rp_sim_misuse misuse, Host& host, const rp_wr* wr, const std::string& text)
{
    ++info.misuses;
    trace("MISUSE " + text);
    const rp_sim_report found{misuse, &host, wr, text.c_str()};
    if (options_.report != nullptr)
        options_.report(options_.context, &found);
    else
        rp_log(RP_LOG_ERROR, print("seed %" PRIu64 ": %s", options_.seed, found.text).c_str());
}
