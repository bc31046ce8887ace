// SPDX-License-Identifier: MIT OR GPL-2.0-only
#ifndef RDMAPORT_SELFTEST_CASES_H
#define RDMAPORT_SELFTEST_CASES_H

#include "rdmaport/base.h"

/* Sleeps. Returns NULL if the case passed, and otherwise static words that say why not. */
const char *linux_case_run(const char *name, const struct rp_addr *local, u64 patience_ns);

#endif
