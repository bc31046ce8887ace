// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the POSIX environment offers to providers that live in a process: descriptors, addresses and errno.
#ifndef RDMAPORT_OS_POSIX_POSIX_H
#define RDMAPORT_OS_POSIX_POSIX_H

#include "os/os.h"

enum posix_io { POSIX_READABLE = 1 << 0, POSIX_WRITABLE = 1 << 1 };

// Level-triggered interest in one descriptor. Embedded in its owner, zeroed at first.
struct posix_watch {
    int fd;
    // On the loop, just before a turn. An error or hang-up is reported as readable and writable.
    void (*ready)(struct posix_watch* watch, unsigned io);
    unsigned interest; // kept by posix_watch_set
    // A polling loop may call `ready` on a guess, when there is nothing to read. See poller.h.
    bool can_be_polled;
};

// On the loop, or while it is not turning. An interest of 0 ends the watch, which cannot fail: no callback follows,
// and it may be freed, even in a callback. End it before closing the descriptor.
OS_API rp_status posix_watch_set(struct rp_loop* loop, struct posix_watch* watch, unsigned interest);

// Any context. rp_addr_from_sockaddr, of an address that the system made. An unknown family becomes family 0.
OS_API void posix_from_sockaddr(const struct sockaddr* native, struct rp_addr* addr);
OS_API rp_status posix_status(int error);

#endif
