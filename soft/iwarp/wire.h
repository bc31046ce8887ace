// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An FPDU: length, control, the rest of the DDP header, payload, a pad to four bytes, and the CRC (zero when off).
#pragma once

#include "core/util/objects.h"
#include "os/provider.h"

#include <algorithm>
#include <boost/endian/conversion.hpp>

namespace rp::iwarp {

using boost::endian::load_big_u16;
using boost::endian::load_big_u32;
using boost::endian::load_big_u64;
using boost::endian::load_little_u32;
using boost::endian::store_big_u16;
using boost::endian::store_big_u32;
using boost::endian::store_big_u64;
using boost::endian::store_little_u32;

enum class Opcode : uint8_t {
    write,
    read_request,
    read_response,
    send,
    send_invalidate,
    send_solicited,
    send_solicited_invalidate,
    terminate,
    atomic_request = 10, // RFC 7306, whose immediate data we do not have
    atomic_response,
};

constexpr bool is_tagged(Opcode opcode)
{
    return opcode == Opcode::write || opcode == Opcode::read_response;
}

constexpr bool is_atomic(Opcode opcode)
{
    return opcode == Opcode::atomic_request || opcode == Opcode::atomic_response;
}

constexpr bool invalidates(Opcode opcode)
{
    return opcode == Opcode::send_invalidate || opcode == Opcode::send_solicited_invalidate;
}

constexpr bool solicits(Opcode opcode)
{
    return opcode == Opcode::send_solicited || opcode == Opcode::send_solicited_invalidate;
}

constexpr uint16_t control_tagged = 0x8000, control_last = 0x4000, control_opcode = 0x000f;
constexpr uint16_t control_ddp_mask = 0x0300, control_ddp_v1 = 0x0100;
constexpr uint16_t control_rdmap_mask = 0x00c0, control_rdmap_v1 = 0x0040;

constexpr uint32_t send_queue = 0, read_queue = 1, terminate_queue = 2, atomic_response_queue = 3;

// Offsets in a header, counted from the length field.
constexpr uint32_t at_control = 2, at_key = 4, at_tagged_addr = 8, at_queue = 8, at_msn = 12, at_offset = 16;
// Offsets in the body of a Read Request.
constexpr uint32_t at_sink_key = 0, at_sink_addr = 4, at_read_bytes = 12, at_source_key = 16, at_source_addr = 20;

constexpr uint32_t length_bytes = 2, tagged_header_bytes = 16, untagged_header_bytes = 20, read_body_bytes = 28;
constexpr uint32_t crc_bytes = 4, max_fpdu_bytes = 65536;
// For a peer that asks, a marker stands at every multiple of this in the stream, and points back to its FPDU's header.
constexpr uint32_t marker_interval = 512, marker_bytes = 4;

// Every header is a multiple of four bytes, so the payload alone decides.
constexpr uint32_t pad_after(uint32_t payload_bytes)
{
    return (0 - payload_bytes) & 3;
}

// The control field of a message's last FPDU.
constexpr uint16_t final_control(Opcode opcode)
{
    return control_last | control_ddp_v1 | control_rdmap_v1 | static_cast<uint16_t>(opcode);
}

// The engine's own segments have no mapping.
inline bool is_list(const rp_segment& segment)
{
    return segment.mem != nullptr && os_mem_of(&segment)->fragments != nullptr;
}

template <class Visit>
void each_fragment(const rp_segment& list, uint32_t offset, uint32_t count, Visit& visit)
{
    size_t skipped = 0;
    const os_fragment* fragment = os_fragment_at(os_mem_of(&list), static_cast<uint8_t*>(list.addr) + offset, &skipped);
    for (; count != 0; ++fragment, skipped = 0) {
        const auto bytes = static_cast<uint32_t>(std::min<size_t>(count, fragment->bytes - skipped));
        visit(fragment->addr + skipped, bytes);
        count -= bytes;
    }
}

// Calls `visit(addr, bytes)` for each contiguous part of a range that lies within `segments`.
template <class Visit>
void each_piece(const rp_segment* segments, uint32_t offset, uint32_t count, Visit visit)
{
    for (const rp_segment* segment = segments; count != 0; ++segment) {
        if (offset >= segment->bytes) {
            offset -= segment->bytes;
            continue;
        }
        const uint32_t bytes = std::min(count, segment->bytes - offset);
        if (is_list(*segment))
            each_fragment(*segment, offset, bytes, visit);
        else
            visit(static_cast<uint8_t*>(segment->addr) + offset, bytes);
        offset = 0;
        count -= bytes;
    }
}

inline void copy_from(const rp_segment* segments, uint32_t offset, uint32_t count, uint8_t* to)
{
    each_piece(segments, offset, count, [&](const uint8_t* addr, uint32_t bytes) {
        copy_bytes(to, addr, bytes);
        to += bytes;
    });
}

inline uint64_t total_bytes(const rp_wr& wr)
{
    uint64_t bytes = 0;
    for (uint32_t index = 0; index < wr.segment_count; ++index)
        bytes += wr.segments[index].bytes;
    return bytes;
}

} // namespace rp::iwarp
