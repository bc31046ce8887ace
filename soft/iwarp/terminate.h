// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The faults that end a stream, and what each means at either end.
#pragma once

#include "soft/iwarp/engine.h"

namespace rp::iwarp {

// As in a Terminate: layer (4 bits), error type (4) and code (8).
enum class Fault : uint16_t {
    none = 0xffff,
    read_key = 0x0100,
    read_bounds = 0x0101,
    access = 0x0102,
    read_wrap = 0x0104,
    cannot_invalidate = 0x0109,
    rdmap_version = 0x0205,
    opcode = 0x0206,
    too_many_reads = 0x0207,
    misaligned = too_many_reads, // both are "catastrophic error, localized to the stream"
    malformed = 0x02ff,
    tagged_key = 0x1100,
    tagged_bounds = 0x1101,
    tagged_wrap = 0x1103,
    tagged_version = 0x1104,
    queue = 0x1201,
    no_receive = 0x1202,
    msn = 0x1203,
    offset = 0x1204,
    too_long = 0x1205,
    untagged_version = 0x1206,
    crc = 0x2002,
    length = 0x2003,
    insufficient_ird = 0x2006,
    no_matching_rtr = 0x2007,
};

// What follows the code: the offending segment's length, its DDP header, its Read Request.
constexpr uint16_t terminate_has_length = 0x8000, terminate_has_ddp = 0x4000, terminate_has_rdmap = 0x2000;

iwarp_fault explain_detected(Fault fault);
// Takes any code that a peer sends.
iwarp_fault explain_reported(uint16_t code);

} // namespace rp::iwarp
