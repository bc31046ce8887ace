// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The bytes of RDS over RDMA: the frame header, and the private data of the handshake.
#pragma once

#include "core/util/objects.h"

#include <array>

namespace rp::rds {

constexpr uint32_t header_bytes = 48;
constexpr uint32_t fragment_bytes = 4096;
constexpr uint32_t frame_bytes = header_bytes + fragment_bytes;
constexpr uint32_t max_grant = 255;
// Linux lets no socket have this port, so pings that only test the connection come from it.
constexpr uint16_t probe_port = 1;

constexpr uint8_t flag_congestion_map = 0x01;
constexpr uint8_t flag_ack_required = 0x02;
constexpr uint8_t flag_retransmitted = 0x04;

constexpr uint32_t flag_if(bool condition, uint32_t flag)
{
    return condition ? flag : 0;
}

struct Header {
    uint64_t sequence = 0;
    uint64_t ack = 0;
    uint32_t length = 0; // of the whole message
    uint16_t source_port = 0;
    uint16_t port = 0;
    uint8_t flags = 0;
    uint8_t credits = 0;
    uint32_t used_key = 0; // if not 0, the key of the RDMA operation that went before this message
    uint64_t cookie = 0;   // if not 0, a region that the sender offers
};

void encode_header(const Header& header, uint8_t* frame);
// False if the checksum is wrong.
[[nodiscard]] bool decode_header(const uint8_t* frame, Header& header);

constexpr uint64_t make_cookie(uint32_t key, uint32_t offset)
{
    return uint64_t{offset} << 32 | key;
}

constexpr uint32_t key_of(uint64_t cookie)
{
    return static_cast<uint32_t>(cookie);
}

constexpr uint32_t offset_of(uint64_t cookie)
{
    return static_cast<uint32_t>(cookie >> 32);
}

// The only version that both illumos and Linux take in a request. Frames are the same in 4.0 and 4.1.
constexpr uint16_t offered_version = 0x0301;

// What one side says in the handshake. Linux and illumos disagree about where credits go and send none, so only
// a peer that marks itself as native, that is as this implementation, can name a CM port or offer credits.
struct Handshake {
    uint16_t version = 0;
    uint8_t tos = 0;
    bool is_native = false;
    uint16_t cm_port = 0;
    uint32_t credits = 0;
};

using HandshakeBuffer = std::array<uint8_t, 56>;

ConstBytes encode_handshake(const Handshake& handshake, const rp_addr& from, const rp_addr& to,
                            HandshakeBuffer& buffer);
// `from` and `to` are the connection manager's, and the request must name the same. Picks the version to answer with.
[[nodiscard]] rp_status decode_request(ConstBytes data, const rp_addr& from, const rp_addr& to, Handshake& handshake);
[[nodiscard]] rp_status decode_reply(ConstBytes data, uint16_t family, Handshake& handshake);

} // namespace rp::rds
