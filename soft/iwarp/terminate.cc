// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/iwarp/terminate.h"

#include "soft/iwarp/wire.h"

namespace rp::iwarp {
namespace {

struct Meaning {
    Fault fault;
    rp_status detected; // at the end that sends the Terminate
    rp_status reported; // at the end that gets it
    const char* detail;
};

constexpr Meaning meanings[] = {
    {Fault::read_key, RP_E_BAD_KEY, RP_E_REMOTE_ACCESS, "a Read or atomic under an unknown or revoked key"},
    {Fault::read_bounds, RP_E_REMOTE_ACCESS, RP_E_REMOTE_ACCESS, "a Read or atomic outside the exposed memory"},
    {Fault::access, RP_E_REMOTE_ACCESS, RP_E_REMOTE_ACCESS, "a Read, Write or atomic that its key does not permit"},
    {Fault::read_wrap, RP_E_REMOTE_ACCESS, RP_E_REMOTE_ACCESS, "a Read or atomic whose address wraps around"},
    {Fault::cannot_invalidate, RP_E_BAD_KEY, RP_E_REMOTE_ACCESS, "a Send that invalidates an unknown or revoked key"},
    {Fault::rdmap_version, RP_E_VERSION, RP_E_REMOTE_FAULT, "an RDMAP version other than 1"},
    {Fault::opcode, RP_E_PROTOCOL, RP_E_REMOTE_FAULT,
     "an unknown or unexpected RDMAP opcode, such as an atomic without RP_CM_ATOMICS here"},
    {Fault::too_many_reads, RP_E_PROTOCOL, RP_E_REMOTE_FAULT,
     "more Reads at once than were agreed, or a misaligned atomic"},
    {Fault::malformed, RP_E_PROTOCOL, RP_E_REMOTE_FAULT, "an RDMAP message of the wrong size"},
    {Fault::tagged_key, RP_E_BAD_KEY, RP_E_REMOTE_ACCESS, "a Write or Read Response under an unknown or revoked key"},
    {Fault::tagged_bounds, RP_E_REMOTE_ACCESS, RP_E_REMOTE_ACCESS,
     "a Write or Read Response outside the exposed memory"},
    {Fault::tagged_wrap, RP_E_REMOTE_ACCESS, RP_E_REMOTE_ACCESS, "a Write whose address wraps around"},
    {Fault::tagged_version, RP_E_VERSION, RP_E_REMOTE_FAULT, "a DDP version other than 1"},
    {Fault::queue, RP_E_PROTOCOL, RP_E_REMOTE_FAULT, "a message on the wrong DDP queue"},
    {Fault::no_receive, RP_E_NO_RECEIVE, RP_E_NO_RECEIVE, "a Send that found no receive posted"},
    {Fault::msn, RP_E_PROTOCOL, RP_E_REMOTE_FAULT, "a message out of sequence"},
    {Fault::offset, RP_E_PROTOCOL, RP_E_REMOTE_FAULT, "a segment at the wrong offset in its message"},
    {Fault::too_long, RP_E_TOO_BIG, RP_E_REMOTE_FAULT, "a Send longer than the receive that it met"},
    {Fault::untagged_version, RP_E_VERSION, RP_E_REMOTE_FAULT, "a DDP version other than 1"},
    {Fault::crc, RP_E_CRC, RP_E_CRC, "an FPDU with a bad CRC"},
    {Fault::length, RP_E_PROTOCOL, RP_E_REMOTE_FAULT, "an FPDU shorter than its header"},
    {Fault::insufficient_ird, RP_E_PROTOCOL, RP_E_REMOTE_FAULT,
     "an MPA reply that wants more Reads in flight than the initiator can serve"},
    {Fault::no_matching_rtr, RP_E_PROTOCOL, RP_E_REMOTE_FAULT,
     "an MPA reply with no ready-to-receive message that the initiator can send"},
};

const Meaning* meaning_of(uint16_t code)
{
    for (const Meaning& meaning : meanings) {
        if (static_cast<uint16_t>(meaning.fault) == code)
            return &meaning;
    }
    return nullptr;
}

} // namespace

iwarp_fault explain_detected(Fault fault)
{
    const Meaning* meaning = meaning_of(static_cast<uint16_t>(fault));
    return {meaning->detected, meaning->detail};
}

iwarp_fault explain_reported(uint16_t code)
{
    const Meaning* meaning = meaning_of(code);
    // On little-endian hosts, Linux's siw swaps layer and type.
    if (meaning == nullptr)
        meaning = meaning_of((code & 0xf000) >> 4 | (code & 0x0f00) << 4 | (code & 0x00ff));
    if (meaning == nullptr)
        return {RP_E_REMOTE_FAULT, "a fault of its own, or one that we do not know"};
    return {meaning->reported, meaning->detail};
}

} // namespace rp::iwarp

bool iwarp_ends_in_terminate(const uint8_t tail[IWARP_MAX_TERMINATE_BYTES])
{
    using namespace rp::iwarp;
    for (uint32_t bytes = untagged_header_bytes + crc_bytes; bytes <= IWARP_MAX_TERMINATE_BYTES; bytes += 4) {
        const uint8_t* frame = tail + IWARP_MAX_TERMINATE_BYTES - bytes;
        const uint32_t covered = length_bytes + load_big_u16(frame);
        if (covered + pad_after(covered) + crc_bytes == bytes &&
            load_big_u16(frame + at_control) == final_control(Opcode::terminate) &&
            load_big_u32(frame + at_queue) == terminate_queue)
            return true;
    }
    return false;
}
