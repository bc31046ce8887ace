// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/request.h"

#include <algorithm>

namespace rp {

void sync_for_device(Request& request)
{
    for (const rp_segment& segment : request.segments())
        segment.mem->sync(segment.addr, segment.bytes, RP_SYNC_FOR_DEVICE);
}

void sync_for_cpu(Request& request)
{
    const rp_wr& wr = request.wr();
    uint32_t written = wr.op == RP_OP_RECEIVE || wr.op == RP_OP_READ ? wr.bytes : 0;
    for (const rp_segment& segment : request.segments()) {
        const uint32_t part = std::min(written, segment.bytes);
        segment.mem->sync(segment.addr, part, RP_SYNC_FOR_CPU);
        written -= part;
    }
}

} // namespace rp
