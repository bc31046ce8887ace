// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The other end of rdma-core's ucmatose, udaddy and mckey, at their default of ten messages of 100 bytes.
// In the kernel subset, and on the public API alone. Valid C and C++.
#ifndef RDMAPORT_TESTS_INTEROP_PEER_H
#define RDMAPORT_TESTS_INTEROP_PEER_H

#include "rdmaport/loop.h"

// Sleeps until the exchange is over, and logs "interop: ready" once the other end may start. `role` is one of
//   ucmatose-server, udaddy-server   listen on `local`
//   ucmatose-client, udaddy-client   connect from `local` to `remote`
//   mckey-receiver, mckey-sender     join the group `remote` from `local`
RP_LINKAGE rp_status interop_run(struct rp_loop* loop, const char* role, const struct rp_addr* local,
                                 const struct rp_addr* remote);

#endif
