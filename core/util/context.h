// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "rdmaport/protocol.h"

namespace rp {

// Opens every public call that belongs to the loop, before it touches any state.
[[nodiscard]] inline rp_status check_context(rp_loop* loop, const char* call = __builtin_FUNCTION())
{
    return rp_loop_check(loop, call);
}

} // namespace rp
