// SPDX-License-Identifier: MIT OR GPL-2.0-only
// iWARP's bytes as a test writes and reads them. It shares no code or constant with soft/iwarp/.
#pragma once

#include "rdmaport/base.h"

#include <cstdint>
#include <string_view>
#include <vector>

namespace script {

using Data = std::vector<uint8_t>;

Data operator+(Data left, const Data& right);
Data text(std::string_view letters);
Data big_endian(uint64_t value, int bytes);
Data slice(const Data& data, size_t offset, size_t count);
uint64_t number_at(const Data& data, size_t offset, int bytes);
// One bit at a time.
uint32_t crc32c(const Data& data);

enum MpaFlag : uint8_t { markers = 0x80, crc = 0x40, rejected = 0x20, enhanced = 0x10 };
// In the word that holds IRD, then ORD.
enum Rtr : uint32_t { peer_to_peer = 0x80000000, send_rtr = 0x40000000, write_rtr = 0x8000, read_rtr = 0x4000 };

Data mpa_request(uint8_t flags, uint8_t revision, const Data& private_data);
Data mpa_reply(uint8_t flags, uint8_t revision, const Data& private_data);
Data depths(uint32_t ird, uint32_t ord, uint32_t rtr = 0);

enum Opcode : uint8_t {
    rdma_write,
    read_request,
    read_response,
    plain_send,
    send_invalidate,
    send_solicited,
    send_both,
    terminate
};

struct Segment {
    uint8_t opcode = plain_send;
    bool tagged = false;
    bool last = true;
    uint8_t ddp_version = 1;
    uint8_t rdmap_version = 1;
    uint32_t key = 0;
    uint64_t addr = 0;
    uint32_t queue = 0;
    uint32_t msn = 0;
    uint32_t offset = 0;
    Data payload;

    bool operator==(const Segment&) const = default;
    Data ulpdu() const;
    Data fpdu(bool with_crc = true) const;
};

Data frame(const Data& ulpdu, bool with_crc = true);
Segment send_of(uint32_t msn, const Data& payload, uint32_t offset = 0, bool last = true);
Segment write_of(uint32_t key, uint64_t addr, const Data& payload, bool last = true);
Segment response_of(uint32_t key, uint64_t addr, const Data& payload, bool last = true);
// Its response goes to sink_key at sink_addr.
Segment read_of(uint32_t msn, uint32_t key, uint64_t addr, uint32_t bytes);
constexpr uint32_t sink_key = 0x51515151;
constexpr uint64_t sink_addr = 0x1122334455660000;
Segment terminate_of(uint16_t code, const Data& quoted = {});

// Fails the test unless `data` is whole FPDUs with zero pads and the right CRC field.
std::vector<Segment> parse(const Data& data, bool with_crc = true);
// The same for a stream with markers and CRC, from its start.
std::vector<Segment> parse_marked(const Data& data);
Data payload_of(const std::vector<Segment>& segments);
// Fails the test unless `segment` is a well-formed Terminate.
uint16_t terminate_code(const Segment& segment);

struct Window {
    uint32_t key;
    uint64_t addr;
};

// What a peer must not send to a responder with CRC on, a Read depth of 2, one receive and these two exposures.
constexpr uint32_t target_bytes = 100;
struct Offence {
    const char* name;
    Data bytes;
    uint16_t code;
    rp_status status;
};
std::vector<Offence> offences(Window writable, Window readable);

} // namespace script
