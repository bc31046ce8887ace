// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The descriptors that one loop watches, in an epoll set. Everything runs on the loop.
//
// A loop that polls or spins, and hears from one socket alone, polls that socket directly: it leaves the set, and its
// handler runs at every look. That saves a system call for each message, and the sender's kernel has no waiter to
// notify. The socket returns to the set when the loop sleeps or another such socket has input.
//
// While the loop has such a socket or completion queues to poll, the set is asked the less often the longer it has been
// quiet, but at least every 50 us.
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

    struct posix_watch* direct;          // the socket that is polled directly
    const struct posix_watch* candidate; // only compared
    uint32_t streak;
    uint64_t last_event_ns;
    uint64_t next_ask_ns;

    // The batch being dispatched, so that a watch that ends can be struck from it.
    struct epoll_event events[POSIX_MAX_EVENTS];
    int event_count;
};

OS_API rp_status posix_poller_set(struct posix_poller* poller, struct posix_watch* watch, unsigned interest);
// Runs the handlers of what is ready. It may wake early.
OS_API void posix_poller_run(struct posix_poller* poller, bool may_sleep);
// The same for a background loop, which is unlocked during the sleep so that callers can enter it.
OS_API void posix_poller_sleep(struct posix_poller* poller, struct rp_loop* loop);
// As os_env_ops.look.
OS_API bool posix_poller_look(struct posix_poller* poller, uint64_t now_ns, bool polls_queues);
// Someone else will sleep on `epoll`, so it must hold every watch from now on. False if it cannot yet.
OS_API bool posix_poller_share(struct posix_poller* poller);

#endif
