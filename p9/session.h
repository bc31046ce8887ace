// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which tags await a reply, and the msize in force. Both ends keep this same ledger: a client notes requests as it
// sends them and replies as they come, a server the other way round.
#pragma once

#include "core/util/containers.h"
#include "p9/message.h"
#include "rdmaport/wr.h"

namespace rp::p9 {

// Whom to tell when a Send no longer needs the user's pages.
struct Loan {
    rp_callback* released = nullptr;
    void* context = nullptr;
};

// A place for one request and its reply. The work request sends whichever of them is ours.
struct Exchange : rp_wr, ListHook<> {
    const rp_buffer* buffer = nullptr; // while the Send is posted
    Loan loan;
    bool awaited = false;
    uint8_t type = 0;
    uint16_t tag = 0;
    uint16_t old_tag = 0; // of a Tflush
    uint32_t offer = 0;   // of a Tversion
};

// An exchange is free when it is neither awaited nor being sent. Messages given here have their fields.
class Session : Pinned {
public:
    [[nodiscard]] rp_status open(rp_loop* loop, uint32_t depth, uint32_t max_msize);

    uint32_t msize() const { return msize_; }
    uint32_t awaited() const { return awaited_.size(); }
    uint32_t room() const { return free_.size(); }
    Exchange* find(uint16_t tag);

    // Needs room. Lowers a Tversion's msize in place.
    Exchange& note_request(Message request);
    // Lowers an Rversion's msize in place. Returns how many other requests the reply aborted.
    uint32_t note_reply(Exchange& exchange, Message reply);
    void note_sent(Exchange& exchange);
    void abort_all();

private:
    void settle(Exchange& exchange);

    Array<Exchange> exchanges_;
    List<Exchange> free_;
    List<Exchange> awaited_; // oldest first
    uint32_t max_msize_ = 0;
    uint32_t msize_ = RP_P9_MIN_MSIZE;
};

} // namespace rp::p9
