// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What init uses in place of a C library.
#ifndef RDMAPORT_LAB_ILLUMOS_INIT_INIT_H
#define RDMAPORT_LAB_ILLUMOS_INIT_INIT_H

#include "lab/illumos/init/calls.h"

// CALL, for one without which the guest is of no use.
#define MUST(name, ...) must(CALL(name, __VA_ARGS__), #name "(" #__VA_ARGS__ ")")

// Returns `value`, unless it is an errno: then it warns on the console and ends the guest.
long must(long value, const char* what);
void nap(void);

// The door server never returns. The kernel uses it once the other has returned.
_Noreturn void serve_link_names(void);
void announce_link_names(void);

#endif
