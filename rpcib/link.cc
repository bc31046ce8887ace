// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/link.h"

#include "core/util/assert.h"
#include "core/util/report.h"
#include "core/util/trace.h"
#include "rpcib/counters.h"
#include "rpcib/server.h"
#include "rpcib/shared_receives.h"

#include <algorithm>

namespace rp::rpc {
namespace {

// Absorbs a message that no credit covers, such as a runt, a second reply or a Notice.
uint32_t spare_receives(const Settings& settings)
{
    return settings.role == Role::server && settings.reply_cache_entries != 0 ? 3 : 2;
}

} // namespace

Link::Link(Conn& conn, rp_cm_id* its_id, const rp_addr& peer, Server* server)
    : id{its_id}, loop_{conn.loop()}, conn_{&conn}, server_{server}, peer_{peer},
      linger_{loop_, "rpc: a close waits, for 10 s at most, for a peer that has stopped taking its replies",
              method<&Link::give_up_draining>, this},
      requester_{*this}, responder_{*this}
{
    if (server_ != nullptr)
        server_->retain();
}

Link::~Link()
{
    destroy_all(loop_, spare_transfers_);
    if (shared_ != nullptr)
        shared_->release(shared_reserved_);
    if (server_ != nullptr)
        server_->release();
}

void Link::release()
{
    if (--references_ == 0)
        destroy(loop_, this);
}

void Link::stop(rp_status cause)
{
    if (state_ == State::down)
        return;
    // These two say only that the connection is already ending, and the dial will say why.
    if (cause != RP_E_CLOSED && cause != RP_E_FLUSHED)
        state_ = State::stopped;
    else if (state_ < State::ending)
        state_ = state_ == State::connecting ? State::stopped : State::ending;
    rp_dial_disconnect(conn_->dial(), cause);
}

// The peer has made no call, so its grant is free at once.
void Link::on_evicted()
{
    state_ = State::stopped;
    if (shared_ != nullptr)
        shared_->release(std::exchange(shared_reserved_, 0));
}

// Sizes the queues, posts the receives, then connects or accepts.
rp_status Link::open(const rp_cm_event& event)
{
    if (is_server())
        learn(event);
    const Settings& settings = conn_->settings();
    device_ = rp_cm_device(id);
    const rp_device_info& device = *rp_device_query(device_);
    max_rdma_bytes_ = device.max_rdma_bytes;

    const uint32_t spare = spare_receives(settings);
    const uint32_t room = std::max(device.max_queue_depth, spare + 2) - spare;
    const uint32_t backward = std::min(settings.backchannel_credits, room / 2);
    const uint32_t forward = std::min(settings.credits, room - backward);
    requester_.set_limit(is_server() ? backward : forward);
    grant_ = is_server() ? forward : settings.on_request != nullptr ? backward : 0;
    responder_.set_limits(grant_, settings.max_buffered_bytes);
    RP_TRY(provide_receives());
    if (is_server() && server_->reply_cache().is_enabled()) {
        reply_log_ = server_->reply_cache().open_log(*this);
        if (reply_log_ == nullptr)
            return RP_E_NO_MEMORY;
    }

    const uint32_t needed = is_server() ? RP_CAN_SEND_INVALIDATE : RP_CAN_BE_INVALIDATED;
    const bool offers_invalidation =
        (device.capabilities & needed) != 0 && (settings.flags & RP_RPC_NO_REMOTE_INVALIDATION) == 0;
    uses_invalidation_ = offers_invalidation && (!is_server() || peer_data_.accepts_invalidation);
    uint8_t private_data[PrivateData::wire_bytes + Offer::wire_bytes];
    const std::span room_for_data{private_data};
    PrivateData{true, offers_invalidation, settings.inline_bytes, settings.inline_bytes}.put(
        room_for_data.first<PrivateData::wire_bytes>());
    Offer{grant_}.put(room_for_data.last<Offer::wire_bytes>());

    const rp_cm_params params{.size = sizeof params,
                              .private_data = private_data,
                              .private_data_bytes = PrivateData::wire_bytes + (makes_offer() ? Offer::wire_bytes : 0),
                              .send_depth = 2 * (forward + backward),
                              .recv_depth = forward + backward + spare,
                              .srq = shared_ != nullptr ? shared_->queue() : nullptr,
                              .dead_peer_ns = settings.dead_peer_ns};
    return rp_dial_proceed(conn_->dial(), &params);
}

rp_status Link::provide_receives()
{
    SharedReceives* shared = nullptr;
    if (is_server())
        RP_TRY(server_->shared_receives(device_, shared));
    if (shared == nullptr) {
        for (uint32_t left = grant_ + spare_receives(conn_->settings()); left != 0; --left) {
            if (!add_receive())
                return RP_E_CLOSED;
        }
        return RP_OK;
    }
    // An illumos client, which has no private data, does not wait for a grant.
    const uint32_t first_grant = peer_data_.is_present ? 1 : grant_;
    while (!shared->join(*this, first_grant)) {
        if (!server_->evict_silent(*shared)) {
            report_limit(loop_, "rpc: rejected a client, since every shared receive is granted; raise shared_receives",
                         peer_);
            return RP_E_REJECTED;
        }
    }
    shared_ = shared;
    shared_reserved_ = grant_ = first_grant;
    return RP_OK;
}

void Link::learn(const rp_cm_event& event)
{
    const uint32_t ours = conn_->settings().inline_bytes;
    const ConstBytes data = bytes_at(event.private_data, event.private_data_bytes);
    peer_data_ = PrivateData::parse(data);
    if (!is_server())
        peer_offer_ = Offer::parse(data);
    if (takes_notices())
        requester_.accept(peer_offer_);
    inline_send_bytes_ = std::min(ours, peer_data_.receive_bytes);
    inline_receive_bytes_ = std::min(ours, peer_data_.send_bytes);
}

void Link::established(const rp_cm_event& event)
{
    if (!is_server())
        learn(event);
    may_read_ = event.initiator_depth != 0;
    state_ = State::up;
    has_been_up_ = true;
    trace(loop_, "rpc ", peer_, ": up, inline ", inline_send_bytes_, " out and ", inline_receive_bytes_, " in");
}

void Link::end(rp_status cause, rp_status cm_status)
{
    if (cause == RP_E_TIMEOUT && cm_status == cause && has_been_up_)
        count(loop_, Counter::rpc_dead_peers);
    if (cm_status == RP_E_UNDELIVERED && replies_sent_ != 0)
        conn_->note_lost_reply();
    state_ = State::down;
    linger_.stop();
    notices_.reset();
    responder_.shut_down();
    requester_.shut_down();
    destroy_all(loop_, spare_transfers_);
    if (reply_log_ != nullptr)
        std::exchange(reply_log_, nullptr)->end(cause);
    if (shared_ != nullptr) {
        shared_replaced_ = shared_->leave(*this, responder_.unanswered());
        const uint32_t still_held = std::min(shared_reserved_, responder_.unanswered() - shared_replaced_);
        shared_->release(std::exchange(shared_reserved_, still_held) - still_held);
    }
    conn_ = nullptr;
    id = nullptr;
}

void Link::describe(rp_rpc_info& info) const
{
    info.is_connected = is_up();
    info.credits = requester_.grant();
    info.inline_send_bytes = inline_send_bytes_;
    info.inline_receive_bytes = inline_receive_bytes_;
    info.has_private_data = peer_data_.is_present;
    info.remote_invalidation = uses_invalidation_;
}

bool Link::post(rp_wr& wr)
{
    if (state_ >= State::ending)
        return false;
    const rp_status status = rp_post(id, &wr);
    if (status != RP_OK)
        stop(status);
    return status == RP_OK;
}

bool Link::check(const rp_wr& wr)
{
    if (wr.status != RP_OK)
        stop(RP_E_FLUSHED);
    return wr.status == RP_OK;
}

bool Link::add_receive()
{
    if (shared_ != nullptr) {
        const bool has_room = shared_->reserve_one();
        shared_reserved_ += has_room;
        return has_room;
    }
    Receive* receive = nullptr;
    const rp_status status =
        Receive::make(loop_, device_, conn_->settings().receive_bytes(), wr_method<&Link::on_received>, this, receive);
    if (status == RP_OK)
        recycle(*receive);
    else
        stop(status);
    return state_ < State::ending;
}

void Link::recycle(Receive& receive)
{
    if (shared_ == nullptr) {
        if (!post(receive.wr))
            discard(receive);
    } else if (shared_replaced_ == 0) {
        shared_->recycle(receive);
    } else {
        --shared_replaced_;
        shared_->drop(receive);
    }
}

void Link::discard(Receive& receive)
{
    destroy(loop_, &receive);
}

uint32_t Link::next_grant()
{
    if (shared_ != nullptr) {
        const uint32_t grant = shared_->adjust_grant(grant_, responder_.useful_grant());
        shared_reserved_ += grant - grant_;
        grant_ = grant;
    }
    return grant_;
}

void Link::on_received(rp_wr& wr)
{
    if (check(wr))
        on_message(owner_of<Receive>(wr));
    else
        discard(owner_of<Receive>(wr));
}

// Only a call or a reply in the forward direction may be long, or is worth an answer when it is broken.
bool Link::is_reply(const Header& header) const
{
    if (header.type == rdma_error)
        return true;
    if (header.form != Header::sound || header.type != rdma_msg)
        return !is_server();
    if (is_server())
        return !header.has_chunks() && starts_rpc(header.body, header.xid, rpc_reply);
    return !starts_rpc(header.body, header.xid, rpc_call);
}

RP_HOT_PATH void Link::on_message(Receive& receive)
{
    if (is_bare(receive.message()))
        take(receive, bare_header_of(receive.message()));
    else
        parse_and_take(receive);
}

void Link::parse_and_take(Receive& receive)
{
    Header header;
    parse_header(receive.message(), header);
    take(receive, header);
}

void Link::take(Receive& receive, const Header& header)
{
    const bool is_noise = header.form == Header::runt || (header.form == Header::malformed && header.type == rdma_done);
    if (is_noise && take_notice(receive.message()))
        return recycle(receive);
    if (!is_noise && is_reply(header))
        return conn_->is_open() ? requester_.on_reply(receive, header) : recycle(receive);
    if (!takes_calls())
        return recycle(receive);
    if (is_noise || grant_ == 0) {
        count(loop_, Counter::rpc_messages_dropped);
        return recycle(receive);
    }
    // With receives of its own, a peer that overruns its grant runs out of them. Shared ones are not its to take.
    if (shared_ != nullptr && responder_.unanswered() >= grant_) {
        report_limit(loop_, "rpc: dropped a client that made more calls than it had credits", peer_);
        recycle(receive);
        return stop(RP_E_PROTOCOL);
    }
    if (makes_offer())
        reply_log_->take_receipt(header.credits);
    responder_.on_call(receive, header);
}

Transfer* Link::take_transfer()
{
    Transfer* transfer = take_front(spare_transfers_);
    if (transfer == nullptr)
        transfer = create<Transfer>(loop_);
    if (transfer == nullptr)
        stop(RP_E_NO_MEMORY);
    return transfer;
}

} // namespace rp::rpc
