// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The descriptors that one loop watches, in an epoll set. Everything runs on the loop.
//
// A loop that polls, and hears from one socket alone, polls that socket directly: it leaves the set, and its handler
// runs at every poll. That saves a system call for each message, and the sender's kernel has no waiter to notify. The
// set is still asked every 20 us. The socket returns to it when the loop sleeps or another such socket has input.
#ifndef RDMAPORT_OS_POSIX_POLLER_H
#define RDMAPORT_OS_POSIX_POLLER_H

#include "os/posix/posix.h"

#include <sys/epoll.h>

enum { POSIX_MAX_EVENTS = 64 };

// Zeroed at first, but for `epoll`.
struct posix_poller {
    int epoll;
    bool is_shared;
    bool has_changed; // a watch has, since the loop's thread went to sleep

    struct posix_watch* direct; // the socket that is polled directly
    uint64_t next_look_ns;
    const struct posix_watch* candidate; // only compared
    uint32_t streak;

    // The batch being dispatched, so that a watch that ends can be struck from it.
    struct epoll_event events[POSIX_MAX_EVENTS];
    int event_count;
};

rp_status posix_poller_set(struct posix_poller* poller, struct posix_watch* watch, unsigned interest);
// Runs the handlers of what is ready. It may wake early.
void posix_poller_run(struct posix_poller* poller, bool may_sleep);
// The same for a background loop, which is unlocked during the sleep so that callers can enter it.
void posix_poller_sleep(struct posix_poller* poller, struct rp_loop* loop);
// Someone else will sleep on `epoll`, so it must hold every watch from now on. False if it cannot yet.
bool posix_poller_share(struct posix_poller* poller);

#endif
