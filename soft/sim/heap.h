// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The memory that the loops of one simulation have allocated.
#pragma once

#include "os/os.h"
#include "rdmaport/sim.h"

#include <map>
#include <memory>
#include <string>

namespace rp::sim {

struct Env;

struct Block {
    size_t bytes;
    os_memory kind;
    Env* env;
    uint64_t number; // of the allocation, from 1
    uint64_t made_ns;
    uint32_t mappings;
};

class Heap {
public:
    void* allocate(Env& env, size_t bytes, os_memory kind);
    void free(Env& env, void* addr, size_t bytes, os_memory kind);
    // Null for memory from elsewhere.
    Block* block_at(const void* addr);
    // Empty if the loop holds nothing but what it was made with.
    std::string describe_left(const Env& env) const;
    uint64_t allocations() const { return allocations_; }

private:
    std::map<uintptr_t, Block> blocks_; // its order must not show
    uint64_t allocations_ = 0;
};

} // namespace rp::sim
