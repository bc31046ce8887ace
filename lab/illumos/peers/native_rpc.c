// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The echo program on illumos's kernel RPC and rpcib. That leaves chunks to a program's XDR routines, so these ask for
// them, and check them, as illumos's NFS does for READ, WRITE and READDIR.
#include "lab/illumos/peers/native.h"

#include <sys/disp.h>
#include <sys/proc.h>

#define _RPCB_PROT_H_RPCGEN // keeps out a header that only a built gate has
#include <rpc/rpc_rdma.h>

// rpcib takes NFS's port to mean 20049.
enum { NFS_PORT = 2049, POOL = 77, SERVER_THREADS = 2, REPLY_HEADER_BYTES = 512 };

static rdma_xprt_group_t transports = {.rtg_poolid = POOL};

struct echo {
    enum rpc_chunks chunks;
    char *argument, *result;
    uint_t bytes;
};

struct request {
    char* data;
    uint_t bytes;
    struct clist *read_list, *write_list;
    CONN* connection;
};

// Bytes that go out word by word cannot become a Read chunk, so a call that outgrows its buffer is sent as a long one.
static bool_t put_words(XDR* xdr, const struct echo* echo)
{
    uint_t bytes = echo->bytes;
    if (!xdr_u_int(xdr, &bytes))
        return FALSE;
    for (uint_t offset = 0; offset < bytes; offset += 4) {
        uint_t word = 0;
        bcopy(echo->argument + offset, &word, MIN(4, bytes - offset));
        word = ntohl(word);
        if (!xdr_u_int(xdr, &word))
            return FALSE;
    }
    return TRUE;
}

static bool_t put_argument(XDR* xdr, struct echo* echo)
{
    struct clist* unused;
    rdma_chunkinfo_t chunk = {.rci_type = RCI_REPLY_CHUNK, .rci_len = echo->bytes + REPLY_HEADER_BYTES};
    if (echo->chunks == READ_AND_WRITE)
        chunk = (rdma_chunkinfo_t){.rci_type = RCI_WRITE_ADDR_CHUNK,
                                   .rci_a.rci_addr = echo->result,
                                   .rci_len = echo->bytes,
                                   .rci_clpp = &unused};
    if ((xdr->x_ops == &xdrrdma_ops || xdr->x_ops == xdrrdma_xops()) && echo->bytes > REPLY_HEADER_BYTES)
        (void)XDR_CONTROL(xdr, XDR_RDMA_ADD_CHUNK, &chunk);
    if (echo->chunks == LONG_AND_REPLY)
        return put_words(xdr, echo);
    return xdr_bytes(xdr, &echo->argument, &echo->bytes, PEER_MAX_BYTES);
}

static bool_t get_result(XDR* xdr, struct echo* echo)
{
    struct clist* placed = NULL;
    uint_t bytes = 0;
    if (xdr->x_ops == &xdrrdma_ops)
        (void)XDR_CONTROL(xdr, XDR_RDMA_GET_WLIST, &placed);
    if (!xdr_u_int(xdr, &bytes) || bytes != echo->bytes)
        return FALSE;
    if (placed == NULL)
        return xdr_opaque(xdr, echo->result, bytes);
    if (clist_len(placed) != RNDUP(bytes))
        lab_say("the Write chunk of %u bytes has %u", bytes, clist_len(placed));
    return clist_len(placed) == RNDUP(bytes);
}

int peer_rpc_echo(const char* server, enum rpc_chunks chunks, char* argument, char* result, uint32_t bytes)
{
    struct sockaddr_in address = native_address(AF_INET, server, NFS_PORT);
    struct netbuf name = {sizeof address, sizeof address, (char*)&address};
    static struct knetconfig* transport;
    static CLIENT* client;
    if (client == NULL) {
        LAB_TRY(rdma_reachable(AF_INET, &name, &transport) == 0 ? 0 : EHOSTUNREACH);
        LAB_TRY(clnt_tli_kcreate(transport, &name, ECHO_PROGRAM, ECHO_VERSION, 0, 1, kcred, &client));
    }
    LAB_TRY(clnt_tli_kinit(client, transport, &name, 0, 1, kcred)); // for a new XID
    struct echo echo = {chunks, argument, result, bytes};
    const struct timeval patience = {PEER_PATIENCE_S, 0};
    const enum clnt_stat status =
        CLNT_CALL(client, ECHO_PROCEDURE, put_argument, (caddr_t)&echo, get_result, (caddr_t)&echo, patience);
    if (status != RPC_SUCCESS)
        lab_say("%s", clnt_sperrno(status));
    return status == RPC_SUCCESS ? 0 : EIO;
}

static bool_t get_request(XDR* xdr, struct request* request)
{
    rdma_wlist_conn_info_t offered;
    (void)XDR_CONTROL(xdr, XDR_RDMA_GET_WCINFO, &offered);
    request->write_list = offered.rwci_wlist;
    if (xdr->x_ops != &xdrrdmablk_ops)
        return xdr_bytes(xdr, &request->data, &request->bytes, PEER_MAX_BYTES);
    if (!xdrrdma_getrdmablk(xdr, &request->read_list, &request->bytes, &request->connection, PEER_MAX_BYTES) ||
        request->read_list == NULL ||
        !xdrrdma_read_from_client(request->read_list, &request->connection, request->bytes))
        return FALSE;
    request->data = request->read_list->u.c_daddr3;
    return TRUE;
}

static bool_t free_request(XDR* xdr, struct request* request)
{
    if (request->read_list != NULL)
        return xdrrdma_free_clist(request->connection, request->read_list);
    return xdr_bytes(xdr, &request->data, &request->bytes, PEER_MAX_BYTES);
}

static bool_t put_reply(XDR* xdr, struct request* request)
{
    if (request->write_list == NULL)
        return xdr_bytes(xdr, &request->data, &request->bytes, PEER_MAX_BYTES);
    return xdr_u_int(xdr, &request->bytes) && xdrrdma_send_read_data(xdr, request->bytes, request->write_list);
}

static bool_t fill_write_chunk(const struct request* request)
{
    int chunk_bytes;
    if (!rdma_setup_read_chunks(request->write_list, request->bytes, &chunk_bytes))
        return FALSE;
    bcopy(request->data, request->write_list->w.c_saddr3, request->bytes);
    return TRUE;
}

static void dispatch(struct svc_req* call, SVCXPRT* transport)
{
    struct request request = {0};
    if (!SVC_GETARGS(transport, get_request, (caddr_t)&request) ||
        (request.write_list != NULL && !fill_write_chunk(&request)))
        svcerr_decode(transport);
    else if (!svc_sendreply(transport, put_reply, (caddr_t)&request))
        cmn_err(CE_WARN, "lab: illumos's RPC server could not reply with %u bytes", request.bytes);
    (void)SVC_FREEARGS(transport, free_request, (caddr_t)&request);
}

// Does the work of one of nfsd's threads, which returns whenever it has been idle for a while.
static void serve(void* unused)
{
    while (svc_do_run(POOL) == 0)
        continue;
}

int peer_rpc_serve(const char* local)
{
    static SVC_CALLOUT program = {ECHO_PROGRAM, ECHO_VERSION, ECHO_VERSION, dispatch};
    static SVC_CALLOUT_TABLE programs = {1, FALSE, &program};
    static boolean_t has_pool;
    if (!has_pool) {
        LAB_TRY(svc_pool_create(&(struct svcpool_args){.id = POOL, .maxthreads = SERVER_THREADS}));
        for (int thread = 0; thread < SERVER_THREADS; ++thread)
            (void)thread_create(NULL, 0, serve, NULL, 0, &p0, TS_RUN, minclsyspri);
        has_pool = B_TRUE;
    }
    return svc_rdma_kcreate(NULL, &programs, POOL, &transports);
}

// The pool and its threads stay.
int lab_step_rpc_unserve(int argc, char** argv)
{
    rdma_stop(&transports);
    return 0;
}
