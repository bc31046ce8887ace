// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A queue pair's send queue: from a posted request to its completion.
#include "soft/shm/queue_pair.h"

#include "os/provider.h"

#include <algorithm>

namespace rp::shm {
namespace {

constexpr uint8_t endless_rnr_retries = 7;

bool is_answered(Op op)
{
    return op >= Op::read;
}

// PSNs wrap, and fewer than half of them are ever in flight.
bool precedes(uint32_t psn, uint32_t other)
{
    return ((other - psn - 1) & psn_mask) < psn_mask / 2;
}

} // namespace

Work* QueuePair::claim()
{
    return outstanding() < depth_ ? &(at(tail_) = {}) : nullptr;
}

void QueuePair::transmit()
{
    if (state_ == State::error)
        return flush_work();
    retire();
    while (state_ == State::rts && next_ != tail_ && !pause_.is_running() && !last_wait_.is_running()) {
        Work& work = at(next_);
        if (work.stage == Work::Stage::fresh && !start(work))
            break;
        if (work.stage == Work::Stage::sent && !(type_ == Type::ud ? send_datagram(work) : send_request(work)))
            break;
        if (work.fault != Fault::none)
            return retire(); // nothing goes past it
        sent_ = 0;
        if (type_ != Type::rc)
            work.stage = Work::Stage::done;
        if (acked_ == next_++ && work.stage == Work::Stage::done) {
            ++acked_;
            retire();
        }
    }
}

// False if it must wait.
bool QueuePair::start(Work& work)
{
    if (reads_ != 0 && (work.is_fenced || (is_answered(work.op) && reads_ >= attributes.initiator_depth)))
        return false;
    const Route way = route(work);
    if (way == Route::hold)
        return false;
    work.stage = way == Route::done ? Work::Stage::done : Work::Stage::sent;
    if (way == Route::link) {
        work.psn = std::exchange(next_psn_, (next_psn_ + 1) & psn_mask);
        reads_ += is_answered(work.op) ? 1 : 0;
    }
    return true;
}

Packet QueuePair::header_of(const Work& work)
{
    const uint8_t standing = type_ == Type::uc ? unreliable : acked_ == next_ ? oldest : 0;
    const uint8_t acking = type_ == Type::rc && responder_.link() == requester_.link() ? with_ack : 0;
    return {.kind = static_cast<Kind>(work.op),
            .flags = static_cast<uint8_t>(work.flags | standing | acking),
            .attempt = attempt_,
            .to = attributes.peer_number,
            .from = number(),
            .psn = work.psn,
            .ack = expected_psn_,
            .offset = sent_,
            .bytes = work.bytes,
            .key = work.key,
            .immediate = work.immediate,
            .addr = work.remote_addr};
}

// False if it must wait for room.
RP_HOT_PATH bool QueuePair::send_request(Work& work)
{
    if (Link* dialed = nullptr; link() == nullptr && !is_pinned_ && node.link_to(attributes.peer_number, dialed) == 0) {
        requester_.use(dialed);
        reached_ = attributes.peer_number;
    }
    if (link() == nullptr) {
        if (type_ == Type::rc)
            miss_peer();
        else if (!is_pinned_ && reached_ != attributes.peer_number)
            on_unreachable(attributes.peer_number);
        return type_ != Type::rc;
    }
    const uint32_t bytes = is_answered(work.op) ? 0 : work.bytes;
    do {
        const bool lends =
            bytes - sent_ >= min_lent_bytes && type_ == Type::rc && !work.must_stage && link()->can_lend();
        Extents payload;
        if (bytes != 0) {
            const Fault fault =
                locate_local(work.tag, Access::read, sent_, packet_bytes(bytes - sent_, lends), payload);
            if (fault != Fault::none) {
                give_up(work, fault, false);
                return true;
            }
        } else if (work.op >= Op::fetch_add || (work.op == Op::read && (work.flags & flushes) != 0)) {
            payload.add(&work.operands, sizeof work.operands);
        }
        const Packet packet = header_of(work);
        if (!(lends ? link()->lend(packet, payload, requester_) : link()->send(packet, payload, requester_)))
            return false;
        if ((packet.flags & with_ack) != 0)
            unlink(); // it owes no ack any more
        sent_ += payload.bytes();
    } while (sent_ < bytes);
    return true;
}

void QueuePair::give_up(Work& work, Fault fault, bool is_remote)
{
    work.stage = Work::Stage::done;
    work.fault = fault;
    work.is_remote_fault = is_remote;
}

void QueuePair::retire()
{
    while (head_ != acked_ && at(head_).stage == Work::Stage::done && at(head_).fault == Fault::none)
        on_completed(at(head_++));
    if (head_ != tail_ && at(head_).fault != Fault::none)
        fail(at(head_).fault, false);
}

void QueuePair::on_ack(uint32_t next_psn)
{
    for (; acked_ != next_; ++acked_) {
        Work& work = at(acked_);
        if (work.stage == Work::Stage::done)
            continue;
        if (!precedes(work.psn, next_psn))
            return;
        if (!is_answered(work.op))
            work.stage = Work::Stage::done;
        rnr_retries_ = 0;
        silent_since_ns_ = 0;
    }
}

void QueuePair::on_response(const Packet& packet, Payload& payload)
{
    if (packet.kind == Kind::nak)
        on_nak(packet);
    else if (packet.kind != Kind::ack)
        on_answer(packet, payload);
}

Work* QueuePair::find_sent(uint32_t psn) const
{
    for (uint32_t index = head_; index != tail_ && at(index).stage != Work::Stage::fresh; ++index) {
        if (at(index).stage == Work::Stage::sent && at(index).psn == psn)
            return &at(index);
    }
    return nullptr;
}

void QueuePair::on_nak(const Packet& nak)
{
    Work* work = find_sent(nak.psn);
    if (work == nullptr)
        return;
    const bool is_passing =
        nak.fault == Fault::none || (nak.fault >= Fault::no_receive && nak.fault < Fault::peer_gone);
    if (!is_passing) {
        const bool is_known = nak.fault > Fault::flushed && nak.fault <= Fault::peer_gone;
        give_up(*work, is_known ? nak.fault : Fault::malformed, true);
        fail(work->fault, false);
    } else if (work == &at(acked_) && nak.attempt == attempt_) {
        retry(*work, nak);
    }
}

void QueuePair::retry(Work& work, const Packet& nak)
{
    // A card waits for its whole timeout each time. We ask sooner, for as long as it would go on asking.
    constexpr uint64_t min_pause_ns = 100 * RP_MICROSECOND, max_pause_ns = 50 * RP_MILLISECOND;
    bool is_spent = false;
    if (nak.fault == Fault::none) {
        work.must_stage = true;
    } else if (nak.fault == Fault::no_receive) {
        is_spent = attributes.rnr_retries < endless_rnr_retries && rnr_retries_++ >= attributes.rnr_retries;
        pause_.start(os_rnr_pause_ns(nak.key % 32));
    } else {
        silence_ = nak.fault;
        work.expected_psn = nak.ack;
        silent_since_ns_ = silent_since_ns_ != 0 ? silent_since_ns_ : now_ns();
        const uint64_t waited_ns = now_ns() - silent_since_ns_;
        is_spent = waited_ns >= attributes.patience_ns;
        pause_.start(std::clamp(waited_ns / 2, min_pause_ns, max_pause_ns));
    }
    if (is_spent) {
        give_up(work, nak.fault, true);
        return fail(nak.fault, false);
    }
    next_ = acked_;
    sent_ = 0;
    ++attempt_;
}

void QueuePair::on_answer(const Packet& packet, Payload& payload)
{
    Work* work = find_sent(packet.psn);
    const bool is_read = packet.kind == Kind::read_response;
    if (work == nullptr || !is_answered(work->op) || is_read != (work->op == Op::read) ||
        packet.offset != work->fetched)
        return;
    Payload word{reinterpret_cast<const uint8_t*>(&packet.addr), sizeof packet.addr};
    Payload& bytes = is_read ? payload : word;
    const uint32_t count = bytes.left();
    if (count > work->bytes - work->fetched)
        return give_up(*work, Fault::malformed, true);

    bool must_resend = false;
    const Fault fault =
        place(bytes, work->fetched, false, must_resend, [&](uint32_t offset, uint32_t left, Extents& to) {
            return locate_local(work->tag, Access::write, offset, left, to);
        });
    if (fault != Fault::none)
        return give_up(*work, fault, false);
    work->fetched = must_resend ? 0 : work->fetched + count;
    if (!must_resend && work->fetched != work->bytes)
        return;
    if (must_resend || (packet.flags & again) != 0) {
        const uint8_t flags = must_resend ? again : 0;
        link()->tell(
            {.kind = Kind::read_release, .flags = flags, .to = packet.from, .from = number(), .psn = work->psn});
    }
    if (!must_resend) {
        work->stage = Work::Stage::done;
        --reads_;
    }
}

void QueuePair::on_requester_link_ended()
{
    if (type_ == Type::rc && head_ != tail_)
        miss_peer();
    else
        transmit();
}

// A card would go on trying for a while. Programs that end at about the same time count on that, as each may leave
// requests that the other has no use for.
void QueuePair::miss_peer()
{
    constexpr uint64_t max_wait_ns = 500 * RP_MILLISECOND;
    last_wait_.start(std::min(attributes.patience_ns, max_wait_ns));
}

void QueuePair::give_up_on_peer()
{
    for (uint32_t index = head_; index != tail_; ++index) {
        if (at(index).stage == Work::Stage::sent) {
            // If the peer was refusing it already, that is the cause, and not that it has ended since.
            const Fault fault = index == acked_ && silent_since_ns_ != 0 ? silence_ : Fault::peer_gone;
            give_up(at(index), fault, true);
            return fail(fault, false);
        }
    }
    transmit();
}

} // namespace rp::shm
