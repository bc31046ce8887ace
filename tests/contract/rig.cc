// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The ids, memory and requests that a rig keeps for its script.
#include "tests/contract/rig.h"

#include "core/util/assert.h"

#include <algorithm>
#include <iterator>

namespace rp::contract {

End& Rig::new_end(rp_cm_id* id)
{
    RP_ASSERT(ends_used_ < std::size(ends_));
    End& end = ends_[ends_used_++];
    end.rig = this;
    end.id = id;
    return end;
}

End& Rig::create_end(bool datagram)
{
    End& end = new_end(nullptr);
    const auto create_id = datagram ? rp_cm_create_datagram : rp_cm_create;
    check_status(RP_OK, create_id(loop, on_event, &end, &end.id), "rp_cm_create");
    return end;
}

void Rig::destroy(End& end)
{
    rp_cm_destroy(std::exchange(end.id, nullptr));
}

void Rig::on_event(void* context, const rp_cm_event* event)
{
    End* end = static_cast<End*>(context);
    Rig& t = *end->rig;
    t.check(!t.in_script_, "no event comes inside a call");
    if (event->type == RP_CM_CONNECT_REQUEST) {
        EXPECT(event->listener == end->id);
        End& listener = *end;
        end = listener.latest = &t.new_end(event->id);
        end->destroy_at = listener.destroy_at;
        ++listener.requests;
        rp_cm_set_handler(end->id, on_event, end);
    }
    t.record(*end, *event);
    if (event->type == end->destroy_at)
        t.destroy(*end);
    t.notify();
}

void Rig::record(End& end, const rp_cm_event& event)
{
    check(event.id == end.id, "no event follows rp_cm_destroy");
    check(!end.over(), "no event follows the final one");
    if (event.destination != nullptr)
        end.destination = *event.destination;
    if (event.group != nullptr)
        end.group = *event.group;
    if (event.type == RP_CM_MULTICAST_JOIN)
        ++end.joins;
    if (event.type == RP_CM_MULTICAST_ERROR)
        fail({}, "a membership failed: ", rp_status_name(event.status));
    if (event.type > RP_CM_DEVICE_REMOVAL && !event.is_final)
        return;
    check((end.events & 1U << event.type) == 0, "no event comes twice");
    check(event.is_final == (event.type >= RP_CM_ADDR_ERROR), "is_final marks the final events");
    end.events |= 1U << event.type;
    if (event.is_final) {
        check(end.outstanding == 0, "every request completes before the final event");
        end.final_type = event.type;
        end.final_status = event.status;
    }
    if (event.type == RP_CM_CONNECT_REQUEST || event.type == RP_CM_ESTABLISHED) {
        end.responder_resources = event.responder_resources;
        end.initiator_depth = event.initiator_depth;
    }
    if (event.private_data_bytes != 0) {
        end.private_data_bytes = std::min<uint32_t>(event.private_data_bytes, sizeof end.private_data);
        copy_bytes(end.private_data, event.private_data, end.private_data_bytes);
    }
}

Rig::Memory* Rig::new_memory(Place place)
{
    if (!open() || !check(memory_used_ < std::size(memory_), "the rig has room for more memory", place))
        return nullptr;
    return &(memory_[memory_used_++] = {});
}

rp_segment Rig::buffer(End& end, uint32_t bytes, Place place)
{
    Memory* memory = bytes != 0 ? new_memory(place) : nullptr;
    if (memory == nullptr ||
        !check_status(RP_OK, rp_buffer_get(rp_cm_device(end.id), bytes, &memory->buffer), "rp_buffer_get", place))
        return {};
    check(memory->buffer->bytes >= bytes, "a buffer is as large as was asked", place);
    return {memory->buffer->mem, memory->buffer->addr, bytes};
}

Bytes Rig::allocate(uint32_t bytes, Place place)
{
    Memory* memory = new_memory(place);
    void* addr = memory != nullptr ? rp_alloc(loop, bytes) : nullptr;
    if (!check(addr != nullptr, "rp_alloc succeeds", place))
        return {};
    return memory->block = {static_cast<uint8_t*>(addr), bytes};
}

rp_segment Rig::block(End& end, uint32_t bytes, uint32_t access, Place place)
{
    void* addr = allocate(bytes, place).data();
    if (addr == nullptr)
        return {};
    rp_mem*& mem = memory_[memory_used_ - 1].mem;
    if (!check_status(RP_OK, rp_mem_map(rp_cm_device(end.id), addr, bytes, access, &mem), "rp_mem_map", place))
        return {};
    return {mem, addr, bytes};
}

rp_segment Rig::map(End& end, const rp_pages& pages, uint32_t access, Place place)
{
    Memory* memory = new_memory(place);
    if (memory == nullptr || !check_status(RP_OK, rp_mem_map_pages(rp_cm_device(end.id), &pages, access, &memory->mem),
                                           "rp_mem_map_pages", place))
        return {};
    return rp_mem_segment(memory->mem, 0, pages.bytes);
}

void Rig::unmap(const rp_segment& block)
{
    for (Memory& memory : std::span{memory_, memory_used_}) {
        if (memory.mem == block.mem)
            rp_mem_unmap(std::exchange(memory.mem, nullptr));
    }
}

void Rig::recycle(Place place)
{
    if (!check_equal(0, outstanding_, "the count of unfinished requests", place))
        return;
    // Newest first, since a list is mapped after its blocks were made.
    while (memory_used_ != 0) {
        const Memory& memory = memory_[--memory_used_];
        rp_buffer_put(memory.buffer);
        rp_mem_unmap(memory.mem);
        if (!memory.block.empty())
            rp_free(loop, memory.block.data(), memory.block.size());
    }
    requests_used_ = 0;
}

Request& Rig::prepare(rp_op op, rp_segment segment, uint32_t flags)
{
    RP_ASSERT(requests_used_ < std::size(requests_));
    Request& request = requests_[requests_used_++];
    zero_bytes(&request, sizeof request);
    request.done = on_completion;
    request.rig = this;
    request.op = op;
    request.flags = flags;
    request.segment_count = segment.bytes != 0 ? 1 : 0;
    request.segments[0] = segment;
    return request;
}

void Rig::accepted(Request& request, End* end)
{
    request.end = end;
    request.pending = true;
    request.serial = ++serial_;
    ++outstanding_;
    if (end != nullptr)
        ++end->outstanding;
}

rp_status Rig::try_post(End& end, Request& request)
{
    if (!open() || end.id == nullptr)
        return RP_E_CANCELED;
    RP_TRY(rp_post(end.id, &request));
    accepted(request, &end);
    return RP_OK;
}

Request& Rig::post(End& end, Request& request, Place place)
{
    check_status(RP_OK, try_post(end, request), "rp_post", place);
    return request;
}

void Rig::post_shared(Request& request, Place place)
{
    if (open() && check_status(RP_OK, rp_srq_post(srq, &request), "rp_srq_post", place))
        accepted(request, nullptr);
}

void Rig::on_completion(rp_wr* wr)
{
    auto& request = static_cast<Request&>(*wr);
    Rig& t = *request.rig;
    t.notify();
    t.check(!t.in_script_, "no request completes inside a call");
    if (!t.check(std::exchange(request.pending, false), "a request completes only once"))
        return;
    --t.outstanding_;
    if (End* end = request.end) {
        --end->outstanding;
        t.check(request.id == end->id, "a completion names its connection, or null once that is destroyed");
        t.check(request.status != RP_OK || end->id == nullptr || end->saw(RP_CM_ESTABLISHED),
                "no request succeeds before RP_CM_ESTABLISHED");
        if (request.op == RP_OP_SEND)
            t.check(std::exchange(end->last_send, request.serial) < request.serial, "Sends complete in order");
        if (request.op == RP_OP_RECEIVE)
            t.check(std::exchange(end->last_receive, request.serial) < request.serial, "receives complete in order");
    }
    if (request.then != nullptr)
        request.then(request);
}

} // namespace rp::contract
