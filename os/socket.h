// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The seam, part three: the TCP sockets that software iWARP runs on. Valid C and C++; includes no OS header.
//
// The handshake, listening, lingering, liveness and transfer are shared code (soft/iwarp). A system only translates.
//
// Context. Unless a call says otherwise it runs on the loop that has the socket, so calls on one socket never overlap.
//   No call waits for a peer or for buffer space: RP_E_AGAIN means "not now". A call may take the socket's lock, and
//   allocate as os_env_ops.alloc does. It never calls a handler.
// Errors. One meaning on every system: RP_E_PEER_CLOSED, the peer's FIN (a read of 0, EPIPE); RP_E_CONNECTION_LOST, a
//   reset; RP_E_TIMEOUT or RP_E_UNREACHABLE, TCP gave up; RP_E_NO_RESOURCES, a process is out of descriptors.
// Addresses. An IPv6 socket serves IPv4 peers too, and they appear here with IPv4 addresses, never mapped ones.
#ifndef RDMAPORT_OS_SOCKET_H
#define RDMAPORT_OS_SOCKET_H

#include "os/provider.h"

// For the system's os_providers.
OS_API const struct os_provider core_iwarp_provider;

// Any context. Whether the processor has x86's CRC32 instruction, which uses no vector register.
OS_API bool os_has_crc32_instruction(void);

struct os_sockets; // what the sockets of one loop have in common
struct os_socket;

// Both sleep, and run while the loop is not turning. RP_E_UNSUPPORTED if os_instance.capture is set and the system
// cannot capture. Open may replace RP_CRC_AUTO in os_instance.crc with the administrator's choice. Close comes after
// the loop's last os_socket_close, and waits for whatever that has put off.
OS_API rp_status os_sockets_open(struct os_instance* instance, struct os_sockets** sockets);
OS_API void os_sockets_close(struct os_sockets* sockets);
// The address that a connection to `peer` would come from. Sends nothing. RP_E_UNREACHABLE without a route.
OS_API rp_status os_sockets_route(struct os_sockets* sockets, const struct rp_addr* peer, struct rp_addr* source);

// A `type_of_service` of 0 is the system's default. Accepted sockets inherit it.
OS_API rp_status os_socket_create(struct os_sockets* sockets, enum rp_family family, uint8_t type_of_service,
                                  struct os_socket** socket);
// With SO_REUSEADDR.
OS_API rp_status os_socket_bind(struct os_socket* socket, const struct rp_addr* local, bool is_ipv6_only);
OS_API rp_status os_socket_listen(struct os_socket* socket, uint32_t backlog);
// The new socket is not watched. RP_E_AGAIN also for a caller that has gone again.
OS_API rp_status os_socket_accept(struct os_socket* listener, struct os_socket** socket, struct rp_addr* peer);
// Begins to connect; the socket turns writable when that is over. RP_E_ADDRESS_NOT_LOCAL if no port is free.
OS_API rp_status os_socket_connect(struct os_socket* socket, const struct rp_addr* peer);
// How that went, or RP_E_AGAIN while it lasts. Not asked again after any other answer.
OS_API rp_status os_socket_connected(struct os_socket* socket);
// Leaves `local` as it is on failure.
OS_API void os_socket_address(struct os_socket* socket, struct rp_addr* local);
// Once, when the handshake is over. Turns Nagle's algorithm off. Unless `dead_peer_ns` is RP_FOREVER, has TCP probe a
// quiet peer several times within that time; where OS_SOCKET_SILENCE_NS has no answer, TCP must then also give up.
OS_API rp_status os_socket_tune(struct os_socket* socket, bool is_loopback, uint64_t dead_peer_ns);
// On the loop of `sockets`, which has the socket from now on. An accepted socket that is not watched may outlive the
// loop that accepted it, and then sees only os_socket_peek before this.
OS_API void os_socket_adopt(struct os_socket* socket, struct os_sockets* sockets);

enum os_socket_io { OS_SOCKET_READABLE = 1 << 0, OS_SOCKET_WRITABLE = 1 << 1 };

// On the loop, outside any other callback. It may close the socket. An error or hang-up is readable and writable.
typedef void os_socket_handler(void* context, unsigned io);

// Level-triggered: `ready` is called again and again while the socket is as `interest` says, also if it was so before
// this call. It may be called for nothing. A new watch replaces the old. An interest of 0 ends it, and cannot fail.
// A kernel's callback only posts a task (rp_loop_post), which runs `ready` and posts itself again if need be.
OS_API rp_status os_socket_watch(struct os_socket* socket, unsigned interest, os_socket_handler* ready, void* context);

// Laid out as a struct iovec.
struct os_piece {
    void* addr;
    size_t bytes;
};

enum { OS_SOCKET_MAX_PIECES = 1024 };

// Leave for TCP to send from the caller's memory. A system that cannot tell when TCP and the network card have let go
// of it, or that would gain nothing, ignores the loan and copies.
struct os_loan {
    struct os_piece scratch; // pieces within this are always copied
    bool is_taken;           // out; set even if the write fails
    struct rp_task returned; // if taken, posted to the loop once nothing refers to the memory, also after a close
};

// RP_OK: `*moved` bytes, at least one. The array must come back unchanged. `loan` may be null.
OS_API rp_status os_socket_write(struct os_socket* socket, const struct os_piece* pieces, uint32_t count,
                                 struct os_loan* loan, size_t* moved);
OS_API rp_status os_socket_read(struct os_socket* socket, const struct os_piece* pieces, uint32_t count, size_t* moved);
// As a read of one byte, which stays in the socket.
OS_API rp_status os_socket_peek(struct os_socket* socket);

enum os_socket_fact {
    OS_SOCKET_MSS,
    // The bytes, and the FIN, that the socket has taken and the peer's TCP has not acknowledged. Also after a reset.
    OS_SOCKET_UNACKNOWLEDGED,
    OS_SOCKET_SILENCE_NS,     // since the peer's TCP last sent anything
    OS_SOCKET_IS_OWED_ANSWER, // we have since sent it data or a probe
    OS_SOCKET_BACKLOG_IS_FULL,
    OS_SOCKET_READ_COST_BYTES, // how many could be copied for the cost of a read, if that is no system call
};

// False if the system does not tell. The driver does without any of them.
OS_API bool os_socket_ask(struct os_socket* socket, enum os_socket_fact fact, uint64_t* answer);

// Sends a FIN behind the output. With `also_input`, reading comes to an end too.
OS_API rp_status os_socket_shutdown(struct os_socket* socket, bool also_input);

enum os_socket_ending {
    OS_SOCKET_FIN,   // TCP goes on delivering by itself
    OS_SOCKET_RESET, // it drops its output, and with that any loan
};

// Ends the watch, and frees the socket. A system may put off the rest, but not for a socket that os_socket_bind has
// bound: that one's port is free on return, for which it may sleep briefly. Also while the loop is not turning.
OS_API void os_socket_close(struct os_socket* socket, enum os_socket_ending ending);

#endif
