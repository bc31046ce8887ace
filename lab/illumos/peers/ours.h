// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the files of misc/lab_ours share.
#ifndef RDMAPORT_LAB_ILLUMOS_PEERS_OURS_H
#define RDMAPORT_LAB_ILLUMOS_PEERS_OURS_H

#include "lab/illumos/peers/peers.h"

#include "rdmaport/loop.h"

extern struct rp_loop* ours_loop;

struct rp_addr ours_address(const char* text, uint16_t port);
int ours_errno(rp_status status);
// Sleeps. Runs `run` on the loop.
int ours_call(rp_status (*run)(void* context), const void* context);

void ours_rpc_stop(void);
void ours_cm_stop(void);

#endif
