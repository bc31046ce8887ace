// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a failure is called: the status that a card would give, and the cause that it would keep to itself.
#include "linux/run/qp.h"
#include "linux/run/report.h"

#include <unistd.h>

#include <cinttypes>
#include <cstdarg>
#include <cstdio>

namespace rp::run {
namespace {

using shm::Fault;

// A Send that waits without end for a receive is reported after this long.
constexpr uint64_t starved_after_ns = 5 * RP_SECOND;

struct Cause {
    const char* word;
    const char* text; // for a key, what follows its name
};

Cause cause_of(Fault fault)
{
    switch (fault) {
    case Fault::unknown_key:
        return {"unknown_key", "is not registered"};
    case Fault::deregistered_key:
        return {"deregistered_key", "was deregistered"};
    case Fault::invalidated_key:
        return {"invalidated_key", "was invalidated, or its window is not bound under it"};
    case Fault::foreign_key:
        return {"foreign_key", "belongs to another protection domain or queue pair"};
    case Fault::out_of_bounds:
        return {"out_of_bounds", "does not cover the range, which is out of bounds"};
    case Fault::unmapped:
        return {"unmapped", "names memory that was unmapped, protected or truncated while it was registered"};
    case Fault::key_access:
        return {"key_access", "does not allow this access"};
    case Fault::queue_pair_access:
        return {"queue_pair_access", "the responder's qp_access_flags do not allow it"};
    case Fault::misaligned:
        return {"misaligned", "its address is not a multiple of 8"};
    case Fault::too_long:
        return {"too_long", "the message is longer than the receive"};
    case Fault::too_many_reads:
        return {"too_many_reads", "more Reads are in flight than the responder's max_dest_rd_atomic"};
    case Fault::bad_receive:
        return {"bad_receive", "the peer's receive names memory that it may not write"};
    case Fault::wrong_qkey:
        return {"wrong_qkey", "its Q_Key is not the queue pair's"};
    case Fault::no_receive:
        return {"no_receive", "no receive was posted"};
    case Fault::no_queue_pair:
        return {"no_queue_pair", "the peer's queue pair does not exist"};
    case Fault::not_ready:
        return {"not_ready", "the peer's queue pair is not in RTR or RTS: it is in ERR, or is not connected yet"};
    case Fault::wrong_peer:
        return {"wrong_peer", "the peer's queue pair is connected to another, or is of another type"};
    case Fault::wrong_psn:
        return {"wrong_psn", "sq_psn is not the peer's rq_psn"};
    case Fault::peer_gone:
        return {"peer_gone", "the peer's process or queue pair has ended, or never was"};
    default:
        return {"malformed", "it is malformed"};
    }
}

const char* name_of(Status status)
{
    constexpr const char* names[] = {"SUCCESS",
                                     "LOC_LEN_ERR",
                                     "LOC_QP_OP_ERR",
                                     "",
                                     "LOC_PROT_ERR",
                                     "WR_FLUSH_ERR",
                                     "MW_BIND_ERR",
                                     "",
                                     "",
                                     "REM_INV_REQ_ERR",
                                     "REM_ACCESS_ERR",
                                     "REM_OP_ERR",
                                     "RETRY_EXC_ERR",
                                     "RNR_RETRY_EXC_ERR"};
    return names[static_cast<size_t>(status)];
}

const char* name_of(Opcode opcode)
{
    constexpr const char* names[] = {
        "RDMA_WRITE",         "RDMA_WRITE_WITH_IMM",  "SEND",      "SEND_WITH_IMM", "RDMA_READ",
        "ATOMIC_CMP_AND_SWP", "ATOMIC_FETCH_AND_ADD", "LOCAL_INV", "BIND_MW",       "SEND_WITH_INV"};
    if (opcode <= Opcode::send_with_invalidate)
        return names[static_cast<size_t>(opcode)];
    return opcode == Opcode::atomic_write ? "ATOMIC_WRITE" : opcode == Opcode::flush ? "FLUSH" : "an unknown opcode";
}

uint32_t bytes_of(const shm::Packet& message)
{
    const uint32_t header = message.kind == shm::Kind::datagram ? shm::route_header_bytes : 0;
    return message.bytes - std::min(message.bytes, header);
}

const char* name_of(const shm::Packet& message)
{
    const shm::Kind kind = message.kind;
    if (kind == shm::Kind::read && (message.flags & shm::flushes) != 0)
        return name_of(Opcode::flush);
    constexpr Opcode opcodes[] = {Opcode::send, Opcode::write, Opcode::read, Opcode::fetch_add, Opcode::compare_swap};
    return kind <= shm::Kind::compare_swap ? name_of(opcodes[static_cast<size_t>(kind)]) : "datagram";
}

Status local_status(Fault fault)
{
    return shm::is_of_key(fault)      ? Status::local_protection
           : fault == Fault::too_long ? Status::local_length
                                      : Status::local_operation;
}

Status remote_status(Fault fault)
{
    if (shm::is_of_key(fault) || fault == Fault::queue_pair_access)
        return Status::remote_access;
    if (shm::is_silence(fault))
        return Status::retry_exceeded;
    return fault == Fault::no_receive    ? Status::rnr_retry_exceeded
           : fault == Fault::bad_receive ? Status::remote_operation
                                         : Status::remote_invalid_request;
}

class Line {
public:
    explicit Line(uint32_t qp_number) : qp_number_{qp_number} { add("queue pair %#x: ", qp_number); }

    [[gnu::format(printf, 2, 3)]] void add(const char* format, ...)
    {
        va_list arguments;
        va_start(arguments, format);
        length_ += std::vsnprintf(text_ + length_, sizeof text_ - length_, format, arguments);
        length_ = std::min(length_, sizeof text_ - 1);
        va_end(arguments);
    }

    // `is_ours`: the key is of this process, so there is more to say of it.
    void add_cause(Fault fault, const char* key_name, uint32_t key, bool is_ours)
    {
        if (shm::is_of_key(fault))
            add("%s %#x ", key_name, key);
        add("%s", cause_of(fault).text);
        const KeyRecord& record = device().arena.tables().record_of(key);
        if (fault == Fault::out_of_bounds && is_ours)
            add(": it has %" PRIu64 " bytes at %#" PRIx64, record.bytes, record.first);
    }

    void add_uninvalidated(uint32_t key)
    {
        add("rkey %#x cannot be invalidated: it is not of a window of type 2", key);
    }

    void report(Fault fault) const { report_finding(cause_of(fault).word, qp_number_, "%s", text_); }

private:
    uint32_t qp_number_;
    size_t length_ = 0;
    char text_[sizeof Finding::text];
};

} // namespace

Status Qp::report_request(const Request& request, const Work& work) const
{
    if (work.fault == Fault::flushed)
        return Status::flushed;
    const Status status = work.is_remote_fault                         ? remote_status(work.fault)
                          : request.opcode == Opcode::bind_window      ? Status::window_bind
                          : request.opcode == Opcode::local_invalidate ? Status::local_operation
                                                                       : local_status(work.fault);
    Line line{number()};
    line.add("%s (wr_id %#" PRIx64 ", %" PRIu64 " bytes", name_of(request.opcode), request.wr_id, request.bytes);
    if (work.op != shm::Op::send)
        line.add(" at %#" PRIx64, work.remote_addr);
    line.add(")");
    if (work.is_remote_fault)
        line.add(" to queue pair %#x", attributes.peer_number);
    line.add(" failed with IBV_WC_%s: ", name_of(status));
    if (request.why != nullptr)
        line.add("%s", request.why);
    else if (work.is_remote_fault && work.fault == Fault::key_access && request.opcode == Opcode::send_with_invalidate)
        line.add_uninvalidated(work.key);
    else if (work.fault == Fault::wrong_psn)
        line.add("%s: its PSN is %#x, and the peer expects %#x", cause_of(work.fault).text, work.psn,
                 work.expected_psn);
    else if (work.is_remote_fault)
        line.add_cause(work.fault, "rkey", work.key, device().qps.contains(attributes.peer_number));
    else if (work.fault == Fault::too_long)
        line.add("it is longer than %s, which is %u", type() == Type::ud ? "the MTU" : "max_msg_sz",
                 type() == Type::ud ? settings().limits.mtu_bytes : settings().limits.rdma_bytes);
    else
        line.add_cause(work.fault, request.opcode == Opcode::local_invalidate ? "rkey" : "lkey", request.faulty_key,
                       true);
    line.report(work.fault);
    count(Counter::failed_requests);
    return status;
}

Status Qp::report_receive(const shm::Packet& message, Fault fault) const
{
    if (fault == Fault::flushed)
        return Status::flushed;
    Line line{number()};
    line.add("the receive (wr_id %#" PRIx64 ", %" PRIu64
             " bytes) for %u bytes from queue pair %#x failed with IBV_WC_%s: ",
             receive_.wr_id, receive_.bytes, message.bytes, message.from, name_of(local_status(fault)));
    line.add_cause(fault, "lkey", faulty_receive_key_, true);
    if (fault == Fault::too_long && type() == Type::ud)
        line.add(", with its %u bytes of header", shm::route_header_bytes);
    line.report(fault);
    count(Counter::failed_requests);
    return local_status(fault);
}

void Qp::report_early_post(uint32_t index) const
{
    rxe_send_wr wr;
    copy_bytes(&wr, send_ring_.entry(index), sizeof wr);
    report_finding("wrong_state", number(),
                   "queue pair %#x: %s (wr_id %#" PRIx64 ") was refused (EINVAL): the queue pair is in %s, not in RTS",
                   number(), name_of(static_cast<Opcode>(wr.opcode)), uint64_t{wr.wr_id}, run::name_of(verbs_state_));
    count(Counter::failed_requests);
}

void Qp::on_refused(const shm::Packet& request, Fault fault)
{
    // The receive has told of these.
    if (fault == Fault::too_long || fault == Fault::bad_receive)
        return;
    const bool is_reliable = shm::expects_answer(request);
    const bool is_waiting = is_reliable && fault == Fault::no_receive;
    if (is_waiting) {
        starved_since_ns_ = starved_since_ns_ != 0 ? starved_since_ns_ : shm::now_ns();
        if (shm::now_ns() - starved_since_ns_ < starved_after_ns)
            return;
    } else if (is_reliable && device().qps.contains(request.from)) {
        return; // the requester says it all, on the same stderr
    }
    const uint32_t bit = 1U << static_cast<uint32_t>(fault);
    if ((std::exchange(reported_refusals_, reported_refusals_ | bit) & bit) != 0)
        return;

    Line line{number()};
    line.add("a %s of %u bytes", name_of(request), bytes_of(request));
    if (request.kind != shm::Kind::send && request.kind != shm::Kind::datagram)
        line.add(" at %#" PRIx64, request.addr);
    line.add(" from queue pair %#x %s: ", request.from,
             is_waiting    ? "has waited for 5 s"
             : is_reliable ? "was refused"
                           : "was dropped");
    if (fault == Fault::key_access && request.kind == shm::Kind::send)
        line.add_uninvalidated(request.key);
    else if (fault == Fault::wrong_peer)
        line.add("this queue pair is connected to another, or is of another type");
    else if (fault == Fault::not_ready)
        line.add("this queue pair is still in INIT");
    else
        line.add_cause(fault, "rkey", request.key, true);
    line.report(fault);
}

// Its peer may have ended in good order, so this is no finding.
void Qp::on_unreachable(uint32_t peer_number)
{
    remark("unreachable", "queue pair %#x: a message to queue pair %#x was dropped: no process has that number",
           number(), peer_number);
}

void report_stray(const shm::Packet& packet)
{
    static pid_t reporter; // once in each process
    if (std::exchange(reporter, getpid()) == getpid())
        return;
    Line line{packet.to};
    line.add("a %s of %u bytes from queue pair %#x was dropped: there has never been a queue pair with this number",
             name_of(packet), bytes_of(packet), packet.from);
    line.report(Fault::no_queue_pair);
}

} // namespace rp::run
