// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Accepts TCP connections and reads their MPA requests. A caller that is slow, silent or wrong costs only itself:
// when callers or descriptors run out, the one that has waited longest makes room.
#include "soft/iwarp/driver.h"
#include "soft/iwarp/tcp.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { MAX_CALLERS = 256, ACCEPTS_PER_CALL = 32, TCP_BACKLOG = 4096 };

#define REQUEST_TIMEOUT_NS (5 * RP_SECOND)
// A caller keeps its place at least this long, so that a burst of honest ones does not push itself out.
#define PLACE_KEPT_NS (500 * RP_MILLISECOND)
#define PAUSE_NS (50 * RP_MILLISECOND)

static const char request_is_late[] = "dropped a caller that sent no MPA request within the fixed limit of 5 s";
static const char callers_are_full[] =
    "dropped the oldest of 256 callers that have sent no MPA request; that limit is fixed for each listener";
static const char backlog_is_full[] = "TCP's backlog of a listener is full, so callers must retry; it is the lower of "
                                      "4096 and net.core.somaxconn, which sysctl raises";
static const char process_is_full[] = "a listener is out of descriptors; raise the process's limit with ulimit -n";
static const char system_is_full[] = "a listener is out of descriptors; raise the system's limit, fs.file-max";
static const char poller_is_full[] = "dropped a caller that epoll cannot watch; raise fs.epoll.max_user_watches";
static const char memory_is_full[] = "a listener cannot accept, for lack of memory";

static void report(const struct iwarp_endpoint* endpoint, const char* limit)
{
    char local[RP_ADDR_TEXT_BYTES];
    core_report(iwarp_loop_of(endpoint), limit, rp_addr_format(&endpoint->ep->local, local));
}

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
    if (status == RP_E_VERSION)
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
static bool retire_oldest(struct iwarp_endpoint* endpoint, uint64_t age_ns, const char* limit)
{
    struct iwarp_caller* caller = TAILQ_FIRST(&endpoint->listener->callers);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see TAILQ_REMOVE move the head
    if (caller == NULL || rp_now_ns(iwarp_loop_of(endpoint)) - caller->since_ns < age_ns)
        return false;
    if (read_request(caller)) {
        report(endpoint, limit);
        drop_caller(caller);
    }
    return true;
}

static void on_expiry(void* context)
{
    struct iwarp_endpoint* endpoint = context;
    while (retire_oldest(endpoint, REQUEST_TIMEOUT_NS, request_is_late))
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
        report(endpoint, memory_is_full);
        iwarp_count(loop, COUNT_iwarp_handshakes_dropped, 1);
        iwarp_descriptor_close(fd);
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
    // Its time in TCP's backlog counts, or a backlog of silent callers would pass through our places at 512 a second.
    struct iwarp_silence silence;
    if (iwarp_tcp_silence(fd, &silence))
        caller->since_ns -= silence.length_ns < PLACE_KEPT_NS ? silence.length_ns : PLACE_KEPT_NS;
    if (posix_watch_set(loop, &caller->watch, POSIX_READABLE) != RP_OK) {
        report(endpoint, poller_is_full);
        drop_caller(caller);
    } else if (listener->caller_count == 1) {
        rp_timer_start(loop, &listener->expiry, REQUEST_TIMEOUT_NS);
    }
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
    if (error == ENOMEM || error == ENOBUFS)
        report(endpoint, memory_is_full);
    if (error != EMFILE && error != ENFILE)
        return false;
    const char* limit = error == EMFILE ? process_is_full : system_is_full;
    if (retire_oldest(endpoint, PLACE_KEPT_NS, limit) || iwarp_drop_lingerer(iwarp_instance_of(endpoint)))
        return true;
    report(endpoint, limit);
    return false;
}

static void on_connection(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct iwarp_endpoint* endpoint = iwarp_watcher(watch);
    if (iwarp_tcp_backlog_is_full(watch->fd))
        report(endpoint, backlog_is_full);
    if (endpoint->listener->caller_count == MAX_CALLERS && !retire_oldest(endpoint, PLACE_KEPT_NS, callers_are_full)) {
        pause_accepting(endpoint);
        return;
    }
    for (int round = 0; round < ACCEPTS_PER_CALL && endpoint->listener->caller_count < MAX_CALLERS; ++round) {
        struct sockaddr_storage peer;
        const int fd = iwarp_descriptor_accept(watch->fd, &peer);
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
    // A child that has just been forked may not have closed its copy yet.
    (void)shutdown(endpoint->watch.fd, SHUT_RDWR);
    rp_timer_stop(loop, &listener->resume);
    rp_timer_stop(loop, &listener->expiry);
    core_free(loop, listener, sizeof *listener);
    endpoint->listener = NULL;
}
