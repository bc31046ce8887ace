// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rp_loop_options.capture. A tap goes with a connected socket from open to close, and is null unless the loop captures.
// All of these run on the loop that has the socket.
#ifndef RDMAPORT_OS_POSIX_TAP_H
#define RDMAPORT_OS_POSIX_TAP_H

#include "os/socket.h"

#include <sys/types.h>

struct posix_tap;

enum posix_way { POSIX_OUT, POSIX_IN };

// Starts the loop's capture, if it has one.
void posix_tap_start(const struct os_instance* instance);
struct posix_tap* posix_tap_open(const struct os_instance* instance, const struct rp_addr* local,
                                 const struct rp_addr* peer, bool is_initiator);
// For a socket that may have come from another loop. Frees the tap and sets it to null, if this one captures elsewhere.
void posix_tap_adopt(const struct os_instance* instance, struct posix_tap** tap);
// `result` is that of a read or write of `pieces`: a count, 0 for the end, or a negated errno.
void posix_tap_record(struct posix_tap* tap, enum posix_way way, const struct os_piece* pieces, ssize_t result);
void posix_tap_close(struct posix_tap* tap, enum os_socket_ending how);

#endif
