// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/provider/pair.h"

namespace rp::shm {
namespace {

// False once `extents` is full.
bool add_range(const rp_segment& segment, size_t offset, size_t bytes, Extents& extents)
{
    const uint8_t* position = static_cast<uint8_t*>(segment.addr) + offset;
    const os_mem* mem = os_mem_of(&segment);
    if (mem->fragments == nullptr)
        return extents.add(position, bytes);
    for (const os_fragment* fragment = os_fragment_at(mem, position, &offset); bytes != 0; ++fragment) {
        const size_t step = std::min(bytes, fragment->bytes - offset);
        if (!extents.add(fragment->addr + std::exchange(offset, 0), step))
            return false;
        bytes -= step;
    }
    return true;
}

rp_status status_of(Fault fault, bool is_remote)
{
    if (fault == Fault::none || fault == Fault::flushed)
        return fault == Fault::none ? RP_OK : RP_E_FLUSHED;
    if (is_of_key(fault))
        return is_remote ? RP_E_REMOTE_ACCESS : RP_E_BAD_KEY;
    if (fault == Fault::no_receive)
        return RP_E_NO_RECEIVE;
    if (is_silence(fault))
        return RP_E_CONNECTION_LOST;
    return is_remote ? RP_E_REMOTE_FAULT : fault == Fault::too_long ? RP_E_TOO_BIG : RP_E_PROTOCOL;
}

Op op_of(const rp_wr& wr)
{
    switch (wr.op) {
    case RP_OP_SEND:
        return Op::send;
    case RP_OP_WRITE:
        return Op::write;
    case RP_OP_READ:
        return Op::read;
    default:
        return wr.op == RP_OP_FETCH_ADD ? Op::fetch_add : Op::compare_swap;
    }
}

} // namespace

void Requests::add(rp_wr* batch)
{
    (first_ != nullptr ? os_wr_of(last_)->next : first_) = batch;
    for (; batch != nullptr; batch = os_wr_of(batch)->next)
        last_ = batch;
}

rp_wr* Requests::take()
{
    rp_wr* taken = first_;
    if (taken != nullptr)
        first_ = std::exchange(os_wr_of(taken)->next, nullptr);
    return taken;
}

Pair::Pair(Node& owner, os_ep& ep)
    : QueuePair{owner, ep.is_datagram ? Type::ud : Type::rc}, ep_{ep}, keys_{random_number()},
      receives_{ep.srq != nullptr ? *static_cast<Requests*>(ep.srq->state) : own_receives_}
{
}

void Pair::post_sends(rp_wr* batch)
{
    while (batch != nullptr) {
        rp_wr& wr = *std::exchange(batch, std::exchange(os_wr_of(batch)->next, nullptr));
        if (wr.op == RP_OP_EXPOSE) {
            keys_.expose(*os_wr_of(&wr)->region);
            core_complete(&wr, RP_OK, 0);
        } else if (wr.op == RP_OP_REVOKE) {
            keys_.revoke(*os_wr_of(&wr)->region);
            finish_revoke(wr);
        } else {
            post_transfer(wr);
        }
    }
    transmit();
    node.flush();
}

// The core keeps to the queue's depth, and has applied the fences.
void Pair::post_transfer(rp_wr& wr)
{
    Work& work = *claim();
    work.tag = &wr;
    work.op = op_of(wr);
    work.flags = ((wr.flags & RP_WR_SOLICITED) != 0 ? solicited : 0) |
                 ((wr.flags & RP_WR_IMMEDIATE) != 0 ? with_immediate : 0) |
                 ((wr.flags & RP_WR_INVALIDATE) != 0 ? with_invalidate : 0);
    work.bytes = wr.bytes;
    work.key = wr.remote_key;
    work.immediate = wr.immediate;
    work.remote_addr = wr.remote_addr;
    if (os_is_atomic(wr.op))
        work.operands = {os_operands_of(&wr)->value, os_operands_of(&wr)->compare};
    post();
}

void Pair::finish_revoke(rp_wr& wr)
{
    if (lends(os_wr_of(&wr)->region->key))
        revokes_.add(&wr);
    else
        core_complete(&wr, RP_OK, 0);
}

void Pair::on_loan_ended()
{
    for (Requests waiting = std::exchange(revokes_, {}); rp_wr* wr = waiting.take();)
        finish_revoke(*wr);
}

void Pair::shut_down()
{
    set_state(State::error);
    on_loan_ended();
    while (rp_wr* wr = own_receives_.take())
        core_complete(wr, RP_E_FLUSHED, number());
}

Fault Pair::locate_local(void* tag, Access, uint32_t offset, uint32_t bytes, Extents& extents)
{
    auto& wr = *static_cast<rp_wr*>(tag);
    // Most messages are one plain segment.
    if (const rp_segment& only = wr.segments[0];
        wr.segment_count == 1 && !ep_.is_datagram && os_mem_of(&only)->fragments == nullptr) {
        extents.add(static_cast<uint8_t*>(only.addr) + offset, bytes);
        return Fault::none;
    }
    const auto add = [&](const rp_segment& segment) {
        const uint32_t skipped = std::min(offset, segment.bytes), taken = std::min(bytes, segment.bytes - skipped);
        offset -= skipped;
        bytes -= taken;
        return taken == 0 || add_range(segment, skipped, taken, extents);
    };
    if (ep_.is_datagram && wr.op == RP_OP_RECEIVE)
        add({os_wr_of(&wr)->header->mem, os_wr_of(&wr)->header->addr, route_header_bytes});
    for (uint32_t index = 0; index < wr.segment_count && add(wr.segments[index]); ++index)
        continue;
    return Fault::none;
}

Fault Pair::locate_remote(const Packet& request, Access access, uint32_t offset, uint32_t bytes, Extents& extents)
{
    const rp_wr_flag right = access == Access::read    ? RP_WR_REMOTE_READ
                             : access == Access::write ? RP_WR_REMOTE_WRITE
                                                       : RP_WR_REMOTE_ATOMIC;
    const Grant grant = keys_.check(request.key, request.addr, request.bytes, right);
    if (grant.denial == Denial::none) {
        add_range(grant.memory, offset, bytes, extents);
        return Fault::none;
    }
    return grant.denial == Denial::key      ? Fault::unknown_key
           : grant.denial == Denial::access ? Fault::key_access
                                            : Fault::out_of_bounds;
}

bool Pair::take_receive(Receive& receive)
{
    rp_wr* wr = receives_.take();
    if (wr == nullptr)
        return false;
    receive = {wr, ep_.is_datagram ? route_header_bytes : 0};
    for (const rp_segment& segment : std::span{wr->segments, wr->segment_count})
        receive.bytes += segment.bytes;
    return true;
}

void Pair::locate_destination(const Work& work, Destination& destination)
{
    const rp_destination& to = *static_cast<rp_wr*>(work.tag)->destination;
    destination = {.qp_number = to.qp_number,
                   .qkey = to.qkey,
                   .source = gid_of(ep_.local),
                   .gid = std::to_array(to.gid),
                   .flow_label = to.flow_label,
                   .traffic_class = to.traffic_class,
                   .hop_limit = to.hop_limit};
}

void Pair::on_completed(const Work& work)
{
    core_complete(static_cast<rp_wr*>(work.tag), status_of(work.fault, work.is_remote_fault), number());
}

void Pair::on_received(const Receive& receive, const Packet& message, Fault fault)
{
    auto& wr = *static_cast<rp_wr*>(receive.tag);
    if (fault != Fault::none)
        return core_complete(&wr, status_of(fault, false), number());
    const bool invalidates = message.kind == Kind::send && (message.flags & with_invalidate) != 0;
    wr.bytes = message.kind == Kind::write ? 0 : message.bytes;
    wr.flags = ((message.flags & solicited) != 0 ? RP_WR_SOLICITED : 0) |
               ((message.flags & with_immediate) != 0 ? RP_WR_IMMEDIATE : 0) | (invalidates ? RP_WR_INVALIDATE : 0);
    wr.remote_key = invalidates ? message.key : 0;
    wr.immediate = message.immediate;
    if (ep_.is_datagram) {
        wr.destination->qp_number = message.from;
        wr.destination->is_global = true;
    }
    core_complete(&wr, RP_OK, number());
}

// A requester's fault has come with its request.
void Pair::on_error(Fault fault, bool as_responder)
{
    if (as_responder)
        core_ep_ended(&ep_, status_of(fault, false), nullptr);
}

} // namespace rp::shm
