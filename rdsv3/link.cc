// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdsv3/link.h"

#include "core/util/assert.h"
#include "core/util/probe.h"
#include "rdsv3/counters.h"
#include "rdsv3/node.h"

#include <algorithm>

namespace rp::rds {

namespace {

// Small enough for a kernel to find in one piece.
constexpr uint32_t block_bytes = 64 << 10;
// No two receives share a cache line.
constexpr uint32_t receive_stride = round_up<uint32_t>(frame_bytes, 64);
constexpr uint32_t receives_per_block = block_bytes / receive_stride;
constexpr uint32_t max_send_slots = 256;
constexpr uint32_t min_send_slots = 16;

} // namespace

Link::Link(Peer& peer) : node_{peer.node()}, peer_{&peer}
{
    node_.add_link();
}

Link::~Link()
{
    for (const ReceiveSlot& slot : receives_)
        rp_buffer_put(slot.block);
    rp_buffer_put(send_block_);
    rp_dial_close(dial_);
    node_.remove_link();
}

void Link::dial()
{
    rp_dial_options options{.size = sizeof options,
                            .handler = method<&Link::on_event>,
                            .context = this,
                            .name = "rds",
                            .timeout_ns = node_.options().timeout_ns,
                            .local = peer_->local(),
                            .type_of_service = peer_->tos()};
    options.local.port = 0;
    if (const rp_status status = rp_dial_connect(node_.loop(), &peer_->remote(), &options, &dial_); status != RP_OK)
        return finish(status);
    peer_->on_link_addressed(dial_, false);
}

void Link::answer(rp_dial* request, const Handshake& theirs)
{
    state_ = State::answering;
    theirs_ = theirs;
    dial_ = request;
    rp_dial_set_handler(dial_, method<&Link::on_event>, this);
    peer_->on_link_addressed(dial_, false);
}

void Link::abandon()
{
    peer_ = nullptr;
    fail(RP_E_CANCELED);
    while (!regions_.empty())
        regions_.begin()->release(RP_E_CONNECTION_LOST);
}

void Link::fail(rp_status status)
{
    state_ = State::ending;
    rp_dial_disconnect(dial_, status);
}

void Link::wake_peer()
{
    if (peer_ != nullptr)
        peer_->wake();
}

// Once the link has failed, only RP_DIAL_DOWN comes.
rp_status Link::on_event(const rp_dial_event* event)
{
    switch (event->type) {
    case RP_DIAL_CM_EVENT:
        if (event->cm->type == RP_CM_ADDR_RESOLVED)
            peer_->on_link_addressed(dial_, true);
        else if (event->cm->type == RP_CM_ADDR_CHANGE) // the next link follows the address
            fail(RP_E_CONNECTION_LOST);
        break;
    case RP_DIAL_READY:
        id_ = event->id;
        return proceed();
    case RP_DIAL_UP:
        return on_established(*event->cm);
    case RP_DIAL_DOWN:
        finish(event->status != RP_OK ? event->status : RP_E_CONNECTION_LOST);
        break;
    default:
        break;
    }
    return RP_OK;
}

rp_status Link::proceed()
{
    RP_TRY(post_receives());
    const auto window = static_cast<uint32_t>(receives_.size());
    RP_TRY(sends_.allocate(node_.loop(), std::clamp(window, min_send_slots, max_send_slots)));
    for (SendSlot& slot : sends_)
        slot.wr = {.done = wr_method<&Link::on_sent>, .context = this, .op = RP_OP_SEND, .segment_count = 1};
    RP_TRY(remote_map_.allocate(node_.loop()));

    const bool can_retry = (rp_device_query(rp_cm_device(id_))->capabilities & RP_CAN_RNR_RETRY) != 0;
    const Handshake ours{.version = is_dialing() ? offered_version : theirs_.version,
                         .tos = peer_->tos(),
                         .cm_port = peer_->local().port,
                         .credits = (is_dialing() ? !can_retry : uses_credits()) ? window : 0};
    HandshakeBuffer buffer;
    const ConstBytes data = encode_handshake(ours, peer_->local(), peer_->remote(), buffer);
    const rp_cm_params params{.size = sizeof params,
                              .flags = RP_CM_RNR_RETRY | RP_CM_ATOMICS, // on iWARP, every peer is ours
                              .private_data = data.data(),
                              .private_data_bytes = static_cast<uint32_t>(data.size()),
                              .send_depth = static_cast<uint32_t>(sends_.size()),
                              .recv_depth = window,
                              .timeout_ns = node_.options().timeout_ns,
                              .dead_peer_ns = node_.options().dead_peer_ns};
    return rp_dial_proceed(dial_, &params);
}

rp_status Link::post_receives()
{
    rp_device* device = rp_cm_device(id_);
    const uint32_t window = std::min(node_.options().window, rp_device_query(device)->max_queue_depth);
    RP_TRY(receives_.allocate(node_.loop(), window));
    const rp_buffer* block = nullptr;
    for (uint32_t index = 0; index < window; ++index) {
        ReceiveSlot& slot = receives_[index];
        const uint32_t place = index % receives_per_block;
        if (place == 0) {
            RP_TRY(rp_buffer_get(device, std::min(window - index, receives_per_block) * receive_stride, &block));
            slot.block = block;
        }
        rp_wr& wr = slot;
        wr = {.done = wr_method<&Link::on_received>, .context = this, .op = RP_OP_RECEIVE, .segment_count = 1};
        wr.segments[0] = {block->mem, static_cast<uint8_t*>(block->addr) + place * receive_stride, frame_bytes};
        RP_TRY(rp_post(id_, &wr));
    }
    return RP_OK;
}

rp_status Link::on_established(const rp_cm_event& event)
{
    if (is_dialing()) {
        const ConstBytes reply{static_cast<const uint8_t*>(event.private_data), event.private_data_bytes};
        RP_TRY(decode_reply(reply, peer_->remote().family, theirs_));
    }
    credits_ = theirs_.credits;
    state_ = State::up;
    peer_->on_link_up();
    return RP_OK;
}

void Link::finish(rp_status status)
{
    if (peer_ != nullptr)
        peer_->on_link_lost(status); // which abandons this link
    if (status == RP_E_NO_MEMORY || status == RP_E_LOCKED_MEMORY || status == RP_E_NO_RESOURCES)
        node_.on_shortage(status);
    destroy(node_.loop(), this);
}

RP_HOT_PATH void Link::on_received(rp_wr& wr)
{
    if (wr.status != RP_OK)
        return fail(RP_E_FLUSHED);
    if (auto& slot = static_cast<ReceiveSlot&>(wr); is_up() && !consume(slot))
        held_.push_back(slot);
}

void Link::take_held()
{
    while (is_up() && !held_.empty() && consume(held_.front()))
        held_.pop_front();
}

// False if the frame must wait. The core has checked that `bytes` lies within the receive.
bool Link::consume(ReceiveSlot& slot)
{
    const rp_status status = take_frame({static_cast<const uint8_t*>(slot.segments[0].addr), slot.bytes});
    if (status == RP_OK) {
        // If the connection is over, frames that arrived before its end are still worth taking.
        if (rp_post(id_, &slot) == RP_OK && uses_credits())
            ++ungranted_;
    } else if (status != RP_E_AGAIN) {
        if (status == RP_E_PROTOCOL)
            count(node_.loop(), Counter::rds_bad_frames);
        fail(status);
    }
    return status != RP_E_AGAIN;
}

rp_status Link::take_frame(ConstBytes frame)
{
    Header header;
    if (frame.size() < header_bytes || !decode_header(frame.data(), header))
        return RP_E_PROTOCOL;
    if (uses_credits()) {
        const bool had_credit = ungranted_ < receives_.size();
        if (!had_credit || header.credits > theirs_.credits - credits_)
            return RP_E_PROTOCOL;
        credits_ += header.credits;
        if (header.credits != 0)
            probe::credits(id_, "rds", credits_, 0);
    }
    return peer_->on_frame(header, frame.subspan(header_bytes));
}

void Link::send(Header& header, ConstBytes payload, uint32_t flags)
{
    const auto bytes = static_cast<uint32_t>(header_bytes + payload.size());
    uint8_t* frame = reserve(bytes);
    if (frame == nullptr)
        return;
    if (uses_credits()) {
        header.credits = static_cast<uint8_t>(std::min(ungranted_, max_grant));
        ungranted_ -= header.credits;
        // A peer that sleeps until a solicited frame must see the last one before a stall.
        if (--credits_ <= 1)
            flags |= RP_WR_SOLICITED;
    }
    encode_header(header, frame);
    copy_bytes(frame + header_bytes, payload.data(), payload.size());

    rp_wr& wr = sends_[next_send_].wr;
    wr.flags = flags;
    wr.segments[0] = {send_block_->mem, frame, bytes};
    if (const rp_status status = rp_post(id_, &wr); status != RP_OK)
        return fail(status);
    next_send_ = next_send_ + 1 != sends_.size() ? next_send_ + 1 : 0;
    ++sends_in_flight_;
}

// Null if the link has failed for want of a buffer.
uint8_t* Link::reserve(uint32_t bytes)
{
    if (sends_in_flight_ == 0)
        send_block_used_ = 0;
    if (send_block_used_ + bytes > block_bytes) {
        SendSlot& latest = sends_[(next_send_ != 0 ? next_send_ : sends_.size()) - 1];
        latest.finished_block = std::exchange(send_block_, nullptr);
        send_block_used_ = 0;
    }
    if (send_block_ == nullptr) {
        if (const rp_status status = rp_buffer_get(rp_cm_device(id_), block_bytes, &send_block_); status != RP_OK) {
            fail(status);
            return nullptr;
        }
    }
    const uint32_t at = std::exchange(send_block_used_, send_block_used_ + round_up<uint32_t>(bytes, 16));
    return static_cast<uint8_t*>(send_block_->addr) + at;
}

void Link::on_sent(rp_wr& wr)
{
    static_assert(offsetof(SendSlot, wr) == 0);
    auto& slot = reinterpret_cast<SendSlot&>(wr);
    if (slot.finished_block != nullptr)
        rp_buffer_put(std::exchange(slot.finished_block, nullptr));
    const bool was_full = sends_in_flight_-- == sends_.size();
    if (wr.status != RP_OK)
        fail(RP_E_FLUSHED);
    else if (is_up() && was_full)
        peer_->wake();
}

} // namespace rp::rds
