// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One function for each probe of os/probes.h: probe::post(id, wr, op, bytes, flags).
// Arguments are computed even while nobody traces, so pass only what is at hand.
#pragma once

#include "os/probes.h"
#include "probe_site.h"

OS_PROBES(OS_PROBE_DECLARE)

namespace rp::probe {

#define RP_PROBE_FUNCTION(name)                                                                                        \
    [[gnu::always_inline]] inline void name(OS_PROBE_PARAMETERS(name))                                                 \
    {                                                                                                                  \
        OS_PROBE_FIRE(name);                                                                                           \
    }
OS_PROBES(RP_PROBE_FUNCTION)
#undef RP_PROBE_FUNCTION

} // namespace rp::probe
