// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Telling people why: the cause behind a status, and log lines that a peer cannot turn into a flood.
// The templates are not inlined, so that their buffers stay out of the caller's frame.
#pragma once

#include "core/text/text.h"
#include "rdmaport/protocol.h"

namespace rp {

// Any thread. Returns `status`, and keeps the parts as its cause for rp_loop_explain.
template <class... Parts>
[[gnu::noinline, gnu::cold]] rp_status fail(rp_loop* loop, rp_status status, Parts... parts)
{
    char line[RP_EXPLANATION_BYTES];
    Text text{line};
    (text << ... << parts);
    rp_loop_note(loop, status, line);
    return status;
}

// Any context. rp_loop_report, with the parts as its detail. `limit` is a literal that names the limit and how to raise
// it.
template <class... Parts>
[[gnu::noinline, gnu::cold]] void report_limit(rp_loop* loop, const char* limit, Parts... parts)
{
    char detail[160];
    [[maybe_unused]] Text text{detail};
    (void)(text << ... << parts);
    rp_loop_report(loop, limit, detail);
}

} // namespace rp
