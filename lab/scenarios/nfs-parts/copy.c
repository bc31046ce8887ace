// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A Linux module that copies the file "source" over the file "copy", both in an NFSv4.0 server's root, with our
// RPC-over-RDMA client. Loading succeeds if every call did. Anonymous stateids spare it OPEN (RFC 7530
// section 9.1.4.3).
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include <rdmaport/nfs.h>

enum { OP_LOOKUP = 15, OP_PUTROOTFH = 24, OP_READ = 25, OP_WRITE = 38, FILE_SYNC = 2, ROOM = (1 << 20) + 4096 };
// In words: the RPC reply header, the COMPOUND's status, tag and count, then PUTROOTFH's and LOOKUP's results.
enum { COMPOUND_STATUS = 6, LAST_RESULT = 15 };

static char* server;
module_param(server, charp, 0);

struct copy {
    struct rp_loop* loop;
    struct rp_addr server;
    struct rp_rpc_conn* conn;
    struct rp_rpc_call call;
    __be32 *request, *reply;
    u32 words;
    u32 xid;
};

static void put(struct copy* copy, u32 word)
{
    copy->request[copy->words++] = cpu_to_be32(word);
}

static void put_opaque(struct copy* copy, const void* data, u32 bytes)
{
    put(copy, bytes);
    copy->request[copy->words + bytes / 4] = 0;
    memcpy(&copy->request[copy->words], data, bytes);
    copy->words += DIV_ROUND_UP(bytes, 4);
}

static void begin(struct copy* copy, const char* name, u32 operation, u32 offset)
{
    // A call of NFS version 4's COMPOUND as root (AUTH_SYS); no tag, minor version 0, three operations.
    static const u32 head[] = {0, 2, 100003, 4, 1, 1, 20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3, OP_PUTROOTFH, OP_LOOKUP};
    size_t index;

    copy->words = 0;
    put(copy, ++copy->xid);
    for (index = 0; index < ARRAY_SIZE(head); ++index)
        put(copy, head[index]);
    put_opaque(copy, name, strlen(name));
    put(copy, operation);
    for (index = 0; index < 5; ++index)
        put(copy, 0); // the stateid, and the offset's high half
    put(copy, offset);
}

static bool exchange(struct copy* copy)
{
    rp_status status;

    rp_nfs_prepare(&copy->call, copy->request, copy->words * 4);
    status = rp_rpc_send_and_wait(copy->conn, &copy->call, copy->reply, ROOM);
    if (status == RP_OK && copy->reply[2] == 0 && copy->reply[5] == 0 && copy->reply[COMPOUND_STATUS] == 0)
        return true;
    pr_err("nfs_copy: %s, NFS status %u\n", rp_status_message(status), be32_to_cpu(copy->reply[COMPOUND_STATUS]));
    return false;
}

static bool copy_file(struct copy* copy)
{
    static const u32 sizes[] = {1, 1000, 4097, 70002, 1 << 20};
    u32 offset = 0;
    size_t turn;

    for (turn = 0;; ++turn) {
        bool at_end;
        u32 bytes;

        begin(copy, "source", OP_READ, offset);
        put(copy, sizes[turn % ARRAY_SIZE(sizes)]);
        if (!exchange(copy))
            return false;
        at_end = copy->reply[LAST_RESULT] != 0;
        bytes = min_t(u32, be32_to_cpu(copy->reply[LAST_RESULT + 1]), 1 << 20);

        begin(copy, "copy", OP_WRITE, offset);
        put(copy, FILE_SYNC);
        put_opaque(copy, &copy->reply[LAST_RESULT + 2], bytes);
        if (!exchange(copy) || be32_to_cpu(copy->reply[LAST_RESULT]) != bytes)
            return false;
        if (at_end)
            return true;
        offset += bytes;
    }
}

static rp_status open_conn(void* context)
{
    struct copy* copy = context;

    return rp_rpc_connect(copy->loop, &copy->server, NULL, &copy->conn);
}

static rp_status close_conn(void* context)
{
    rp_rpc_close(((struct copy*)context)->conn);
    return RP_OK;
}

static int __init nfs_copy_init(void)
{
    struct copy copy = {.request = vzalloc(ROOM), .reply = vzalloc(ROOM), .xid = (u32)jiffies << 8};
    bool copied = false;

    if (copy.request && copy.reply && rp_addr_parse(server, RP_RPC_PORT, &copy.server) == RP_OK &&
        rp_loop_create(NULL, &copy.loop) == RP_OK) {
        copied = rp_loop_call(copy.loop, open_conn, &copy) == RP_OK && copy_file(&copy);
        rp_loop_call(copy.loop, close_conn, &copy);
        WARN_ON(rp_loop_destroy(copy.loop) != RP_OK);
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
