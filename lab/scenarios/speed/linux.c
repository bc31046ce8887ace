// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Linux's own stacks: sunrpc's client on rpcrdma, against knfsd; and a kernel socket on rds_rdma.
#include <linux/inet.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/sunrpc/clnt.h>
#include <net/sock.h>

#include "trips.h"

enum { NFS_PROGRAM_NUMBER = 100003, NFS_VERSION_NUMBER = 3, KNFSD_PORT = 20049 };

static void encode_nothing(struct rpc_rqst* request, struct xdr_stream* stream, const void* arguments)
{
}

static int decode_nothing(struct rpc_rqst* request, struct xdr_stream* stream, void* result)
{
    return 0;
}

static const struct rpc_procinfo null_procedure = {.p_encode = encode_nothing, .p_decode = decode_nothing};
static unsigned int null_calls;
static const struct rpc_version version = {
    .number = NFS_VERSION_NUMBER, .nrprocs = 1, .procs = &null_procedure, .counts = &null_calls};
static const struct rpc_version* versions[] = {[NFS_VERSION_NUMBER] = &version};
static struct rpc_stat statistics;
static const struct rpc_program program = {.name = "round_trips",
                                           .number = NFS_PROGRAM_NUMBER,
                                           .nrvers = ARRAY_SIZE(versions),
                                           .version = versions,
                                           .stats = &statistics};

static struct rpc_clnt* client;
static struct socket *rds, *echo_socket;
static struct task_struct* echo_thread;
static __be32 peer_ip;

static int echo(void* unused)
{
    u8 payload[DATAGRAM_BYTES];
    struct kvec part = {payload, sizeof(payload)};

    while (!kthread_should_stop()) {
        struct sockaddr_storage sender;
        struct msghdr in = {.msg_name = &sender},
                      out = {.msg_name = &sender, .msg_namelen = sizeof(struct sockaddr_in)};

        if (kernel_recvmsg(echo_socket, &in, &part, 1, sizeof(payload), 0) > 0)
            kernel_sendmsg(echo_socket, &out, &part, 1, sizeof(payload));
    }
    return 0;
}

static int open_rds(const char* local, u16 port, long patience_seconds, struct socket** opened)
{
    struct sockaddr_in ours = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {in_aton(local)}};
    const int error = sock_create_kern(&init_net, PF_RDS, SOCK_SEQPACKET, 0, opened);

    if (error)
        return error;
    (*opened)->sk->sk_rcvtimeo = patience_seconds * HZ;
    return kernel_bind(*opened, (struct sockaddr*)&ours, sizeof(ours));
}

// The client connects with its first call.
int linux_open(const char* local, const char* peer)
{
    struct sockaddr_in knfsd = {.sin_family = AF_INET, .sin_port = htons(KNFSD_PORT), .sin_addr = {in_aton(peer)}};
    struct rpc_create_args arguments = {.net = &init_net,
                                        .protocol = XPRT_TRANSPORT_RDMA,
                                        .address = (struct sockaddr*)&knfsd,
                                        .addrsize = sizeof(knfsd),
                                        .servername = peer,
                                        .program = &program,
                                        .version = NFS_VERSION_NUMBER,
                                        .authflavor = RPC_AUTH_NULL,
                                        .flags = RPC_CLNT_CREATE_NOPING,
                                        .cred = current_cred()};
    int error;

    peer_ip = knfsd.sin_addr.s_addr;
    client = rpc_create(&arguments);
    if (IS_ERR(client))
        return PTR_ERR(client);
    error = open_rds(local, 0, PATIENCE_SECONDS, &rds) ?: open_rds(local, ECHO_PORT, 1, &echo_socket);
    if (error)
        return error;
    echo_thread = kthread_run(echo, NULL, "rds_echo");
    return PTR_ERR_OR_ZERO(echo_thread);
}

void linux_close(void)
{
    if (!IS_ERR_OR_NULL(client))
        rpc_shutdown_client(client);
    if (!IS_ERR_OR_NULL(echo_thread))
        kthread_stop(echo_thread);
    if (echo_socket)
        sock_release(echo_socket);
    if (rds)
        sock_release(rds);
}

int linux_rpc(struct trips* trips)
{
    const struct rpc_message message = {.rpc_proc = &null_procedure};
    int error;

    do
        error = rpc_call_sync(client, &message, 0);
    while (!error && trips_lap(trips));
    return error;
}

int linux_rds(struct trips* trips)
{
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(ECHO_PORT), .sin_addr = {peer_ip}};
    u8 payload[DATAGRAM_BYTES] = {};
    struct kvec part = {payload, sizeof(payload)};
    int result;

    do {
        struct msghdr out = {.msg_name = &server, .msg_namelen = sizeof(server)}, in = {};

        result = kernel_sendmsg(rds, &out, &part, 1, sizeof(payload));
        if (result >= 0)
            result = kernel_recvmsg(rds, &in, &part, 1, sizeof(payload), 0);
    } while (result >= 0 && trips_lap(trips));
    return min(result, 0);
}
