// SPDX-License-Identifier: MIT OR GPL-2.0-only
// READ and WRITE of a file in an NFSv4.0 server's root, for the lab's modules, with our RPC-over-RDMA client.
// Anonymous stateids spare it OPEN (RFC 7530 section 9.1.4.3).
#pragma once

#include <linux/module.h>

#include <rdmaport/nfs.h>

enum { OP_LOOKUP = 15, OP_PUTROOTFH = 24, OP_READ = 25, OP_WRITE = 38, FILE_SYNC = 2, ROOM = (1 << 20) + 4096 };
// In words: the RPC reply header, the COMPOUND's status, tag and count, then PUTROOTFH's and LOOKUP's results.
enum { COMPOUND_STATUS = 6, LAST_RESULT = 15 };

struct nfs_client {
    struct rp_loop* loop;
    struct rp_addr server;
    struct rp_rpc_conn* conn;
    struct rp_rpc_call call;
    __be32 *request, *reply;
    u32 flags; // enum rp_rpc_flag
    u32 words;
    u32 xid;
};

static inline void put(struct nfs_client* nfs, u32 word)
{
    nfs->request[nfs->words++] = cpu_to_be32(word);
}

static inline void put_opaque(struct nfs_client* nfs, const void* data, u32 bytes)
{
    put(nfs, bytes);
    nfs->request[nfs->words + bytes / 4] = 0;
    memcpy(&nfs->request[nfs->words], data, bytes);
    nfs->words += DIV_ROUND_UP(bytes, 4);
}

static inline void begin(struct nfs_client* nfs, const char* name, u32 operation, u32 offset)
{
    // A call of NFS version 4's COMPOUND as root (AUTH_SYS); no tag, minor version 0, three operations.
    static const u32 head[] = {0, 2, 100003, 4, 1, 1, 20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3, OP_PUTROOTFH, OP_LOOKUP};
    size_t index;

    nfs->words = 0;
    put(nfs, ++nfs->xid);
    for (index = 0; index < ARRAY_SIZE(head); ++index)
        put(nfs, head[index]);
    put_opaque(nfs, name, strlen(name));
    put(nfs, operation);
    for (index = 0; index < 5; ++index)
        put(nfs, 0); // the stateid, and the offset's high half
    put(nfs, offset);
}

static inline bool exchange(struct nfs_client* nfs)
{
    rp_status status;

    rp_nfs_prepare(&nfs->call, nfs->request, nfs->words * 4);
    status = rp_rpc_send_wait(nfs->conn, &nfs->call, nfs->reply, ROOM);
    if (status == RP_OK && nfs->reply[2] == 0 && nfs->reply[5] == 0 && nfs->reply[COMPOUND_STATUS] == 0)
        return true;
    pr_err(KBUILD_MODNAME ": %s, NFS status %u\n", rp_status_message(status), be32_to_cpu(nfs->reply[COMPOUND_STATUS]));
    return false;
}

static inline rp_status open_conn(void* context)
{
    struct nfs_client* nfs = context;
    const struct rp_rpc_options options = {.size = sizeof options, .flags = nfs->flags};

    return rp_rpc_connect(nfs->loop, &nfs->server, &options, &nfs->conn);
}

static inline rp_status close_conn(void* context)
{
    rp_rpc_close(((struct nfs_client*)context)->conn);
    return RP_OK;
}
