// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "os/posix/poller.h"

#include <errno.h>

enum { STREAK_OF_A_FAVOURITE = 32, LOOK_EVERY_NS = 20000, RETRY_MS = 1 };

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
    const bool is_in_set = watch->interest != 0 && watch != poller->favourite;
    if (interest != 0 && control(poller, is_in_set ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, watch, interest) != 0)
        return posix_status(errno);
    if (interest == 0 && is_in_set)
        control(poller, EPOLL_CTL_DEL, watch, 0);
    watch->interest = interest;
    if (watch == poller->favourite)
        poller->favourite = NULL;
    if (watch == poller->candidate)
        poller->streak = 0;
    for (int index = 0; interest == 0 && index < poller->event_count; ++index) {
        if (poller->events[index].data.ptr == watch)
            poller->events[index].data.ptr = NULL;
    }
    return RP_OK;
}

// False if the system has no room for it in the set. It then stays the favourite, and so is still served.
static bool drop_favourite(struct posix_poller* poller)
{
    poller->streak = 0;
    if (poller->favourite != NULL && control(poller, EPOLL_CTL_ADD, poller->favourite, POSIX_READABLE) == 0)
        poller->favourite = NULL;
    return poller->favourite == NULL;
}

bool posix_poller_share(struct posix_poller* poller)
{
    poller->is_shared = true;
    return drop_favourite(poller);
}

static void note_activity(struct posix_poller* poller, struct posix_watch* watch)
{
    if (watch != poller->candidate || watch->interest != POSIX_READABLE) {
        poller->candidate = watch;
        drop_favourite(poller);
    } else if (++poller->streak >= STREAK_OF_A_FAVOURITE && poller->favourite == NULL && !poller->is_shared &&
               control(poller, EPOLL_CTL_DEL, watch, 0) == 0) {
        poller->favourite = watch;
    }
}

static void ask_set(struct posix_poller* poller, int timeout_ms)
{
    poller->event_count = epoll_wait(poller->epoll, poller->events, POSIX_MAX_EVENTS, timeout_ms);
    for (int index = 0; index < poller->event_count; ++index) {
        struct posix_watch* watch = poller->events[index].data.ptr;
        const uint32_t events = poller->events[index].events;
        const unsigned io = (events & (EPOLLIN | EPOLLERR | EPOLLHUP) ? POSIX_READABLE : 0) |
                            (events & (EPOLLOUT | EPOLLERR | EPOLLHUP) ? POSIX_WRITABLE : 0);
        if (watch == NULL)
            continue;
        if (watch->can_be_favourite)
            note_activity(poller, watch);
        watch->ready(watch, io);
    }
    poller->event_count = 0;
}

static bool is_time_to_look(struct posix_poller* poller)
{
    const uint64_t now_ns = rp_clock_ns();
    if (now_ns < poller->next_look_ns)
        return false;
    poller->next_look_ns = now_ns + LOOK_EVERY_NS;
    return true;
}

void posix_poller_run(struct posix_poller* poller, bool may_sleep)
{
    if (may_sleep)
        ask_set(poller, drop_favourite(poller) ? -1 : RETRY_MS);
    else if (poller->favourite == NULL || is_time_to_look(poller))
        ask_set(poller, 0);
    if (poller->favourite != NULL)
        poller->favourite->ready(poller->favourite, POSIX_READABLE);
}
