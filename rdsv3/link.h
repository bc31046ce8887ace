// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One RDMA connection of a peer, on a dial of its own that never redials: its buffers, its credits and its frames.
//
// A link owns itself. Its peer may let go at any time, and it then stays until the device has given everything back.
// Credits: every frame takes one, and the last is kept for a frame that grants some. So the two sides are never both
//   without, and the side that has one owes a grant whenever the other is stalled.
#pragma once

#include "core/util/containers.h"
#include "rdmaport/dial.h"
#include "rdsv3/congestion.h"
#include "rdsv3/rdma.h"
#include "rdsv3/wire.h"

namespace rp::rds {

class Node;
class Peer;

class Link : Pinned {
public:
    explicit Link(Peer& peer);
    ~Link();

    // A failure comes through Peer::on_link_lost, from `dial` perhaps before it returns.
    void dial();
    void answer(rp_dial* request, const Handshake& theirs);
    // The peer hears nothing more.
    void abandon();
    // Takes no more frames, and tells the peer once the connection has drained.
    RP_SIDE_PATH void fail(rp_status status);

    bool is_up() const { return state_ == State::up; }
    bool is_dialing() const { return state_ == State::dialing; }
    const Handshake& theirs() const { return theirs_; }
    bool uses_credits() const { return theirs_.credits != 0; }
    uint32_t credits() const { return credits_; }
    uint32_t send_depth() const { return static_cast<uint32_t>(sends_.size()); }
    uint32_t receive_depth() const { return static_cast<uint32_t>(receives_.size()); }
    CongestionMap& remote_map() { return remote_map_; }

    // Frames that the inbox has refused stay in their receives.
    bool holds_all_receives() const { return held_.size() == receives_.size(); }
    void take_held();

    bool can_send() const { return is_up() && sends_in_flight_ < sends_.size() && !is_out_of_credits(); }
    bool is_out_of_credits() const { return uses_credits() && credits_ <= (ungranted_ != 0 ? 0 : 1); }
    // Half a window is at least two frames, so grants that answer grants die out.
    bool owes_grant() const { return ungranted_ >= receives_.size() / 2; }
    // Needs can_send. `flags` are those of a Send.
    void send(Header& header, ConstBytes payload, uint32_t flags);

    // For RDMA operations.
    rp_cm_id* id() const { return id_; }
    Region::Index& regions() { return regions_; }
    void wake_peer();

private:
    enum class State : uint8_t { dialing, answering, up, ending };

    struct SendSlot {
        rp_wr wr{};
        const rp_buffer* finished_block = nullptr; // this is the last frame in it
    };

    struct ReceiveSlot : rp_wr, ListHook<> {
        const rp_buffer* block = nullptr; // this is the first frame in it
    };

    rp_status on_event(const rp_dial_event* event);
    rp_status proceed();
    rp_status post_receives();
    rp_status on_established(const rp_cm_event& event);
    void finish(rp_status status);

    void on_received(rp_wr& wr);
    bool consume(ReceiveSlot& slot);
    rp_status take_frame(ConstBytes frame);
    uint8_t* reserve(uint32_t bytes);
    void on_sent(rp_wr& wr);

    Node& node_;
    Peer* peer_;
    rp_dial* dial_ = nullptr;
    rp_cm_id* id_ = nullptr; // the dial's, from RP_DIAL_READY
    State state_ = State::dialing;
    Handshake theirs_;
    CongestionMap remote_map_;
    Region::Index regions_;

    uint32_t credits_ = 0;
    uint32_t ungranted_ = 0; // receives posted again, of which the peer has not been told
    Array<ReceiveSlot> receives_;
    List<ReceiveSlot> held_; // oldest first

    Array<SendSlot> sends_; // a ring
    uint32_t next_send_ = 0;
    uint32_t sends_in_flight_ = 0;
    const rp_buffer* send_block_ = nullptr; // frames are packed into it, one after another
    uint32_t send_block_used_ = 0;
};

} // namespace rp::rds
