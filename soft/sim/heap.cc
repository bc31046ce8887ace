// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/sim/heap.h"

#include "soft/sim/host.h"

#include <cinttypes>
#include <cstdlib>
#include <cstring>

namespace rp::sim {
namespace {

constexpr size_t io_alignment = 64;
// So that a use after free goes wrong without a sanitizer too. Objects are smaller than this; buffers need not pay.
constexpr size_t max_poisoned_bytes = 4096;

} // namespace

void* Heap::allocate(Env& env, size_t bytes, os_memory kind)
{
    void* addr =
        kind == OS_MEMORY_IO ? std::aligned_alloc(io_alignment, round_up(bytes, io_alignment)) : std::malloc(bytes);
    if (addr == nullptr)
        return nullptr;
    std::memset(addr, 0, bytes);
    blocks_[reinterpret_cast<uintptr_t>(addr)] = {bytes, kind, &env, ++allocations_, env.host.sim.now_ns(), 0};
    return addr;
}

void Heap::free(Env& env, void* addr, size_t bytes, os_memory kind)
{
    Host& host = env.host;
    const auto found = blocks_.find(reinterpret_cast<uintptr_t>(addr));
    if (found == blocks_.end()) {
        return host.sim.report(RP_SIM_BAD_FREE, host, nullptr,
                               print("%s frees %zu bytes that are not allocated", host.name.c_str(), bytes));
    }
    const Block& block = found->second;
    if (block.bytes != bytes || block.kind != kind) {
        host.sim.report(RP_SIM_BAD_FREE, host, nullptr,
                        print("%s frees a block of %zu bytes as %zu", host.name.c_str(), block.bytes, bytes));
    }
    if (block.mappings != 0) {
        for (const auto& owner : host.sim.hosts)
            owner->orphan_mappings(block);
    }
    std::memset(addr, 0xdb, std::min(block.bytes, max_poisoned_bytes));
    asm volatile("" : : "r"(addr) : "memory"); // or the compiler drops a store to what is freed next
    std::free(addr);
    blocks_.erase(found);
}

Block* Heap::block_at(const void* addr)
{
    const auto at = reinterpret_cast<uintptr_t>(addr);
    auto after = blocks_.upper_bound(at);
    if (after == blocks_.begin())
        return nullptr;
    auto& [start, block] = *--after;
    return at - start < block.bytes ? &block : nullptr;
}

std::string Heap::describe_left(const Env& env) const
{
    size_t count = 0;
    const Block* newest = nullptr;
    for (const auto& [start, block] : blocks_) {
        if (block.env != &env || block.number <= env.last_own_allocation)
            continue;
        ++count;
        if (newest == nullptr || block.number > newest->number)
            newest = &block;
    }
    if (newest == nullptr)
        return {};
    return print("%zu block%s, the newest of %zu bytes from %s s", count, count != 1 ? "s" : "", newest->bytes,
                 print_time(newest->made_ns).c_str());
}

} // namespace rp::sim
