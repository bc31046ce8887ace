// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Rebuilds each TCP connection from what its socket sent and received. A packet is one MPA frame, however many system
// calls carried it: Wireshark loses the framing at a packet that holds only the first few bytes of one.
// Both ends of a connection may be in this process, on any loops. If they capture to the same place they share a flow,
// and whichever end sees a byte first records it.
// Locks: `lock` guards everything here, and is held across the capture callback. Loops that do not capture never take
// it.
#include "os/posix/tap.h"
#include "os/posix/pcapng.h"

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

enum { INITIATOR, RESPONDER };
enum { STARTUP_HEADER_BYTES = 20, FPDU_HEADER_BYTES = 2, FPDU_CRC_BYTES = 4 };
enum { AT_STARTUP_FLAGS = 16, WANTS_MARKERS = 0x80 };

// What one end sends.
struct direction {
    uint64_t recorded;
    uint32_t next_sequence;
    bool has_ended;
    bool is_past_startup;
    bool wants_markers; // so the other direction, which is ours, has one FPDU in each write
    uint32_t frame_offset;
    uint32_t frame_bytes;  // 0 until the frame's header is whole
    uint16_t length_field; // the latest two bytes of that header
    size_t pending_bytes;  // recorded, and in no packet yet
    uint8_t pending[PCAPNG_MAX_PAYLOAD];
};

struct flow_key {
    void (*capture)(void* context, const void* bytes, size_t count);
    void* context;
    struct rp_addr ends[2];
};

struct posix_tap {
    struct flow* flow; // null until this end is tapped
    int end;
    uint64_t seen[2]; // by sending end
};

struct flow {
    struct flow_key key;
    struct direction from[2];
    struct posix_tap taps[2];
    int open_taps;
    bool is_listed; // in `lone_flows`
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void* lone_flows; // a tsearch tree of those whose other end may yet be tapped
static uint8_t block[PCAPNG_MAX_BLOCK_BYTES];

static int compare_keys(const void* left, const void* right)
{
    return memcmp(left, right, sizeof(struct flow_key));
}

static void unlist(struct flow* flow)
{
    if (flow->is_listed)
        tdelete(flow, &lone_flows, compare_keys);
    flow->is_listed = false;
}

// The payload is already in `block`.
static void emit(struct flow* flow, int sender, uint8_t flags, size_t payload_bytes)
{
    const struct pcapng_segment segment = {.from = &flow->key.ends[sender],
                                           .to = &flow->key.ends[!sender],
                                           .sequence = flow->from[sender].next_sequence,
                                           .acknowledged = flags & PCAPNG_ACK ? flow->from[!sender].next_sequence : 0,
                                           .flags = flags,
                                           .payload_bytes = payload_bytes};
    flow->key.capture(flow->key.context, block, pcapng_packet(block, &segment));
    flow->from[sender].next_sequence += payload_bytes + ((flags & (PCAPNG_SYN | PCAPNG_FIN)) != 0);
}

static void emit_pending(struct flow* flow, int sender)
{
    struct direction* direction = &flow->from[sender];
    if (direction->pending_bytes == 0)
        return;
    memcpy(pcapng_payload(block, flow->key.ends[sender].family), direction->pending, direction->pending_bytes);
    emit(flow, sender, PCAPNG_ACK, direction->pending_bytes);
    direction->pending_bytes = 0;
}

static void emit_end(struct flow* flow, int sender, uint8_t flag)
{
    if (flow->from[sender].has_ended && (flag == PCAPNG_FIN || flow->from[!sender].has_ended))
        return;
    emit_pending(flow, sender);
    if (flag == PCAPNG_RST)
        emit_pending(flow, !sender);
    emit(flow, sender, flag | PCAPNG_ACK, 0);
    flow->from[sender].has_ended = true;
    flow->from[!sender].has_ended |= flag == PCAPNG_RST;
}

// Returns how many of the bytes belong to the current frame, and leaves `frame_offset` 0 if they end it.
// The headers of a request, a reply and an FPDU all end with the length of what follows.
static size_t follow_frame(struct direction* direction, const uint8_t* bytes, size_t count)
{
    size_t taken = 0;
    while (direction->frame_bytes == 0 && taken < count) {
        direction->length_field = (uint16_t)(direction->length_field << 8 | bytes[taken++]);
        const uint32_t offset = ++direction->frame_offset;
        if (!direction->is_past_startup && offset == AT_STARTUP_FLAGS + 1)
            direction->wants_markers = (direction->length_field & WANTS_MARKERS) != 0;
        if (!direction->is_past_startup && offset == STARTUP_HEADER_BYTES)
            direction->frame_bytes = offset + direction->length_field;
        else if (direction->is_past_startup && offset == FPDU_HEADER_BYTES)
            direction->frame_bytes = (offset + direction->length_field + 3) / 4 * 4 + FPDU_CRC_BYTES;
    }
    if (direction->frame_bytes == 0)
        return taken;
    const size_t left = direction->frame_bytes - direction->frame_offset;
    if (count - taken < left) {
        direction->frame_offset += count - taken;
        return count;
    }
    direction->frame_offset = direction->frame_bytes = 0;
    direction->is_past_startup = true;
    return taken + left;
}

static size_t smaller(uint64_t left, uint64_t right)
{
    return left < right ? left : right;
}

static void record_bytes(struct posix_tap* tap, int sender, const struct os_piece* piece, size_t count)
{
    struct direction* direction = &tap->flow->from[sender];
    const bool is_marked = direction->is_past_startup && tap->flow->from[!sender].wants_markers;
    for (size_t offset = 0; count != 0;) {
        // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the pieces hold at least `count` bytes
        const uint8_t* bytes = (const uint8_t*)piece->addr + offset;
        size_t step = smaller(piece->bytes - offset, count);
        if (tap->seen[sender] < direction->recorded) {
            step = smaller(step, direction->recorded - tap->seen[sender]);
        } else if (step != 0) {
            step = smaller(step, PCAPNG_MAX_PAYLOAD - direction->pending_bytes);
            if (!is_marked)
                step = follow_frame(direction, bytes, step);
            memcpy(direction->pending + direction->pending_bytes, bytes, step);
            direction->pending_bytes += step;
            direction->recorded += step;
            if (direction->frame_offset == 0 || direction->pending_bytes == PCAPNG_MAX_PAYLOAD)
                emit_pending(tap->flow, sender);
        }
        tap->seen[sender] += step;
        count -= step;
        offset += step;
        if (offset == piece->bytes) {
            ++piece;
            offset = 0;
        }
    }
}

static struct flow* start_flow(const struct flow_key* key)
{
    struct flow* flow = calloc(1, sizeof *flow);
    if (flow == NULL)
        return NULL;
    flow->key = *key;
    flow->is_listed = tsearch(flow, &lone_flows, compare_keys) != NULL;
    // Wireshark tells two connections between the same ports apart by their first sequence numbers.
    flow->from[INITIATOR].next_sequence = flow->from[RESPONDER].next_sequence = (uint32_t)rp_clock_ns();
    emit(flow, INITIATOR, PCAPNG_SYN, 0);
    emit(flow, RESPONDER, PCAPNG_SYN | PCAPNG_ACK, 0);
    emit(flow, INITIATOR, PCAPNG_ACK, 0);
    return flow;
}

void posix_tap_start(const struct os_instance* instance)
{
    if (instance->capture == NULL)
        return;
    pthread_mutex_lock(&lock);
    pcapng_preamble(block);
    instance->capture(instance->capture_context, block, PCAPNG_PREAMBLE_BYTES);
    pthread_mutex_unlock(&lock);
}

struct posix_tap* posix_tap_open(const struct os_instance* instance, const struct rp_addr* local,
                                 const struct rp_addr* peer, bool is_initiator)
{
    if (instance->capture == NULL)
        return NULL;
    const int end = is_initiator ? INITIATOR : RESPONDER;
    struct flow_key key = {.capture = instance->capture, .context = instance->capture_context};
    key.ends[end] = *local;
    key.ends[!end] = *peer;
    key.ends[0].zone = key.ends[1].zone = 0; // each end has its own

    pthread_mutex_lock(&lock);
    struct flow** found = tfind(&key, &lone_flows, compare_keys);
    struct flow* flow = found != NULL ? *found : NULL;
    if (flow != NULL)
        unlist(flow);
    if (flow == NULL || flow->taps[end].flow != NULL) // the latter is an older connection between the same ports
        flow = start_flow(&key);
    if (flow != NULL) {
        flow->taps[end] = (struct posix_tap){.flow = flow, .end = end};
        ++flow->open_taps;
    }
    pthread_mutex_unlock(&lock);
    return flow != NULL ? &flow->taps[end] : NULL;
}

static void release_tap(struct posix_tap* tap)
{
    struct flow* flow = tap->flow;
    pthread_mutex_lock(&lock);
    if (--flow->open_taps == 0) {
        unlist(flow);
        free(flow);
    }
    pthread_mutex_unlock(&lock);
}

void posix_tap_adopt(const struct os_instance* instance, struct posix_tap** tap)
{
    if (*tap == NULL ||
        ((*tap)->flow->key.capture == instance->capture && (*tap)->flow->key.context == instance->capture_context))
        return;
    release_tap(*tap);
    *tap = NULL;
}

void posix_tap_record(struct posix_tap* tap, enum posix_way way, const struct os_piece* pieces, ssize_t result)
{
    const int sender = way == POSIX_OUT ? tap->end : !tap->end;
    pthread_mutex_lock(&lock);
    if (result > 0)
        record_bytes(tap, sender, pieces, (size_t)result);
    else if (result == 0)
        emit_end(tap->flow, sender, PCAPNG_FIN);
    else if (result == -ECONNRESET)
        emit_end(tap->flow, !tap->end, PCAPNG_RST);
    pthread_mutex_unlock(&lock);
}

void posix_tap_close(struct posix_tap* tap, enum os_socket_ending how)
{
    pthread_mutex_lock(&lock);
    emit_pending(tap->flow, !tap->end);
    emit_end(tap->flow, tap->end, how == OS_SOCKET_RESET ? PCAPNG_RST : PCAPNG_FIN);
    pthread_mutex_unlock(&lock);
    release_tap(tap);
}
