// SPDX-License-Identifier: MIT OR GPL-2.0-only
// misc/lab_ibtf: the steps of the scenario illumos-ibtf. Clients live on one loop and servers on another.
#ifndef RDMAPORT_LAB_ILLUMOS_IBTF_STEPS_H
#define RDMAPORT_LAB_ILLUMOS_IBTF_STEPS_H

#include "lab/illumos/checks.h"

#include "rdmaport/datagram.h"

extern struct rp_loop *client_loop, *server_loop;

#endif
