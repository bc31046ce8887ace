// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/iwarp/script.h"

#include <CppUTest/TestHarness.h>

namespace script {

Data operator+(Data left, const Data& right)
{
    left.insert(left.end(), right.begin(), right.end());
    return left;
}

Data text(std::string_view letters)
{
    return {letters.begin(), letters.end()};
}

Data big_endian(uint64_t value, int bytes)
{
    Data data;
    while (bytes-- > 0)
        data.push_back(static_cast<uint8_t>(value >> (8 * bytes)));
    return data;
}

Data slice(const Data& data, size_t offset, size_t count)
{
    CHECK_TEXT(offset + count <= data.size(), "the data ends early");
    return {data.data() + offset, data.data() + offset + count};
}

uint64_t number_at(const Data& data, size_t offset, int bytes)
{
    uint64_t value = 0;
    for (const uint8_t byte : slice(data, offset, bytes))
        value = value << 8 | byte;
    return value;
}

uint32_t crc32c(const Data& data)
{
    uint32_t state = 0xffffffff;
    for (const uint8_t byte : data) {
        state ^= byte;
        for (int bit = 0; bit < 8; ++bit)
            state = (state >> 1) ^ ((state & 1) * 0x82f63b78);
    }
    return ~state;
}

Data mpa_request(uint8_t flags, uint8_t revision, const Data& private_data)
{
    return text("MPA ID Req Frame") + Data{flags, revision} + big_endian(private_data.size(), 2) + private_data;
}

Data mpa_reply(uint8_t flags, uint8_t revision, const Data& private_data)
{
    return text("MPA ID Rep Frame") + Data{flags, revision} + big_endian(private_data.size(), 2) + private_data;
}

Data depths(uint32_t ird, uint32_t ord, uint32_t rtr)
{
    return big_endian(ird << 16 | ord | rtr, 4);
}

Data Segment::ulpdu() const
{
    const Data control{static_cast<uint8_t>(tagged << 7 | last << 6 | ddp_version),
                       static_cast<uint8_t>(rdmap_version << 6 | opcode)};
    const Data rest = tagged ? big_endian(addr, 8) : big_endian(queue, 4) + big_endian(msn, 4) + big_endian(offset, 4);
    return control + big_endian(key, 4) + rest + payload;
}

Data Segment::fpdu(bool with_crc) const
{
    return frame(ulpdu(), with_crc);
}

Data frame(const Data& ulpdu, bool with_crc)
{
    Data data = big_endian(ulpdu.size(), 2) + ulpdu;
    data.resize((data.size() + 3) / 4 * 4);
    const Data sum = big_endian(with_crc ? crc32c(data) : 0, 4);
    return data + Data(sum.rbegin(), sum.rend());
}

Segment send_of(uint32_t msn, const Data& payload, uint32_t offset, bool last)
{
    return {.last = last, .msn = msn, .offset = offset, .payload = payload};
}

Segment write_of(uint32_t key, uint64_t addr, const Data& payload, bool last)
{
    return {.opcode = rdma_write, .tagged = true, .last = last, .key = key, .addr = addr, .payload = payload};
}

Segment response_of(uint32_t key, uint64_t addr, const Data& payload, bool last)
{
    return {.opcode = read_response, .tagged = true, .last = last, .key = key, .addr = addr, .payload = payload};
}

Segment read_of(uint32_t msn, uint32_t key, uint64_t addr, uint32_t bytes)
{
    const Data sink = big_endian(sink_key, 4) + big_endian(sink_addr, 8);
    const Data source = big_endian(key, 4) + big_endian(addr, 8);
    return {.opcode = read_request, .queue = 1, .msn = msn, .payload = sink + big_endian(bytes, 4) + source};
}

Segment terminate_of(uint16_t code, const Data& quoted)
{
    const Data word = big_endian(code, 2) + big_endian(quoted.empty() ? 0 : 0xe000, 2);
    return {.opcode = terminate, .queue = 2, .msn = 1, .payload = word + quoted};
}

std::vector<Segment> parse(const Data& data, bool with_crc)
{
    std::vector<Segment> segments;
    for (size_t at = 0; at < data.size();) {
        const Data ulpdu = slice(data, at + 2, number_at(data, at, 2));
        Segment segment{.opcode = static_cast<uint8_t>(ulpdu.at(1) & 15),
                        .tagged = (ulpdu.at(0) & 0x80) != 0,
                        .last = (ulpdu.at(0) & 0x40) != 0,
                        .key = static_cast<uint32_t>(number_at(ulpdu, 2, 4))};
        if (segment.tagged) {
            segment.addr = number_at(ulpdu, 6, 8);
        } else {
            segment.queue = number_at(ulpdu, 6, 4);
            segment.msn = number_at(ulpdu, 10, 4);
            segment.offset = number_at(ulpdu, 14, 4);
        }
        segment.payload.assign(ulpdu.begin() + (segment.tagged ? 14 : 18), ulpdu.end());
        const Data expected = segment.fpdu(with_crc);
        CHECK_TEXT(expected == slice(data, at, expected.size()), "bad version, reserved bits, pad or CRC");
        at += expected.size();
        segments.push_back(segment);
    }
    return segments;
}

std::vector<Segment> parse_marked(const Data& data)
{
    std::vector<Segment> segments;
    for (size_t at = 0; at < data.size(); at += 4) {
        const size_t start = at, header = start % 512 == 0 ? start + 4 : start;
        const size_t wanted = (2 + number_at(data, header, 2) + 3) / 4 * 4;
        Data unmarked;
        for (; unmarked.size() < wanted || at % 512 == 0; at += 4) {
            if (at % 512 == 0)
                CHECK_EQUAL(at == start ? 0 : at - header, number_at(data, at, 4));
            else
                unmarked = std::move(unmarked) + slice(data, at, 4);
        }
        CHECK_EQUAL(__builtin_bswap32(crc32c(slice(data, start, at - start))), number_at(data, at, 4));
        segments.push_back(parse(unmarked + Data(4), false).at(0));
    }
    return segments;
}

Data payload_of(const std::vector<Segment>& segments)
{
    Data data;
    for (const Segment& segment : segments)
        data.insert(data.end(), segment.payload.begin(), segment.payload.end());
    return data;
}

uint16_t terminate_code(const Segment& segment)
{
    CHECK(segment == (Segment{.opcode = terminate, .queue = 2, .msn = 1, .payload = segment.payload}));
    const uint64_t flags = number_at(segment.payload, 2, 2);
    size_t bytes = 4;
    if ((flags & 0x4000) != 0)
        bytes += (number_at(segment.payload, 6, 1) & 0x80) != 0 ? 2 + 14 : 2 + 18;
    CHECK_EQUAL(bytes + ((flags & 0x2000) != 0 ? 28 : 0), segment.payload.size());
    return number_at(segment.payload, 0, 2);
}

namespace {

template <class Field, class Value>
Data with(const Segment& original, Field Segment::*field, Value value)
{
    Segment segment = original;
    segment.*field = value;
    return segment.fpdu();
}

Data spoiled(Data data)
{
    data.back() ^= 1;
    return data;
}

} // namespace

std::vector<Offence> offences(Window writable, Window readable)
{
    const Data word = text("word");
    const Segment send = send_of(1, word), write = write_of(writable.key, writable.addr, word);
    const Segment read = read_of(1, readable.key, readable.addr, 4);
    const uint32_t unknown = (writable.key ^ readable.key); // equal to neither, and not 0
    const uint64_t too_far = target_bytes - 3;
    return {
        {"bad CRC on a Send", spoiled(send.fpdu()), 0x2002, RP_E_CRC},
        {"bad CRC on a Read", spoiled(read.fpdu()), 0x2002, RP_E_CRC},
        {"bad CRC on a Terminate", spoiled(terminate_of(0x1202).fpdu()), 0x2002, RP_E_CRC},
        {"no CRC", send.fpdu(false), 0x2002, RP_E_CRC},
        {"empty ULPDU", frame({}), 0x2003, RP_E_PROTOCOL},
        {"short untagged header", frame(slice(send.ulpdu(), 0, 17)), 0x2003, RP_E_PROTOCOL},
        {"short tagged header", frame(slice(write.ulpdu(), 0, 13)), 0x2003, RP_E_PROTOCOL},
        {"untagged DDP version", with(send, &Segment::ddp_version, 2), 0x1206, RP_E_VERSION},
        {"tagged DDP version", with(write, &Segment::ddp_version, 0), 0x1104, RP_E_VERSION},
        {"RDMAP version", with(send, &Segment::rdmap_version, 2), 0x0205, RP_E_VERSION},
        {"unknown opcode", with(send, &Segment::opcode, 8), 0x0206, RP_E_PROTOCOL},
        {"tagged Send", with(write, &Segment::opcode, plain_send), 0x0206, RP_E_PROTOCOL},
        {"untagged Write", with(send, &Segment::opcode, rdma_write), 0x0206, RP_E_PROTOCOL},
        {"unasked Read Response", with(write, &Segment::opcode, read_response), 0x0206, RP_E_PROTOCOL},
        {"Send on queue 1", with(send, &Segment::queue, 1), 0x1201, RP_E_PROTOCOL},
        {"Send out of sequence", with(send, &Segment::msn, 2), 0x1203, RP_E_PROTOCOL},
        {"Send with a gap", send_of(1, word, 0, false).fpdu() + send_of(1, word, 5).fpdu(), 0x1204, RP_E_PROTOCOL},
        {"no receive", send.fpdu() + send_of(2, {}).fpdu(), 0x1202, RP_E_NO_RECEIVE},
        {"Send too long", send_of(1, Data(target_bytes + 1)).fpdu(), 0x1205, RP_E_TOO_BIG},
        {"Send too long in all", send_of(1, word, 0, false).fpdu() + send_of(1, Data(too_far), 4).fpdu(), 0x1205,
         RP_E_TOO_BIG},
        {"invalidating key 0", with(send, &Segment::opcode, send_invalidate), 0x0109, RP_E_BAD_KEY},
        {"Write after invalidation",
         Segment{.opcode = send_invalidate, .key = writable.key, .msn = 1}.fpdu() + write.fpdu(), 0x1100, RP_E_BAD_KEY},
        {"Write to key 0", with(write, &Segment::key, 0), 0x1100, RP_E_BAD_KEY},
        {"Write to an unknown key", with(write, &Segment::key, unknown), 0x1100, RP_E_BAD_KEY},
        {"Write before the start", with(write, &Segment::addr, writable.addr - 1), 0x1101, RP_E_REMOTE_ACCESS},
        {"Write past the end", with(write, &Segment::addr, writable.addr + too_far), 0x1101, RP_E_REMOTE_ACCESS},
        {"Write that wraps", with(write, &Segment::addr, UINT64_MAX - 1), 0x1103, RP_E_REMOTE_ACCESS},
        {"Write without access", write_of(readable.key, readable.addr, word).fpdu(), 0x0102, RP_E_REMOTE_ACCESS},
        {"Read of an unknown key", read_of(1, unknown, readable.addr, 4).fpdu(), 0x0100, RP_E_BAD_KEY},
        {"Read before the start", read_of(1, readable.key, readable.addr - 1, 4).fpdu(), 0x0101, RP_E_REMOTE_ACCESS},
        {"Read past the end", read_of(1, readable.key, readable.addr + too_far, 4).fpdu(), 0x0101, RP_E_REMOTE_ACCESS},
        {"Read of 4 GiB", read_of(1, readable.key, readable.addr + 1, UINT32_MAX).fpdu(), 0x0101, RP_E_REMOTE_ACCESS},
        {"Read that wraps", read_of(1, readable.key, UINT64_MAX - 1, 4).fpdu(), 0x0104, RP_E_REMOTE_ACCESS},
        {"Read without access", read_of(1, writable.key, writable.addr, 4).fpdu(), 0x0102, RP_E_REMOTE_ACCESS},
        {"Read on queue 0", with(read, &Segment::queue, 0), 0x1201, RP_E_PROTOCOL},
        {"Read out of sequence", with(read, &Segment::msn, 0), 0x1203, RP_E_PROTOCOL},
        {"Read at an offset", with(read, &Segment::offset, 4), 0x1204, RP_E_PROTOCOL},
        {"Read in two parts", with(read, &Segment::last, false), 0x02ff, RP_E_PROTOCOL},
        {"long Read Request", with(read, &Segment::payload, Data(200)), 0x02ff, RP_E_PROTOCOL},
        {"too many Reads", read.fpdu() + with(read, &Segment::msn, 2) + with(read, &Segment::msn, 3), 0x0207,
         RP_E_PROTOCOL},
        {"Terminate on queue 0", with(terminate_of(0), &Segment::queue, 0), 0x1201, RP_E_PROTOCOL},
        {"long Terminate", terminate_of(0, Data(200)).fpdu(), 0x02ff, RP_E_PROTOCOL},
    };
}

} // namespace script
