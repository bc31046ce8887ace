// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The binding of NFS versions 2, 3 and 4 to RPC-over-RDMA (RFC 8267), for those who hold flat messages.
// Whatever it cannot read (another program, RPCSEC_GSS with integrity or privacy) travels whole.
#ifndef RDMAPORT_NFS_H
#define RDMAPORT_NFS_H

#include "rdmaport/rpc.h"

// The reply size assumed where a call does not bound it: 1 MiB of data, and its headers.
enum { RP_NFS_MAX_REPLY_BYTES = (1 << 20) + (16 << 10) };

// Any context. Sets `message`, `max_reply_bytes`, `max_result_bytes` and `locate` for the call at `flat`, which must
// last until `done`. It serves callbacks too.
RP_API void rp_nfs_prepare(struct rp_rpc_call* call, const void* flat, uint32_t bytes);
// On the loop. As rp_rpc_reply, with the data of each READ or READLINK in the Write chunk of its rank.
RP_API rp_status rp_nfs_reply(struct rp_rpc_request* request, const void* flat, uint32_t bytes);
// Any context. For rp_rpc_options.is_cacheable: true unless running the call twice is harmless, or a session guards it.
RP_API bool rp_nfs_is_cacheable(const void* call, uint32_t bytes);

#endif
