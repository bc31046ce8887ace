// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the NFS binding needs to know of each version. It reads only as far as it must, and trusts none of it:
// a reader that has failed means "travel whole".
#pragma once

#include "core/util/xdr.h"
#include "rdmaport/nfs.h"

#include <algorithm>

namespace rp::nfs {

// What a call's arguments say about it and its reply.
struct Plan {
    uint32_t item_at = 0;          // just past the length word of the argument that may be placed; 0 if none
    uint64_t max_reply_bytes = 0;  // of the results, without their item
    uint32_t max_result_bytes = 0; // of that item
    bool is_repeatable = true;     // running it twice does no harm

    // Steps over an opaque argument that may be placed. A call has one item: its first.
    void take_item(XdrReader& in)
    {
        if (item_at == 0)
            item_at = static_cast<uint32_t>(in.position() + 4);
        in.opaque();
    }
};

// A link's text goes in a Reply chunk, since illumos's server ignores a Write chunk for READLINK.
constexpr uint32_t max_link_bytes = 8192;

// A server reads less than is asked when that is more than it can send.
inline uint32_t read_count(XdrReader& in)
{
    return std::min<uint32_t>(in.u32(), RP_RPC_MAX_MESSAGE_BYTES - (64 << 10));
}

// `in` is at the arguments.
void plan_v2(uint32_t procedure, XdrReader& in, Plan& plan);
void plan_v3(uint32_t procedure, XdrReader& in, Plan& plan);
void plan_v4(XdrReader& in, Plan& plan);

// `in` is at the results. True leaves it at the length word of the item.
bool find_result_v2(uint32_t procedure, XdrReader& in);
bool find_result_v3(uint32_t procedure, XdrReader& in);

// Walks a COMPOUND's results, from each READ or READLINK to the next.
class CompoundResults {
public:
    explicit CompoundResults(XdrReader& in);

    // True leaves the reader at the length word of an item, which the caller steps over before it asks again.
    bool find_next();

private:
    XdrReader& in_;
    uint32_t left_ = 0;
};

} // namespace rp::nfs
