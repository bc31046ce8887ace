// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The iWARP engine as its driver sees it: MPA (RFC 5044, 6581), DDP (RFC 5041) and RDMAP (RFC 5040, 7306) over bytes.
// Valid C and C++. The engine does no I/O, keeps no time and allocates nothing, so a test can stand in for TCP.
#ifndef RDMAPORT_IWARP_ENGINE_H
#define RDMAPORT_IWARP_ENGINE_H

#include "os/socket.h"

enum {
    IWARP_MAX_READ_DEPTH = 128,
    IWARP_MAX_STARTUP_BYTES = 20 + OS_MAX_PRIVATE_DATA,
    IWARP_STAGING_BYTES = 256 << 10,
    IWARP_MAX_PIECES = OS_SOCKET_MAX_PIECES,
    IWARP_MAX_TERMINATE_BYTES = 88,
    IWARP_EXPOSURE_BYTES = 64, // of os_region.state
};

// Why a handshake or a stream ended. `detail` is a constant phrase for people.
struct iwarp_fault {
    rp_status status;
    const char* detail;
    bool by_peer; // it came in a Terminate
};

// The empty first message that lets the responder send: "ready to receive".
enum iwarp_rtr { IWARP_RTR_SEND = 1 << 0, IWARP_RTR_WRITE = 1 << 1, IWARP_RTR_READ = 1 << 2 };

// What an MPA request or reply says besides its private data.
struct iwarp_mpa {
    uint16_t ird, ord; // the speaker's Read depths, as on the wire
    uint8_t revision;
    uint8_t rtr; // enum iwarp_rtr: those that a request offers, or a reply takes
    bool is_reply;
    bool enhanced; // carries Read depths and `rtr`
    bool peer_to_peer;
    bool crc;
    bool markers; // the speaker wants to receive them
    bool rejected;
};

// What an initiator cannot do of what the reply demands.
enum iwarp_mismatch { IWARP_MATCHED, IWARP_TOO_MANY_READS, IWARP_NO_RTR };

// What a handshake settled.
struct iwarp_terms {
    uint32_t inbound_reads;
    uint8_t rtr;      // one of enum iwarp_rtr, or 0
    uint8_t mismatch; // enum iwarp_mismatch: the stream starts out failed, with a Terminate to send
    bool is_responder;
    bool crc;
    bool markers; // in what we send; we never ask for them
};

// Takes only the private data from `param`. Returns the frame's length.
OS_API size_t iwarp_mpa_encode(const struct iwarp_mpa* mpa, const struct os_hello* param,
                               uint8_t frame[IWARP_MAX_STARTUP_BYTES]);
// Looks at the first `count` bytes from the peer. RP_E_AGAIN: the frame takes at least `*wanted` bytes in all.
// RP_E_VERSION leaves `mpa` fit for iwarp_mpa_answer, so that a responder can reject.
OS_API struct iwarp_fault iwarp_mpa_decode(const uint8_t* frame, size_t count, bool is_reply, size_t* wanted,
                                           struct iwarp_mpa* mpa, struct os_hello* param);
OS_API struct iwarp_mpa iwarp_mpa_offer(const struct os_hello* ours, bool crc, uint8_t revision);
OS_API struct iwarp_mpa iwarp_mpa_answer(const struct iwarp_mpa* request, const struct os_hello* ours, bool crc,
                                         bool rejected);
// For an accepting reply.
OS_API struct iwarp_terms iwarp_mpa_terms(const struct iwarp_mpa* request, const struct iwarp_mpa* reply,
                                          bool is_responder);

// A queue, linked through os_wr.next.
struct iwarp_requests {
    struct rp_wr* head;
    struct rp_wr* tail;
};

OS_API void iwarp_requests_add(struct iwarp_requests* queue, struct rp_wr* batch);

// What a stream needs of its surroundings. `complete` may not call back into the stream.
struct iwarp_host {
    void (*complete)(struct rp_wr* wr, rp_status status, uint32_t qp_number);
    uint64_t secret;                 // random: it decides the stream's keys
    struct iwarp_requests* receives; // streams may share them
    uint32_t qp_number;
    uint32_t receive_depth; // 0 if unknown
    uint32_t direct_bytes;  // from this payload on, an FPDU is worth a read of its own; 0: the cost of a system call
    bool has_atomics;       // otherwise their opcodes are unknown
};

// One system call's worth of input or output. It holds nothing between calls, so all streams of a loop share one.
struct iwarp_io {
    uint32_t piece_count;
    // Of output: there are pieces outside `staging`, and all belong to Sends and Writes. Exposed memory is never lent
    // to TCP, since a revocation takes effect at once, and since it may change under its CRC.
    bool may_lend;
    size_t bytes;
    struct os_piece pieces[IWARP_MAX_PIECES];
    uint8_t staging[IWARP_STAGING_BYTES];
};

// One connection after its handshake.
struct iwarp_stream;

enum iwarp_flow {
    IWARP_FLOWING,
    IWARP_STARVED, // a Send waits for a receive, see iwarp_stream_parse
    IWARP_FAILED,  // only iwarp_stream_fault and iwarp_stream_close may follow, and must before the loop turns
};

OS_API size_t iwarp_stream_bytes(const struct iwarp_terms* terms);
// `block` has iwarp_stream_bytes, and is aligned to 8.
OS_API struct iwarp_stream* iwarp_stream_open(void* block, const struct iwarp_terms* terms,
                                              const struct iwarp_host* host);

// What a stream leaves for the socket to finish.
struct iwarp_unsent {
    // Last bytes for the peer, in the staging area: the rest of an FPDU that was partly sent, and the Terminate if the
    // peer earned one.
    size_t count;
    bool is_terminated;   // by either end
    bool has_sent;        // a Send or Write has completed
    uint64_t spare_bytes; // the output since the last one did
};

// Ends the stream, which touches no user memory afterwards. A receive that it had begun to fill completes; other
// requests are forgotten.
OS_API struct iwarp_unsent iwarp_stream_close(struct iwarp_stream* stream, struct iwarp_io* io);
OS_API struct iwarp_fault iwarp_stream_fault(const struct iwarp_stream* stream);

// Takes a batch as os_provider.post_send does. Revoking memory that the peer is using fails the stream.
OS_API enum iwarp_flow iwarp_stream_post(struct iwarp_stream* stream, struct rp_wr* batch);
// As an RP_OP_REVOKE does.
OS_API enum iwarp_flow iwarp_stream_revoke(struct iwarp_stream* stream, struct os_region* region);
// Whether output waits because we are the responder, and no FPDU has come yet.
OS_API bool iwarp_stream_is_held(const struct iwarp_stream* stream);
// New FPDUs will fit a TCP segment of this size.
OS_API void iwarp_stream_set_mss(struct iwarp_stream* stream, uint32_t mss);
// Describes the next output in `io`; false if there is none. It changes nothing until iwarp_stream_sent, which must be
// the next call on the stream if any bytes went out.
OS_API bool iwarp_stream_gather(const struct iwarp_stream* stream, struct iwarp_io* io);
// Until it is called with null, Sends and Writes that TCP has taken join `waiting`, for the caller to complete.
OS_API void iwarp_stream_defer(struct iwarp_stream* stream, struct iwarp_requests* waiting);
// `count` bytes of `io` went out. Returns whether that emptied the queue.
OS_API bool iwarp_stream_sent(struct iwarp_stream* stream, const struct iwarp_io* io, size_t count);

// Describes in `io` where the next input belongs: payload in user memory, then the start of `io->staging`.
// Returns true if it is capped at Sends for about half of the receive queue. The loop should then turn before the
// next read, so that the peer works on the answers to one half of its window while we work on the other.
OS_API bool iwarp_stream_scatter(const struct iwarp_stream* stream, struct iwarp_io* io);
// `count` bytes were read as `io` described. Returns how many of them are in the staging area, still to be parsed.
OS_API size_t iwarp_stream_placed(struct iwarp_stream* stream, const struct iwarp_io* io, size_t count);
// Takes input, and sets `*taken` to how much. With `may_wait`, a Send that finds no receive stops it with
// IWARP_STARVED; the caller then repeats the call with the rest before any other input. Without, that Send fails the
// stream.
OS_API enum iwarp_flow iwarp_stream_parse(struct iwarp_stream* stream, const uint8_t* bytes, size_t count,
                                          bool may_wait, size_t* taken);
// Whether input stopped between two FPDUs.
OS_API bool iwarp_stream_at_boundary(const struct iwarp_stream* stream);
// Whether the last bytes of a peer's output are a Terminate. It needs no stream, so it serves after the close.
OS_API bool iwarp_ends_in_terminate(const uint8_t tail[IWARP_MAX_TERMINATE_BYTES]);

#endif
