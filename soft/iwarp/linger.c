// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sockets whose connection has ended. Closing with input unread, or yet to come, makes TCP reset the connection and
// discard what it has not delivered. So we half-close, and throw input away until the peer closes too or time is up.
//
// A Send completes when our TCP takes it, so a disconnect is not over until the peer's TCP has acknowledged it. Until
// then the socket has an owner, whose final event waits, and with it rp_loop_destroy. No event marks an
// acknowledgement, so a timer asks. The owner also gives the peer a moment to close in turn, since a Terminate may
// come first.
#include "soft/iwarp/driver.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CLOSING = 256, READS_PER_CALL = 8 };

// How long an owner waits, and how long a peer that has everything gets to close.
#define PATIENCE_NS (5 * RP_SECOND)
// How long an owner waits for the close of a peer whose TCP has everything.
#define VERDICT_NS (250 * RP_MILLISECOND)
// How long we go on delivering, once the owner has been told that we may fail.
#define LIFETIME_NS (60 * RP_SECOND)
// If the timer is later than this, our loop stood still, and the rest does not count against the peer.
#define LATE_NS (50 * RP_MILLISECOND)

enum output { OUTPUT_OPEN, OUTPUT_CLOSED };
enum input { INPUT_OPEN, INPUT_CLOSED, INPUT_BROKEN };
enum delivery { DELIVERY_DONE, DELIVERY_PENDING, DELIVERY_UNKNOWN };

// On the heap, since the loop is not kept from closing by it.
struct iwarp_closing {
    struct iwarp_socket socket;
    struct os_instance* instance;
    struct os_ep* owner; // null once told
    TAILQ_ENTRY(iwarp_closing) link;
    struct rp_timer timer;
    uint64_t due_ns;      // of the timer
    uint64_t age_ns;      // by then
    uint64_t spare_bytes; // the end of the output, which no completed request needs; the FIN counts as one
    enum output output;
    enum input input;
    uint8_t tail[IWARP_MAX_TERMINATE_BYTES]; // of the input
    size_t sent;
    size_t count;
    uint8_t bytes[];
};

static enum delivery delivery_of(int fd, uint64_t spare_bytes)
{
    size_t count;
    if (!iwarp_tcp_unacknowledged(fd, &count))
        return DELIVERY_UNKNOWN;
    return count <= spare_bytes ? DELIVERY_DONE : DELIVERY_PENDING;
}

// For a connection that ended by itself, with `cause`, before our disconnect took effect.
static void tell_cause(struct os_ep* owner, int fd, uint64_t spare_bytes, rp_status cause)
{
    const bool is_lost = cause != RP_E_PEER_CLOSED && delivery_of(fd, spare_bytes) == DELIVERY_PENDING;
    core_ep_delivered(owner, is_lost ? RP_E_UNDELIVERED : cause);
}

static void tell_owner(struct iwarp_closing* closing, rp_status status)
{
    if (closing->owner != NULL)
        core_ep_delivered(closing->owner, status);
    closing->owner = NULL;
}

static void send_rest(struct iwarp_closing* closing)
{
    const struct iwarp_piece rest = {closing->bytes + closing->sent, closing->count - closing->sent};
    const ssize_t count = rest.bytes != 0 ? iwarp_write(&closing->socket, &rest, 1) : 0;
    if (count >= 0) {
        closing->sent += (size_t)count;
        closing->spare_bytes += (size_t)count;
    } else if (count != -EAGAIN) {
        closing->sent = closing->count;
        closing->input = INPUT_BROKEN;
    }
    if (closing->sent != closing->count)
        return;
    closing->output = OUTPUT_CLOSED;
    closing->spare_bytes += iwarp_half_close(&closing->socket) ? 1 : 0;
}

static void keep_tail(struct iwarp_closing* closing, const uint8_t* bytes, size_t count)
{
    const size_t fresh = count < sizeof closing->tail ? count : sizeof closing->tail;
    const size_t kept = sizeof closing->tail - fresh;
    memmove(closing->tail, closing->tail + fresh, kept);
    memcpy(closing->tail + kept, bytes + count - fresh, fresh);
}

static void discard_input(struct iwarp_closing* closing)
{
    const struct iwarp_instance* instance = closing->instance->state;
    const struct iwarp_piece staging = {instance->io->staging, sizeof instance->io->staging};
    for (int round = 0; round < READS_PER_CALL && closing->input == INPUT_OPEN; ++round) {
        const ssize_t count = iwarp_read(&closing->socket, &staging, 1);
        if (count == -EAGAIN)
            return;
        if (count > 0)
            keep_tail(closing, staging.addr, (size_t)count);
        else
            closing->input = count == 0 ? INPUT_CLOSED : INPUT_BROKEN;
    }
}

static void release(struct iwarp_closing* closing)
{
    struct iwarp_instance* instance = closing->instance->state;
    tell_owner(closing, RP_E_UNDELIVERED);
    rp_timer_stop(closing->instance->loop, &closing->timer);
    iwarp_close(closing->instance->loop, &closing->socket, IWARP_FIN);
    TAILQ_REMOVE(&instance->closing, closing, link);
    --instance->closing_count;
    free(closing);
}

// Where TCP does not say what it has delivered, the peer's close in answer to ours does. A peer that closes
// before it has everything does not want the rest.
static void check_delivery(struct iwarp_closing* closing, uint64_t age_ns)
{
    if (closing->owner == NULL)
        return;
    const enum delivery delivery = delivery_of(closing->socket.watch.fd, closing->spare_bytes);
    if (closing->input == INPUT_OPEN) {
        if (delivery == DELIVERY_DONE && age_ns >= VERDICT_NS)
            tell_owner(closing, RP_OK);
    } else if (iwarp_ends_in_terminate(closing->tail)) {
        tell_owner(closing, RP_E_UNDELIVERED);
    } else if (closing->input == INPUT_CLOSED) {
        tell_owner(closing, delivery == DELIVERY_PENDING ? RP_E_PEER_CLOSED : RP_OK);
    } else {
        tell_owner(closing, delivery == DELIVERY_DONE ? RP_OK : RP_E_UNDELIVERED);
    }
}

// Releases the socket once there is nothing to wait for.
static void on_ready(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct iwarp_closing* closing = (struct iwarp_closing*)watch;
    if (closing->output == OUTPUT_OPEN)
        send_rest(closing);
    discard_input(closing);
    check_delivery(closing, 0);
    const unsigned interest =
        (closing->output == OUTPUT_OPEN ? POSIX_WRITABLE : 0) | (closing->input == INPUT_OPEN ? POSIX_READABLE : 0);
    if (interest == 0 || posix_watch_set(closing->instance->loop, watch, interest) != RP_OK)
        release(closing);
}

static void start_timer(struct iwarp_closing* closing, uint64_t delay_ns)
{
    closing->due_ns = rp_now_ns(closing->instance->loop) + delay_ns;
    closing->age_ns += delay_ns;
    rp_timer_start(closing->instance->loop, &closing->timer, delay_ns);
}

static void on_timer(void* context)
{
    struct iwarp_closing* closing = context;
    const uint64_t late_ns = rp_now_ns(closing->instance->loop) - closing->due_ns;
    const uint64_t age_ns = closing->age_ns += late_ns < LATE_NS ? late_ns : LATE_NS;
    check_delivery(closing, age_ns);
    if (age_ns < PATIENCE_NS) {
        start_timer(closing, closing->owner != NULL ? RP_MILLISECOND + age_ns / 16 : PATIENCE_NS - age_ns);
        return;
    }
    tell_owner(closing, RP_E_UNDELIVERED);
    if (age_ns >= LIFETIME_NS ||
        (closing->output == OUTPUT_CLOSED && delivery_of(closing->socket.watch.fd, 0) == DELIVERY_DONE))
        release(closing);
    else
        start_timer(closing, PATIENCE_NS);
}

void iwarp_linger(struct os_ep* ep, struct iwarp_socket* socket, const struct iwarp_unsent* unsent, rp_status cause)
{
    struct iwarp_instance* state = ep->instance->state;
    struct rp_loop* loop = ep->instance->loop;
    const int fd = socket->watch.fd;
    ep->awaits_delivery = unsent->has_sent;
    // A FIN would pass for an orderly close, so a fault that no Terminate explains ends in a reset.
    const bool is_abort = cause != RP_OK && cause != RP_E_PEER_CLOSED && !unsent->is_terminated;
    struct iwarp_closing* closing = is_abort ? NULL : malloc(sizeof *closing + unsent->count);
    if (closing == NULL) {
        if (unsent->has_sent)
            tell_cause(ep, fd, unsent->spare_bytes, cause);
        iwarp_close(loop, socket, IWARP_RESET);
        return;
    }
    posix_watch_set(loop, &socket->watch, 0);
    *closing = (struct iwarp_closing){.socket = {{.fd = fd, .ready = on_ready}, socket->tap},
                                      .instance = ep->instance,
                                      .spare_bytes = unsent->spare_bytes,
                                      .count = unsent->count};
    memcpy(closing->bytes, state->io->staging, unsent->count);
    if (state->closing_count >= MAX_CLOSING)
        iwarp_drop_closing(state);
    TAILQ_INSERT_TAIL(&state->closing, closing, link);
    ++state->closing_count;

    // A peer that closed first acknowledges what it then throws away.
    discard_input(closing);
    if (cause == RP_OK && closing->input != INPUT_OPEN && !iwarp_ends_in_terminate(closing->tail))
        cause = closing->input == INPUT_CLOSED ? RP_E_PEER_CLOSED : RP_E_CONNECTION_LOST;
    if (unsent->has_sent && cause != RP_OK)
        tell_cause(ep, fd, unsent->spare_bytes, cause);
    else if (unsent->has_sent)
        closing->owner = ep;
    rp_timer_init(&closing->timer, on_timer, closing);
    start_timer(closing, RP_MILLISECOND);
    on_ready(&closing->socket.watch, 0);
}

bool iwarp_drop_closing(struct iwarp_instance* instance)
{
    struct iwarp_closing* oldest = TAILQ_FIRST(&instance->closing);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see TAILQ_REMOVE move the head
    while (oldest != NULL && oldest->owner != NULL)
        oldest = TAILQ_NEXT(oldest, link);
    if (oldest == NULL)
        return false;
    discard_input(oldest);
    release(oldest);
    return true;
}
