// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "rdmaport/loop.h"

namespace rp {

// Any context. Opens every public call that belongs to the loop, before it touches any state: RP_E_CONTEXT off the
// loop, RP_E_FORKED in a child of fork, RP_E_INVALID for no loop. Not every call returns a status, so
// RP_E_CONTEXT is also logged.
[[nodiscard]] rp_status check_context(rp_loop* loop, const char* call = __builtin_FUNCTION());

} // namespace rp
