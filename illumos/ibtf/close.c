// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The closing of a connection. A channel may be freed only after the CM's last event for it, which takes seconds if
// the peer is dead. So the wait is on a task queue that all loops share, in a blocking close.
//
// IBTF's other two ways to close are traps. IBT_NOCALLBACKS returns while the thread with the peer's own close may have
// yet to modify the queue pair. IBT_NONBLOCKING runs on the CM's one timer thread, which then waits for one of the 12
// closes that the CM admits at a time, and so cannot time them out.
#include "illumos/ibtf/ibtf.h"

enum { CLOSING_THREADS = 16 };
#define PAUSE_NS (10 * RP_MILLISECOND)

static ddi_taskq_t* closing_queue;

bool ibtf_closes_init(void)
{
    closing_queue = ddi_taskq_create(NULL, "rdmaport_close", CLOSING_THREADS, TASKQ_DEFAULTPRI, 0);
    return closing_queue != NULL;
}

void ibtf_closes_fini(void)
{
    ddi_taskq_destroy(closing_queue);
}

// With ibtf_lock.
static bool cm_has_channel(const struct ibtf_ep* state)
{
    return state->cm_state == IBTF_OPENING || state->cm_state == IBTF_OPEN;
}

// The close is refused while an accept is still on the CM's task queue, and returns early if a failure is on its way.
// No status pointer is passed: the CM would keep it, and write to it later.
static void finish(void* argument)
{
    struct os_ep* ep = argument;
    struct ibtf_ep* state = ep->state;
    mutex_enter(&ibtf_lock);
    while (cm_has_channel(state)) {
        const enum ibtf_cm_state before = state->cm_state;
        mutex_exit(&ibtf_lock);
        (void)ibt_close_rc_channel(state->channel, IBT_BLOCKING, NULL, 0, NULL, NULL, NULL);
        mutex_enter(&ibtf_lock);
        if (state->cm_state == before)
            (void)rpi_wait_until(&ibtf_changed, &ibtf_lock, rp_clock_ns() + PAUSE_NS);
    }
    mutex_exit(&ibtf_lock);
    ibtf_channel_flush(ep);
    core_ep_stopped(ep);
}

void ibtf_close(struct os_ep* ep)
{
    mutex_enter(&ibtf_lock);
    const bool must_wait = cm_has_channel(ep->state);
    mutex_exit(&ibtf_lock);
    if (!must_wait || ddi_taskq_dispatch(closing_queue, finish, ep, DDI_SLEEP) != DDI_SUCCESS)
        finish(ep);
}
