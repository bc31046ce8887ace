// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The protocol of rdma-core's rping. One echo is two exchanges:
//   the client advertises its source; the server Reads it, and sends a go-ahead;
//   the client advertises its sink; the server Writes the bytes there, and sends a go-ahead.
// Every message is 16 bytes. What a go-ahead holds means nothing.
#pragma once

#include "core/util/callbacks.h"
#include "core/util/xdr.h"
#include "rdmaport/dial.h"

namespace rp::echo {

struct Advert {
    uint64_t addr;
    uint32_t key;
    uint32_t bytes;
};

constexpr rp_cm_params rping_params = {
    .size = sizeof(rp_cm_params),
    .responder_resources = 1,
    .initiator_depth = 1,
    .send_depth = 8,
    .recv_depth = 1,
};

// The one message in each direction that rping ever has in flight. On the loop.
class Mailbox : Pinned {
public:
    Mailbox(void (*done)(rp_wr*), void* context)
        : receive_{.done = done, .context = context, .op = RP_OP_RECEIVE, .segment_count = 1}, send_{.done = done,
                                                                                                     .context = context,
                                                                                                     .op = RP_OP_SEND,
                                                                                                     .segment_count = 1}
    {
    }

    ~Mailbox()
    {
        rp_buffer_put(in_);
        rp_buffer_put(out_);
    }

    // Two buffers, since a cache line must not be synced in both directions at once.
    [[nodiscard]] rp_status open(rp_device* device)
    {
        const rp_status status = rp_buffer_get(device, message_bytes, &in_);
        return status != RP_OK ? status : rp_buffer_get(device, message_bytes, &out_);
    }

    rp_wr& receive()
    {
        receive_.flags = 0;
        receive_.segments[0] = {in_->mem, in_->addr, message_bytes};
        return receive_;
    }

    rp_wr& send(const Advert& advert)
    {
        XdrWriter out{{static_cast<uint8_t*>(out_->addr), message_bytes}};
        out.u64(advert.addr);
        out.u32(advert.key);
        out.u32(advert.bytes);
        send_.segments[0] = {out_->mem, out_->addr, message_bytes};
        return send_;
    }

    bool received_whole() const { return receive_.bytes == message_bytes; }

    Advert received() const
    {
        XdrReader in{{static_cast<const uint8_t*>(in_->addr), message_bytes}};
        return {in.u64(), in.u32(), in.u32()};
    }

private:
    static constexpr uint32_t message_bytes = 16;

    const rp_buffer* in_ = nullptr;
    const rp_buffer* out_ = nullptr;
    rp_wr receive_;
    rp_wr send_;
};

} // namespace rp::echo
