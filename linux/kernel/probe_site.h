// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A probe in the Linux kernel. C++ cannot include the kernel's headers, so a site tests a flag that
 * is set while its tracepoint is on, and only then calls into probes.c.
 */
#ifndef RDMAPORT_LINUX_PROBE_SITE_H
#define RDMAPORT_LINUX_PROBE_SITE_H

#include "os/probes.h"

#define OS_PROBE_DECLARE(name)                    \
	RP_LINKAGE bool rpk_probe_##name##_is_on; \
	RP_LINKAGE void rpk_probe_##name(OS_PROBE_PARAMETERS(name));

#define OS_PROBE_FIRE(name)                                                                    \
	if (__builtin_expect(__atomic_load_n(&rpk_probe_##name##_is_on, __ATOMIC_RELAXED), 0)) \
	rpk_probe_##name(OS_PROBE_ARGUMENTS(name))

#endif
