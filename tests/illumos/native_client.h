// SPDX-License-Identifier: MIT OR GPL-2.0-only
#ifndef RDMAPORT_TESTS_ILLUMOS_NATIVE_CLIENT_H
#define RDMAPORT_TESTS_ILLUMOS_NATIVE_CLIENT_H

#include "rdmaport/base.h"

// Runs examples/adder_ibtf.c on the first HCA. Needs the module loaded.
RP_LINKAGE int native_client_ask(const struct rp_addr* server, const uint64_t* numbers, size_t bytes, uint64_t* sum);

#endif
