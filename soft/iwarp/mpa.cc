// SPDX-License-Identifier: MIT OR GPL-2.0-only
// MPA's request and reply (RFC 5044 section 7.1), with the Read depths and ready-to-receive choice of RFC 6581.
#include "core/util/objects.h"
#include "soft/iwarp/engine.h"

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
// As a depth: the applications agree on it by other means.
constexpr uint16_t not_negotiated = 0x3fff;

const char* key_of(bool is_reply)
{
    return is_reply ? "MPA ID Rep Frame" : "MPA ID Req Frame";
}

constexpr uint16_t bit_if(bool condition, uint16_t bit)
{
    return condition ? bit : 0;
}

uint16_t limit_depth(uint32_t depth)
{
    return std::min<uint32_t>(depth, IWARP_MAX_READ_DEPTH);
}

void encode_enhanced(const iwarp_mpa& mpa, uint8_t* at)
{
    store_big_u16(at,
                  mpa.ird | bit_if(mpa.peer_to_peer, ird_peer_to_peer) | bit_if(mpa.rtr & IWARP_RTR_SEND, ird_send));
    store_big_u16(at + 2,
                  mpa.ord | bit_if(mpa.rtr & IWARP_RTR_WRITE, ord_write) | bit_if(mpa.rtr & IWARP_RTR_READ, ord_read));
}

void decode_enhanced(const uint8_t* at, iwarp_mpa& mpa)
{
    const uint16_t ird = load_big_u16(at), ord = load_big_u16(at + 2);
    mpa.ird = ird & depth_mask;
    mpa.ord = ord & depth_mask;
    mpa.peer_to_peer = (ird & ird_peer_to_peer) != 0;
    if (mpa.peer_to_peer) {
        mpa.rtr = bit_if(ird & ird_send, IWARP_RTR_SEND) | bit_if(ord & ord_write, IWARP_RTR_WRITE) |
                  bit_if(ord & ord_read, IWARP_RTR_READ);
    }
}

// A Write disturbs least: it takes neither a Read slot nor a message number. 0 if there is no choice.
uint8_t best_rtr(uint8_t choices)
{
    for (const uint8_t rtr : {IWARP_RTR_WRITE, IWARP_RTR_READ, IWARP_RTR_SEND}) {
        if ((choices & rtr) != 0)
            return rtr;
    }
    return 0;
}

// Linux's siw rounds its depth up to a power of two, and uses all of it.
uint32_t slots_for(uint32_t depth)
{
    return depth != 0 ? std::bit_ceil<uint32_t>(limit_depth(depth)) : 0;
}

} // namespace

size_t iwarp_mpa_encode(const iwarp_mpa* mpa, const os_hello* param, uint8_t frame[IWARP_MAX_STARTUP_BYTES])
{
    const size_t prefix = mpa->enhanced ? enhanced_bytes : 0;
    const size_t data_bytes = std::min<size_t>(param->private_data_bytes, OS_MAX_PRIVATE_DATA - prefix);
    rp::copy_bytes(frame, key_of(mpa->is_reply), key_bytes);
    frame[16] = bit_if(mpa->markers, flag_markers) | bit_if(mpa->crc, flag_crc) | bit_if(mpa->rejected, flag_rejected) |
                bit_if(mpa->enhanced, flag_enhanced);
    frame[17] = mpa->revision;
    store_big_u16(frame + 18, prefix + data_bytes);
    if (mpa->enhanced)
        encode_enhanced(*mpa, frame + header_bytes);
    rp::copy_bytes(frame + header_bytes + prefix, param->private_data, data_bytes);
    return header_bytes + prefix + data_bytes;
}

iwarp_fault iwarp_mpa_decode(const uint8_t* frame, size_t count, bool is_reply, size_t* wanted, iwarp_mpa* mpa,
                             os_hello* param)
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
    *mpa = {.ird = not_negotiated,
            .ord = not_negotiated,
            .revision = std::clamp<uint8_t>(revision, 1, 2),
            .is_reply = is_reply,
            .enhanced = revision == 2 && (flags & flag_enhanced) != 0,
            .crc = (flags & flag_crc) != 0,
            .markers = (flags & flag_markers) != 0,
            .rejected = is_reply && (flags & flag_rejected) != 0};
    if (revision != mpa->revision)
        return {RP_E_VERSION, "its MPA revision is neither 1 nor 2"};
    if (mpa->rejected && length < enhanced_bytes)
        mpa->enhanced = false;
    const size_t prefix = mpa->enhanced ? enhanced_bytes : 0;
    if (length < prefix)
        return {RP_E_PROTOCOL, "its enhanced MPA frame has no Read depths"};
    if (mpa->enhanced)
        decode_enhanced(frame + header_bytes, *mpa);
    param->responder_resources = limit_depth(mpa->ird);
    param->initiator_depth = limit_depth(mpa->ord);
    param->private_data_bytes = length - prefix;
    rp::copy_bytes(param->private_data, frame + header_bytes + prefix, length - prefix);
    return {RP_OK};
}

// irdma refuses revision 2 without peer-to-peer. It also picks a Read if one is offered, which its application may not
// serve: Linux's NFS server serves none.
iwarp_mpa iwarp_mpa_offer(const os_hello* ours, bool crc, uint8_t revision)
{
    const bool enhanced = revision == 2;
    return {.ird = limit_depth(ours->responder_resources),
            .ord = limit_depth(ours->initiator_depth),
            .revision = revision,
            .rtr = static_cast<uint8_t>(bit_if(enhanced, IWARP_RTR_WRITE)),
            .enhanced = enhanced,
            .peer_to_peer = enhanced,
            .crc = crc};
}

iwarp_mpa iwarp_mpa_answer(const iwarp_mpa* request, const os_hello* ours, bool crc, bool rejected)
{
    const uint8_t rtr =
        request->peer_to_peer ? best_rtr(request->rtr != 0 ? request->rtr : uint8_t{IWARP_RTR_WRITE}) : 0;
    const uint16_t ird = limit_depth(std::max<uint32_t>(ours->responder_resources, rtr == IWARP_RTR_READ ? 1 : 0));
    return {.ird = request->ord == not_negotiated ? not_negotiated : ird,
            .ord = request->ird == not_negotiated ? not_negotiated : limit_depth(ours->initiator_depth),
            .revision = request->revision,
            .rtr = rtr,
            .is_reply = true,
            .enhanced = request->enhanced,
            .peer_to_peer = request->peer_to_peer,
            .crc = crc || request->crc,
            .rejected = rejected};
}

// Each end states only its own wish for a CRC. A depth that was not negotiated is served as far as we can.
iwarp_terms iwarp_mpa_terms(const iwarp_mpa* request, const iwarp_mpa* reply, bool is_responder)
{
    iwarp_terms terms{.is_responder = is_responder,
                      .crc = request->crc || reply->crc,
                      .markers = is_responder ? request->markers : reply->markers};
    if (is_responder) {
        terms.inbound_reads = slots_for(reply->ird);
        terms.rtr = reply->rtr;
        return terms;
    }

    // Any that the reply names will do, offered or not: cxgb4 always names a Read. Without peer-to-peer an empty Write
    // still lets the responder send.
    const uint8_t usable = reply->ird != 0 ? reply->rtr : reply->rtr & ~IWARP_RTR_READ;
    const uint8_t rtr = reply->peer_to_peer ? best_rtr(usable) : uint8_t{IWARP_RTR_WRITE};
    terms.inbound_reads = slots_for(std::max(request->ird, reply->ord));
    if (reply->ord > IWARP_MAX_READ_DEPTH && reply->ord != not_negotiated)
        terms.mismatch = IWARP_TOO_MANY_READS;
    else if (rtr == 0)
        terms.mismatch = IWARP_NO_RTR;
    else
        terms.rtr = rtr;
    return terms;
}
