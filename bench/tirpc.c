// SPDX-License-Identifier: MIT OR GPL-2.0-only
// NULL calls through libtirpc over TCP, one at a time, with no rpcbind. With a rate of 0 they are back to back.
#include "bench/rig.h"

#include <err.h>
#include <rpc/rpc.h>
#include <stdio.h>

enum { PROGRAM = 0x20049000, VERSION = 1 };

static bool_t nothing(XDR* stream, ...)
{
    (void)stream;
    return TRUE;
}

static void answer(struct svc_req* request, SVCXPRT* transport)
{
    (void)request;
    svc_sendreply(transport, nothing, NULL);
}

static void call(void* context)
{
    CLIENT* client = context;
    if (clnt_call(client, NULLPROC, nothing, NULL, nothing, NULL, (struct timeval){.tv_sec = 10}) != RPC_SUCCESS)
        errx(1, "%s", clnt_sperror(client, "NULL"));
}

int main(int argc, char** argv)
{
    const struct rig rig = rig_parse(argc, argv, 1, "CALLS_A_SECOND");
    const long rate = rig_number(rig.arguments[0]);
    struct sockaddr_in address;
    const int listener = rig_listen(&address);
    const pid_t server = rig_fork(&rig);
    if (server == 0) {
        SVCXPRT* transport = svc_vc_create(listener, 0, 0);
        if (transport != NULL && svc_reg(transport, PROGRAM, VERSION, answer, NULL))
            svc_run();
        errx(1, "the server stopped");
    }
    int fd = RPC_ANYSOCK;
    CLIENT* client = clnttcp_create(&address, PROGRAM, VERSION, &fd, 0, 0);
    if (client == NULL)
        errx(1, "%s", clnt_spcreateerror("connect"));
    if (rate != 0)
        printf("{\"cpu_us\": %f}\n", rig_paced_cpu_us(&rig, server, rate, call, client));
    else
        printf("{\"mean_us\": %f}\n", 1e6 / rig_rate(&rig, call, client));
    return 0;
}
