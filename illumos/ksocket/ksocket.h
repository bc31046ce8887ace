// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the files of this folder share. socket.c says how they work.
#ifndef RDMAPORT_ILLUMOS_KSOCKET_KSOCKET_H
#define RDMAPORT_ILLUMOS_KSOCKET_KSOCKET_H

#include "illumos/os/illumos.h"

#include <sys/cred.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>

#include <netinet/in.h>
#include <sys/ksocket.h>

#include "os/socket.h"

struct os_sockets {
    struct rp_loop* loop;
    cred_t* cred; // held; a copy of the kernel's own for the loop's zone
};

enum rpi_ip_version { RPI_IPV4 = 1 << 0, RPI_IPV6 = 1 << 1 };
enum rpi_tcp_state { RPI_TCP_UNCONNECTED, RPI_TCP_CONNECTED, RPI_TCP_FAILED };

struct os_socket {
    ksocket_t native;
    struct rp_loop* loop; // used only while the socket is watched
    cred_t* cred;         // held
    uint32_t mss;         // 0 until asked for
    os_socket_handler* handler;
    void* context;
    struct rp_task task; // runs `handler`

    uint16_t port;     // 0 unless os_socket_bind has bound it
    unsigned versions; // enum rpi_ip_version: whom it serves there
    struct os_socket* next_bound;

    kmutex_t lock;            // for the rest, which TCP's callback uses
    unsigned interest;        // enum os_socket_io
    unsigned maybe_ready;     // likewise
    enum rpi_tcp_state state; // FAILED only if it was never CONNECTED
    int error;                // why TCP ended the connection, or 0
};

// ports.c. The first returns an errno, and the second comes before a close.
int rpi_local_address(ksocket_t native, cred_t* cred, struct rp_addr* local);
void rpi_port_forget(const struct os_socket* socket);

// watch.c. Starts and ends TCP's callbacks. Neither waits for a peer.
void rpi_watch_init(struct os_socket* socket, enum rpi_tcp_state state);
void rpi_watch_fini(struct os_socket* socket);
// These two surround each call that may say "not now". Forgetting first means that an event during the call is kept.
void rpi_watch_forget(struct os_socket* socket, enum os_socket_io io);
void rpi_watch_keep(struct os_socket* socket, enum os_socket_io io);
// The status for a socket call's errno. EPIPE is only an orderly close if TCP has reported nothing worse.
rp_status rpi_socket_status(struct os_socket* socket, int error);

// options.c. Returns an errno.
int rpi_socket_set(const struct os_socket* socket, int level, int name, int value);
int rpi_socket_prepare(const struct os_socket* socket, enum rp_family family, uint8_t type_of_service);

#endif
