// SPDX-License-Identifier: MIT OR GPL-2.0-only
// READ and WRITE of a file in an NFSv4.0 server's root, for the lab's modules in either kernel, with our RPC-over-RDMA
// client. Anonymous stateids spare it OPEN (RFC 7530 section 9.1.4.3).
#pragma once

#include <rdmaport/nfs.h>
#include <rdmaport/os.h>

enum { OP_LOOKUP = 15, OP_PUTROOTFH = 24, OP_READ = 25, OP_WRITE = 38, FILE_SYNC = 2, ROOM = (1 << 20) + 4096 };
// In words: the RPC reply header, the COMPOUND's status, tag and count, then PUTROOTFH's and LOOKUP's results.
enum { COMPOUND_STATUS = 6, LAST_RESULT = 15 };

struct nfs_client {
    struct rp_loop* loop;
    struct rp_addr server;
    struct rp_rpc_conn* conn;
    struct rp_rpc_call call;
    uint32_t *request, *reply;
    uint32_t flags; // enum rp_rpc_flag
    uint32_t words;
    uint32_t xid;
};

static inline uint32_t big_endian(uint32_t word)
{
    return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? word : __builtin_bswap32(word);
}

static inline void put_word(struct nfs_client* nfs, uint32_t word)
{
    nfs->request[nfs->words++] = big_endian(word);
}

static inline void put_opaque(struct nfs_client* nfs, const void* data, uint32_t bytes)
{
    put_word(nfs, bytes);
    nfs->request[nfs->words + bytes / 4] = 0;
    __builtin_memcpy(&nfs->request[nfs->words], data, bytes);
    nfs->words += (bytes + 3) / 4;
}

static inline void begin(struct nfs_client* nfs, const char* name, uint32_t operation, uint32_t offset)
{
    // A call of NFS version 4's COMPOUND as root (AUTH_SYS); no tag, minor version 0, three operations.
    static const uint32_t head[] = {0, 2, 100003, 4, 1, 1, 20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3, OP_PUTROOTFH, OP_LOOKUP};
    size_t index;

    nfs->words = 0;
    put_word(nfs, ++nfs->xid);
    for (index = 0; index < sizeof head / sizeof *head; ++index)
        put_word(nfs, head[index]);
    put_opaque(nfs, name, __builtin_strlen(name));
    put_word(nfs, operation);
    for (index = 0; index < 5; ++index)
        put_word(nfs, 0); // the stateid, and the offset's high half
    put_word(nfs, offset);
}

static inline bool exchange(struct nfs_client* nfs)
{
    rp_status status;

    rp_nfs_prepare(&nfs->call, nfs->request, nfs->words * 4);
    status = rp_rpc_send_wait(nfs->conn, &nfs->call, nfs->reply, ROOM);
    if (status == RP_OK && nfs->reply[2] == 0 && nfs->reply[5] == 0 && nfs->reply[COMPOUND_STATUS] == 0)
        return true;
    rp_logf(RP_LOG_ERROR, "NFS: %s, status %u", rp_status_message(status), big_endian(nfs->reply[COMPOUND_STATUS]));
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

// Copies the file "source" over the file "copy".
static inline bool copy_file(struct nfs_client* copy)
{
    static const uint32_t sizes[] = {1, 1000, 4097, 70002, 1 << 20};
    uint32_t offset = 0;
    size_t turn;

    for (turn = 0;; ++turn) {
        bool at_end;
        uint32_t bytes;

        begin(copy, "source", OP_READ, offset);
        put_word(copy, sizes[turn % (sizeof sizes / sizeof *sizes)]);
        if (!exchange(copy))
            return false;
        at_end = copy->reply[LAST_RESULT] != 0;
        bytes = big_endian(copy->reply[LAST_RESULT + 1]);
        if (bytes > 1 << 20)
            return false;

        begin(copy, "copy", OP_WRITE, offset);
        put_word(copy, FILE_SYNC);
        put_opaque(copy, &copy->reply[LAST_RESULT + 2], bytes);
        if (!exchange(copy) || big_endian(copy->reply[LAST_RESULT]) != bytes)
            return false;
        if (at_end)
            return true;
        offset += bytes;
    }
}
