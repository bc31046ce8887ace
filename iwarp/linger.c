// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sockets whose connection has ended. Closing with input unread, or yet to come, makes TCP reset the connection and
// discard what it has not delivered. So we half-close, and throw input away until the peer closes too or time is up.
#include "iwarp/driver.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LINGERERS = 256, READS_PER_CALL = 8 };

#define LINGER_NS (5 * RP_SECOND)
#define LINGER_AT_CLOSE_NS (250 * RP_MILLISECOND)

// On the heap, since the loop is not kept from closing by it.
struct iwarp_lingerer {
    struct posix_watch watch;
    struct iwarp_tap* tap;
    struct os_instance* instance;
    TAILQ_ENTRY(iwarp_lingerer) link;
    struct rp_timer timer;
    bool we_closed;
    bool peer_closed;
    size_t sent;
    size_t count;
    uint8_t bytes[];
};

static void release(struct iwarp_lingerer* lingerer)
{
    struct iwarp_instance* instance = lingerer->instance->state;
    posix_watch_set(lingerer->instance->loop, &lingerer->watch, 0);
    rp_timer_stop(lingerer->instance->loop, &lingerer->timer);
    iwarp_close(lingerer->watch.fd, lingerer->tap);
    TAILQ_REMOVE(&instance->lingerers, lingerer, link);
    --instance->lingerer_count;
    free(lingerer);
}

static void on_timeout(void* context)
{
    release(context);
}

static void send_rest(struct iwarp_lingerer* lingerer)
{
    const int fd = lingerer->watch.fd;
    if (lingerer->sent < lingerer->count) {
        const ssize_t count =
            iwarp_send(fd, lingerer->tap, lingerer->bytes + lingerer->sent, lingerer->count - lingerer->sent);
        if (count >= 0)
            lingerer->sent += (size_t)count;
        else if (!iwarp_is_transient(errno))
            lingerer->sent = lingerer->count;
    }
    lingerer->we_closed = lingerer->sent == lingerer->count;
    if (lingerer->we_closed)
        iwarp_half_close(fd, lingerer->tap);
}

static void discard_input(struct iwarp_lingerer* lingerer)
{
    const struct iwarp_instance* instance = lingerer->instance->state;
    for (int round = 0; round < READS_PER_CALL; ++round) {
        const ssize_t count =
            iwarp_recv(lingerer->watch.fd, lingerer->tap, instance->io->staging, sizeof instance->io->staging);
        if (count <= 0) {
            lingerer->peer_closed = count == 0 || !iwarp_is_transient(errno);
            return;
        }
    }
}

// Releases the lingerer once there is nothing to wait for.
static void on_ready(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct iwarp_lingerer* lingerer = (struct iwarp_lingerer*)watch;
    if (!lingerer->we_closed)
        send_rest(lingerer);
    if (!lingerer->peer_closed)
        discard_input(lingerer);
    const unsigned interest = (lingerer->we_closed ? 0 : POSIX_WRITABLE) | (lingerer->peer_closed ? 0 : POSIX_READABLE);
    if (interest == 0 || posix_watch_set(lingerer->instance->loop, watch, interest) != RP_OK)
        release(lingerer);
}

void iwarp_linger(struct os_instance* instance, int fd, struct iwarp_tap* tap, const uint8_t* last_bytes, size_t count)
{
    struct iwarp_instance* state = instance->state;
    struct iwarp_lingerer* lingerer = malloc(sizeof *lingerer + count);
    if (lingerer == NULL) {
        (void)iwarp_send(fd, tap, last_bytes, count);
        iwarp_close(fd, tap);
        return;
    }
    *lingerer = (struct iwarp_lingerer){
        .watch = {.fd = fd, .ready = on_ready}, .tap = tap, .instance = instance, .count = count};
    memcpy(lingerer->bytes, last_bytes, count);
    if (state->lingerer_count == MAX_LINGERERS)
        iwarp_drop_lingerer(state);
    TAILQ_INSERT_TAIL(&state->lingerers, lingerer, link);
    ++state->lingerer_count;
    rp_timer_init(&lingerer->timer, on_timeout, lingerer);
    rp_timer_start(instance->loop, &lingerer->timer, LINGER_NS);
    on_ready(&lingerer->watch, 0);
}

bool iwarp_drop_lingerer(struct iwarp_instance* instance)
{
    struct iwarp_lingerer* oldest = TAILQ_FIRST(&instance->lingerers);
    if (oldest != NULL)
        release(oldest); // NOLINT(clang-analyzer-unix.Malloc): it cannot see TAILQ_REMOVE move the head
    return oldest != NULL;
}

static void poll_lingerers(struct iwarp_instance* instance, uint64_t timeout_ns)
{
    struct pollfd fds[MAX_LINGERERS];
    struct iwarp_lingerer* lingerers[MAX_LINGERERS];
    nfds_t count = 0;
    for (struct iwarp_lingerer* at = TAILQ_FIRST(&instance->lingerers); at != NULL; at = TAILQ_NEXT(at, link)) {
        const short events = (short)((at->we_closed ? 0 : POLLOUT) | (at->peer_closed ? 0 : POLLIN));
        fds[count] = (struct pollfd){.fd = at->watch.fd, .events = events};
        lingerers[count++] = at;
    }
    (void)poll(fds, count, (int)(timeout_ns / RP_MILLISECOND) + 1);
    for (nfds_t index = 0; index < count; ++index) {
        if (fds[index].revents != 0)
            on_ready(&lingerers[index]->watch, 0);
    }
}

void iwarp_finish_lingering(struct iwarp_instance* instance)
{
    const uint64_t deadline = rp_clock_ns() + LINGER_AT_CLOSE_NS;
    for (uint64_t now = rp_clock_ns(); instance->lingerer_count != 0 && now < deadline; now = rp_clock_ns())
        poll_lingerers(instance, deadline - now);
    while (iwarp_drop_lingerer(instance))
        continue;
}
