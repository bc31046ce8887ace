// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Accepts TCP connections and reads their MPA requests. A caller that is slow, silent or wrong costs only itself:
// when callers or descriptors run out, the one that has waited longest makes room.
#define _GNU_SOURCE // accept4
#include "iwarp/driver.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_CALLERS = 256, ACCEPTS_PER_CALL = 32, TCP_BACKLOG = 4096 };

#define REQUEST_TIMEOUT_NS (5 * RP_SECOND)
// A caller keeps its place at least this long, so that a burst of honest ones does not push itself out.
#define PLACE_KEPT_NS (500 * RP_MILLISECOND)
#define PAUSE_NS (50 * RP_MILLISECOND)

static void unlink_caller(struct iwarp_caller* caller)
{
    struct iwarp_listener* listener = caller->listener->listener;
    posix_watch_set(iwarp_loop_of(caller->listener), &caller->watch, 0);
    TAILQ_REMOVE(&listener->callers, caller, link);
    --listener->caller_count;
}

static void drop_caller(struct iwarp_caller* caller)
{
    iwarp_count(iwarp_loop_of(caller->listener), COUNT_iwarp_handshakes_dropped, 1);
    unlink_caller(caller);
    iwarp_close(caller->watch.fd, caller->tap);
    free(caller);
}

// True if the caller is still waiting; otherwise it has gone, one way or the other.
static bool read_request(struct iwarp_caller* caller)
{
    const rp_status status =
        iwarp_read_hello(caller->watch.fd, caller->tap, &caller->frame, false, &caller->mpa, &caller->request.hello)
            .status;
    if (status == RP_E_AGAIN)
        return true;
    if (status == RP_OK) {
        unlink_caller(caller);
        core_ep_request(caller->listener->ep, &caller->request);
        return false;
    }
    if (status == RP_E_VERSION || status == RP_E_UNSUPPORTED)
        iwarp_send_rejection(caller->watch.fd, caller->tap, &caller->mpa, NULL);
    drop_caller(caller);
    return false;
}

static void on_caller_input(struct posix_watch* watch, unsigned io)
{
    (void)io;
    read_request((struct iwarp_caller*)((char*)watch - offsetof(struct iwarp_caller, watch)));
}

// Sees the oldest caller out if it has waited this long. The delay may have been ours, so it gets a last look.
static bool retire_oldest(struct iwarp_endpoint* endpoint, uint64_t age_ns)
{
    struct iwarp_caller* caller = TAILQ_FIRST(&endpoint->listener->callers);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see TAILQ_REMOVE move the head
    if (caller == NULL || rp_now_ns(iwarp_loop_of(endpoint)) - caller->since_ns < age_ns)
        return false;
    if (read_request(caller))
        drop_caller(caller);
    return true;
}

static void on_expiry(void* context)
{
    struct iwarp_endpoint* endpoint = context;
    while (retire_oldest(endpoint, REQUEST_TIMEOUT_NS))
        continue;
    if (endpoint->listener->caller_count != 0)
        rp_timer_start(iwarp_loop_of(endpoint), &endpoint->listener->expiry, REQUEST_TIMEOUT_NS / 10);
}

static void add_caller(struct iwarp_endpoint* endpoint, int fd, const struct sockaddr* peer)
{
    struct iwarp_listener* listener = endpoint->listener;
    struct rp_loop* loop = iwarp_loop_of(endpoint);
    struct iwarp_caller* caller = calloc(1, sizeof *caller);
    if (caller == NULL) {
        iwarp_count(loop, COUNT_iwarp_handshakes_dropped, 1);
        close(fd);
        return;
    }
    caller->request.device_id = IWARP_DEVICE_ID;
    iwarp_local_address(fd, &caller->request.local);
    posix_from_sockaddr(peer, &caller->request.peer);
    caller->watch = (struct posix_watch){.fd = fd, .ready = on_caller_input};
    caller->tap = iwarp_tap_open(endpoint->ep->instance, &caller->request.local, &caller->request.peer, false);
    caller->listener = endpoint;
    caller->since_ns = rp_now_ns(loop);
    TAILQ_INSERT_TAIL(&listener->callers, caller, link);
    ++listener->caller_count;
    if (!read_request(caller))
        return;
    if (posix_watch_set(loop, &caller->watch, POSIX_READABLE) != RP_OK)
        drop_caller(caller);
    else if (listener->caller_count == 1)
        rp_timer_start(loop, &listener->expiry, REQUEST_TIMEOUT_NS);
}

// The socket stays readable while we cannot accept, so watching it would spin.
static void pause_accepting(struct iwarp_endpoint* endpoint)
{
    struct rp_loop* loop = iwarp_loop_of(endpoint);
    iwarp_count(loop, COUNT_iwarp_accept_pauses, 1);
    posix_watch_set(loop, &endpoint->watch, 0);
    rp_timer_start(loop, &endpoint->listener->resume, PAUSE_NS);
}

static void on_resume(void* context)
{
    struct iwarp_endpoint* endpoint = context;
    if (posix_watch_set(iwarp_loop_of(endpoint), &endpoint->watch, POSIX_READABLE) != RP_OK)
        pause_accepting(endpoint);
}

static bool make_room(struct iwarp_endpoint* endpoint, int error)
{
    return (error == EMFILE || error == ENFILE) &&
           (retire_oldest(endpoint, PLACE_KEPT_NS) || iwarp_drop_lingerer(iwarp_instance_of(endpoint)));
}

static void on_connection(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct iwarp_endpoint* endpoint = iwarp_watcher(watch);
    if (endpoint->listener->caller_count == MAX_CALLERS && !retire_oldest(endpoint, PLACE_KEPT_NS)) {
        pause_accepting(endpoint);
        return;
    }
    for (int round = 0; round < ACCEPTS_PER_CALL && endpoint->listener->caller_count < MAX_CALLERS; ++round) {
        struct sockaddr_storage peer;
        socklen_t length = sizeof peer;
        const int fd = accept4(watch->fd, (struct sockaddr*)&peer, &length, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0) {
            add_caller(endpoint, fd, (struct sockaddr*)&peer);
            continue;
        }
        // Only in the first round do we know that someone is waiting: a lack of descriptors is reported regardless.
        const int error = errno;
        if (round == 0 && !iwarp_is_transient(error) && error != ECONNABORTED && !make_room(endpoint, error))
            pause_accepting(endpoint);
        return;
    }
}

rp_status iwarp_listen(struct os_ep* ep, uint32_t backlog)
{
    (void)backlog; // it counts unanswered requests, which the core does
    struct iwarp_endpoint* endpoint = iwarp_endpoint_of(ep);
    if (listen(endpoint->watch.fd, TCP_BACKLOG) != 0)
        return posix_status(errno);
    struct iwarp_listener* listener = core_alloc(ep->instance->loop, sizeof *listener);
    if (listener == NULL)
        return RP_E_NO_MEMORY;
    TAILQ_INIT(&listener->callers);
    rp_timer_init(&listener->resume, on_resume, endpoint);
    rp_timer_init(&listener->expiry, on_expiry, endpoint);
    endpoint->listener = listener;
    endpoint->watch.ready = on_connection;
    return posix_watch_set(ep->instance->loop, &endpoint->watch, POSIX_READABLE);
}

void iwarp_stop_listening(struct iwarp_endpoint* endpoint)
{
    struct iwarp_listener* listener = endpoint->listener;
    struct rp_loop* loop = iwarp_loop_of(endpoint);
    for (struct iwarp_caller *caller = TAILQ_FIRST(&listener->callers), *next; caller != NULL; caller = next) {
        next = TAILQ_NEXT(caller, link);
        drop_caller(caller);
    }
    rp_timer_stop(loop, &listener->resume);
    rp_timer_stop(loop, &listener->expiry);
    core_free(loop, listener, sizeof *listener);
    endpoint->listener = NULL;
}
