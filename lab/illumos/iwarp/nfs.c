// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The library's own RPC-over-RDMA client, against an NFS server.
#include "lab/illumos/iwarp/steps.h"

#include "lab/scenarios/nfs-parts/client.h"

// nfs_copy ADDRESS
int lab_step_nfs_copy(int argc, char** argv)
{
    struct nfs_client nfs = {.loop = session, .xid = (uint32_t)gethrtime()};
    MUST(rp_addr_parse(argv[argc - 1], RP_RPC_PORT, &nfs.server));
    MUST(rp_loop_call(session, open_conn, &nfs));
    nfs.request = kmem_zalloc(ROOM, KM_SLEEP);
    nfs.reply = kmem_zalloc(ROOM, KM_SLEEP);
    const bool copied = copy_file(&nfs);
    (void)rp_loop_call(session, close_conn, &nfs);
    kmem_free(nfs.request, ROOM);
    kmem_free(nfs.reply, ROOM);
    return copied ? 0 : EIO;
}
