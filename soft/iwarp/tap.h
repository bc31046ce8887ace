// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rp_loop_options.capture. A tap goes with a connected socket from open to close, and is null unless the loop captures.
// All of these run on the loop that has the socket.
#ifndef RDMAPORT_IWARP_TAP_H
#define RDMAPORT_IWARP_TAP_H

#include "soft/iwarp/engine.h"

#include <sys/types.h>

struct iwarp_tap;

enum iwarp_way { IWARP_OUT, IWARP_IN };
enum iwarp_ending { IWARP_FIN, IWARP_RESET };

// Starts the loop's capture, if it has one.
void iwarp_tap_start(const struct os_instance* instance);
struct iwarp_tap* iwarp_tap_open(const struct os_instance* instance, const struct rp_addr* local,
                                 const struct rp_addr* peer, bool is_initiator);
// For a socket that may have come from another loop. Frees the tap and sets it to null, if this one captures elsewhere.
void iwarp_tap_adopt(const struct os_instance* instance, struct iwarp_tap** tap);
// `result` is that of a read or write of `pieces`: a count, 0 for the end, or a negated errno.
void iwarp_tap_record(struct iwarp_tap* tap, enum iwarp_way way, const struct iwarp_piece* pieces, ssize_t result);
void iwarp_tap_close(struct iwarp_tap* tap, enum iwarp_ending how);

#endif
