// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdsv3/wire.h"

#include "core/util/assert.h"
#include "rdmaport/rds.h"

#include <boost/endian/conversion.hpp>

namespace rp::rds {

using namespace boost::endian;

namespace {

enum HeaderOffset : size_t {
    at_sequence = 0,
    at_ack = 8,
    at_length = 16,
    at_source_port = 20,
    at_port = 22,
    at_flags = 24,
    at_credits = 25,
    at_checksum = 30,
    at_extensions = 32,
};

// An extension has no length byte, so its type must be known to step over it.
enum Extension : uint8_t { ext_end, ext_version, ext_used_key, ext_cookie, ext_paths = 5, ext_generation };

constexpr size_t extension_bytes(uint8_t type)
{
    switch (type) {
    case ext_paths:
        return 2;
    case ext_version:
    case ext_used_key:
    case ext_generation:
        return 4;
    case ext_cookie:
        return 8;
    default:
        return 0;
    }
}

// The Internet checksum, which comes out right in either byte order. Zero over a header with a good sum.
uint16_t checksum(const uint8_t* frame)
{
    uint64_t sum = 0;
    for (size_t at = 0; at < header_bytes; at += 4)
        sum += load_little_u32(frame + at);
    for (int fold = 0; fold < 3; ++fold) // twelve words sum to at most 36 bits
        sum = (sum & 0xffff) + (sum >> 16);
    return static_cast<uint16_t>(~sum);
}

void decode_extensions(const uint8_t* at, const uint8_t* end, Header& header)
{
    while (at != end) {
        const uint8_t type = *at++;
        const size_t bytes = extension_bytes(type);
        if (bytes == 0 || bytes > static_cast<size_t>(end - at))
            return;
        if (type == ext_used_key)
            header.used_key = load_big_u32(at);
        else if (type == ext_cookie)
            header.cookie = make_cookie(load_big_u32(at), load_big_u32(at + 4));
        at += bytes;
    }
}

// These follow the two IP addresses.
enum HandshakeOffset : size_t {
    at_version = 0,
    at_minor_mask = 2,
    at_tos = 4,
    at_cm_port = 6,
    at_initial_credits = 16,
    illumos_end = 16,
    at_marker = 20,
    linux_end = 24,
};

constexpr uint32_t native_marker = 0x72706f31; // "rpo1"
constexpr uint16_t minor_mask = 0x0003;

constexpr size_t ip_bytes(uint16_t family)
{
    return family == RP_IPV6 ? 16 : 4;
}

constexpr uint16_t standard_cm_port(uint16_t family)
{
    return family == RP_IPV6 ? RP_RDS_CM_PORT_IPV6 : RP_RDS_CM_PORT;
}

// Zero if there is none in common. Version 3.0 put the header after the data.
uint16_t choose_version(uint16_t offered, uint16_t offered_minors)
{
    const uint16_t major = offered & 0xff00;
    const uint16_t common = offered_minors & minor_mask;
    if (offered == offered_version || (major == 0x0300 && (common & 2) != 0))
        return offered_version;
    if (major == 0x0400 && common != 0)
        return (common & 2) != 0 ? 0x0401 : 0x0400;
    return 0;
}

rp_status decode_handshake(ConstBytes data, uint16_t family, Handshake& handshake)
{
    if (data.size() < 2 * ip_bytes(family) + illumos_end)
        return RP_E_VERSION;
    const ConstBytes fields = data.subspan(2 * ip_bytes(family));
    handshake = {
        .version = load_big_u16(&fields[at_version]), .tos = fields[at_tos], .cm_port = standard_cm_port(family)};
    handshake.is_native = fields.size() >= linux_end && load_big_u32(&fields[at_marker]) == native_marker;
    if (!handshake.is_native)
        return RP_OK;
    if (const uint16_t port = load_big_u16(&fields[at_cm_port]); port != 0)
        handshake.cm_port = port;
    handshake.credits = load_big_u32(&fields[at_initial_credits]);
    return handshake.credits == 0 || handshake.credits >= RP_RDS_MIN_WINDOW ? RP_OK : RP_E_PROTOCOL;
}

} // namespace

void encode_header(const Header& header, uint8_t* frame)
{
    zero_bytes(frame + at_flags, header_bytes - at_flags);
    store_big_u64(frame + at_sequence, header.sequence);
    store_big_u64(frame + at_ack, header.ack);
    store_big_u32(frame + at_length, header.length);
    // In whole words, as the checksum reads them back: a CPU stalls on a word that was just stored in parts.
    store_big_u32(frame + at_source_port, uint32_t{header.source_port} << 16 | header.port);
    store_big_u32(frame + at_flags, uint32_t{header.flags} << 24 | uint32_t{header.credits} << 16);

    uint8_t* extension = frame + at_extensions;
    if (header.used_key != 0) {
        *extension = ext_used_key;
        store_big_u32(extension + 1, header.used_key);
        extension += 1 + extension_bytes(ext_used_key);
    }
    if (header.cookie != 0) {
        *extension = ext_cookie;
        store_big_u32(extension + 1, key_of(header.cookie));
        store_big_u32(extension + 5, offset_of(header.cookie));
    }
    store_little_u16(frame + at_checksum, checksum(frame));
}

bool decode_header(const uint8_t* frame, Header& header)
{
    if (load_little_u16(frame + at_checksum) != 0 && checksum(frame) != 0)
        return false;
    header = {.sequence = load_big_u64(frame + at_sequence),
              .ack = load_big_u64(frame + at_ack),
              .length = load_big_u32(frame + at_length),
              .source_port = load_big_u16(frame + at_source_port),
              .port = load_big_u16(frame + at_port),
              .flags = frame[at_flags],
              .credits = frame[at_credits]};
    decode_extensions(frame + at_extensions, frame + header_bytes, header);
    return true;
}

ConstBytes encode_handshake(const Handshake& handshake, const rp_addr& from, const rp_addr& to, HandshakeBuffer& buffer)
{
    const size_t ip = ip_bytes(to.family);
    buffer = {};
    copy_bytes(buffer.data(), from.ip, ip);
    copy_bytes(buffer.data() + ip, to.ip, ip);
    uint8_t* fields = buffer.data() + 2 * ip;
    store_big_u16(fields + at_version, handshake.version);
    store_big_u16(fields + at_minor_mask, minor_mask);
    fields[at_tos] = handshake.tos;
    store_big_u16(fields + at_cm_port, handshake.cm_port != standard_cm_port(to.family) ? handshake.cm_port : 0);
    store_big_u32(fields + at_initial_credits, handshake.credits);
    store_big_u32(fields + at_marker, native_marker);
    return {buffer.data(), 2 * ip + linux_end};
}

rp_status decode_request(ConstBytes data, const rp_addr& from, const rp_addr& to, Handshake& handshake)
{
    RP_TRY(decode_handshake(data, from.family, handshake));
    const size_t ip = ip_bytes(from.family);
    handshake.version = choose_version(handshake.version, load_big_u16(&data[2 * ip + at_minor_mask]));
    if (handshake.version == 0)
        return RP_E_VERSION;
    const bool is_honest = __builtin_memcmp(&data[0], from.ip, ip) == 0 && __builtin_memcmp(&data[ip], to.ip, ip) == 0;
    return is_honest ? RP_OK : RP_E_BAD_ADDRESS;
}

rp_status decode_reply(ConstBytes data, uint16_t family, Handshake& handshake)
{
    RP_TRY(decode_handshake(data, family, handshake));
    const bool is_known =
        handshake.version == offered_version || handshake.version == 0x0400 || handshake.version == 0x0401;
    return is_known ? RP_OK : RP_E_VERSION;
}

} // namespace rp::rds
