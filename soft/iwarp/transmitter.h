// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The sending half of a stream: one queue of messages, cut into FPDUs as TCP takes them.
//
// It keeps no output. gather() derives FPDUs from the queue and sent() moves past what TCP took, so all that remains of
// a short write is a position and the CRC up to it.
#pragma once

#include "core/util/assert.h"
#include "soft/common/keys.h"
#include "soft/iwarp/engine.h"
#include "soft/iwarp/terminate.h"
#include "soft/iwarp/wire.h"

namespace rp::iwarp {

static_assert(sizeof(Exposure) <= IWARP_EXPOSURE_BYTES);

// A queued message. A request's lives in its os_wr.scratch.
struct Message {
    Message* next;
    uint32_t bytes;    // of payload; for a Read, how many it asks for
    uint32_t msn;      // untagged messages only
    uint32_t sink_key; // of a Read or its response. In an Atomic Response, the request's identifier
    Opcode opcode;
    bool is_rtr; // ours, so no request stands behind it
};

// A Read Response, an Atomic Response or the Terminate.
struct Response : Message {
    rp_segment source;
    uint64_t sink_addr;       // in an Atomic Response, what the word held
    const Exposure* exposure; // null if empty
};

inline rp_wr& request_of(const Message& message)
{
    const auto scratch = reinterpret_cast<uintptr_t>(&message);
    return *reinterpret_cast<rp_wr*>(scratch - offsetof(os_wr, scratch) - offsetof(rp_wr, opaque));
}

class MessageQueue {
public:
    Message* front() const { return head_; }
    void pop() { head_ = head_->next; }

    void push(Message& message)
    {
        message.next = nullptr;
        (head_ != nullptr ? tail_->next : head_) = &message;
        tail_ = &message;
    }

private:
    Message* head_ = nullptr;
    Message* tail_ = nullptr;
};

class Frame;
class Output;

class Transmitter : Pinned {
public:
    Transmitter(const iwarp_host& host, const iwarp_terms& terms, KeyTable& keys, std::span<Response> responses);

    void set_mss(uint32_t mss);
    // A responder sends nothing until the first FPDU has come.
    void heard_from_peer() { awaits_peer_ = false; }
    bool is_held() const { return awaits_peer_ && !is_idle(); }

    void queue(rp_wr& wr);
    // False if the peer has as many Reads and atomics in flight as it may. Each of the next two needs it.
    bool can_respond() const { return responses_begun_ - responses_done_ != responses_.size(); }
    void queue_response(uint32_t sink_key, uint64_t sink_addr, uint32_t bytes, const Grant& source);
    void queue_atomic_response(uint32_t id, uint64_t original);
    bool is_reading(const Exposure& exposure) const;

    // The Read or atomic whose response comes next, or null.
    const Message* oldest_read() const { return reads_.front(); }
    void finish_oldest_read();
    void fail_read(uint32_t msn, rp_status status);

    bool gather(iwarp_io& io) const;
    void defer(iwarp_requests* waiting) { deferred_ = waiting; }
    void sent(const iwarp_io& io, size_t count);
    bool is_idle() const { return queue_.front() == nullptr; }
    // Into `io.staging`: the rest of a partly sent FPDU, then a Terminate with this body unless it is empty.
    iwarp_unsent finish(iwarp_io& io, ConstBytes terminate) const;

private:
    void push_response(const Response& response);
    uint32_t payload_at(const Message& message, uint32_t offset) const;
    uint32_t next_payload() const;
    Frame front_frame(uint32_t payload) const;
    bool is_small_send(const Message& message) const;
    const Message& emit_sends(Output& output, const Message& first) const;
    void emit(Output& output, const Message& message, uint32_t offset, uint32_t payload) const;
    void emit_rest(Output& output) const;
    // `count` more bytes of it went out, from `start` in `io`.
    void stop_within_frame(uint32_t payload, const iwarp_io& io, size_t start, uint32_t count);
    // `later_bytes` went out behind the message, in the same write.
    void finish_front(size_t later_bytes);

    const iwarp_host& host_;
    KeyTable& keys_;
    MessageQueue queue_;
    MessageQueue reads_; // sent, and awaiting their responses
    Message rtr_{};
    iwarp_requests* deferred_ = nullptr;

    std::span<Response> responses_; // a ring, whose size is a power of two
    uint32_t responses_begun_ = 0;
    uint32_t responses_done_ = 0;

    uint32_t next_send_msn_ = 1;
    uint32_t next_read_msn_ = 1; // atomics share the Reads' queue
    uint32_t next_atomic_response_msn_ = 1;
    uint32_t fpdu_bytes_ = 0;
    uint32_t small_send_limit_ = 0; // below this, a Send is copied, and is one FPDU
    uint32_t offset_ = 0;           // in the front message, of the next FPDU's payload
    uint32_t next_marker_;          // how far behind that FPDU's start; no_marker if the peer wants none

    // Of an FPDU that TCP took only in part.
    uint32_t partial_sent_ = 0;
    uint32_t partial_payload_ = 0;
    uint32_t partial_crc_ = 0;

    uint64_t spare_bytes_ = 0; // see iwarp_unsent
    bool has_sent_ = false;
    bool crc_;
    bool awaits_peer_;
};

} // namespace rp::iwarp
