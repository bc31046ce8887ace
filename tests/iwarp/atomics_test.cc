// SPDX-License-Identifier: MIT OR GPL-2.0-only
// RFC 7306's atomics, against bytes that are written here from its figures 4 and 6.
#include "tests/iwarp/rig.h"

#include <random>

using namespace script;

namespace {

constexpr uint8_t atomic_request = 0b1010, atomic_response = 0b1011;
constexpr uint32_t fetch_add = 0, compare_swap = 2;
constexpr uint64_t ones = UINT64_MAX;

struct Asked {
    uint32_t code = fetch_add;
    uint64_t value = 1, mask = 0, compare = 0, compare_mask = ones;
};

Segment request_for(uint32_t msn, uint32_t id, Window word, const Asked& asked = {})
{
    return {.opcode = atomic_request,
            .queue = 1,
            .msn = msn,
            .payload = big_endian(asked.code, 4) + big_endian(id, 4) + big_endian(word.key, 4) +
                       big_endian(word.addr, 8) + big_endian(asked.value, 8) + big_endian(asked.mask, 8) +
                       big_endian(asked.compare, 8) + big_endian(asked.compare_mask, 8)};
}

Segment answer(uint32_t msn, uint32_t id, uint64_t original)
{
    return {.opcode = atomic_response, .queue = 3, .msn = msn, .payload = big_endian(id, 4) + big_endian(original, 8)};
}

template <class Value>
Data image_of(const Value& value)
{
    const auto* bytes = reinterpret_cast<const uint8_t*>(&value);
    return {bytes, bytes + sizeof value};
}

// One bit at a time, as the RFC defines it.
uint64_t add_by_fields(uint64_t word, uint64_t addend, uint64_t mask)
{
    uint64_t result = 0, carry = 0;
    for (int bit = 0; bit < 64; ++bit) {
        const uint64_t sum = carry + (word >> bit & 1) + (addend >> bit & 1);
        result |= (sum & 1) << bit;
        carry = (mask >> bit & 1) != 0 ? 0 : sum >> 1;
    }
    return result;
}

Rig with_atomics()
{
    return Rig{{.inbound_reads = 2, .crc = true}, 1, true};
}

uint16_t last_terminate(Rig& rig)
{
    return terminate_code(parse(rig.close()).back());
}

} // namespace

TEST_GROUP(Atomics){};

TEST(Atomics, ShareTheReadsQueueAndAreAnsweredOnTheirOwn)
{
    for (const size_t chunk : {size_t{1}, size_t{SIZE_MAX}}) {
        Rig rig = with_atomics();
        Request& add = rig.post(RP_OP_FETCH_ADD, {image_of(rp_operands{0, 0x0102030405060708, 9})}, {7, 0x1000});
        Request& read = rig.post(RP_OP_READ, {}, {7, 0});
        Request& swap = rig.post(RP_OP_COMPARE_SWAP, {image_of(rp_operands{0, 3, 4})}, {8, 0x2008});
        const std::vector<Segment> sent = parse(rig.drain(chunk));
        CHECK(sent.size() == 3 && sent[1].opcode == read_request && sent[1].msn == 2);
        CHECK(sent[0] == request_for(1, 1, {7, 0x1000}, {.value = 0x0102030405060708}));
        CHECK(sent[2] == request_for(3, 3, {8, 0x2008}, {compare_swap, 3, ones, 4, ones}));
        CHECK_EQUAL(0, add.completions);

        rig.feed(answer(1, 1, 0xa1a2a3a4a5a6a7a8).fpdu() + response_of(0, 0, {}).fpdu() + answer(2, 3, 5).fpdu(),
                 chunk);
        CHECK(add.succeeded() && read.succeeded() && swap.succeeded());
        CHECK(add.bytes() == image_of(rp_operands{0xa1a2a3a4a5a6a7a8, 0x0102030405060708, 9}));
        CHECK(swap.bytes() == image_of(rp_operands{5, 3, 4}));
    }
}

TEST(Atomics, AreServedWithTheirMasks)
{
    std::mt19937_64 random{7306};
    Rig rig = with_atomics();
    uint64_t word = random();
    Region& region = rig.expose(image_of(word), RP_WR_REMOTE_ATOMIC);
    for (uint32_t msn = 1; msn <= 2000; ++msn) {
        Asked asked{msn % 2 != 0 ? fetch_add : compare_swap, random(), random(), random(), random()};
        asked.mask &= msn % 3 != 0 ? random() : ones;
        if (msn % 4 == 0) // differs only where it is not compared
            asked.compare = word ^ ~asked.compare_mask;
        const uint32_t reserved_bits = msn << 4;
        Asked sent = asked;
        sent.code |= reserved_bits;
        rig.feed(request_for(msn, ~msn, region.window(), sent).fpdu(), 1 + msn % 90);
        CHECK(rig.drain(1 + msn % 40) == answer(msn, ~msn, word).fpdu());
        if (asked.code == fetch_add)
            word = add_by_fields(word, asked.value, asked.mask);
        else if (msn % 4 == 0)
            word = (word & ~asked.mask) | (asked.value & asked.mask);
        CHECK(region.memory == image_of(word));
    }
}

TEST(Atomics, AreUnknownOpcodesUnlessTurnedOn)
{
    Rig rig;
    Region& region = rig.expose(Data(8), RP_WR_REMOTE_ATOMIC);
    rig.feed(request_for(1, 1, region.window()).fpdu());
    CHECK_EQUAL(0x0206, last_terminate(rig));
    CHECK(region.memory == Data(8));
}

TEST(Atomics, ABadRequestChangesNothingAndIsQuotedWithoutItsBody)
{
    const std::pair<uint16_t, void (*)(Segment&)> offences[] = {
        {0x0207, [](Segment& request) { request.payload[19] += 4; }}, // misaligned
        {0x0206, [](Segment& request) { request.payload[3] = 1; }},   // the drafts' Swap
        {0x0100, [](Segment& request) { request.payload[8] ^= 1; }},
        {0x0101, [](Segment& request) { request.payload[15] ^= 1; }},
        {0x02ff, [](Segment& request) { request.payload.resize(48); }},
        {0x02ff, [](Segment& request) { request.last = false; }},
        {0x1201, [](Segment& request) { request.queue = 3; }},
        {0x1203, [](Segment& request) { request.msn = 2; }},
        {0x0206, [](Segment& request) { request = answer(1, 1, 0); }},
    };
    for (const auto& [code, spoil] : offences) {
        Rig rig = with_atomics();
        Region& region = rig.expose(Data(16), RP_WR_REMOTE_ATOMIC);
        Segment request = request_for(1, 1, region.window());
        spoil(request);
        rig.feed(request.fpdu());
        const Segment terminate = parse(rig.close()).at(0);
        CHECK_EQUAL(code, terminate_code(terminate));
        CHECK(terminate.payload.size() == 4 + 20 && region.memory == Data(16));
    }
}

TEST(Atomics, OneBeyondTheDepthOrWithABadCrcIsNotCarriedOut)
{
    for (const bool is_damaged : {false, true}) {
        Rig rig = with_atomics();
        Region& region = rig.expose(Data(8), RP_WR_REMOTE_ATOMIC);
        rig.feed(request_for(1, 1, region.window()).fpdu() + read_of(2, 0, 0, 0).fpdu());
        if (is_damaged)
            rig.drain();
        rig.feed(request_for(3, 3, region.window()).fpdu(!is_damaged));
        CHECK_EQUAL(is_damaged ? 0x2002 : 0x0207, last_terminate(rig));
        CHECK(region.memory == image_of(uint64_t{1}));
    }
}

TEST(Atomics, AnAnswerMustFitTheOldestRequest)
{
    for (const Segment& wrong : {answer(1, 2, 9), answer(2, 1, 9), response_of(0, 0, {})}) {
        Rig rig = with_atomics();
        Request& add = rig.post(RP_OP_FETCH_ADD, {Data(sizeof(rp_operands))}, {7, 8});
        rig.drain();
        rig.feed(wrong.fpdu());
        CHECK(rig.status() == RP_E_PROTOCOL && add.completions == 0 && add.bytes() == Data(sizeof(rp_operands)));
    }
    Rig rig = with_atomics();
    Request& read = rig.post(RP_OP_READ, {Data(1)}, {7, 8});
    rig.drain();
    rig.feed(answer(1, 1, 9).fpdu());
    CHECK(rig.status() == RP_E_PROTOCOL && read.completions == 0);
}

TEST(Atomics, ThePeersTerminateNamesTheOneThatFailed)
{
    Rig ours = with_atomics(), theirs = with_atomics();
    Request& add = ours.post(RP_OP_FETCH_ADD, {Data(sizeof(rp_operands))}, {7, 8});
    theirs.feed(ours.drain());
    ours.feed(theirs.close());
    CHECK(add.completions == 1 && add.wr.status == RP_E_REMOTE_ACCESS);
}
