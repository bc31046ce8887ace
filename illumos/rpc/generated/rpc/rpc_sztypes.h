// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Stands in for a header that an installed system has, but a gate only once it is built.
#ifndef RDMAPORT_ILLUMOS_RPC_GENERATED_RPC_RPC_SZTYPES_H
#define RDMAPORT_ILLUMOS_RPC_GENERATED_RPC_RPC_SZTYPES_H

#include <sys/types.h>

typedef uint32_t uint32;
typedef uint64_t uint64;

#endif
