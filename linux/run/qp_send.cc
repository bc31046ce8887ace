// SPDX-License-Identifier: MIT OR GPL-2.0-only
// From an entry of the send ring to its completion.
#include "linux/run/context.h"
#include "linux/run/qp.h"
#include "linux/run/report.h"

namespace rp::run {
namespace {

using shm::Fault;
using shm::Op;
using Type = shm::QueuePair::Type;

constexpr uint32_t requests_between_visits = 64;
constexpr uint32_t max_lingering_requests = 2;
constexpr uint32_t max_brief_bytes = 4096;

struct Operation {
    Opcode opcode;
    Op op;
    uint8_t flags;
    Type least_reliable; // type of queue pair that has it
    uint32_t capability; // that a profile needs for it
    uint32_t completion;
};

// clang-format off
constexpr Operation operations[] = {
    {Opcode::write,                Op::write,        0,                    Type::uc, 0,                      IB_UVERBS_WC_RDMA_WRITE},
    {Opcode::write_with_immediate, Op::write,        shm::with_immediate,  Type::uc, RP_CAN_IMMEDIATE,       IB_UVERBS_WC_RDMA_WRITE},
    {Opcode::send,                 Op::send,         0,                    Type::ud, 0,                      IB_UVERBS_WC_SEND},
    {Opcode::send_with_immediate,  Op::send,         shm::with_immediate,  Type::ud, RP_CAN_IMMEDIATE,       IB_UVERBS_WC_SEND},
    {Opcode::read,                 Op::read,         0,                    Type::rc, 0,                      IB_UVERBS_WC_RDMA_READ},
    {Opcode::compare_swap,         Op::compare_swap, 0,                    Type::rc, RP_CAN_ATOMIC,          IB_UVERBS_WC_COMP_SWAP},
    {Opcode::fetch_add,            Op::fetch_add,    0,                    Type::rc, RP_CAN_ATOMIC,          IB_UVERBS_WC_FETCH_ADD},
    {Opcode::local_invalidate,     Op::send,         0,                    Type::uc, 0,                      IB_UVERBS_WC_LOCAL_INV},
    {Opcode::bind_window,          Op::send,         0,                    Type::uc, 0,                      IB_UVERBS_WC_BIND_MW},
    {Opcode::send_with_invalidate, Op::send,         shm::with_invalidate, Type::uc, RP_CAN_SEND_INVALIDATE, IB_UVERBS_WC_SEND},
    {Opcode::flush,                Op::read,         shm::flushes,         Type::rc, RP_CAN_ATOMIC,          wc_flush},
    {Opcode::atomic_write,         Op::write,        0,                    Type::rc, RP_CAN_ATOMIC,          wc_atomic_write},
};
// clang-format on

const Operation* find_operation(Opcode opcode)
{
    const Operation* found = std::ranges::find(operations, opcode, &Operation::opcode);
    return found != std::end(operations) ? found : nullptr;
}

bool is_local(Opcode opcode)
{
    return opcode == Opcode::local_invalidate || opcode == Opcode::bind_window;
}

} // namespace

int Qp::ring_doorbell()
{
    if (verbs_state_ < QpState::rts) {
        if (admitted_ != send_ring_.producer())
            report_early_post(admitted_);
        send_ring_.set_consumer(completed_ = admitted_ = send_ring_.producer());
        return EINVAL;
    }
    // A program that drains a queue pair posts its last receive just before its last Send.
    if (verbs_state_ == QpState::error)
        flush_receives();
    if (verbs_state_ != QpState::sqd)
        admit_requests();
    // Not in a stream of requests, nor for what a visit does better. Between those who visit, a progress thread has
    // little to do, so a peer that is awake is most likely lingering.
    Device& own = device();
    const bool visits = visitor_.has_value() && link() != nullptr;
    if (verbs_state_ == QpState::rts && outstanding() - 1 < max_lingering_requests && (!visits || is_last_brief_))
        own.linger.begin(own.node, visits && link_credit_ == 0 && link()->is_peer_awake());
    transmit();
    if (own.linger.is_on())
        own.linger.stay(own.node);
    return 0;
}

void Qp::admit_requests()
{
    for (const uint32_t end = send_ring_.producer(); admitted_ != end; admitted_ = send_ring_.after(admitted_)) {
        Work* work = claim();
        if (work == nullptr)
            return;
        read_request(admitted_, *new (&requests_[admitted_ * request_bytes_]) Request{}, *work);
        is_last_brief_ = work->op != Op::read && work->bytes <= max_brief_bytes;
        publish_sending(true);
        post();
    }
}

// What is wrong with it shows when its turn comes.
void Qp::read_request(uint32_t index, Request& request, Work& work)
{
    SendEntry entry;
    copy_bytes(&entry, send_ring_.entry(index), sizeof entry);
    std::atomic_signal_fence(std::memory_order_seq_cst); // the compiler must not read the ring again
    work.tag = &request;
    request.wr_id = entry.wr.wr_id;
    request.opcode = static_cast<Opcode>(entry.wr.opcode);
    request.is_signaled = (entry.wr.send_flags & send_signaled) != 0 || values_.sq_sig_all != 0;
    request.why = read_operation(entry.wr, request, work);
    if (request.why != nullptr)
        request.bytes = entry.tail.bytes; // for its finding
    if (request.why != nullptr || is_local(request.opcode) || request.opcode == Opcode::flush)
        return;

    // ibv_wr_set_inline_data sets no flag.
    const bool is_answered = work.op >= Op::read;
    const bool is_flagged = (entry.wr.send_flags & send_inline) != 0 || request.opcode == Opcode::atomic_write;
    request.is_inline = is_flagged || entry.tail.segments == 0;
    const uint32_t max_inline = request.opcode == Opcode::atomic_write ? sizeof(uint64_t) : values_.max_inline_data;
    if (request.is_inline && entry.tail.bytes > (is_answered ? 0 : max_inline)) {
        request.why =
            is_answered ? "a Read or an atomic cannot be inline" : "it has more inline bytes than max_inline_data";
    } else if (request.is_inline) {
        request.bytes = entry.tail.bytes;
        copy_bytes(&request + 1, send_ring_.entry(index) + sizeof entry, request.bytes);
    } else if (entry.tail.segments > values_.max_send_sge) {
        request.why = "it has more segments than max_send_sge";
    } else {
        request.count = entry.tail.segments;
        copy_bytes(&request + 1, send_ring_.entry(index) + sizeof entry, request.count * sizeof(rxe_sge));
        for (const rxe_sge& segment : request.segments())
            request.bytes += segment.length;
    }
    work.bytes = work.op >= Op::fetch_add ? sizeof(uint64_t) : request.bytes;
    if (request.why != nullptr)
        request.bytes = entry.tail.bytes;
}

// Returns what is wrong with it, or null.
const char* Qp::read_operation(const rxe_send_wr& wr, Request& request, Work& work)
{
    const Operation* operation = find_operation(request.opcode);
    if (operation == nullptr || (operation->capability != 0 && !settings().can(operation->capability)))
        return "the device has no such operation";
    if (type() > operation->least_reliable)
        return "a queue pair of this type has no such operation";
    work.op = operation->op;
    work.flags = operation->flags | ((wr.send_flags & send_solicited) != 0 ? shm::solicited : 0);
    // rxe serves a Read in its turn, and programs that have only met rxe may count on that.
    work.is_fenced = (wr.send_flags & send_fence) != 0 || work.op != Op::read;
    work.immediate = ntohl(wr.ex.imm_data);

    if (type() == Type::ud) {
        const auto* address = context_.find<AddressHandle>(wr.wr.ud.ah_num - 1);
        if (address == nullptr || address->domain.get() != domain_.get())
            return "its address handle has been destroyed, or is of another protection domain";
        constexpr uint32_t own_qkey_bit = 1U << 31;
        request.destination = address->destination;
        request.destination.qp_number = wr.wr.ud.remote_qpn & shm::multicast_number;
        request.destination.qkey = (wr.wr.ud.remote_qkey & own_qkey_bit) != 0 ? attributes.qkey : wr.wr.ud.remote_qkey;
    } else if (request.opcode == Opcode::bind_window) {
        const auto& bind = wr.wr.mw;
        request.binding = {bind.addr, bind.length, bind.mr_lkey, bind.mw_rkey, bind.rkey, bind.access};
    } else if (request.opcode == Opcode::flush) {
        FlushEntry flush;
        copy_bytes(&flush, &wr.wr, sizeof flush);
        work.key = flush.rkey;
        work.remote_addr = flush.remote_addr;
        work.operands =
            std::bit_cast<shm::Operands>(Flush{flush.bytes, flush.placement * flush_global, flush.is_of_whole_region});
    } else if (work.op == Op::send) {
        work.key = wr.ex.invalidate_rkey;
    } else if (work.op >= Op::fetch_add) {
        work.key = wr.wr.atomic.rkey;
        work.remote_addr = wr.wr.atomic.remote_addr;
        work.operands = {work.op == Op::fetch_add ? wr.wr.atomic.compare_add : wr.wr.atomic.swap,
                         wr.wr.atomic.compare_add};
    } else {
        work.key = wr.wr.rdma.rkey;
        work.remote_addr = wr.wr.rdma.remote_addr;
    }
    return nullptr;
}

Qp::Route Qp::route(Work& work)
{
    Request& request = *static_cast<Request*>(work.tag);
    if (delay_.is_running())
        return Route::hold;
    shm::Extents memory;
    work.fault = check(request, work, memory);
    if (work.fault != Fault::none)
        return Route::done;
    if (request.opcode == Opcode::bind_window) {
        request.faulty_key = request.binding.region_key;
        work.fault = Window::bind(request.binding, domain_->id, number(), request.why);
        return Route::done;
    }
    if (request.opcode == Opcode::local_invalidate) {
        request.faulty_key = work.key;
        work.fault = Window::invalidate(work.key, domain_->id, request.why);
        return Route::done;
    }
    const Route way = settings().faults != 0 ? meet_faults(request, work) : try_visit(work, memory);
    request.went_by_link = way == Route::link;
    return way;
}

// All that the requester can tell by itself. It gathers the request's memory on the way.
Fault Qp::check(Request& request, const Work& work, shm::Extents& memory)
{
    if (request.why != nullptr)
        return Fault::malformed;
    if (request.bytes > (type() == Type::ud ? settings().limits.mtu_bytes : settings().limits.rdma_bytes))
        return Fault::too_long;
    const bool is_word = work.op >= Op::fetch_add || request.opcode == Opcode::atomic_write;
    if (is_word && request.bytes < sizeof(uint64_t)) {
        request.why = "an atomic needs 8 bytes";
        return Fault::too_long;
    }
    if (request.opcode == Opcode::atomic_write && work.remote_addr % sizeof(uint64_t) != 0)
        return Fault::misaligned;
    if (request.is_inline)
        memory.add(request.payload(), request.bytes);
    for (const rxe_sge& segment : request.segments()) {
        const KeyUse use{segment.lkey, domain_->id,   number(), work.op >= Op::read ? local_write : 0U,
                         segment.addr, segment.length};
        uint64_t address = 0;
        if (const Fault fault = segment.length != 0 ? device().arena.tables().check(use, address) : Fault::none;
            fault != Fault::none) {
            request.faulty_key = segment.lkey;
            return fault;
        }
        memory.add(pointer_to(address), segment.length);
    }
    return Fault::none;
}

Qp::Route Qp::meet_faults(Request& request, Work& work)
{
    if (std::exchange(request.has_met_faults, true))
        return Route::link;
    Faults& faults = device().faults;
    if (faults.strikes(FaultKind::remove_device, number())) {
        device().remove();
        delay_.start(RP_SECOND); // nothing more leaves before that
        return Route::hold;
    }
    if (type() == Type::rc && faults.strikes(FaultKind::break_link, number())) {
        request.why = "an injected fault has broken the link";
        work.fault = Fault::peer_gone;
        work.is_remote_fault = true;
        return Route::done;
    }
    if (type() == Type::ud && faults.strikes(FaultKind::lose_datagram, number()))
        return Route::done;
    if (!faults.strikes(FaultKind::delay, number()))
        return Route::link;
    delay_.start(faults.draw_delay_ns());
    return Route::hold;
}

// A visit must not overtake what is on the link. A stream that has once gone there would never find it empty again, so
// now and then a request waits for that.
Qp::Route Qp::try_visit(const Work& work, const shm::Extents& memory)
{
    Hosts& hosts = device().hosts;
    if (type() != Type::rc || !hosts.may_visit || work.op > Op::read ||
        (work.flags & shm::with_invalidate) != 0 || // or flushes
        work.bytes > Visitor::max_bytes || link() == nullptr)
        return Route::link;
    if (acquaintance_ == Acquaintance::proven) {
        acquaintance_ = Acquaintance::looked_up;
        if (std::shared_ptr<Host> host = hosts.find(*link()))
            visitor_.emplace(std::move(host), number(), attributes.peer_number);
    }
    if (!visitor_.has_value() || device().linger.is_on())
        return Route::link;
    if (earlier_requests() != 0) {
        if (link_credit_ == 0)
            return Route::hold;
        --link_credit_;
        return Route::link;
    }
    const bool is_done = Hosts::may_call() && visitor_->carry_out(work, memory);
    link_credit_ = is_done ? 0 : requests_between_visits;
    if (is_done)
        count(Counter::direct_requests);
    return is_done ? Route::done : Route::link;
}

void Qp::locate_destination(const Work& work, shm::Destination& destination)
{
    destination = static_cast<const Request*>(work.tag)->destination;
}

void Qp::on_completed(const Work& work)
{
    const Request& request = *static_cast<const Request*>(work.tag);
    const Status status = work.fault == Fault::none ? Status::success : report_request(request, work);
    if (status == Status::success && !is_local(request.opcode)) {
        constexpr Counter counters[] = {Counter::sends, Counter::writes, Counter::reads, Counter::atomics,
                                        Counter::atomics};
        count(counters[static_cast<size_t>(work.op)]);
        count(Counter::bytes, work.bytes);
        if (work.op >= Op::read)
            device().linger.note_arrival();
        if (request.went_by_link && acquaintance_ == Acquaintance::unproven)
            acquaintance_ = Acquaintance::proven;
    }
    // Its place is free before its completion shows, since the program may post again at once.
    send_ring_.set_consumer(completed_ = send_ring_.after(completed_));
    if (request.is_signaled || status != Status::success) {
        const Operation* operation = find_operation(request.opcode);
        complete(*send_cq_.get(),
                 {.wr_id = request.wr_id,
                  .status = static_cast<uint32_t>(status),
                  .opcode = operation != nullptr ? operation->completion : 0,
                  .byte_len = work.bytes,
                  .qp_num = number(),
                  .wc_flags = (work.flags & shm::with_immediate) != 0 ? wc_with_immediate : 0U,
                  .port_num = only_port},
                 false);
    }
    if (completed_ == admitted_)
        publish_sending(false);
    if (completed_ == admitted_ && std::exchange(owes_drained_event_, false) && status == Status::success)
        events.raise(Event::sq_drained);
}

} // namespace rp::run
