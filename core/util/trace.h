// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "core/text/text.h"
#include "rdmaport/protocol.h"

namespace rp {

// On the loop. One line for rp_loop_options.trace. Not inlined, so that the buffer stays out of the caller's frame.
template <class... Parts>
[[gnu::noinline]] void trace(rp_loop* loop, const Parts&... parts)
{
    if (!rp_loop_trace(loop, nullptr))
        return;
    char line[256];
    Text text{line};
    (text << ... << parts);
    rp_loop_trace(loop, line);
}

} // namespace rp
