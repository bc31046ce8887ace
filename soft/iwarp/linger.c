// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sockets whose connection has ended. Closing with input unread, or yet to come, makes TCP reset the connection and
// discard what it has not delivered. So we half-close, and throw input away until the peer closes too or time is up.
//
// A Send completes when our TCP takes it, so a disconnect is not over until the peer's TCP has acknowledged it. Until
// then the lingerer has an owner, whose final event waits, and with it rp_loop_destroy. No event marks an
// acknowledgement, so a timer asks. The owner also gives the peer a moment to close in turn, since a Terminate may
// come first.
#include "soft/iwarp/driver.h"
#include "soft/iwarp/tcp.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LINGERERS = 256, READS_PER_CALL = 8 };

// How long an owner waits, and how long a peer that has everything gets to close.
#define PATIENCE_NS (5 * RP_SECOND)
// How long an owner waits for the close of a peer whose TCP has everything.
#define VERDICT_NS (250 * RP_MILLISECOND)
// How long we go on delivering, once the owner has been told that we may fail.
#define LIFETIME_NS (60 * RP_SECOND)

enum input { INPUT_OPEN, INPUT_CLOSED, INPUT_BROKEN };
enum delivery { DELIVERY_DONE, DELIVERY_PENDING, DELIVERY_UNKNOWN };

// On the heap, since the loop is not kept from closing by it.
struct iwarp_lingerer {
    struct posix_watch watch;
    struct iwarp_tap* tap;
    struct os_instance* instance;
    struct os_ep* owner; // null once told
    TAILQ_ENTRY(iwarp_lingerer) link;
    struct rp_timer timer;
    uint64_t since_ns;
    uint64_t spare_bytes; // the end of the output, which no completed request needs; the FIN counts as one
    enum input input;
    uint8_t tail[IWARP_MAX_TERMINATE_BYTES]; // of the input
    bool we_closed;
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

static void tell_owner(struct iwarp_lingerer* lingerer, rp_status status)
{
    if (lingerer->owner != NULL)
        core_ep_delivered(lingerer->owner, status);
    lingerer->owner = NULL;
}

static void send_rest(struct iwarp_lingerer* lingerer)
{
    const int fd = lingerer->watch.fd;
    if (lingerer->sent < lingerer->count) {
        const ssize_t count =
            iwarp_send(fd, lingerer->tap, lingerer->bytes + lingerer->sent, lingerer->count - lingerer->sent);
        if (count >= 0) {
            lingerer->sent += (size_t)count;
            lingerer->spare_bytes += (size_t)count;
        } else if (!iwarp_is_transient(errno)) {
            lingerer->sent = lingerer->count;
            lingerer->input = INPUT_BROKEN;
        }
    }
    lingerer->we_closed = lingerer->sent == lingerer->count;
    if (lingerer->we_closed && iwarp_half_close(fd, lingerer->tap))
        ++lingerer->spare_bytes;
}

static void keep_tail(struct iwarp_lingerer* lingerer, const uint8_t* bytes, size_t count)
{
    const size_t fresh = count < sizeof lingerer->tail ? count : sizeof lingerer->tail;
    const size_t kept = sizeof lingerer->tail - fresh;
    memmove(lingerer->tail, lingerer->tail + fresh, kept);
    memcpy(lingerer->tail + kept, bytes + count - fresh, fresh);
}

static void discard_input(struct iwarp_lingerer* lingerer)
{
    const struct iwarp_instance* instance = lingerer->instance->state;
    for (int round = 0; round < READS_PER_CALL && lingerer->input == INPUT_OPEN; ++round) {
        const ssize_t count =
            iwarp_recv(lingerer->watch.fd, lingerer->tap, instance->io->staging, sizeof instance->io->staging);
        if (count < 0 && iwarp_is_transient(errno))
            return;
        if (count > 0)
            keep_tail(lingerer, instance->io->staging, (size_t)count);
        else
            lingerer->input = count == 0 ? INPUT_CLOSED : INPUT_BROKEN;
    }
}

static void release(struct iwarp_lingerer* lingerer)
{
    struct iwarp_instance* instance = lingerer->instance->state;
    tell_owner(lingerer, RP_E_UNDELIVERED);
    posix_watch_set(lingerer->instance->loop, &lingerer->watch, 0);
    rp_timer_stop(lingerer->instance->loop, &lingerer->timer);
    iwarp_close(lingerer->watch.fd, lingerer->tap);
    TAILQ_REMOVE(&instance->lingerers, lingerer, link);
    --instance->lingerer_count;
    free(lingerer);
}

// Where TCP does not say what it has delivered, the peer's close in answer to ours does. A peer that closes
// before it has everything does not want the rest.
static void check_delivery(struct iwarp_lingerer* lingerer)
{
    if (lingerer->owner == NULL)
        return;
    const enum delivery delivery = delivery_of(lingerer->watch.fd, lingerer->spare_bytes);
    if (lingerer->input == INPUT_OPEN) {
        if (delivery == DELIVERY_DONE && rp_now_ns(lingerer->instance->loop) - lingerer->since_ns >= VERDICT_NS)
            tell_owner(lingerer, RP_OK);
    } else if (iwarp_ends_in_terminate(lingerer->tail)) {
        tell_owner(lingerer, RP_E_UNDELIVERED);
    } else if (lingerer->input == INPUT_CLOSED) {
        tell_owner(lingerer, delivery == DELIVERY_PENDING ? RP_E_PEER_CLOSED : RP_OK);
    } else {
        tell_owner(lingerer, delivery == DELIVERY_DONE ? RP_OK : RP_E_UNDELIVERED);
    }
}

// Releases the lingerer once there is nothing to wait for.
static void on_ready(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct iwarp_lingerer* lingerer = (struct iwarp_lingerer*)watch;
    if (!lingerer->we_closed)
        send_rest(lingerer);
    discard_input(lingerer);
    check_delivery(lingerer);
    const unsigned interest =
        (lingerer->we_closed ? 0 : POSIX_WRITABLE) | (lingerer->input == INPUT_OPEN ? POSIX_READABLE : 0);
    if (interest == 0 || posix_watch_set(lingerer->instance->loop, watch, interest) != RP_OK)
        release(lingerer);
}

static void on_timer(void* context)
{
    struct iwarp_lingerer* lingerer = context;
    struct rp_loop* loop = lingerer->instance->loop;
    const uint64_t age_ns = rp_now_ns(loop) - lingerer->since_ns;
    check_delivery(lingerer);
    if (age_ns < PATIENCE_NS) {
        rp_timer_start(loop, &lingerer->timer,
                       lingerer->owner != NULL ? RP_MILLISECOND + age_ns / 16 : PATIENCE_NS - age_ns);
        return;
    }
    tell_owner(lingerer, RP_E_UNDELIVERED);
    if (age_ns >= LIFETIME_NS || (lingerer->we_closed && delivery_of(lingerer->watch.fd, 0) == DELIVERY_DONE))
        release(lingerer);
    else
        rp_timer_start(loop, &lingerer->timer, PATIENCE_NS);
}

void iwarp_linger(struct os_ep* ep, int fd, struct iwarp_tap* tap, const struct iwarp_parting* parting, rp_status cause)
{
    struct iwarp_instance* state = ep->instance->state;
    struct rp_loop* loop = ep->instance->loop;
    ep->awaits_delivery = parting->has_sent;
    // A FIN would pass for an orderly close, so a fault that no Terminate explains ends in a reset.
    const bool is_abort = cause != RP_OK && cause != RP_E_PEER_CLOSED && !parting->is_terminated;
    struct iwarp_lingerer* lingerer = is_abort ? NULL : malloc(sizeof *lingerer + parting->count);
    if (lingerer == NULL) {
        if (parting->has_sent)
            tell_cause(ep, fd, parting->spare_bytes, cause);
        iwarp_reset(fd, tap);
        return;
    }
    *lingerer = (struct iwarp_lingerer){.watch = {.fd = fd, .ready = on_ready},
                                        .tap = tap,
                                        .instance = ep->instance,
                                        .since_ns = rp_now_ns(loop),
                                        .spare_bytes = parting->spare_bytes,
                                        .count = parting->count};
    memcpy(lingerer->bytes, state->io->staging, parting->count);
    if (state->lingerer_count >= MAX_LINGERERS)
        iwarp_drop_lingerer(state);
    TAILQ_INSERT_TAIL(&state->lingerers, lingerer, link);
    ++state->lingerer_count;

    // A peer that closed first acknowledges what it then throws away.
    discard_input(lingerer);
    if (cause == RP_OK && lingerer->input != INPUT_OPEN && !iwarp_ends_in_terminate(lingerer->tail))
        cause = lingerer->input == INPUT_CLOSED ? RP_E_PEER_CLOSED : RP_E_CONNECTION_LOST;
    if (parting->has_sent && cause != RP_OK)
        tell_cause(ep, fd, parting->spare_bytes, cause);
    else if (parting->has_sent)
        lingerer->owner = ep;
    rp_timer_init(&lingerer->timer, on_timer, lingerer);
    rp_timer_start(loop, &lingerer->timer, RP_MILLISECOND);
    on_ready(&lingerer->watch, 0);
}

bool iwarp_drop_lingerer(struct iwarp_instance* instance)
{
    struct iwarp_lingerer* oldest = TAILQ_FIRST(&instance->lingerers);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see TAILQ_REMOVE move the head
    while (oldest != NULL && oldest->owner != NULL)
        oldest = TAILQ_NEXT(oldest, link);
    if (oldest == NULL)
        return false;
    discard_input(oldest);
    release(oldest);
    return true;
}
