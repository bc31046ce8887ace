// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Moves bytes between an established socket and its stream.
#include "soft/iwarp/driver.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

// What one handler call moves before other connections get their turn. Reading outpaces writing, or data would pile up
// in the socket and leave the cache.
enum { WRITE_BYTES_PER_CALL = 1100 << 10, READ_BYTES_PER_CALL = 4 << 20, READS_PER_CALL = 64 };

// How long a responder's output waits for an initiator that has not promised a ready-to-receive message.
#define FIRST_FPDU_TICKS 4
#define FIRST_FPDU_TICK_NS (10 * RP_SECOND / FIRST_FPDU_TICKS)

// The MSS follows the path, and on a new connection it grows with the peer's window.
static void follow_mss(struct iwarp_endpoint* endpoint)
{
    int mss = 0;
    socklen_t length = sizeof mss;
    if (getsockopt(endpoint->socket.watch.fd, IPPROTO_TCP, TCP_MAXSEG, &mss, &length) == 0 && mss > 0)
        iwarp_stream_set_mss(endpoint->stream, (uint32_t)mss);
}

// Loopback has no congestion to avoid, and an algorithm that paces, as BBR does, costs a third of the bulk rate there.
// Linux lets anyone choose Reno. illumos refuses the name, and its default does not pace.
static void choose_congestion_control(const struct iwarp_endpoint* endpoint)
{
    static const char name[] = "reno";
    if (iwarp_is_loopback(&endpoint->ep->peer))
        (void)setsockopt(endpoint->socket.watch.fd, IPPROTO_TCP, TCP_CONGESTION, name, sizeof name);
}

// Returns whether output is left. A failed write does not end the connection, since input may still be waiting.
static bool write_output(struct iwarp_endpoint* endpoint)
{
    struct iwarp_io* io = iwarp_instance_of(endpoint)->io;
    size_t total = 0;
    while (endpoint->write_error == 0 && iwarp_stream_gather(endpoint->stream, io)) {
        const ssize_t count = iwarp_write(&endpoint->socket, io->pieces, io->piece_count);
        iwarp_count(endpoint->ep, COUNT_iwarp_socket_writes, 1);
        if (count == -EAGAIN)
            return true;
        if (count < 0) {
            endpoint->write_error = (int)-count;
            if (count != -EPIPE && count != -ECONNRESET)
                (void)shutdown(endpoint->socket.watch.fd, SHUT_RDWR); // so that reading comes to an end
            return false;
        }
        const bool is_last = iwarp_stream_sent(endpoint->stream, (size_t)count);
        if (io->piece_count > 1)
            follow_mss(endpoint);
        total += (size_t)count;
        if (is_last)
            return false;
        if ((size_t)count < io->bytes || total >= WRITE_BYTES_PER_CALL)
            return true;
    }
    return false;
}

static void flush(struct iwarp_endpoint* endpoint)
{
    const unsigned interest = POSIX_READABLE | (write_output(endpoint) ? POSIX_WRITABLE : 0);
    if (interest == endpoint->socket.watch.interest)
        return;
    const rp_status status = posix_watch_set(iwarp_loop_of(endpoint), &endpoint->socket.watch, interest);
    if (status != RP_OK)
        iwarp_end(endpoint, status, NULL);
}

// Unless the socket is known to be full.
static void try_flush(struct iwarp_endpoint* endpoint)
{
    if ((endpoint->socket.watch.interest & POSIX_WRITABLE) == 0)
        flush(endpoint);
}

// The timer may first fire in the very turn that hands over the receives, so it runs twice.
static void on_held_timer(void* context)
{
    struct iwarp_endpoint* endpoint = context;
    struct iwarp_held* held = endpoint->held;
    if (!held->turn_has_begun) {
        held->turn_has_begun = true;
        rp_timer_start(iwarp_loop_of(endpoint), &held->timer, 1);
        return;
    }
    size_t taken;
    const enum iwarp_flow flow = iwarp_stream_parse(endpoint->stream, held->bytes, held->count, false, &taken);
    iwarp_free_held(endpoint);
    if (flow == IWARP_FAILED)
        iwarp_end_with_fault(endpoint);
    else
        try_flush(endpoint);
}

// Receives reach us at the end of a turn, so one may be posted and not yet here. The Send gets that one turn.
static void hold_input(struct iwarp_endpoint* endpoint, const uint8_t* bytes, size_t count)
{
    struct rp_loop* loop = iwarp_loop_of(endpoint);
    struct iwarp_held* held = core_alloc(loop, sizeof *held + count);
    if (held == NULL) {
        iwarp_end(endpoint, RP_E_NO_MEMORY, NULL);
        return;
    }
    iwarp_count(endpoint->ep, COUNT_iwarp_waits_for_receive, 1);
    held->count = count;
    memcpy(held->bytes, bytes, count);
    rp_timer_init(&held->timer, on_held_timer, endpoint);
    rp_timer_start(loop, &held->timer, 0);
    endpoint->held = held;
}

static void end_of_input(struct iwarp_endpoint* endpoint, int error)
{
    // A write may have taken the socket's error. EPIPE only says that the peer closed first.
    if (error == 0)
        error = endpoint->write_error;
    // When TCP gives up on a peer, it reports the last ICMP error if there was one.
    if (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH || error == EHOSTDOWN)
        iwarp_end(endpoint, RP_E_TIMEOUT, strerror(error));
    else if (error != 0 && error != EPIPE)
        iwarp_end(endpoint, RP_E_CONNECTION_LOST, strerror(error));
    else if (!iwarp_stream_at_boundary(endpoint->stream))
        iwarp_end(endpoint, RP_E_CONNECTION_LOST, "the peer closed in the middle of an FPDU");
    else
        iwarp_end(endpoint, RP_E_PEER_CLOSED, NULL);
}

// Returns how many bytes came if another read should follow, else 0. A short read shows that the socket is empty.
static size_t read_once(struct iwarp_endpoint* endpoint)
{
    struct iwarp_io* io = iwarp_instance_of(endpoint)->io;
    const bool is_capped = iwarp_stream_scatter(endpoint->stream, io);
    const ssize_t count = iwarp_read(&endpoint->socket, io->pieces, io->piece_count);
    iwarp_count(endpoint->ep, COUNT_iwarp_socket_reads, 1);
    if (count <= 0) {
        if (count != -EAGAIN)
            end_of_input(endpoint, (int)-count);
        return 0;
    }

    const size_t staged = iwarp_stream_placed(endpoint->stream, io, (size_t)count);
    if (staged != (size_t)count)
        iwarp_count(endpoint->ep, COUNT_iwarp_bytes_placed_directly, (size_t)count - staged);
    size_t taken;
    const enum iwarp_flow flow = iwarp_stream_parse(endpoint->stream, io->staging, staged, true, &taken);
    if (flow == IWARP_FAILED)
        iwarp_end_with_fault(endpoint);
    else if (flow == IWARP_STARVED)
        hold_input(endpoint, io->staging + taken, staged - taken);
    return flow == IWARP_FLOWING && (size_t)count == io->bytes && !is_capped ? io->bytes : 0;
}

static void read_input(struct iwarp_endpoint* endpoint)
{
    size_t total = 0;
    for (int round = 0; round < READS_PER_CALL && total < READ_BYTES_PER_CALL; ++round) {
        const size_t count = read_once(endpoint);
        if (count == 0)
            return;
        total += count;
    }
}

static void on_ready(struct posix_watch* watch, unsigned io)
{
    struct iwarp_endpoint* endpoint = (struct iwarp_endpoint*)watch;
    if ((io & POSIX_READABLE) != 0 && endpoint->held == NULL)
        read_input(endpoint);
    if (endpoint->state == IWARP_ENDED)
        return;
    if ((io & POSIX_WRITABLE) != 0)
        flush(endpoint);
    else
        try_flush(endpoint);
}

static void on_no_first_fpdu(void* context)
{
    struct iwarp_endpoint* endpoint = context;
    if (!iwarp_stream_is_held(endpoint->stream))
        return;
    if (++endpoint->first_fpdu_ticks < FIRST_FPDU_TICKS) {
        rp_timer_start(iwarp_loop_of(endpoint), &endpoint->first_fpdu, FIRST_FPDU_TICK_NS);
        return;
    }
    const char* cause = "it connected without MPA's ready-to-receive, so it must send first, and it has not for 10 s";
    char peer[RP_ADDR_TEXT_BYTES];
    rp_loop_report(iwarp_loop_of(endpoint),
                   "dropped an iWARP peer that must send first, and has kept us waiting for 10 s",
                   rp_addr_format(&endpoint->ep->peer, peer));
    iwarp_end(endpoint, RP_E_TIMEOUT, cause);
}

rp_status iwarp_start_stream(struct iwarp_endpoint* endpoint, const struct iwarp_terms* terms)
{
    struct os_ep* ep = endpoint->ep;
    if (!iwarp_set_option(endpoint->socket.watch.fd, IPPROTO_TCP, TCP_NODELAY, 1))
        return posix_status(errno);
    choose_congestion_control(endpoint);
    endpoint->stream_bytes = iwarp_stream_bytes(terms);
    void* block = core_alloc(ep->instance->loop, endpoint->stream_bytes);
    if (block == NULL)
        return RP_E_NO_MEMORY;
    struct iwarp_host host = {.complete = core_complete,
                              .receives = ep->srq != NULL ? ep->srq->state : &endpoint->receives,
                              .qp_number = ep->qp_number,
                              .receive_depth = ep->recv_depth};
    rp_random(ep->instance->loop, &host.secret, sizeof host.secret);
    endpoint->stream = iwarp_stream_open(block, terms, &host);
    endpoint->state = IWARP_ESTABLISHED;
    endpoint->limits_hold = terms->is_responder && terms->rtr == 0;
    rp_timer_init(&endpoint->first_fpdu, on_no_first_fpdu, endpoint);
    iwarp_watch_peer(endpoint);
    follow_mss(endpoint);
    endpoint->socket.watch.ready = on_ready;
    endpoint->socket.watch.can_be_polled = true;
    const unsigned interest = POSIX_READABLE | (write_output(endpoint) ? POSIX_WRITABLE : 0);
    return posix_watch_set(ep->instance->loop, &endpoint->socket.watch, interest);
}

rp_status iwarp_post_send(struct os_ep* ep, struct rp_wr* batch)
{
    struct iwarp_endpoint* endpoint = ep->state;
    if (endpoint->state != IWARP_ESTABLISHED)
        return RP_OK; // the core has been told of the end, and will fail the batch
    if (iwarp_stream_post(endpoint->stream, batch) == IWARP_FAILED) {
        iwarp_end_with_fault(endpoint);
    } else if (endpoint->limits_hold && iwarp_stream_is_held(endpoint->stream)) {
        endpoint->limits_hold = false;
        rp_timer_start(ep->instance->loop, &endpoint->first_fpdu, FIRST_FPDU_TICK_NS);
    } else {
        try_flush(endpoint);
    }
    return RP_OK;
}
