// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One call's stay on a link: expose its chunks and send it, in one post; take the reply, revoke the chunks, complete
// it.
//
// Invariants: a chunk is open for this call alone, in one direction, and is revoked before its bytes are read.
//   The caller's memory is revoked before `done` runs. Our own stays open until the reply, even if the call is
//   abandoned, since a peer that meets a revoked key ends the connection.
//   A call offers a Write chunk or a Reply chunk, never both, and at most one Read chunk.
#pragma once

#include "rpcib/conn.h"
#include "rpcib/resources.h"
#include "rpcib/wire.h"

namespace rp::rpc {

struct TurnTag;

class Exchange : public LightHook, public ListHook<TurnTag>, public TreeHook<>, Pinned {
public:
    explicit Exchange(Link& link) : link_{link} {}

    [[nodiscard]] rp_status allocate();

    // These two never run the application's callbacks.
    void start(Call& call);
    RP_SIDE_PATH void abandon();

    bool awaits_reply() const { return stage_ == Stage::awaiting_reply; }
    bool is_abandoned() const { return TreeHook<>::is_linked(); }
    bool has_lent_callers_memory() const { return source_ == Source::callers_item || sink_ == Sink::callers_item; }
    bool has_offered(uint32_t key) const;
    void on_reply(Receive& receive, const Header& header);
    void shut_down();

    // For the Requester, which decides whose turn it is.
    bool is_ready_to_finish() const { return pending_ == 0 && source_chunk_.empty() && sink_chunk_.empty(); }
    void finish_and_retire();

    uint32_t xid = 0;

private:
    enum class Stage : uint8_t {
        unsent,         // it holds a credit, and its Send has not been posted
        awaiting_reply, // even if the call has been abandoned
        over,           // the credit is back; chunks may still be revoked, and the Send complete
    };
    enum class Source : uint8_t { none, item, callers_item, whole_call };
    enum class Sink : uint8_t { none, item, callers_item, whole_reply };

    // exchange_chunks.cc
    bool fits_inline(size_t call_bytes) const;
    RP_SIDE_PATH void start_with_chunks();
    void choose_chunks(const Message& message);
    bool offers_write_chunk() const { return sink_ == Sink::item || sink_ == Sink::callers_item; }
    uint32_t segments_for(uint32_t bytes) const;
    rp_status prepare_source(const Message& message);
    rp_status prepare_sink();
    rp_status prepare_own_sink(uint32_t bytes);
    rp_status add_exposures(rp_segment range, rp_wr_flag access, List<Transfer>& chunk);
    uint32_t put_call_with_chunks(const Message& message);
    void put_exposure(XdrWriter& out, Transfer& exposure);
    void put_sink(XdrWriter& out);
    bool measure(const Segments& returned, uint32_t& bytes) const;
    rp_status check_reply(const Header& header);
    RP_SIDE_PATH rp_status place_item(Call& call) const;

    void send(uint32_t bytes);
    void on_sent(rp_wr& wr);
    void on_exposed(rp_wr& wr);
    void drop_chunks();
    void on_revoked(rp_wr& wr);
    RP_SIDE_PATH void revoke(List<Transfer>& chunk);
    bool revoke_chunks();
    RP_SIDE_PATH void advance();
    Call& let_go();
    void finish();
    void retire_if_idle();
    void retire();

    Link& link_;
    Call* call_ = nullptr;
    Source source_ = Source::none;
    Sink sink_ = Sink::none;
    bool has_chunks_ = false;
    Stage stage_ = Stage::over;
    bool is_sending_ = false; // a Send may complete after its reply
    uint32_t pending_ = 0;    // exposures and revocations at the device
    uint32_t sink_bytes_ = 0;
    uint32_t placed_bytes_ = 0; // how much of the sink the peer says it filled
    bool is_long_reply_ = false;
    bool was_invalidated_ = false;
    uint32_t invalidated_key_ = 0; // by the reply
    uint32_t source_key_at_ = 0;   // in the Send: each chunk's first key, which outlasts its revocation
    uint32_t sink_key_at_ = 0;

    List<Transfer> source_chunk_;
    List<Transfer> sink_chunk_;
    Mapping item_mapping_;
    Mapping result_mapping_;
    Buffer source_buffer_; // a long call, a copy of an item, or its pad
    // Kept from call to call. A peer may claim bytes that it never wrote, so those must be zeros or its own.
    Buffer sink_buffer_;
    uint32_t clean_sink_bytes_ = 0;

    Receive* reply_ = nullptr;
    ConstBytes inline_reply_;
    Buffer send_buffer_;
    rp_wr send_{.done = wr_method<&Exchange::on_sent>, .context = this, .op = RP_OP_SEND, .segment_count = 1};
};

} // namespace rp::rpc
