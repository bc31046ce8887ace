// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a connected queue pair does with its peer's requests. It trusts no field: a message is what its first packet
// said, and its key is checked again for each packet, since that may have ended meanwhile.
#include "soft/shm/queue_pair.h"

#include <algorithm>

namespace rp::shm {

Fault QueuePair::admit(const Link& link, const Packet& packet) const
{
    if (state_ != State::rtr && state_ != State::rts)
        return Fault::not_ready;
    const Type wanted = (packet.flags & unreliable) != 0 ? Type::uc : Type::rc;
    const bool is_our_link = &link == responder_.link() || (!is_pinned_ && responder_.link() == nullptr);
    return type_ == wanted && is_our_link && packet.from == attributes.peer_number ? Fault::none : Fault::wrong_peer;
}

RP_HOT_PATH void QueuePair::on_request(Link& link, const Packet& packet, Payload& payload)
{
    if (const Fault fault = admit(link, packet); fault != Fault::none) {
        if (expects_answer(packet))
            link.tell(nak_of(packet, fault));
        else if (packet.kind <= Kind::write && (fault == Fault::wrong_peer || state_ == State::init))
            on_refused(packet, fault);
        return;
    }
    responder_.use(&link);
    if (packet.kind == Kind::read_release)
        return on_release(packet);
    if (type_ == Type::uc && packet.offset == 0) {
        expected_psn_ = packet.psn;
        placed_ = 0;
    }
    if (packet.psn != expected_psn_ || packet.offset != placed_) {
        if ((packet.flags & oldest) != 0 && packet.offset == 0) {
            Packet nak = nak_of(packet, Fault::wrong_psn);
            nak.ack = expected_psn_;
            link.tell(nak);
        }
        return;
    }
    if (placed_ == 0)
        message_ = packet;
    const Fault fault = message_.kind <= Kind::write  ? take_message(packet, payload)
                        : type_ == Type::uc           ? Fault::malformed
                        : message_.kind == Kind::read ? take_read(packet, payload)
                                                      : take_atomic(packet, payload);
    if (fault != Fault::none)
        refuse(message_, fault);
}

Fault QueuePair::take_message(const Packet& packet, Payload& payload)
{
    const bool is_send = message_.kind == Kind::send;
    const bool needs_receive = is_send || (message_.flags & with_immediate) != 0;
    const uint32_t count = payload.left();
    if (count > message_.bytes - placed_)
        return Fault::malformed;
    if (needs_receive && !has_receive_ && !(has_receive_ = take_receive(receive_)))
        return Fault::no_receive;
    if (is_send && message_.bytes > receive_.bytes) {
        end_receive(Fault::too_long);
        return Fault::too_long;
    }

    const bool is_last = placed_ + count == message_.bytes;
    bool must_resend = false;
    const Fault fault =
        place(payload, placed_, is_last && !is_send, must_resend, [&](uint32_t offset, uint32_t left, Extents& to) {
            return is_send ? locate_local(receive_.tag, Access::write, offset, left, to)
                           : locate_remote(message_, Access::write, offset, left, to);
        });
    if (fault != Fault::none && is_send)
        end_receive(fault);
    if (fault != Fault::none)
        return is_send ? Fault::bad_receive : fault;
    if (must_resend) {
        refuse(packet, Fault::none);
        return Fault::none;
    }
    placed_ += count;
    if (!is_last)
        return Fault::none;

    if (is_send && (message_.flags & with_invalidate) != 0) {
        if (const Fault refusal = invalidate(message_.key); refusal != Fault::none)
            return refusal;
        withdraw_loans(message_.key);
    }
    accept_message();
    if (attributes.acks_at_once && is_linked())
        send_ack();
    if (needs_receive)
        end_receive(Fault::none);
    return Fault::none;
}

Fault QueuePair::take_read(const Packet& packet, const Payload& payload)
{
    if (answers_ == nullptr || (answer_count_ == 0 && answer_room_ < attributes.responder_resources)) {
        answer_room_ = std::max<uint32_t>(attributes.responder_resources, 1);
        answers_.reset(new (std::nothrow) Answer[answer_room_]);
    }
    if (answers_ == nullptr || answer_count_ == answer_room_)
        return Fault::too_many_reads;
    if (Operands operands{}; (packet.flags & flushes) != 0) {
        if (packet.bytes != 0 || !payload.read_exactly(operands))
            return Fault::malformed;
        if (const Fault fault = flush_memory(packet, operands); fault != Fault::none)
            return fault;
    } else if (Extents first; packet.bytes != 0) {
        if (const Fault fault = locate_remote(packet, Access::read, 0, 1, first); fault != Fault::none)
            return fault;
    }
    answers_[answer_count_++] = {packet};
    accept_message();
    serve_reads();
    return Fault::none;
}

Fault QueuePair::take_atomic(const Packet& packet, const Payload& payload)
{
    Operands operands{};
    if (packet.bytes != sizeof(uint64_t) || !payload.read_exactly(operands))
        return Fault::malformed;
    if (packet.addr % sizeof(uint64_t) != 0)
        return Fault::misaligned;
    Extents extents;
    if (const Fault fault = locate_remote(packet, Access::atomic, 0, packet.bytes, extents); fault != Fault::none)
        return fault;
    auto* word = static_cast<uint64_t*>(extents.items().front().iov_base);
    if (extents.items().size() != 1 || reinterpret_cast<uintptr_t>(word) % sizeof *word != 0)
        return Fault::misaligned;

    uint64_t held = operands.compare;
    if (packet.kind == Kind::fetch_add)
        held = __atomic_fetch_add(word, operands.value, __ATOMIC_SEQ_CST);
    else
        __atomic_compare_exchange_n(word, &held, operands.value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    accept_message();
    Packet answer = response(Kind::atomic_response, packet.psn);
    answer.addr = held;
    responder_.link()->tell(answer);
    unlink();
    return Fault::none;
}

void QueuePair::accept_message()
{
    expected_psn_ = (expected_psn_ + 1) & psn_mask;
    placed_ = 0;
    if (type_ == Type::rc)
        node.owe_ack(*this);
}

// With Fault::none it asks for the message again, staged. A receive that has been taken waits for the next message.
void QueuePair::refuse(const Packet& request, Fault fault)
{
    placed_ = 0;
    if (fault != Fault::none)
        on_refused(request, fault);
    if (type_ != Type::rc)
        return;
    Packet nak = response(Kind::nak, request.psn);
    nak.attempt = request.attempt;
    nak.fault = fault;
    nak.key = attributes.rnr_pause;
    responder_.link()->tell(nak);
    if (fault != Fault::none && fault != Fault::no_receive)
        fail(fault, true);
}

void QueuePair::end_receive(Fault fault)
{
    if (std::exchange(has_receive_, false))
        on_received(receive_, message_, fault);
}

Packet QueuePair::response(Kind kind, uint32_t psn)
{
    return {.kind = kind,
            .flags = with_ack,
            .to = attributes.peer_number,
            .from = number(),
            .psn = psn,
            .ack = expected_psn_};
}

void QueuePair::send_ack()
{
    unlink();
    if (responder_.link() != nullptr)
        responder_.link()->tell(response(Kind::ack, 0));
}

// A Read that was staged is over once it has been sent. One that was lent stays until its release.
void QueuePair::serve_reads()
{
    for (uint32_t index = 0; index < answer_count_;) {
        Answer& answer = answers_[index];
        const bool awaits_release = answer.is_lent && answer.sent == answer.request.bytes;
        if (!awaits_release && !serve(answer))
            return;
        if (answer.is_lent)
            ++index;
        else
            forget(answer);
    }
}

// False if it must wait for room, or has failed.
bool QueuePair::serve(Answer& answer)
{
    Link& link = *responder_.link();
    const uint32_t bytes = answer.request.bytes;
    do {
        const uint32_t left = bytes - answer.sent;
        const bool lends = left >= min_lent_bytes && !answer.must_stage && link.can_lend();
        Extents memory;
        const Fault fault =
            left != 0 ? locate_remote(answer.request, Access::read, answer.sent, packet_bytes(left, lends), memory)
                      : Fault::none;
        if (fault != Fault::none) {
            refuse(Packet{answer.request}, fault);
            return false;
        }
        Packet packet = response(Kind::read_response, answer.request.psn);
        packet.offset = answer.sent;
        packet.flags |= lends || answer.is_lent ? again : 0;
        if (!(lends ? link.lend(packet, memory, responder_) : link.send(packet, memory, responder_)))
            return false;
        unlink();
        answer.is_lent = answer.is_lent || lends;
        answer.sent += memory.bytes();
    } while (answer.sent < bytes);
    return true;
}

void QueuePair::forget(Answer& answer)
{
    std::copy(&answer + 1, answers_.get() + answer_count_--, &answer);
}

void QueuePair::on_release(const Packet& packet)
{
    const std::span answers{answers_.get(), answer_count_};
    const auto found = std::ranges::find(answers, packet.psn, [](const Answer& answer) { return answer.request.psn; });
    if (found == answers.end())
        return;
    if ((packet.flags & again) != 0)
        *found = {.request = found->request, .must_stage = true};
    else
        forget(*found);
    serve_reads();
    on_loan_ended();
}

bool QueuePair::lends(uint32_t key) const
{
    return std::ranges::any_of(std::span{answers_.get(), answer_count_},
                               [&](const Answer& answer) { return answer.is_lent && answer.request.key == key; });
}

void QueuePair::withdraw_loans(uint32_t key)
{
    if (lends(key))
        responder_.link()->withdraw(number(), true);
}

} // namespace rp::shm
