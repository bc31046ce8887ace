// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Echoes of plain Sends, which measure a provider with no protocol above it. The client's request to connect gives the
// size of its messages and how many it keeps in flight. After that, each Send comes back as a Send.
//
// Each end has twice that many slots, and uses them in rotation. It posts a receive when a Send of its own completes,
// which keeps that work out of the round trip. With at most `depth` Sends unfinished, the peer always finds a receive.
#pragma once

#include "core/util/xdr.h"
#include "echo/service.h"

namespace rp::echo {

struct SendShape {
    static constexpr uint32_t magic = 0x73656e64; // "send"
    static constexpr uint32_t wire_bytes = 12;

    // Its depth is 0 unless the request is a client's, and within the limits.
    static SendShape of(const rp_cm_event& request)
    {
        XdrReader in{{static_cast<const uint8_t*>(request.private_data), request.private_data_bytes}};
        const bool is_ours = in.u32() == magic;
        const SendShape shape{in.u32(), in.u32()};
        const bool is_valid =
            is_ours && in.ok() && shape.bytes <= ECHO_MAX_BYTES && shape.depth <= ECHO_MAX_TIMED_DEPTH;
        return is_valid ? shape : SendShape{};
    }

    void write(Bytes private_data) const
    {
        XdrWriter out{private_data};
        for (const uint32_t word : {magic, bytes, depth})
            out.u32(word);
    }

    uint32_t slots() const { return 2 * depth; }
    bool fits(const rp_device_info& device) const
    {
        return slots() <= device.max_queue_depth && bytes <= device.max_rdma_bytes;
    }
    rp_cm_params params() const { return {.size = sizeof(rp_cm_params), .send_depth = depth, .recv_depth = slots()}; }

    uint32_t bytes;
    uint32_t depth;
};

// An empty message has no segment.
inline void set_message(rp_wr& wr, rp_op op, const rp_segment& message)
{
    wr.op = op;
    wr.flags = 0;
    wr.segment_count = message.bytes != 0 ? 1 : 0;
    wr.segments[0] = message;
}

} // namespace rp::echo
