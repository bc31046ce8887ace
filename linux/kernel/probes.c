// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The tracepoints behind probe_site.h. The kernel says when one gains its first reader or loses its
 * last. */
#include <linux/cache.h>
#include <linux/compiler.h>

#include "probe_site.h"

OS_PROBES(OS_PROBE_DECLARE)

#define RPK_SWITCH(name)                                     \
	bool rpk_probe_##name##_is_on __read_mostly;         \
	static int __maybe_unused turn_on_##name(void)       \
	{                                                    \
		WRITE_ONCE(rpk_probe_##name##_is_on, true);  \
		return 0;                                    \
	}                                                    \
	static void __maybe_unused turn_off_##name(void)     \
	{                                                    \
		WRITE_ONCE(rpk_probe_##name##_is_on, false); \
	}
OS_PROBES(RPK_SWITCH)

#define CREATE_TRACE_POINTS
#include "probe_events.h"

#define RPK_FIRE(name)                                           \
	void rpk_probe_##name(OS_PROBE_PARAMETERS(name))         \
	{                                                        \
		trace_rdmaport_##name(OS_PROBE_ARGUMENTS(name)); \
	}
OS_PROBES(RPK_FIRE)
