// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/sim/tracked_id.h"

namespace rp::trial {

Operation::Operation(TrackedId& on, rp_op kind)
    : rp_wr{.done = wr_method<&TrackedId::take_completion>, .context = &on, .op = static_cast<uint16_t>(kind)}, owner{
                                                                                                                    on}
{
}

Operation::~Operation()
{
    for (const rp_buffer* buffer : pooled_)
        rp_buffer_put(buffer);
    for (const rp_segment& block : owned_) {
        rp_mem_unmap(block.mem);
        if (block.addr != nullptr)
            rp_free(owner.machine.loop, block.addr, block.bytes);
    }
}

bool Operation::add_segment(uint32_t segment_bytes, bool may_be_scattered)
{
    rp_device* device = rp_cm_device(owner.id);
    if (may_be_scattered && owner.trial.one_in(3)) {
        rp_segment& block = owned_[segment_count];
        block = {nullptr, rp_alloc(owner.machine.loop, segment_bytes), segment_bytes};
        if (block.addr == nullptr ||
            rp_mem_map(device, block.addr, block.bytes, RP_MEM_SOURCE | RP_MEM_SINK, &block.mem) != RP_OK)
            return false;
        segments[segment_count++] = block;
        return true;
    }
    // Few size classes, so that few slabs are made.
    const rp_buffer*& buffer = pooled_[segment_count];
    if (rp_buffer_get(device, round_up(segment_bytes, 4096U), &buffer) != RP_OK)
        return false;
    segments[segment_count++] = {buffer->mem, buffer->addr, segment_bytes};
    return true;
}

void Operation::write(ConstBytes data)
{
    for (const rp_segment& segment : std::span{segments, segment_count}) {
        copy_bytes(segment.addr, data.data(), segment.bytes);
        data = data.subspan(segment.bytes);
    }
}

std::vector<uint8_t> Operation::read() const
{
    std::vector<uint8_t> data;
    for (const rp_segment& segment : std::span{segments, segment_count}) {
        const auto* first = static_cast<const uint8_t*>(segment.addr);
        data.insert(data.end(), first, first + std::min<size_t>(segment.bytes, bytes - data.size()));
    }
    return data;
}

bool TrackedId::create(bool is_datagram)
{
    const auto create_id = is_datagram ? rp_cm_create_datagram : rp_cm_create;
    if (create_id(machine.loop, method<&TrackedId::take_event>, this, &id) != RP_OK)
        id = nullptr;
    return id != nullptr;
}

void TrackedId::adopt(rp_cm_id* offered)
{
    id = offered;
    rp_cm_set_handler(id, method<&TrackedId::take_event>, this);
}

void TrackedId::destroy()
{
    rp_cm_destroy(std::exchange(id, nullptr));
}

bool TrackedId::require(rp_status status)
{
    if (status == RP_OK)
        return true;
    VERIFY(status != RP_E_INVALID && status != RP_E_STATE && status != RP_E_AGAIN && status != RP_E_TOO_BIG &&
               status != RP_E_BAD_KEY,
           "a call was refused: %s", rp_status_name(status));
    is_ending = true;
    rp_cm_disconnect(id);
    return false;
}

bool TrackedId::post(OperationPtr operation)
{
    if (id == nullptr || !require(rp_post(id, operation.get())))
        return false;
    operation->serial = ++posted_;
    transmitting += operation->op != RP_OP_RECEIVE ? 1 : 0;
    ++all_outstanding_;
    outstanding_.push_back(operation.release());
    return true;
}

void TrackedId::take_event(const rp_cm_event* event)
{
    if (!VERIFY(id != nullptr && (event->id == id || event->listener == id), "an event came after rp_cm_destroy"))
        return;
    if (event->type == RP_CM_ESTABLISHED)
        VERIFY(!std::exchange(is_established, true), "RP_CM_ESTABLISHED came twice");
    if (event->is_final)
        VERIFY(outstanding_.empty(), "the final event came before %zu of its requests", outstanding_.size());
    is_ending |= event->is_final;
    on_event(*event);
    if (event->is_final)
        destroy();
    trial.react(machine);
}

void TrackedId::take_completion(rp_wr& wr)
{
    if (!VERIFY(std::erase(outstanding_, &wr) == 1, "a request completed twice"))
        return;
    OperationPtr operation{static_cast<Operation*>(&wr)};
    --all_outstanding_;
    transmitting -= wr.op != RP_OP_RECEIVE ? 1 : 0;
    VERIFY(wr.id == id, "a completion names another connection");
    // A datagram that has no address handle fails alone, and may do so ahead of the others.
    if ((wr.op == RP_OP_SEND && wr.destination == nullptr) || wr.op == RP_OP_RECEIVE) {
        uint32_t& last = wr.op == RP_OP_SEND ? last_send_ : last_receive_;
        VERIFY(std::exchange(last, operation->serial) < operation->serial, "%s completed out of order",
               wr.op == RP_OP_SEND ? "Sends" : "receives");
    }
    VERIFY(wr.status == RP_OK || wr.op != RP_OP_REVOKE, "a revocation failed");
    if (wr.status == RP_OK && id != nullptr &&
        VERIFY(is_established || wr.op == RP_OP_REVOKE, "a request succeeded before RP_CM_ESTABLISHED"))
        on_success(std::move(operation));
    trial.react(machine);
}

} // namespace rp::trial
