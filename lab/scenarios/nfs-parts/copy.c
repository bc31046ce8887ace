// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A Linux module that copies the file "source" over the file "copy", both in an NFSv4.0 server's root, with our
// RPC-over-RDMA client. Loading succeeds if every call did.
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "client.h"

static char* server;
module_param(server, charp, 0);

static int __init nfs_copy_init(void)
{
    struct nfs_client copy = {.request = vzalloc(ROOM), .reply = vzalloc(ROOM), .xid = (u32)jiffies << 8};
    bool copied = false;

    if (copy.request && copy.reply && rp_addr_parse(server, RP_RPC_PORT, &copy.server) == RP_OK &&
        rp_loop_create(NULL, &copy.loop) == RP_OK) {
        copied = rp_loop_call(copy.loop, open_conn, &copy) == RP_OK && copy_file(&copy);
        rp_loop_call(copy.loop, close_conn, &copy);
        WARN_ON(rp_loop_destroy(copy.loop) == RP_E_BUSY);
    }
    vfree(copy.request);
    vfree(copy.reply);
    return copied ? 0 : -EIO;
}

static void __exit nfs_copy_exit(void)
{
}

module_init(nfs_copy_init);
module_exit(nfs_copy_exit);
MODULE_DESCRIPTION("Copies a file on an NFS server over rdmaport");
MODULE_LICENSE("Dual MIT/GPL");
