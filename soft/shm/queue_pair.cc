// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A queue pair's states, and the way of a packet to the half that it is for.
#include "soft/shm/queue_pair.h"

#include <algorithm>
#include <bit>
#include <cerrno>

namespace rp::shm {

int QueuePair::create(uint32_t send_depth)
{
    depth_ = send_depth;
    queue_mask_ = std::bit_ceil(send_depth) - 1;
    queue_.reset(new (std::nothrow) Work[queue_mask_ + 1]);
    return queue_ != nullptr ? take_number() : ENOMEM;
}

void QueuePair::set_state(State state)
{
    if (state == State::error || state == State::reset)
        stop();
    const State before = std::exchange(state_, state);
    if (state == before)
        return;
    switch (state) {
    case State::reset:
        head_ = acked_ = next_ = tail_;
        has_receive_ = is_pinned_ = false;
        break;
    case State::init:
        break;
    case State::rtr:
        expected_psn_ = attributes.receive_psn & psn_mask;
        break;
    case State::rts:
        next_psn_ = attributes.send_psn & psn_mask;
        break;
    case State::error:
        flush_work();
        end_receive(Fault::flushed);
    }
}

void QueuePair::pin(Link& link)
{
    is_pinned_ = true;
    requester_.use(&link);
    responder_.use(&link);
}

// Settles with the peer, and lets go of the links.
void QueuePair::stop()
{
    if (is_linked())
        send_ack();
    if (answer_count_ != 0)
        responder_.link()->tell(nak_of(answers_[0].request, Fault::peer_gone));
    for (LinkUser* half : std::initializer_list<LinkUser*>{&requester_, &responder_}) {
        if (half->link() != nullptr)
            half->link()->withdraw(number(), false);
        half->use(nullptr);
    }
    pause_.stop();
    stall_.stop();
    last_wait_.stop();
    sent_ = reads_ = placed_ = answer_count_ = rnr_retries_ = 0;
    silent_since_ns_ = 0;
    ++attempt_;
}

void QueuePair::fail(Fault fault, bool as_responder)
{
    set_state(State::error);
    on_error(fault, as_responder);
}

// What has succeeded says so, unless it comes after one that has not.
void QueuePair::flush_work()
{
    for (bool has_failed = false; head_ != tail_; ++head_) {
        Work& work = at(head_);
        has_failed = has_failed || work.stage != Work::Stage::done || work.fault != Fault::none;
        if (has_failed && work.fault == Fault::none)
            work.fault = Fault::flushed;
        on_completed(work);
    }
    acked_ = next_ = tail_;
}

uint32_t QueuePair::packet_bytes(uint32_t left, bool lends)
{
    return std::min(left, lends ? max_lent_bytes : max_staged_bytes);
}

void QueuePair::on_packet(Link& link, const Packet& packet, Payload& payload)
{
    if (packet.kind == Kind::datagram)
        return on_datagram(packet, payload);
    if (packet.kind > Kind::atomic_response)
        return;
    const bool is_request = packet.kind <= Kind::read_release;
    if (state_ == State::rts && type_ == Type::rc && &link == requester_.link() &&
        packet.from == attributes.peer_number) {
        if ((packet.flags & with_ack) != 0)
            on_ack(packet.ack);
        if (!is_request)
            on_response(packet, payload);
        transmit();
    }
    if (is_request)
        on_request(link, packet, payload);
}

} // namespace rp::shm
