// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "core/text/text.h"
#include "rdmaport/loop.h"

namespace rp {

bool is_tracing(const rp_loop* loop);
void trace_line(rp_loop* loop, const char* line);

// On the loop. One line for rp_loop_options.trace. Not inlined, so that the buffer stays out of the caller's frame.
template <class... Parts>
[[gnu::noinline]] void trace(rp_loop* loop, const Parts&... parts)
{
    if (!is_tracing(loop))
        return;
    char line[256];
    Text text{line};
    (text << ... << parts);
    trace_line(loop, line);
}

} // namespace rp
