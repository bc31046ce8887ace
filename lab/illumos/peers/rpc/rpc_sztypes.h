// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Stands in for a header that only a built gate has.
#ifndef RDMAPORT_LAB_ILLUMOS_PEERS_RPC_RPC_SZTYPES_H
#define RDMAPORT_LAB_ILLUMOS_PEERS_RPC_RPC_SZTYPES_H

#include <sys/types.h>

typedef uint32_t uint32;
typedef uint64_t uint64;

#endif
