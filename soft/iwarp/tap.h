// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rp_loop_options.capture. A tap goes with a connected socket from open to close, and is null unless the loop captures.
// All of these run on the loop that has the socket, and leave errno alone.
#ifndef RDMAPORT_IWARP_TAP_H
#define RDMAPORT_IWARP_TAP_H

#include "soft/iwarp/engine.h"

#include <sys/types.h>

struct iwarp_tap;

enum iwarp_way { IWARP_OUT, IWARP_IN };

// Starts the loop's capture, if it has one.
void iwarp_tap_start(const struct os_instance* instance);
struct iwarp_tap* iwarp_tap_open(const struct os_instance* instance, const struct rp_addr* local,
                                 const struct rp_addr* peer, bool is_initiator);
// For a socket that may have come from another loop. Returns null, and frees the tap, if this one captures elsewhere.
struct iwarp_tap* iwarp_tap_adopt(const struct os_instance* instance, struct iwarp_tap* tap);
// `tap` is not null. `result` and errno are those of the system call that was given `pieces`.
void iwarp_tap_record(struct iwarp_tap* tap, enum iwarp_way way, const struct iwarp_piece* pieces, ssize_t result);

// The system's calls, recorded.
ssize_t iwarp_send(int fd, struct iwarp_tap* tap, const void* bytes, size_t count);
ssize_t iwarp_recv(int fd, struct iwarp_tap* tap, void* bytes, size_t count);
bool iwarp_half_close(int fd, struct iwarp_tap* tap);
// These two free the tap.
void iwarp_close(int fd, struct iwarp_tap* tap);
void iwarp_reset(int fd, struct iwarp_tap* tap);

#endif
