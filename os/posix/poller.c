// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "os/posix/poller.h"

#include <errno.h>

enum { STREAK_TO_POLL_DIRECTLY = 32, MAX_ASK_INTERVAL_NS = 50000, RETRY_MS = 1 };

static int control(const struct posix_poller* poller, int change, struct posix_watch* watch, unsigned interest)
{
    struct epoll_event event = {
        .events = (interest & POSIX_READABLE ? EPOLLIN : 0) | (interest & POSIX_WRITABLE ? EPOLLOUT : 0),
        .data.ptr = watch,
    };
    return epoll_ctl(poller->epoll, change, watch->fd, &event);
}

rp_status posix_poller_set(struct posix_poller* poller, struct posix_watch* watch, unsigned interest)
{
    if (interest == watch->interest)
        return RP_OK;
    const bool is_in_set = watch->interest != 0 && watch != poller->direct;
    if (interest != 0 && control(poller, is_in_set ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, watch, interest) != 0)
        return posix_status(errno);
    if (interest == 0 && is_in_set)
        control(poller, EPOLL_CTL_DEL, watch, 0);
    watch->interest = interest;
    poller->has_changed = true;
    if (watch == poller->direct)
        poller->direct = NULL;
    if (watch == poller->candidate)
        poller->streak = 0;
    for (int index = 0; interest == 0 && index < poller->event_count; ++index) {
        if (poller->events[index].data.ptr == watch)
            poller->events[index].data.ptr = NULL;
    }
    return RP_OK;
}

// False if the system has no room for it in the set. It is then still polled directly.
static bool return_to_set(struct posix_poller* poller)
{
    poller->streak = 0;
    if (poller->direct != NULL && control(poller, EPOLL_CTL_ADD, poller->direct, POSIX_READABLE) == 0)
        poller->direct = NULL;
    return poller->direct == NULL;
}

bool posix_poller_share(struct posix_poller* poller)
{
    poller->is_shared = true;
    return return_to_set(poller);
}

static void note_activity(struct posix_poller* poller, struct posix_watch* watch)
{
    if (watch != poller->candidate || watch->interest != POSIX_READABLE) {
        poller->candidate = watch;
        return_to_set(poller);
    } else if (++poller->streak >= STREAK_TO_POLL_DIRECTLY && poller->direct == NULL && !poller->is_shared &&
               control(poller, EPOLL_CTL_DEL, watch, 0) == 0) {
        poller->direct = watch;
    }
}

static int ask_set(struct posix_poller* poller, int timeout_ms)
{
    return epoll_wait(poller->epoll, poller->events, POSIX_MAX_EVENTS, timeout_ms);
}

static void dispatch(struct posix_poller* poller, int event_count)
{
    poller->event_count = event_count;
    for (int index = 0; index < poller->event_count; ++index) {
        struct posix_watch* watch = poller->events[index].data.ptr;
        const uint32_t events = poller->events[index].events;
        const unsigned io = (events & (EPOLLIN | EPOLLERR | EPOLLHUP) ? POSIX_READABLE : 0) |
                            (events & (EPOLLOUT | EPOLLERR | EPOLLHUP) ? POSIX_WRITABLE : 0);
        if (watch == NULL)
            continue;
        if (watch->can_be_polled)
            note_activity(poller, watch);
        watch->ready(watch, io);
    }
    poller->event_count = 0;
}

static void poll_directly(struct posix_poller* poller)
{
    if (poller->direct != NULL)
        poller->direct->ready(poller->direct, POSIX_READABLE);
}

void posix_poller_run(struct posix_poller* poller, bool may_sleep)
{
    const int timeout_ms = !may_sleep ? 0 : return_to_set(poller) ? -1 : RETRY_MS;
    dispatch(poller, ask_set(poller, timeout_ms));
    poll_directly(poller);
}

bool posix_poller_look(struct posix_poller* poller, uint64_t now_ns, bool polls_queues)
{
    int event_count = 0;
    if (now_ns >= poller->next_ask_ns || (!polls_queues && poller->direct == NULL)) {
        event_count = ask_set(poller, 0);
        if (event_count > 0)
            poller->last_event_ns = now_ns;
        const uint64_t interval_ns = (now_ns - poller->last_event_ns) / 8;
        poller->next_ask_ns = now_ns + (interval_ns < MAX_ASK_INTERVAL_NS ? interval_ns : MAX_ASK_INTERVAL_NS);
        dispatch(poller, event_count);
    }
    poll_directly(poller);
    return event_count > 0;
}

void posix_poller_sleep(struct posix_poller* poller, struct rp_loop* loop)
{
    if (!return_to_set(poller)) {
        posix_poller_run(poller, true);
        return;
    }
    poller->has_changed = false;
    core_loop_unlock(loop);
    const int event_count = ask_set(poller, -1);
    core_loop_lock(loop);
    // A caller may have freed a watch that the events name. Whatever is still ready is reported again.
    dispatch(poller, poller->has_changed ? ask_set(poller, 0) : event_count);
}
