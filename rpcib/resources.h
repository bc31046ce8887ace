// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What calls and requests borrow from a device or a link.
#pragma once

#include "core/util/assert.h"
#include "core/util/containers.h"
#include "core/util/objects.h"
#include "rdmaport/pages.h"
#include "rdmaport/wr.h"

namespace rp::rpc {

// A pool buffer. Its contents are stale, so every byte is written before a peer may see it.
class Buffer : Pinned {
public:
    ~Buffer() { reset(); }

    [[nodiscard]] rp_status get(rp_device* device, size_t bytes)
    {
        reset();
        return rp_buffer_get(device, bytes, &buffer_);
    }

    void reset()
    {
        if (buffer_ != nullptr)
            rp_buffer_put(std::exchange(buffer_, nullptr));
    }

    uint8_t* data() const { return static_cast<uint8_t*>(buffer_->addr); }
    uint32_t size() const { return buffer_ != nullptr ? buffer_->bytes : 0; }
    rp_segment segment(uint32_t offset, uint32_t bytes) const { return {buffer_->mem, data() + offset, bytes}; }

    bool contains(const void* addr, uint32_t bytes) const
    {
        return buffer_ != nullptr && bytes <= size() &&
               reinterpret_cast<uintptr_t>(addr) - reinterpret_cast<uintptr_t>(data()) <= size() - bytes;
    }

private:
    const rp_buffer* buffer_ = nullptr;
};

// The application's memory, for the length of one call or request.
class Mapping : Pinned {
public:
    ~Mapping() { reset(); }

    [[nodiscard]] rp_status map(rp_device* device, const void* addr, uint32_t bytes, uint32_t access)
    {
        return rp_mem_map(device, const_cast<void*>(addr), bytes, access, &mem_);
    }

    [[nodiscard]] rp_status map(rp_device* device, const rp_pages& pages, uint32_t access)
    {
        return rp_mem_map_pages(device, &pages, access, &mem_);
    }

    [[nodiscard]] rp_status map(rp_device* device, const rp_pages& pages, uint32_t offset, uint32_t bytes,
                                uint32_t access)
    {
        rp_pages part;
        RP_TRY(rp_pages_slice(&pages, offset, bytes, &part));
        return map(device, part, access);
    }

    void reset()
    {
        if (mem_ != nullptr)
            rp_mem_unmap(std::exchange(mem_, nullptr));
    }

    rp_segment segment(uint32_t offset, uint32_t bytes) const { return rp_mem_segment(mem_, offset, bytes); }

private:
    rp_mem* mem_ = nullptr;
};

// A Read, a Write or an exposure.
struct Transfer : ListHook<> {
    rp_wr wr{};
};

struct Receive : ListHook<>, Pinned {
    rp_wr wr{};
    Buffer buffer;

    // `wr.context` is the Receive's owner.
    [[nodiscard]] static rp_status make(rp_loop* loop, rp_device* device, uint32_t bytes, void (*done)(rp_wr*),
                                        void* owner, Receive*& receive)
    {
        receive = create<Receive>(loop);
        if (const rp_status status = receive != nullptr ? receive->buffer.get(device, bytes) : RP_E_NO_MEMORY;
            status != RP_OK) {
            destroy(loop, receive);
            return status;
        }
        receive->wr = {.done = done, .context = owner, .op = RP_OP_RECEIVE, .segment_count = 1};
        receive->wr.segments[0] = receive->buffer.segment(0, bytes);
        return RP_OK;
    }

    // The core fails a completion that claims more than the segment holds.
    ConstBytes message() const { return {buffer.data(), wr.bytes}; }
};

// Receive and Transfer keep their request right after their hook.
template <class Owner>
Owner& owner_of(rp_wr& wr)
{
    static_assert(sizeof(ListHook<>) % alignof(rp_wr) == 0);
    return static_cast<Owner&>(*(reinterpret_cast<ListHook<>*>(&wr) - 1));
}

template <class Container>
void destroy_all(rp_loop* loop, Container& list)
{
    while (auto* item = take_front(list))
        destroy(loop, item);
}

} // namespace rp::rpc
