// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Our side of the lab's RDS scenarios: one source for a process and a kernel module.
#ifndef RDMAPORT_TESTS_RDS_AGENT_H
#define RDMAPORT_TESTS_RDS_AGENT_H

#include "rdmaport/base.h"

// Sleeps. Obeys the orders of orders.h at the standard CM port of `local`, until told to quit.
// Unless `first_call` is empty it begins by pinging that address, and so is the side that connects.
RP_LINKAGE rp_status rds_agent_run(const char* provider, const char* local, const char* first_call);

#endif
