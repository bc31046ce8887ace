/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef RDMAPORT_BLOCK_DISK_H
#define RDMAPORT_BLOCK_DISK_H

#include "examples/block/block.h"

/* Both sleep. The module has one disk, /dev/rdmaport0, and cannot be unloaded while that is open.
 */
int rpb_disk_add(struct block_initiator *initiator);
void rpb_disk_remove(void);

#endif
