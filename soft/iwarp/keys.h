// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One stream's exposed memory. A key means nothing on any other stream.
// Keys are a counter under a secret permutation, so one comes round again only after all 2^32 have been used.
#pragma once

#include "core/util/assert.h"
#include "core/util/containers.h"
#include "core/util/objects.h"
#include "soft/iwarp/engine.h"

namespace rp::iwarp {

// Lives in os_region.state.
struct Exposure : TreeHook<> {
    uint32_t key;
    uint32_t access;           // RP_WR_REMOTE_*
    bool valid;                // until the peer invalidates it. It keeps its key until revoked
    uint64_t base;             // the peer's address for the first byte
    const rp_segment* segment; // its region's
};

enum class Denial : uint8_t { none, key, access, wrap, bounds };

struct Grant {
    Denial denial;
    const Exposure* exposure;
    rp_segment memory;
};

class KeyTable : Pinned {
public:
    explicit KeyTable(uint64_t secret) : secret_{secret} {}

    // Not 0, and not in the table.
    uint32_t fresh_key();
    void expose(os_region& region);
    const Exposure& revoke(os_region& region);
    [[nodiscard]] bool invalidate(uint32_t key);
    Grant check(uint32_t key, uint64_t addr, uint32_t bytes, rp_wr_flag access) const;

private:
    uint64_t secret_;
    uint32_t issued_ = 0;
    Tree<Exposure, &Exposure::key> exposures_;
};

} // namespace rp::iwarp
