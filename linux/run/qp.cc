// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A queue pair's life, and its work as responder.
#include "linux/run/qp.h"

#include "linux/run/context.h"
#include "linux/run/report.h"

namespace rp::run {

using shm::Access;
using shm::Fault;

Qp::Qp(const Parts& parts, Type type, uint64_t user_handle)
    : Object{own_kind}, QueuePair{device().node, type}, events{parts.context.async_events(), user_handle},
      context_{parts.context}, domain_{&parts.domain}, send_cq_{&parts.send_cq},
      receive_cq_{&parts.receive_cq}, shared_{parts.shared}, send_ring_{device().arena}
{
    attributes.acks_at_once = true;
}

Qp::~Qp()
{
    if (record_ == nullptr)
        return;
    set_state(State::reset);
    device().qps.erase(number());
    Arena& arena = device().arena;
    const Arena::Alone alone{arena};
    *record_ = {};
    publish_sending(false);
    arena.qps.give_back(record_ - arena.tables().qps);
}

int Qp::create(const ib_uverbs_ex_create_qp& request)
{
    const sim::Profile& limits = settings().limits;
    const bool has_own_receives = shared_.get() == nullptr;
    SHM_TRY(check_limit("max_send_wr", request.max_send_wr, limits.queue_depth));
    SHM_TRY(check_limit("max_send_sge", request.max_send_sge, max_segments));
    SHM_TRY(check_limit("max_inline_data", request.max_inline_data, limits.inline_bytes));
    if (has_own_receives) {
        SHM_TRY(check_limit("max_recv_wr", request.max_recv_wr, limits.queue_depth));
        SHM_TRY(check_limit("max_recv_sge", request.max_recv_sge, max_segments));
    }

    // As on rxe, segments and inline bytes share their room, and each may use all of it.
    const uint32_t room = round_up<uint32_t>(
        std::max<uint32_t>({request.max_send_sge * uint32_t{sizeof(rxe_sge)}, request.max_inline_data, 1}),
        sizeof(rxe_sge));
    SHM_TRY(send_ring_.create(request.max_send_wr, sizeof(SendEntry) + room));
    request_bytes_ = sizeof(Request) + room;
    requests_.reset(new (std::nothrow) uint8_t[(send_ring_.capacity() + size_t{1}) * request_bytes_]);
    if (requests_ == nullptr)
        return ENOMEM;
    values_.max_send_wr = send_ring_.capacity();
    values_.max_send_sge = std::min<uint32_t>(room / sizeof(rxe_sge), max_segments);
    values_.max_inline_data = std::min(room, limits.inline_bytes);
    values_.sq_sig_all = request.sq_sig_all != 0 ? 1 : 0;
    if (has_own_receives) {
        SHM_TRY(own_receives_.create(request.max_recv_wr, request.max_recv_sge));
        values_.max_recv_wr = own_receives_.ring().capacity();
        values_.max_recv_sge = request.max_recv_sge;
    }

    Arena& arena = device().arena;
    uint32_t place = 0;
    SHM_TRY(QueuePair::create(send_ring_.capacity()));
    SHM_TRY(arena.qps.take(place));
    record_ = &arena.tables().qps[place];
    device().qps[number()] = this;
    publish();
    return 0;
}

rxe_create_qp_resp Qp::ring_places() const
{
    return {shared_.get() == nullptr ? own_receives_.ring().place() : mminfo{}, send_ring_.place()};
}

// A receive that we hold keeps visitors away: its ack has left before its completion shows, which must come first.
void Qp::publish()
{
    Arena& arena = device().arena;
    const Arena::Alone alone{arena};
    arena.tables().qps_used = arena.qps.used();
    *record_ = {.number = number(),
                .peer_number = attributes.peer_number,
                .domain = domain_->id,
                .receive_domain = receive_domain(),
                .access = values_.qp_access_flags,
                .receives = receives().place(),
                .completions = receive_cq_->place(),
                .receive_segments = receives().segments(),
                .is_open = type() == Type::rc && (state() == State::rtr || state() == State::rts) && !holds_receive_};
}

void Qp::publish_sending(bool is_sending)
{
    Tables& tables = device().arena.tables();
    tables.is_sending[record_ - tables.qps].store(is_sending, std::memory_order_release);
}

void Qp::enter(QpState next)
{
    constexpr State states[] = {State::reset, State::init,  State::rtr,  State::rts,
                                State::rts,   State::error, State::error};
    const QpState before = std::exchange(verbs_state_, next);
    if (next == QpState::error || next == QpState::reset) {
        const Arena::Alone alone{device().arena};
        record_->is_open = false;
    }
    set_state(states[static_cast<size_t>(next)]);
    if (next == QpState::error || next == QpState::reset) {
        delay_.stop();
        visitor_.reset();
        acquaintance_ = Acquaintance::unproven;
        owes_drained_event_ = holds_receive_ = false;
    }
    publish();

    if (next == QpState::reset) {
        AutoHook<Stopped>::unlink();
        AutoHook<Doomed>::unlink();
        send_ring_.set_consumer(completed_ = admitted_ = send_ring_.producer());
        publish_sending(false);
        if (shared_.get() == nullptr)
            own_receives_.discard();
        reported_refusals_ = 0;
        starved_since_ns_ = 0;
    } else if (before == QpState::sqd && next != QpState::sqd) {
        admit_requests();
        transmit();
    }
    if (next != QpState::error || before == QpState::error)
        return;
    if (shared_.get() != nullptr)
        return events.raise(Event::last_receive);
    flush_receives();
    device().watch_stopped(*this);
}

void Qp::stop()
{
    if (verbs_state_ != QpState::reset)
        enter(QpState::error);
}

void Qp::stop_fatally()
{
    if (verbs_state_ != QpState::error)
        events.raise(Event::qp_fatal);
    stop();
}

// A fault that a completion has shown needs no event.
void Qp::on_error(Fault fault, bool as_responder)
{
    if (as_responder && type() == Type::rc && fault != Fault::bad_receive && fault != Fault::too_long) {
        const bool is_of_access = shm::is_of_key(fault) || fault == Fault::queue_pair_access;
        events.raise(is_of_access ? Event::qp_access_error : Event::qp_request_error);
    }
    enter(QpState::error);
}

bool Qp::flush_receives()
{
    // A bounded number, whatever the program does to the ring meanwhile.
    const uint32_t posted = shared_.get() == nullptr ? own_receives_.ring().size() : 0;
    PostedReceive flushed;
    for (uint32_t left = posted; left != 0 && own_receives_.take(flushed); --left) {
        ib_uverbs_wc completion = completion_of(flushed.wr_id, number(), {});
        completion.status = static_cast<uint32_t>(Status::flushed);
        complete(*receive_cq_.get(), completion, false);
    }
    return posted != 0;
}

void Qp::complete(CompletionQueue& queue, const ib_uverbs_wc& completion, bool is_solicited)
{
    if (!queue.push(completion, is_solicited) && verbs_state_ != QpState::error)
        device().doom(*this);
}

int Qp::attach(const shm::Gid& group)
{
    if (!settings().can(RP_CAN_MULTICAST))
        return refuse_feature("multicast");
    const bool is_group = group[0] == 0xff || (shm::is_ipv4(group) && group[12] >> 4 == 0xe);
    if (type() != Type::ud || !is_group)
        return EINVAL;
    if (std::ranges::find(groups_, group, &Group::gid) != groups_.end())
        return 0;
    Group& joined = groups_.emplace_back();
    joined.gid = group;
    if (device().node.join(joined.membership, *this, group) != 0) {
        groups_.pop_back();
        return ENOMEM;
    }
    ++users;
    return 0;
}

int Qp::detach(const shm::Gid& group)
{
    if (groups_.remove_if([&](const Group& joined) { return joined.gid == group; }) == 0)
        return EINVAL;
    --users;
    return 0;
}

Fault Qp::locate(std::span<const rxe_sge> segments, uint32_t domain, uint32_t access, uint32_t offset, uint32_t bytes,
                 shm::Extents& extents, uint32_t& faulty_key) const
{
    for (const rxe_sge& segment : segments) {
        if (offset >= segment.length) {
            offset -= segment.length;
            continue;
        }
        const uint32_t step = std::min(bytes, segment.length - offset);
        uint64_t address = 0;
        Fault fault = device().arena.tables().check(
            {segment.lkey, domain, number(), access, segment.addr, segment.length}, address);
        if (fault == Fault::none && !is_usable(address + offset, step, access == local_write))
            fault = Fault::unmapped;
        if (fault != Fault::none) {
            faulty_key = segment.lkey;
            return fault;
        }
        extents.add(pointer_to(address + offset), step);
        offset = 0;
        bytes -= step;
        if (bytes == 0)
            return Fault::none;
    }
    return Fault::malformed;
}

Fault Qp::locate_local(void* tag, Access access, uint32_t offset, uint32_t bytes, shm::Extents& extents)
{
    if (tag == &receive_)
        return locate({receive_.segments, receive_.count}, receive_domain(), local_write, offset, bytes, extents,
                      faulty_receive_key_);
    Request& request = *static_cast<Request*>(tag);
    if (!request.is_inline)
        return locate(request.segments(), domain_->id, access == Access::read ? 0U : local_write, offset, bytes,
                      extents, request.faulty_key);
    extents.add(request.payload() + offset, bytes);
    return Fault::none;
}

Fault Qp::locate_remote(const shm::Packet& request, Access access, uint32_t offset, uint32_t bytes,
                        shm::Extents& extents)
{
    const uint32_t needed = access == Access::read    ? remote_read
                            : access == Access::write ? remote_write
                                                      : remote_atomic;
    if ((values_.qp_access_flags & needed) == 0)
        return Fault::queue_pair_access;
    uint64_t address = 0;
    const KeyUse use{request.key, domain_->id, number(), needed, request.addr, request.bytes};
    if (const Fault fault = device().arena.tables().check(use, address); fault != Fault::none)
        return fault;
    if (!is_usable(address + offset, bytes, access != Access::read))
        return Fault::unmapped;
    if (access == Access::write && offset + bytes == request.bytes)
        device().linger.note_arrival();
    extents.add(pointer_to(address + offset), bytes);
    return Fault::none;
}

Fault Qp::invalidate(uint32_t key)
{
    const char* why = nullptr;
    return Window::invalidate(key, domain_->id, why);
}

// What came before it has been placed, so only persistence takes any work.
Fault Qp::flush_memory(const shm::Packet& request, const shm::Operands& operands)
{
    const auto flush = std::bit_cast<Flush>(operands);
    if (flush.access == 0 || (flush.access & ~(flush_global | flush_persistent)) != 0)
        return Fault::malformed;
    if ((values_.qp_access_flags & flush.access) != flush.access)
        return Fault::queue_pair_access;
    const Tables& tables = device().arena.tables();
    const KeyRecord& record = tables.record_of(request.key);
    const bool is_whole = flush.is_of_whole_region != 0;
    const KeyUse use{request.key,
                     domain_->id,
                     number(),
                     flush.access,
                     is_whole ? record.first : request.addr,
                     is_whole ? record.bytes : flush.bytes};
    uint64_t address = 0;
    if (const Fault fault = tables.check(use, address); fault != Fault::none)
        return fault;
    return (flush.access & flush_persistent) == 0 || persist(address, use.bytes) ? Fault::none : Fault::unmapped;
}

bool Qp::take_receive(shm::Receive& receive)
{
    {
        const Arena::Alone alone{device().arena};
        if (!receives().take(receive_))
            return false;
        holds_receive_ = true;
        record_->is_open = false;
    }
    if (shared_.get() != nullptr)
        shared_->check_limit();
    starved_since_ns_ = 0;
    // One that is malformed fails when its memory is asked for.
    const uint64_t room = receive_.is_malformed ? UINT32_MAX : std::min<uint64_t>(receive_.bytes, UINT32_MAX);
    receive = {&receive_, static_cast<uint32_t>(room)};
    return true;
}

void Qp::on_received(const shm::Receive&, const shm::Packet& message, Fault fault)
{
    ib_uverbs_wc completion = completion_of(receive_.wr_id, number(), fault == Fault::none ? message : shm::Packet{});
    if (fault != Fault::none)
        completion.status = static_cast<uint32_t>(report_receive(message, fault));
    complete(*receive_cq_.get(), completion, (message.flags & shm::solicited) != 0);
    device().linger.note_arrival();
    holds_receive_ = false;
    if (type() == Type::rc)
        publish();
}

} // namespace rp::run
