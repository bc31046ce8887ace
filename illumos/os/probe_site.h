// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A probe in the illumos kernel: a call of the undefined function __dtrace_probe_NAME. When the module is loaded,
// krtld records the place and overwrites the call with no-ops. DTrace's sdt provider makes a probe of each record.
#ifndef RDMAPORT_ILLUMOS_PROBE_SITE_H
#define RDMAPORT_ILLUMOS_PROBE_SITE_H

#include "os/probes.h"

// DTrace reads whole registers.
#define SDT_TYPE(kind, argument) , uintptr_t
#define SDT_VALUE(kind, argument) , (uintptr_t)(argument)

#define OS_PROBE_DECLARE(name) RP_LINKAGE void __dtrace_probe_##name(uintptr_t OS_PROBE_##name(SDT_TYPE));
#define OS_PROBE_FIRE(name) __dtrace_probe_##name((uintptr_t)id OS_PROBE_##name(SDT_VALUE))

#endif
