// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a loop can tell people: counters, trace lines and the detail of a failure.
#include "core/loop.h"
#include "core/trace.h"

#include <iterator>

namespace {

constexpr const char* counter_names[] = {
#define RP_COUNTER(name) #name,
#include "core/counters/all.def"
#undef RP_COUNTER
};

} // namespace

const char* rp_counter_name(uint32_t index)
{
    return index < std::size(counter_names) ? counter_names[index] : nullptr;
}

uint64_t rp_counter_value(const rp_loop* loop, uint32_t index)
{
    return index < std::size(loop->counters) ? loop->counters[index].load(std::memory_order_relaxed) : 0;
}

bool rp::is_tracing(const rp_loop* loop)
{
    return loop->options.trace != nullptr;
}

void rp::trace_line(rp_loop* loop, const char* line)
{
    loop->options.trace(loop->options.trace_context, line);
}

rp_status core_loop_note(rp_loop* loop, rp_status status, const char* detail)
{
    rp::Lock lock{loop->monitor};
    loop->noted_status = status;
    rp::Text{loop->note} << detail;
    return status;
}

const char* rp_loop_explain(rp_loop* loop, rp_status status, char text[RP_EXPLANATION_BYTES])
{
    rp::Text line{{text, RP_EXPLANATION_BYTES}};
    line << rp_status_message(status);
    rp::Lock lock{loop->monitor};
    if (status != RP_OK && status == loop->noted_status)
        line << ": " << loop->note;
    return text;
}
