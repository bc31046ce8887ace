// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the bridge asks of the system's TCP that Asio has no name for.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rp::cli {

// No delay, and keepalives that end an idle connection to a dead host after about `timeout_ns`.
// A failure here shows at the first read.
void set_socket_options(int socket, uint64_t timeout_ns);
// The error that no call has reported yet, or 0.
int take_socket_error(int socket);
// What was written, and the peer's host has not acknowledged. A FIN counts as one.
size_t unacknowledged_bytes(int socket);
// Whether the peer's host has been silent this long, and has yet to answer our latest segment or probe.
bool is_unanswered(int socket, uint64_t silence_ns);
// Raises the process's limit on descriptors as far as it may, and returns it.
uint64_t raise_descriptor_limit();

} // namespace rp::cli
