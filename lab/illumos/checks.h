// SPDX-License-Identifier: MIT OR GPL-2.0-only
// For steps that call the library. What a loop writes and a step reads is volatile, and the step polls it.
#ifndef RDMAPORT_LAB_ILLUMOS_CHECKS_H
#define RDMAPORT_LAB_ILLUMOS_CHECKS_H

#include "lab/illumos/lab.h"

#include "rdmaport/os.h"

#define PATIENCE_NS (120 * RP_SECOND)

// Returns from a step if the call's status is not RP_OK.
#define MUST(call)                                                                                                     \
    do {                                                                                                               \
        const rp_status must_status = (call);                                                                          \
        if (must_status != RP_OK) {                                                                                    \
            lab_say("%s from %s", rp_status_name(must_status), #call);                                                 \
            return EIO;                                                                                                \
        }                                                                                                              \
    } while (0)

// Returns from a step if the condition does not come true.
#define AWAIT(condition)                                                                                               \
    for (const uint64_t deadline_ns = rp_clock_ns() + PATIENCE_NS; !(condition); delay(1)) {                           \
        if (rp_clock_ns() > deadline_ns) {                                                                             \
            lab_say("never came true: %s", #condition);                                                                \
            return ETIMEDOUT;                                                                                          \
        }                                                                                                              \
    }

#endif
