// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One member of a multicast group.
#include "lab/illumos/ibtf/steps.h"

static struct rp_cm_id* member;
static struct rp_addr local, group;
static volatile enum { JOINING, JOINED, EXPELLED, OVER } state;

static void on_event(void* unused, const struct rp_cm_event* event)
{
    rp_status status = RP_OK;
    if (event->type == RP_CM_ADDR_RESOLVED)
        status = rp_cm_open(member, NULL);
    else if (event->type == RP_CM_ESTABLISHED)
        status = rp_cm_join(member, &group);
    else if (event->type == RP_CM_MULTICAST_JOIN)
        state = JOINED;
    else
        state = event->type == RP_CM_MULTICAST_ERROR ? EXPELLED : OVER;
    if (status != RP_OK)
        state = OVER;
}

static rp_status start(void* unused)
{
    state = JOINING;
    const rp_status status = rp_cm_create_datagram(client_loop, on_event, NULL, &member);
    return status == RP_OK ? rp_cm_resolve_addr(member, &local, PATIENCE_NS) : status;
}

static rp_status destroy(void* unused)
{
    rp_cm_destroy(member);
    return RP_OK;
}

// group_join LOCAL_ADDRESS GROUP
int lab_step_group_join(int argc, char** argv)
{
    if (argc != 3)
        return EINVAL;
    MUST(rp_addr_parse(argv[1], 1, &local));
    MUST(rp_addr_parse(argv[2], 0, &group));
    MUST(rp_loop_call(client_loop, start, NULL));
    AWAIT(state != JOINING)
    return state == JOINED ? 0 : EIO;
}

int lab_step_group_await_error(int argc, char** argv)
{
    AWAIT(state == EXPELLED)
    return 0;
}

int lab_step_group_leave(int argc, char** argv)
{
    MUST(rp_loop_call(client_loop, destroy, NULL));
    return 0;
}
