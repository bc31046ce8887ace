// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Connections that carry nothing, for a scenario to leave in some state or to cut off. They are numbered from 0.
#include "lab/illumos/iwarp/steps.h"

#include "rdmaport/dial.h"

enum { MAX_DIALS = 8 };

struct idler {
    struct rp_dial* dial;
    struct rp_addr peer;
    uint64_t dead_peer_ns;
    const char* volatile state; // "dialing", "up", or the name of the status that ended it
};

static struct idler idlers[MAX_DIALS];
static unsigned idler_count;

static rp_status on_event(void* context, const struct rp_dial_event* event)
{
    struct idler* idler = context;
    const struct rp_cm_params params = {.size = sizeof params, .dead_peer_ns = idler->dead_peer_ns};
    if (event->type == RP_DIAL_READY)
        return rp_dial_proceed(event->dial, &params);
    if (event->type == RP_DIAL_UP)
        idler->state = "up";
    if (event->type == RP_DIAL_DOWN)
        idler->state = rp_status_name(event->status);
    return RP_OK;
}

static rp_status start(void* context)
{
    struct idler* idler = context;
    const struct rp_dial_options options = {
        .size = sizeof options, .handler = on_event, .context = idler, .name = "idler", .timeout_ns = PATIENCE_NS};
    return rp_dial_connect(session, &idler->peer, &options, &idler->dial);
}

// dial ADDR:PORT DEAD_PEER_SECONDS: does not wait.
int lab_step_dial(int argc, char** argv)
{
    if (argc != 3 || idler_count == MAX_DIALS)
        return EINVAL;
    struct idler* idler = &idlers[idler_count];
    *idler = (struct idler){.dead_peer_ns = lab_number(argv[2]) * RP_SECOND, .state = "dialing"};
    MUST(rp_addr_parse(argv[1], 0, &idler->peer));
    MUST(rp_loop_call(session, start, idler));
    ++idler_count;
    return 0;
}

int lab_step_dials(int argc, char** argv)
{
    for (unsigned index = 0; index < idler_count; ++index)
        lab_say("dial %u: %s", index, idlers[index].state);
    return 0;
}

static rp_status close_all(void* unused)
{
    while (idler_count != 0)
        rp_dial_close(idlers[--idler_count].dial);
    return RP_OK;
}

void stop_dials(void)
{
    (void)rp_loop_call(session, close_all, NULL);
}
