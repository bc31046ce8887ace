// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Memory and requests, for one test to wait on. Include it last.
#pragma once

#include <sys/mman.h>

#include "tests/verbs/ends.h"

namespace rp::test {

// Whole pages, mapped on the device of `end`.
struct Block {
    void* addr;
    uint32_t bytes;
    rp_mem* mem = nullptr;

    Block(const End& end, uint32_t size, uint32_t access = RP_MEM_SOURCE | RP_MEM_SINK)
        : addr{mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)}, bytes{size}
    {
        CHECK_OK(rp_mem_map(rp_cm_device(end.id), addr, bytes, access, &mem));
    }
    ~Block()
    {
        rp_mem_unmap(mem);
        munmap(addr, bytes);
    }
    Block(const Block&) = delete;

    rp_segment part(uint32_t offset, uint32_t count) const { return {mem, static_cast<char*>(addr) + offset, count}; }
    rp_segment all() const { return part(0, bytes); }
};

struct Request : rp_wr {
    bool is_done = false;

    explicit Request(rp_op chosen, const rp_segment& segment = {}, uint32_t chosen_flags = 0) : rp_wr{}
    {
        done = [](rp_wr* wr) { static_cast<Request*>(wr)->is_done = true; };
        op = chosen;
        flags = chosen_flags;
        segments[0] = segment;
        segment_count = segment.bytes != 0 ? 1 : 0;
    }

    Request& aim(const rp_wr& exposure)
    {
        remote_key = exposure.remote_key;
        remote_addr = exposure.remote_addr;
        return *this;
    }

    rp_status await(TestLoop& loop)
    {
        loop.run_until([&] { return is_done; });
        return status;
    }

    rp_status run(TestLoop& loop, const End& end)
    {
        CHECK_OK(rp_post(end.id, this));
        return await(loop);
    }
};

} // namespace rp::test
