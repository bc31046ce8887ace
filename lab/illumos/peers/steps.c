// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The steps that both guests of illumos-peers have. They make the payloads, and check every byte that arrives.
#include "lab/illumos/peers/peers.h"

#include <sys/atomic.h>

enum { POLL_US = 10000, ROOM = PEER_MAX_BYTES + 8 };

// These last from `peer_start` to `peer_stop`.
static char *outgoing, *incoming;
static uint64_t offered_cookie;

static struct {
    volatile boolean_t happened;
    char text[PEER_TEXT_BYTES + 1];
} events[CM_EVENTS];

static hrtime_t deadline(void)
{
    return gethrtime() + SEC2NSEC(PEER_PATIENCE_S);
}

// Sleeps a little. False once it is too late.
static boolean_t pause_before(hrtime_t limit)
{
    delay(drv_usectohz(POLL_US));
    return gethrtime() < limit;
}

// The index of `word` in a list that ends with null, or that of the null.
static int index_of(const char* word, const char* const* words)
{
    int index = 0;
    while (words[index] != NULL && strcmp(words[index], word) != 0)
        ++index;
    if (words[index] == NULL)
        cmn_err(CE_WARN, "lab: \"%s\" means nothing here", word);
    return index;
}

static size_t size_from(const char* text)
{
    const size_t bytes = lab_number(text);
    VERIFY3U(bytes, <=, PEER_MAX_BYTES);
    return bytes;
}

static char pattern(size_t offset, size_t seed)
{
    return (char)(offset * 131 + (offset >> 8) * 7 + (offset >> 16) + seed * 29 + (seed >> 8));
}

static char* fill(size_t bytes, size_t seed)
{
    for (size_t offset = 0; offset < bytes; ++offset)
        outgoing[offset] = pattern(offset, seed);
    return outgoing;
}

static int verify(size_t bytes, size_t seed)
{
    for (size_t offset = 0; offset < bytes; ++offset) {
        if (incoming[offset] != pattern(offset, seed)) {
            lab_say("byte %lu of %lu is wrong, in payload %lu", offset, bytes, seed);
            return EBADMSG;
        }
    }
    return 0;
}

int lab_step_peer_start(int argc, char** argv)
{
    outgoing = kmem_alloc(ROOM, KM_SLEEP);
    incoming = kmem_alloc(ROOM, KM_SLEEP);
    return peer_start();
}

int lab_step_peer_stop(int argc, char** argv)
{
    LAB_TRY(peer_stop());
    kmem_free(outgoing, ROOM);
    kmem_free(incoming, ROOM);
    return 0;
}

// rpc_serve ADDRESS
int lab_step_rpc_serve(int argc, char** argv)
{
    return argc == 2 ? peer_rpc_serve(argv[1]) : EINVAL;
}

// rpc_echo ADDRESS CHUNKS BYTES...
int lab_step_rpc_echo(int argc, char** argv)
{
    static const char* const kinds[] = {"read+write", "read+reply", "long+reply", NULL};
    for (int word = 3; word < argc; ++word) {
        const size_t bytes = size_from(argv[word]);
        lab_say("%lu bytes", bytes);
        bzero(incoming, bytes);
        LAB_TRY(peer_rpc_echo(argv[1], index_of(argv[2], kinds), fill(bytes, bytes), incoming, bytes));
        LAB_TRY(verify(bytes, bytes));
    }
    return argc > 3 ? 0 : EINVAL;
}

// rds_open ADDRESS RECEIVE_BYTES
int lab_step_rds_open(int argc, char** argv)
{
    return argc == 3 ? peer_rds_open(argv[1], lab_number(argv[2])) : EINVAL;
}

int lab_step_rds_close(int argc, char** argv)
{
    return peer_rds_close();
}

static int send_patiently(const char* node, uint16_t port, const struct rds_datagram* datagram)
{
    const hrtime_t limit = deadline();
    int error;
    do
        error = peer_rds_send(node, port, datagram);
    while ((error == EAGAIN || error == ENOBUFS) && pause_before(limit));
    return error;
}

// rds_send ADDRESS PORT BYTES COUNT: each payload's seed is its number, from 0.
int lab_step_rds_send(int argc, char** argv)
{
    if (argc != 5)
        return EINVAL;
    const size_t bytes = size_from(argv[3]);
    for (long number = 0; number < lab_number(argv[4]); ++number) {
        const struct rds_datagram datagram = {fill(bytes, number), bytes};
        LAB_TRY(send_patiently(argv[1], lab_number(argv[2]), &datagram));
    }
    return 0;
}

// rds_congest ADDRESS BYTES: sends as rds_send does, until the port is congested.
int lab_step_rds_congest(int argc, char** argv)
{
    if (argc != 3)
        return EINVAL;
    const size_t bytes = size_from(argv[2]);
    const hrtime_t limit = deadline();
    long sent = 0;
    int error;
    do {
        const struct rds_datagram datagram = {fill(bytes, sent), bytes};
        error = peer_rds_send(argv[1], RDS_PORT, &datagram);
        sent += error == 0;
    } while ((error == 0 || error == EAGAIN) && pause_before(limit));
    lab_say("sent = %ld", sent);
    return error == ENOBUFS ? 0 : error != 0 ? error : ETIMEDOUT;
}

// rds_receive BYTES COUNT
int lab_step_rds_receive(int argc, char** argv)
{
    if (argc != 3)
        return EINVAL;
    const size_t bytes = size_from(argv[1]);
    for (long number = 0; number < lab_number(argv[2]); ++number) {
        struct rds_datagram datagram = {incoming};
        const hrtime_t limit = deadline();
        int error;
        bzero(incoming, bytes);
        do
            error = peer_rds_receive(&datagram);
        while (error == EAGAIN && pause_before(limit));
        if (error != 0 || datagram.bytes != bytes) {
            lab_say("datagram %ld: errno %d, %lu bytes", number, error, datagram.bytes);
            return error != 0 ? error : EMSGSIZE;
        }
        LAB_TRY(verify(bytes, number));
        offered_cookie = datagram.cookie;
    }
    return 0;
}

int lab_step_rds_is_empty(int argc, char** argv)
{
    struct rds_datagram datagram = {incoming};
    return peer_rds_receive(&datagram) == EAGAIN ? 0 : EEXIST;
}

// rds_rdma ADDRESS offer|read|write BYTES SEED: fills our region, and sends one byte that offers it, or that follows a
// transfer between it and the region that the last datagram offered.
int lab_step_rds_rdma(int argc, char** argv)
{
    static const char* const kinds[] = {"none", "offer", "read", "write", NULL};
    if (argc != 5)
        return EINVAL;
    const size_t bytes = size_from(argv[3]);
    LAB_TRY(peer_rds_set_region(fill(bytes, lab_number(argv[4])), bytes));
    const struct rds_datagram datagram = {fill(1, 0), 1, index_of(argv[2], kinds), bytes, offered_cookie};
    return send_patiently(argv[1], RDS_PORT, &datagram);
}

// rds_region_holds BYTES SEED
int lab_step_rds_region_holds(int argc, char** argv)
{
    if (argc != 3)
        return EINVAL;
    LAB_TRY(peer_rds_get_region(incoming, size_from(argv[1])));
    return verify(size_from(argv[1]), lab_number(argv[2]));
}

void peer_cm_saw(enum cm_event event, const char* text)
{
    (void)strncpy(events[event].text, text != NULL ? text : "", PEER_TEXT_BYTES);
    membar_producer();
    events[event].happened = B_TRUE;
}

static const char* padded(const char* word)
{
    static char text[PEER_TEXT_BYTES];
    return strncpy(text, word, sizeof text - 1);
}

// cm_await EVENT: prints the text that came with it.
int lab_step_cm_await(int argc, char** argv)
{
    static const char* const names[] = {"request", "established",  "rejected", "refused",
                                        "message", "disconnected", NULL};
    const int event = index_of(argv[argc - 1], names);
    if (event == CM_EVENTS)
        return EINVAL;
    for (const hrtime_t limit = deadline(); !events[event].happened;) {
        if (!pause_before(limit))
            return ETIMEDOUT;
    }
    membar_consumer();
    lab_say("%s: %s", names[event], events[event].text);
    return 0;
}

// cm_listen ADDRESS PORT
int lab_step_cm_listen(int argc, char** argv)
{
    return argc == 3 ? peer_cm_listen(argv[1], lab_number(argv[2])) : EINVAL;
}

// cm_connect OWN_ADDRESS ADDRESS PORT TEXT
int lab_step_cm_connect(int argc, char** argv)
{
    return argc == 5 ? peer_cm_connect(argv[1], argv[2], lab_number(argv[3]), padded(argv[4])) : EINVAL;
}

int lab_step_cm_accept(int argc, char** argv)
{
    return peer_cm_accept(padded(argv[argc - 1]));
}

int lab_step_cm_reject(int argc, char** argv)
{
    return peer_cm_reject(padded(argv[argc - 1]));
}

int lab_step_cm_send(int argc, char** argv)
{
    return peer_cm_send(padded(argv[argc - 1]));
}

int lab_step_cm_disconnect(int argc, char** argv)
{
    return peer_cm_disconnect();
}

int lab_step_cm_forget(int argc, char** argv)
{
    LAB_TRY(peer_cm_forget());
    bzero(events, sizeof events);
    return 0;
}
