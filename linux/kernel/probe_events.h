// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A trace event for each probe of os/probes.h. For probes.c alone; the kernel reads it several
 * times. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM rdmaport

#if !defined(RDMAPORT_LINUX_PROBE_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define RDMAPORT_LINUX_PROBE_EVENTS_H

#include <linux/tracepoint.h>

#include "os/probes.h"

/* A word is copied, since the trace can outlast the module. */
#define RPK_FIELD(kind, arg) RPK_FIELD_##kind(arg)
#define RPK_FIELD_pointer(arg) __field(const void *, arg)
#define RPK_FIELD_number(arg) __field(u32, arg)
#define RPK_FIELD_word(arg) __array(char, arg, OS_PROBE_WORD_BYTES)

#define RPK_ASSIGN(kind, arg) RPK_ASSIGN_##kind(arg);
#define RPK_ASSIGN_pointer(arg) __entry->arg = arg
#define RPK_ASSIGN_number(arg) __entry->arg = arg
#define RPK_ASSIGN_word(arg) strscpy_pad(__entry->arg, arg, OS_PROBE_WORD_BYTES)

#define RPK_FORMAT(kind, arg) " " #arg "=" RPK_FORMAT_##kind
#define RPK_FORMAT_pointer "%p"
#define RPK_FORMAT_number "%u"
#define RPK_FORMAT_word "%s"

#define RPK_VALUE(kind, arg) , __entry->arg

/* clang-format off */
#define RPK_EVENT(name)									\
	TRACE_EVENT_FN(rdmaport_##name,							\
		TP_PROTO(OS_PROBE_PARAMETERS(name)),					\
		TP_ARGS(OS_PROBE_ARGUMENTS(name)),					\
		TP_STRUCT__entry(RPK_FIELD(pointer, id) OS_PROBE_##name(RPK_FIELD)),	\
		TP_fast_assign(RPK_ASSIGN(pointer, id) OS_PROBE_##name(RPK_ASSIGN)),	\
		TP_printk("id=%p" OS_PROBE_##name(RPK_FORMAT),				\
			  __entry->id OS_PROBE_##name(RPK_VALUE)),			\
		turn_on_##name, turn_off_##name);
/* clang-format on */

OS_PROBES(RPK_EVENT)

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE probe_events
#include <trace/define_trace.h>
