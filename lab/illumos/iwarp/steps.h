// SPDX-License-Identifier: MIT OR GPL-2.0-only
// misc/lab_iwarp: the steps of the scenario illumos-iwarp. A session is one loop, with its servers and clients.
#ifndef RDMAPORT_LAB_ILLUMOS_IWARP_STEPS_H
#define RDMAPORT_LAB_ILLUMOS_IWARP_STEPS_H

#include "lab/illumos/checks.h"

extern struct rp_loop* session;

// Each ends what its steps have left in the session.
void stop_echoes(void);
void stop_dials(void);

#endif
