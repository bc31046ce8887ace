// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a loop can tell people: trace lines, log lines and the detail of a failure.
#include "core/loop/loop.h"
#include "core/text/text.h"
#include "core/util/context.h"

namespace {

constexpr uint64_t report_interval_ns = 10 * RP_SECOND;

// Takes no lock, since a misplaced call may come from an interrupt. A race costs one line too many.
bool may_report(rp_loop* loop, const char* text)
{
    const uint64_t now_ns = rp_now_ns(loop);
    rp::ReportSlot* unused = nullptr;
    for (rp::ReportSlot& slot : loop->reports) {
        if (slot.quiet_until_ns.load() <= now_ns)
            unused = &slot;
        else if (slot.text.load() == text)
            return false;
    }
    if (unused != nullptr) {
        unused->text.store(text);
        unused->quiet_until_ns.store(now_ns + report_interval_ns);
    }
    return unused != nullptr;
}

} // namespace

bool rp_loop_trace(rp_loop* loop, const char* line)
{
    if (rp::check_context(loop) != RP_OK || loop->options.trace == nullptr)
        return false;
    if (line != nullptr)
        loop->options.trace(loop->options.trace_context, line);
    return true;
}

rp_status rp_loop_note(rp_loop* loop, rp_status status, const char* detail)
{
    if (loop == nullptr || detail == nullptr)
        return status;
    rp::Lock lock{loop->monitor};
    loop->noted_status = status;
    rp::Text{loop->note} << detail;
    return status;
}

void rp_loop_report(rp_loop* loop, const char* text, const char* detail)
{
    if (loop != nullptr && text != nullptr)
        loop->report(text, text, detail);
}

void rp_loop::report(const char* key, const char* text, const char* detail)
{
    if (!may_report(this, key))
        return;
    char line[RP_EXPLANATION_BYTES];
    rp::Text words{line};
    words << text;
    if (detail != nullptr && detail[0] != '\0')
        words << ": " << detail;
    if (env->ops->log != nullptr)
        env->ops->log(env, line);
    else
        rp_log(RP_LOG_WARNING, line);
}

const char* rp_loop_explain(rp_loop* loop, rp_status status, char text[RP_EXPLANATION_BYTES])
{
    if (text == nullptr)
        return rp_status_message(status);
    rp::Text line{{text, RP_EXPLANATION_BYTES}};
    line << rp_status_message(status);
    if (loop == nullptr)
        return text;
    rp::Lock lock{loop->monitor};
    if (status != RP_OK && status == loop->noted_status)
        line << ": " << loop->note;
    return text;
}
