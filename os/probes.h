// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The seam, part three: the one list of probes, which each system shows to its own tracer. Valid C and C++.
//
// Shared code fires a probe through core/util/probe.h. That includes "probe_site.h", which each system supplies and
// its build puts on the include path:
//   os/posix/probe_site.h      USDT probes of provider rdmaport
//   linux/kernel/probe_site.h  tracepoints rdmaport:rdmaport_NAME
//   illumos/os/probe_site.h    SDT probes sdt:rdmaport::NAME
// It defines OS_PROBE_DECLARE(name), for file scope, and the statement OS_PROBE_FIRE(name), which finds the arguments
// in scope under their names. A probe fires on the loop.
#ifndef RDMAPORT_OS_PROBES_H
#define RDMAPORT_OS_PROBES_H

#include "rdmaport/base.h"

#define OS_PROBES(PROBE)                                                                                               \
    PROBE(state) PROBE(post) PROBE(completion) PROBE(expose) PROBE(revoke) PROBE(credits) PROBE(call) PROBE(reply)

// The first argument of each is `id`: the connection's rp_cm_id, or null where there is none. At most four follow,
// since DTrace takes five from registers. docs/using/tracing.md says what they mean.
#define OS_PROBE_state(ARG) ARG(word, from) ARG(word, to) ARG(number, status)
#define OS_PROBE_post(ARG) ARG(pointer, wr) ARG(number, op) ARG(number, bytes) ARG(number, flags)
#define OS_PROBE_completion(ARG) ARG(pointer, wr) ARG(number, op) ARG(number, bytes) ARG(number, status)
#define OS_PROBE_expose(ARG) ARG(number, key) ARG(pointer, addr) ARG(number, bytes) ARG(number, flags)
#define OS_PROBE_revoke(ARG) ARG(number, key) ARG(number, bytes) ARG(number, by_peer)
#define OS_PROBE_credits(ARG) ARG(word, who) ARG(number, granted) ARG(number, used)
#define OS_PROBE_call(ARG) ARG(word, who) ARG(number, xid) ARG(number, bytes)
#define OS_PROBE_reply(ARG) ARG(word, who) ARG(number, xid) ARG(number, bytes) ARG(number, status)

typedef const void* os_probe_pointer;
typedef uint32_t os_probe_number;
typedef const char* os_probe_word; // a literal that fits OS_PROBE_WORD_BYTES

enum { OS_PROBE_WORD_BYTES = 16 };

// A probe's parameter list, and the names in it.
#define OS_PROBE_PARAMETERS(name) os_probe_pointer id OS_PROBE_##name(OS_PROBE_PARAMETER)
#define OS_PROBE_ARGUMENTS(name) id OS_PROBE_##name(OS_PROBE_ARGUMENT)
#define OS_PROBE_PARAMETER(kind, argument) , os_probe_##kind argument
#define OS_PROBE_ARGUMENT(kind, argument) , argument

#endif
