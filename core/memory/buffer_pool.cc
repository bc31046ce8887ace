// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/memory/buffer_pool.h"

#include "core/queues/device.h"
#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/report.h"

#include <algorithm>
#include <bit>

namespace rp {

namespace {

constexpr uint32_t smallest_bytes = 256;
constexpr uint32_t small_slab_bytes = 32 << 10; // what a kernel's page allocator still finds under pressure
constexpr size_t max_idle_bytes = 64 << 20;
constexpr size_t reserve_bytes = 1 << 20; // is never trimmed, so that small messages go on when memory is short
constexpr uint64_t trim_interval_ns = 2 * RP_SECOND;

constexpr uint32_t bytes_of(uint32_t size_class)
{
    return (smallest_bytes / 4 << size_class / 4) * (4 + size_class % 4);
}

constexpr uint32_t class_for(uint32_t bytes)
{
    if (bytes <= smallest_bytes)
        return 0;
    const uint32_t doublings = std::bit_width((bytes - 1) / smallest_bytes) - 1;
    return doublings * 4 + ((bytes - 1) >> doublings) / (smallest_bytes / 4) - 3;
}

static_assert(class_for(RP_MAX_BUFFER_BYTES) == BufferPool::class_count - 1);
static_assert(bytes_of(BufferPool::class_count - 1) == RP_MAX_BUFFER_BYTES);

constexpr uint32_t buffers_in_slab(uint32_t size_class)
{
    return std::max(small_slab_bytes / bytes_of(size_class), 1U);
}

constexpr size_t slab_bytes(uint32_t size_class)
{
    return size_t{buffers_in_slab(size_class)} * bytes_of(size_class);
}

std::span<PooledBuffer> buffers_of(Slab& slab)
{
    return {static_cast<PooledBuffer*>(tail_of(&slab)), buffers_in_slab(slab.size_class)};
}

} // namespace

rp_status BufferPool::get(size_t bytes, const rp_buffer*& lent)
{
    if (bytes > RP_MAX_BUFFER_BYTES)
        return fail(device_.loop, RP_E_TOO_BIG, "a pool buffer holds RP_MAX_BUFFER_BYTES, 4 MiB, at most");
    RP_TRY(device_.status());
    const uint32_t size_class = class_for(static_cast<uint32_t>(bytes));
    if (free_[size_class].empty())
        RP_TRY(grow(size_class));
    PooledBuffer& buffer = free_[size_class].front();
    free_[size_class].pop_front();
    if (buffer.slab->lent++ == 0) {
        erase(idle_, *buffer.slab);
        idle_bytes_ -= buffer.mem->bytes;
    }
    lent = &buffer;
    return RP_OK;
}

void BufferPool::put(PooledBuffer& buffer)
{
    Slab& slab = *buffer.slab;
    free_[slab.size_class].push_front(buffer);
    if (--slab.lent != 0)
        return;
    make_idle(slab);
    if (device_.status() != RP_OK)
        return free_slab(slab);
    while (idle_bytes_ > max_idle_bytes)
        free_slab(idle_.front());
}

void BufferPool::make_idle(Slab& slab)
{
    slab.idle_since = trims_;
    idle_.push_back(slab);
    idle_bytes_ += slab.mem->bytes;
    if (idle_bytes_ > reserve_bytes && !std::exchange(is_trim_due_, true))
        trim_.start(trim_interval_ns);
}

// Frees those that have been idle since before the last trim.
void BufferPool::trim()
{
    while (idle_bytes_ > reserve_bytes && idle_.front().idle_since != trims_)
        free_slab(idle_.front());
    ++trims_;
    is_trim_due_ = idle_bytes_ > reserve_bytes;
    if (is_trim_due_)
        trim_.start(trim_interval_ns);
}

bool BufferPool::release_idle()
{
    const bool had_any = !idle_.empty();
    while (!idle_.empty())
        free_slab(idle_.front());
    return had_any;
}

rp_status BufferPool::grow(uint32_t size_class)
{
    rp_loop* loop = device_.loop;
    os_env* env = loop->env;
    const size_t bytes = slab_bytes(size_class);
    const size_t tail_bytes = buffers_in_slab(size_class) * sizeof(PooledBuffer);
    auto* slab = create_with_tail<Slab>(loop, tail_bytes);
    auto* memory = static_cast<uint8_t*>(slab != nullptr ? env->ops->alloc(env, bytes, OS_MEMORY_IO) : nullptr);
    rp_status status = RP_E_NO_MEMORY;
    if (memory != nullptr)
        status = device_.mappings.map(memory, bytes, RP_MEM_SOURCE | RP_MEM_SINK, slab->mem);
    if (status != RP_OK) {
        if (memory != nullptr)
            env->ops->free(env, memory, bytes, OS_MEMORY_IO);
        destroy_with_tail(loop, slab, tail_bytes);
        return status;
    }
    slab->device = &device_;
    slab->size_class = size_class;
    for (PooledBuffer& buffer : buffers_of(*slab)) {
        new (&buffer) PooledBuffer{{slab->mem, memory, bytes_of(size_class)}, {}, slab};
        free_[size_class].push_back(buffer);
        memory += buffer.bytes;
    }
    make_idle(*slab);
    return RP_OK;
}

void BufferPool::free_slab(Slab& slab)
{
    rp_loop* loop = device_.loop;
    rp_mem* mem = slab.mem;
    void* memory = mem->addr;
    const size_t bytes = mem->bytes;
    erase(idle_, slab);
    idle_bytes_ -= bytes;
    for (PooledBuffer& buffer : buffers_of(slab))
        erase(free_[slab.size_class], buffer);
    destroy_with_tail(loop, &slab, buffers_of(slab).size_bytes());
    release(mem); // may free this pool
    loop->env->ops->free(loop->env, memory, bytes, OS_MEMORY_IO);
}

} // namespace rp

rp_status rp_buffer_get(rp_device* device, size_t bytes, const rp_buffer** buffer)
{
    if (device == nullptr || buffer == nullptr)
        return RP_E_INVALID;
    RP_TRY(rp::check_context(device->loop));
    return device->buffers.get(bytes, *buffer);
}

RP_SIDE_PATH void rp_buffer_put(const rp_buffer* buffer)
{
    if (buffer == nullptr)
        return;
    auto& pooled = *static_cast<rp::PooledBuffer*>(const_cast<rp_buffer*>(buffer));
    rp_device& device = *pooled.slab->device;
    if (rp::check_context(device.loop) != RP_OK)
        return;
    if (pooled.is_linked())
        return rp_loop_report(device.loop, "refused rp_buffer_put of a buffer that is already back in its pool",
                              nullptr);
    device.buffers.put(pooled);
}
