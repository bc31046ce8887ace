// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What TCP reports of a socket: its events, which become the seam's level-triggered watch, and its errors.
#include "illumos/ksocket/ksocket.h"

enum { READABLE_AND_WRITABLE = OS_SOCKET_READABLE | OS_SOCKET_WRITABLE };

// With the lock held.
static unsigned post_if_due(struct os_socket* socket)
{
    const unsigned io = socket->interest & socket->maybe_ready;
    if (io != 0)
        rp_loop_post(socket->loop, &socket->task);
    return io;
}

// The handler may free the socket, so the next look at it is posted first.
static void run_handler(void* context)
{
    struct os_socket* socket = context;
    mutex_enter(&socket->lock);
    const unsigned io = post_if_due(socket);
    mutex_exit(&socket->lock);
    if (io != 0)
        socket->handler(socket->context, io);
}

static unsigned record(struct os_socket* socket, ksocket_callback_event_t event, int error)
{
    switch (event) {
    case KSOCKET_EV_CONNECTED:
        socket->state = RPI_TCP_CONNECTED;
        return OS_SOCKET_WRITABLE;
    case KSOCKET_EV_CONNECTFAILED: // sockfs gives each of these two for the other
    case KSOCKET_EV_DISCONNECTED:
        if (socket->state == RPI_TCP_UNCONNECTED)
            socket->state = RPI_TCP_FAILED;
        if (socket->error == 0)
            socket->error = error;
        return READABLE_AND_WRITABLE;
    case KSOCKET_EV_CANSEND:
    case KSOCKET_EV_CANTSENDMORE:
        return OS_SOCKET_WRITABLE;
    default:
        return OS_SOCKET_READABLE;
    }
}

static void on_event(ksocket_t native, ksocket_callback_event_t event, void* context, uintptr_t detail)
{
    struct os_socket* socket = context;
    mutex_enter(&socket->lock);
    socket->maybe_ready |= record(socket, event, (int)detail);
    (void)post_if_due(socket);
    mutex_exit(&socket->lock);
}

void rpi_watch_init(struct os_socket* socket, enum rpi_tcp_state state)
{
    static ksocket_callbacks_t callbacks = {
        .ksock_cb_flags = KSOCKET_CB_CONNECTED | KSOCKET_CB_CONNECTFAILED | KSOCKET_CB_DISCONNECTED |
                          KSOCKET_CB_NEWDATA | KSOCKET_CB_NEWCONN | KSOCKET_CB_CANSEND | KSOCKET_CB_OOBDATA |
                          KSOCKET_CB_CANTSENDMORE | KSOCKET_CB_CANTRECVMORE,
        .ksock_cb_connected = on_event,
        .ksock_cb_connectfailed = on_event,
        .ksock_cb_disconnected = on_event,
        .ksock_cb_newdata = on_event,
        .ksock_cb_newconn = on_event,
        .ksock_cb_cansend = on_event,
        .ksock_cb_oobdata = on_event,
        .ksock_cb_cantsendmore = on_event,
        .ksock_cb_cantrecvmore = on_event,
    };
    mutex_init(&socket->lock, NULL, MUTEX_DRIVER, NULL);
    rp_task_init(&socket->task, run_handler, socket);
    socket->state = state;
    // An accepted socket has had events already.
    socket->maybe_ready = state == RPI_TCP_CONNECTED ? READABLE_AND_WRITABLE : 0;
    (void)ksocket_setcallbacks(socket->native, &callbacks, socket, socket->cred);
}

// Callbacks run under the lock that removing them takes, so none is still running.
void rpi_watch_fini(struct os_socket* socket)
{
    (void)ksocket_setcallbacks(socket->native, NULL, NULL, socket->cred);
    if (socket->interest != 0)
        rp_task_cancel(socket->loop, &socket->task);
    mutex_destroy(&socket->lock);
}

rp_status os_socket_watch(struct os_socket* socket, unsigned interest, os_socket_handler* ready, void* context)
{
    const bool ends = interest == 0 && socket->interest != 0;
    socket->handler = ready;
    socket->context = context;
    mutex_enter(&socket->lock);
    socket->interest = interest;
    (void)post_if_due(socket);
    mutex_exit(&socket->lock);
    if (ends)
        rp_task_cancel(socket->loop, &socket->task);
    return RP_OK;
}

void rpi_watch_forget(struct os_socket* socket, enum os_socket_io io)
{
    mutex_enter(&socket->lock);
    socket->maybe_ready &= ~io;
    mutex_exit(&socket->lock);
}

void rpi_watch_keep(struct os_socket* socket, enum os_socket_io io)
{
    mutex_enter(&socket->lock);
    socket->maybe_ready |= io;
    (void)post_if_due(socket);
    mutex_exit(&socket->lock);
}

rp_status os_socket_connected(struct os_socket* socket)
{
    mutex_enter(&socket->lock);
    const enum rpi_tcp_state state = socket->state;
    mutex_exit(&socket->lock);
    if (state == RPI_TCP_FAILED)
        return rpi_socket_status(socket, EPIPE);
    return state == RPI_TCP_CONNECTED ? RP_OK : RP_E_AGAIN;
}

rp_status rpi_socket_status(struct os_socket* socket, int error)
{
    if (error == EPIPE && socket != NULL) {
        mutex_enter(&socket->lock);
        error = socket->error != 0 ? socket->error : EPIPE;
        mutex_exit(&socket->lock);
    }
    switch (error) {
    case 0:
        return RP_OK;
    case EAGAIN:
        return RP_E_AGAIN;
    case EPIPE:
        return RP_E_PEER_CLOSED;
    case ECONNREFUSED:
        return RP_E_REFUSED;
    case ETIMEDOUT:
        return RP_E_TIMEOUT;
    case ENETDOWN:
    case ENETUNREACH:
    case EHOSTDOWN:
    case EHOSTUNREACH:
        return RP_E_UNREACHABLE;
    case EADDRINUSE:
        return RP_E_ADDRESS_IN_USE;
    case EADDRNOTAVAIL:
        return RP_E_ADDRESS_NOT_LOCAL;
    case EACCES:
    case EPERM:
        return RP_E_PERMISSION;
    case ENOMEM:
    case ENOBUFS:
    case ENOSR:
        return RP_E_NO_MEMORY;
    case EAFNOSUPPORT:
    case EPROTONOSUPPORT:
        return RP_E_UNSUPPORTED;
    case EINVAL:
        return RP_E_INVALID;
    default:
        return RP_E_CONNECTION_LOST;
    }
}
