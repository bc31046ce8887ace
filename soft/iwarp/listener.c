// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Accepts TCP connections and reads their MPA requests. A caller that is slow, silent or wrong costs only itself:
// when callers or descriptors run out, the one that has waited longest makes room.
#include "soft/iwarp/driver.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { MAX_WAITING = 256, ACCEPTS_PER_CALL = 32, TCP_BACKLOG = 4096, TICKS_TO_TIMEOUT = 10 };

#define REQUEST_TIMEOUT_NS (5 * RP_SECOND)
// A caller keeps its place at least this long, so that a burst of honest ones does not push itself out.
#define PLACE_KEPT_NS (500 * RP_MILLISECOND)
#define PAUSE_NS (50 * RP_MILLISECOND)

static const char request_is_late[] = "dropped a caller that sent no MPA request within the fixed limit of 5 s";
static const char is_not_mpa[] = "dropped a caller that sent something other than MPA, perhaps a plain TCP client";
static const char is_malformed[] = "dropped a caller whose MPA request is malformed, or of an unknown revision";
static const char callers_are_full[] =
    "dropped the oldest of 256 callers that have sent no MPA request; that limit is fixed for each listener";
static const char backlog_is_full[] = "TCP's backlog of a listener is full, so callers must retry; it is the lower of "
                                      "4096 and net.core.somaxconn, which sysctl raises";
static const char process_is_full[] = "a listener is out of descriptors; raise the process's limit with ulimit -n";
static const char system_is_full[] = "a listener is out of descriptors; raise the system's limit, fs.file-max";
static const char poller_is_full[] = "dropped a caller that epoll cannot watch; raise fs.epoll.max_user_watches";
static const char memory_is_full[] = "a listener cannot accept, for lack of memory";

struct iwarp_listener {
    struct os_ep* ep;
    struct rp_loop* loop;
    struct posix_watch* watch;
    TAILQ_HEAD(, iwarp_incoming) waiting; // for their requests; oldest first
    uint32_t waiting_count;
    struct rp_timer resume;
    struct rp_timer expiry;
};

static void report(const struct iwarp_listener* listener, const char* limit)
{
    char local[RP_ADDR_TEXT_BYTES];
    rp_loop_report(listener->loop, limit, rp_addr_format(&listener->ep->local, local));
}

static void stop_waiting(struct iwarp_incoming* incoming)
{
    struct iwarp_listener* listener = incoming->listener;
    posix_watch_set(listener->loop, &incoming->socket.watch, 0);
    TAILQ_REMOVE(&listener->waiting, incoming, link);
    --listener->waiting_count;
}

static void drop(struct iwarp_incoming* incoming)
{
    iwarp_count(incoming->listener->ep, COUNT_iwarp_handshakes_dropped, 1);
    stop_waiting(incoming);
    iwarp_close(incoming->listener->loop, &incoming->socket, IWARP_FIN);
    free(incoming);
}

// True if the caller is still waiting; otherwise it has gone, one way or the other.
static bool read_request(struct iwarp_incoming* incoming)
{
    const rp_status status =
        iwarp_read_frame(&incoming->socket, &incoming->frame, false, &incoming->mpa, &incoming->request.hello).status;
    if (status == RP_E_AGAIN)
        return true;
    if (status == RP_OK) {
        stop_waiting(incoming);
        core_ep_request(incoming->listener->ep, &incoming->request);
        return false;
    }
    if (status == RP_E_VERSION)
        iwarp_send_rejection(&incoming->socket, &incoming->mpa, NULL);
    char peer[RP_ADDR_TEXT_BYTES];
    if (incoming->frame.count != 0 && (status == RP_E_NOT_IWARP || status == RP_E_PROTOCOL || status == RP_E_VERSION))
        rp_loop_report(incoming->listener->loop, status == RP_E_NOT_IWARP ? is_not_mpa : is_malformed,
                       rp_addr_format(&incoming->request.peer, peer));
    drop(incoming);
    return false;
}

static void on_input(struct posix_watch* watch, unsigned io)
{
    (void)io;
    read_request((struct iwarp_incoming*)watch);
}

// Sees the oldest caller out if it has waited this long. The delay may have been ours, so it gets a last look.
static bool retire_oldest(struct iwarp_listener* listener, uint64_t age_ns, const char* limit)
{
    struct iwarp_incoming* incoming = TAILQ_FIRST(&listener->waiting);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see TAILQ_REMOVE move the head
    if (incoming == NULL || rp_now_ns(listener->loop) - incoming->since_ns < age_ns)
        return false;
    if (read_request(incoming)) {
        report(listener, limit);
        drop(incoming);
    }
    return true;
}

static void on_expiry(void* context)
{
    struct iwarp_listener* listener = context;
    for (struct iwarp_incoming* next = TAILQ_FIRST(&listener->waiting); next != NULL; next = TAILQ_NEXT(next, link))
        ++next->ticks;
    while (listener->waiting_count != 0 && TAILQ_FIRST(&listener->waiting)->ticks >= TICKS_TO_TIMEOUT &&
           retire_oldest(listener, REQUEST_TIMEOUT_NS, request_is_late))
        continue;
    if (listener->waiting_count != 0)
        rp_timer_start(listener->loop, &listener->expiry, REQUEST_TIMEOUT_NS / TICKS_TO_TIMEOUT);
}

static void add_incoming(struct iwarp_listener* listener, int fd, const struct rp_addr* peer)
{
    struct iwarp_incoming* incoming = calloc(1, sizeof *incoming);
    if (incoming == NULL) {
        report(listener, memory_is_full);
        iwarp_count(listener->ep, COUNT_iwarp_handshakes_dropped, 1);
        iwarp_descriptor_close(fd);
        return;
    }
    incoming->request.device_id = IWARP_DEVICE_ID;
    iwarp_local_address(fd, &incoming->request.local);
    incoming->request.peer = *peer;
    incoming->socket.watch = (struct posix_watch){.fd = fd, .ready = on_input};
    incoming->socket.tap =
        iwarp_tap_open(listener->ep->instance, &incoming->request.local, &incoming->request.peer, false);
    incoming->listener = listener;
    incoming->since_ns = rp_now_ns(listener->loop);
    TAILQ_INSERT_TAIL(&listener->waiting, incoming, link);
    ++listener->waiting_count;
    if (!read_request(incoming))
        return;
    // Its time in TCP's backlog counts, or a backlog of silent callers would pass through our places at 512 a second.
    struct iwarp_silence silence;
    if (iwarp_tcp_silence(fd, &silence))
        incoming->since_ns -= silence.length_ns < PLACE_KEPT_NS ? silence.length_ns : PLACE_KEPT_NS;
    if (posix_watch_set(listener->loop, &incoming->socket.watch, POSIX_READABLE) != RP_OK) {
        report(listener, poller_is_full);
        drop(incoming);
    } else if (listener->waiting_count == 1) {
        rp_timer_start(listener->loop, &listener->expiry, REQUEST_TIMEOUT_NS / TICKS_TO_TIMEOUT);
    }
}

// The socket stays readable while we cannot accept, so watching it would spin.
static void pause_accepting(struct iwarp_listener* listener)
{
    iwarp_count(listener->ep, COUNT_iwarp_accept_pauses, 1);
    posix_watch_set(listener->loop, listener->watch, 0);
    rp_timer_start(listener->loop, &listener->resume, PAUSE_NS);
}

static void on_resume(void* context)
{
    struct iwarp_listener* listener = context;
    if (posix_watch_set(listener->loop, listener->watch, POSIX_READABLE) != RP_OK)
        pause_accepting(listener);
}

static bool make_room(struct iwarp_listener* listener, int error)
{
    if (error == ENOMEM || error == ENOBUFS)
        report(listener, memory_is_full);
    if (error != EMFILE && error != ENFILE)
        return false;
    const char* limit = error == EMFILE ? process_is_full : system_is_full;
    if (retire_oldest(listener, PLACE_KEPT_NS, limit) || iwarp_drop_closing(listener->ep->instance->state))
        return true;
    report(listener, limit);
    return false;
}

static void on_connection(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct iwarp_listener* listener = ((struct iwarp_endpoint*)watch)->listener;
    if (iwarp_tcp_backlog_is_full(watch->fd))
        report(listener, backlog_is_full);
    if (listener->waiting_count == MAX_WAITING && !retire_oldest(listener, PLACE_KEPT_NS, callers_are_full)) {
        pause_accepting(listener);
        return;
    }
    for (int round = 0; round < ACCEPTS_PER_CALL && listener->waiting_count < MAX_WAITING; ++round) {
        struct rp_addr peer;
        const int fd = iwarp_descriptor_accept(watch->fd, &peer);
        if (fd >= 0) {
            add_incoming(listener, fd, &peer);
            continue;
        }
        // Only in the first round do we know that someone is waiting: a lack of descriptors is reported regardless.
        if (round == 0 && fd != -EAGAIN && fd != -ECONNABORTED && !make_room(listener, -fd))
            pause_accepting(listener);
        return;
    }
}

rp_status iwarp_listen(struct os_ep* ep, uint32_t backlog)
{
    (void)backlog; // it counts unanswered requests, which the core does
    struct iwarp_endpoint* endpoint = ep->state;
    if (listen(endpoint->socket.watch.fd, TCP_BACKLOG) != 0)
        return posix_status(errno);
    struct iwarp_listener* listener = core_alloc(ep->instance->loop, sizeof *listener);
    if (listener == NULL)
        return RP_E_NO_MEMORY;
    *listener = (struct iwarp_listener){.ep = ep, .loop = ep->instance->loop, .watch = &endpoint->socket.watch};
    TAILQ_INIT(&listener->waiting);
    rp_timer_init(&listener->resume, on_resume, listener);
    rp_timer_init(&listener->expiry, on_expiry, listener);
    endpoint->listener = listener;
    endpoint->state = IWARP_LISTENING;
    endpoint->socket.watch.ready = on_connection;
    return posix_watch_set(ep->instance->loop, &endpoint->socket.watch, POSIX_READABLE);
}

void iwarp_stop_listening(struct iwarp_listener* listener)
{
    for (struct iwarp_incoming *incoming = TAILQ_FIRST(&listener->waiting), *next; incoming != NULL; incoming = next) {
        next = TAILQ_NEXT(incoming, link);
        drop(incoming);
    }
    // A child that has just been forked may not have closed its copy yet.
    (void)shutdown(listener->watch->fd, SHUT_RDWR);
    rp_timer_stop(listener->loop, &listener->resume);
    rp_timer_stop(listener->loop, &listener->expiry);
    core_free(listener->loop, listener, sizeof *listener);
}
