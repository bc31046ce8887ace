// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "os/os.h"

// For our own invariants, in every build. Never for what a peer sent: in a kernel that is a remote panic.
#define RP_ASSERT(condition) (__builtin_expect(!!(condition), 1) ? (void)0 : os_panic(#condition, __FILE__, __LINE__))

// An entry to the path of every message. All that it calls is compiled into it, up to the functions that are declared
// RP_SIDE_PATH, which an ordinary small message does not reach. Neither changes what the code does.
#define RP_HOT_PATH [[gnu::flatten]]
#define RP_SIDE_PATH [[gnu::noinline]]

// Returns a failure to the caller.
#define RP_TRY(call)                                                                                                   \
    do {                                                                                                               \
        if (const rp_status rp_try_status = (call); rp_try_status != RP_OK)                                            \
            return rp_try_status;                                                                                      \
    } while (false)
