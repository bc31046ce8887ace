// SPDX-License-Identifier: MIT OR GPL-2.0-only
// misc/lab_ours: this library's end of illumos-peers.
#include "lab/illumos/peers/ours.h"

struct rp_loop* ours_loop;

struct rp_addr ours_address(const char* text, uint16_t port)
{
    struct rp_addr address;
    VERIFY0(rp_addr_parse(text, port, &address));
    return address;
}

int ours_errno(rp_status status)
{
    char text[RP_EXPLANATION_BYTES];
    switch (status) {
    case RP_OK:
        return 0;
    case RP_E_AGAIN:
        return EAGAIN;
    case RP_E_CONGESTED:
        return ENOBUFS;
    default:
        lab_say("%s: %s", rp_status_name(status), rp_loop_explain(ours_loop, status, text));
        return EIO;
    }
}

int ours_call(rp_status (*run)(void* context), const void* context)
{
    return ours_errno(rp_loop_call(ours_loop, run, (void*)context));
}

int peer_start(void)
{
    return rp_loop_create(NULL, &ours_loop) == RP_OK ? 0 : ENOMEM;
}

int peer_stop(void)
{
    ours_rpc_stop();
    ours_cm_stop();
    LAB_TRY(peer_rds_close());
    const rp_status status = rp_loop_destroy(ours_loop);
    lab_say("the loop ended with %s", rp_status_name(status));
    return status == RP_OK ? 0 : EIO;
}

LAB_MISC_MODULE("rdmaport lab, our end")
