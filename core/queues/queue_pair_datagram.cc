// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a datagram queue pair adds to each request: an address handle for a Send, room for the header for a receive.
#include "core/queues/device.h"
#include "core/queues/queue_pair.h"
#include "core/util/assert.h"

#include <algorithm>

namespace rp {

rp_status QueuePair::post_datagram(rp_wr& wr)
{
    if (state_ == State::finished)
        return RP_E_CLOSED;
    const rp_device_info& info = device().info;
    const bool is_receive = wr.op == RP_OP_RECEIVE;
    const bool is_send = wr.op == RP_OP_SEND && (wr.flags & RP_WR_INVALIDATE) == 0;
    if (!is_receive && !is_send)
        return refuse(device(), RP_E_INVALID, "a datagram id takes only receives, and Sends that invalidate no key");
    if (wr.destination == nullptr)
        return refuse(device(), RP_E_INVALID, "a datagram's request needs `destination`");
    if (wr.segment_count > RP_MAX_SEGMENTS)
        return refuse_segment_count(wr, device());
    uint64_t bytes = 0;
    for (const rp_segment& segment : std::span{wr.segments, wr.segment_count})
        bytes += segment.bytes;
    if (is_send && bytes > info.max_datagram_bytes)
        return refuse(device(), RP_E_TOO_BIG, "the datagram is longer than the device's max_datagram_bytes");
    if (is_send)
        return post_send(wr, RP_OP_SEND);

    // A datagram longer than its receive would stop the queue pair, and anyone may send one.
    if (bytes < info.max_datagram_bytes || wr.segment_count >= info.max_segments)
        return refuse(device(), RP_E_INVALID,
                      "a datagram's receive must hold max_datagram_bytes, in fewer than max_segments segments");
    RP_TRY(check_receive());
    const rp_buffer* header = nullptr;
    RP_TRY(rp_buffer_get(&device(), OS_DATAGRAM_HEADER_BYTES, &header));
    if (const rp_status status = post_receive(wr); status != RP_OK) {
        rp_buffer_put(header);
        return status;
    }
    header->mem->sync(header->addr, OS_DATAGRAM_HEADER_BYTES, RP_SYNC_FOR_DEVICE);
    Request::of(wr).header = header;
    *wr.destination = {};
    return RP_OK;
}

QueuePair::Readiness QueuePair::prepare_datagram(Request& request)
{
    const rp_status status = address_handles_.take(*request.wr().destination, request.address_handle);
    return status == RP_OK ? Readiness::go : wait_or_fail_alone(request, status);
}

void QueuePair::on_datagram_received(rp_wr& wr)
{
    const rp_buffer* header = Request::of(wr).header;
    header->mem->sync(header->addr, OS_DATAGRAM_HEADER_BYTES, RP_SYNC_FOR_CPU);
    if (wr.destination->is_global)
        read_route_header(static_cast<const uint8_t*>(header->addr), device().info.transport, *wr.destination);
    wr.destination->qkey = ep_.qkey;
    wr.bytes -= std::min<uint32_t>(wr.bytes, OS_DATAGRAM_HEADER_BYTES);
}

} // namespace rp
