// SPDX-License-Identifier: MIT OR GPL-2.0-only
#ifndef RDMAPORT_TESTS_ILLUMOS_RDS_RDMA_H
#define RDMAPORT_TESTS_ILLUMOS_RDS_RDMA_H

#include "rdmaport/loop.h"

// Sleeps. A node on `owner` offers a region, which a node on `user` reads and then writes, `bytes` each time.
// RP_E_PROTOCOL if a byte is wrong afterwards, on either side.
RP_LINKAGE rp_status rds_rdma_run(struct rp_loop* loop, const struct rp_addr* owner, const struct rp_addr* user,
                                  uint32_t bytes, uint64_t timeout_ns);

#endif
