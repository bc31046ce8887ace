// SPDX-License-Identifier: MIT OR GPL-2.0-only
// MPA's request and reply (RFC 5044 section 7.1), with the Read depths and ready-to-receive choice of RFC 6581.
#include "core/memory.h"
#include "iwarp/engine.h"

#include <algorithm>
#include <bit>
#include <boost/endian/conversion.hpp>

namespace {

using boost::endian::load_big_u16;
using boost::endian::store_big_u16;

constexpr size_t key_bytes = 16, header_bytes = 20, enhanced_bytes = 4;
constexpr uint8_t flag_markers = 0x80, flag_crc = 0x40, flag_rejected = 0x20, flag_enhanced = 0x10;
// The top bits of the IRD word, then of the ORD word.
constexpr uint16_t ird_peer_to_peer = 0x8000, ird_send = 0x4000, ord_write = 0x8000, ord_read = 0x4000;
constexpr uint16_t depth_mask = 0x3fff;

const char* key_of(bool is_reply)
{
    return is_reply ? "MPA ID Rep Frame" : "MPA ID Req Frame";
}

constexpr uint16_t bit_if(bool condition, uint16_t bit)
{
    return condition ? bit : 0;
}

uint32_t limit_depth(uint32_t depth)
{
    return std::min<uint32_t>(depth, IWARP_MAX_READ_DEPTH);
}

void encode_enhanced(const iwarp_mpa& mpa, const os_hello& hello, uint8_t* at)
{
    store_big_u16(at, limit_depth(hello.responder_resources) | bit_if(mpa.peer_to_peer, ird_peer_to_peer) |
                          bit_if(mpa.rtr & IWARP_RTR_SEND, ird_send));
    store_big_u16(at + 2, limit_depth(hello.initiator_depth) | bit_if(mpa.rtr & IWARP_RTR_WRITE, ord_write) |
                              bit_if(mpa.rtr & IWARP_RTR_READ, ord_read));
}

void decode_enhanced(const uint8_t* at, iwarp_mpa& mpa, os_hello& hello)
{
    const uint16_t ird = load_big_u16(at), ord = load_big_u16(at + 2);
    hello.responder_resources = limit_depth(ird & depth_mask);
    hello.initiator_depth = limit_depth(ord & depth_mask);
    mpa.peer_to_peer = (ird & ird_peer_to_peer) != 0;
    if (mpa.peer_to_peer) {
        mpa.rtr = bit_if(ird & ird_send, IWARP_RTR_SEND) | bit_if(ord & ord_write, IWARP_RTR_WRITE) |
                  bit_if(ord & ord_read, IWARP_RTR_READ);
    }
}

// A Write disturbs least: it takes neither a Read slot nor a message number.
uint8_t best_rtr(uint8_t offers)
{
    for (const uint8_t rtr : {IWARP_RTR_WRITE, IWARP_RTR_READ, IWARP_RTR_SEND}) {
        if ((offers & rtr) != 0)
            return rtr;
    }
    return IWARP_RTR_WRITE;
}

} // namespace

size_t iwarp_mpa_encode(const iwarp_mpa* mpa, const os_hello* hello, uint8_t frame[IWARP_MAX_HELLO_BYTES])
{
    const size_t prefix = mpa->enhanced ? enhanced_bytes : 0;
    const size_t data_bytes = std::min<size_t>(hello->private_data_bytes, OS_MAX_PRIVATE_DATA - prefix);
    rp::copy_bytes(frame, key_of(mpa->is_reply), key_bytes);
    frame[16] =
        bit_if(mpa->crc, flag_crc) | bit_if(mpa->rejected, flag_rejected) | bit_if(mpa->enhanced, flag_enhanced);
    frame[17] = mpa->revision;
    store_big_u16(frame + 18, prefix + data_bytes);
    if (mpa->enhanced)
        encode_enhanced(*mpa, *hello, frame + header_bytes);
    rp::copy_bytes(frame + header_bytes + prefix, hello->private_data, data_bytes);
    return header_bytes + prefix + data_bytes;
}

iwarp_fault iwarp_mpa_decode(const uint8_t* frame, size_t count, bool is_reply, size_t* wanted, iwarp_mpa* mpa,
                             os_hello* hello)
{
    if (__builtin_memcmp(frame, key_of(is_reply), std::min(count, key_bytes)) != 0)
        return {RP_E_NOT_IWARP, "it sent something other than MPA, so this may be a plain TCP service"};
    *wanted = header_bytes;
    if (count < *wanted)
        return {RP_E_AGAIN};
    const size_t length = load_big_u16(frame + 18);
    if (length > OS_MAX_PRIVATE_DATA)
        return {RP_E_PROTOCOL, "its MPA private data is longer than 512 bytes"};
    *wanted += length;
    if (count < *wanted)
        return {RP_E_AGAIN};

    const uint8_t flags = frame[16], revision = frame[17];
    *mpa = {.revision = std::clamp<uint8_t>(revision, 1, 2),
            .is_reply = is_reply,
            .enhanced = revision == 2 && (flags & flag_enhanced) != 0,
            .crc = (flags & flag_crc) != 0,
            .rejected = is_reply && (flags & flag_rejected) != 0};
    if (revision != mpa->revision)
        return {RP_E_VERSION, "its MPA revision is neither 1 nor 2"};
    const size_t prefix = mpa->enhanced ? enhanced_bytes : 0;
    if (length < prefix)
        return {RP_E_PROTOCOL, "its enhanced MPA frame has no Read depths"};
    hello->responder_resources = hello->initiator_depth = IWARP_MAX_READ_DEPTH;
    if (mpa->enhanced)
        decode_enhanced(frame + header_bytes, *mpa, *hello);
    hello->private_data_bytes = length - prefix;
    rp::copy_bytes(hello->private_data, frame + header_bytes + prefix, length - prefix);
    if ((flags & flag_markers) != 0 && !mpa->rejected)
        return {RP_E_UNSUPPORTED, "it requires MPA markers"};
    return {RP_OK};
}

iwarp_mpa iwarp_mpa_offer(const os_hello* ours, bool crc, bool passive_first)
{
    const uint8_t offers = IWARP_RTR_WRITE | bit_if(ours->initiator_depth != 0, IWARP_RTR_READ);
    return {.revision = 2,
            .rtr = passive_first ? offers : uint8_t{0},
            .enhanced = true,
            .peer_to_peer = passive_first,
            .crc = crc};
}

iwarp_mpa iwarp_mpa_answer(const iwarp_mpa* request, bool crc, bool rejected)
{
    return {.revision = request->revision,
            .rtr = request->peer_to_peer ? best_rtr(request->rtr) : uint8_t{0},
            .is_reply = true,
            .enhanced = request->enhanced,
            .peer_to_peer = request->peer_to_peer,
            .crc = crc || request->crc,
            .rejected = rejected};
}

iwarp_fault iwarp_mpa_check(const iwarp_mpa* request, const iwarp_mpa* reply)
{
    if (request->crc && !reply->crc)
        return {RP_E_PROTOCOL, "its MPA reply turns down the CRC that we require"};
    if (reply->peer_to_peer && (!std::has_single_bit(reply->rtr) || (reply->rtr & request->rtr) == 0))
        return {RP_E_PROTOCOL, "its MPA reply names a ready-to-receive message that we did not offer"};
    return {RP_OK};
}

iwarp_terms iwarp_mpa_terms(const iwarp_mpa* reply, bool is_responder, uint32_t inbound_reads)
{
    if (is_responder && reply->rtr == IWARP_RTR_READ)
        inbound_reads = std::max(inbound_reads, 1U);
    // Linux's siw rounds its depth up to a power of two, and uses all of it.
    return {.inbound_reads = inbound_reads != 0 ? std::bit_ceil(limit_depth(inbound_reads)) : 0,
            .rtr = reply->rtr,
            .is_responder = is_responder,
            .crc = reply->crc};
}
