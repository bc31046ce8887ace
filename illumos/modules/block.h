// SPDX-License-Identifier: MIT OR GPL-2.0-only
// misc/rdmaport_block: examples/block, whose functions it exports, and the strategy routine of a disk driver on it.
#ifndef RDMAPORT_ILLUMOS_MODULES_BLOCK_H
#define RDMAPORT_ILLUMOS_MODULES_BLOCK_H

#include "examples/block/block.h"

struct buf;

// Sleeps. As strategy(9E): ends with biodone(9F), on the initiator's loop. b_bcount is at most BLOCK_MAX_BYTES.
void block_strategy(struct block_initiator* initiator, struct buf* bp);

#endif
