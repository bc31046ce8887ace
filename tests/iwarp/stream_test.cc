// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/iwarp/rig.h"

using namespace script;
using rp::test::random_bytes;

namespace {

constexpr uint32_t both_ways = RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE;

uint32_t sink_of(const Segment& read)
{
    return number_at(read.payload, 0, 4);
}

// One of everything that can arrive, with every length of pad, and tagged segments in the middle of a Send.
struct Medley {
    explicit Medley(bool with_crc) : rig{{.inbound_reads = 2, .crc = with_crc}}, crc{with_crc}
    {
        const uint32_t sink = sink_of(parse(rig.drain(), crc).at(0));
        const auto [key, addr] = region.window();
        for (const Segment& segment : {
                 send_of(1, text("abcde"), 0, false),
                 write_of(key, addr + 1, text("WR"), false),
                 write_of(0, 0, {}),
                 send_of(1, text("fgh"), 5),
                 response_of(sink, 0, text("1234"), false),
                 write_of(key, addr + 3, text("I")),
                 response_of(sink, 4, text("56")),
                 read_of(1, key, addr + 1, 5),
                 Segment{.opcode = send_both, .key = key, .msn = 2},
             })
            input = input + segment.fpdu(crc);
    }

    void check()
    {
        CHECK(rig.flow == IWARP_FLOWING && iwarp_stream_at_boundary(rig.stream));
        CHECK(first.succeeded() && second.succeeded() && read.succeeded());
        CHECK(first.bytes() == text("abcdefgh.") && first.wr.bytes == 8 && first.wr.flags == 0);
        CHECK(second.wr.bytes == 0 && second.wr.remote_key == region.region.key);
        CHECK_EQUAL(RP_WR_SOLICITED | RP_WR_INVALIDATE, second.wr.flags);
        CHECK(read.bytes() == text("123456") && region.memory == text("-WRI---"));
        CHECK(rig.drain() == response_of(sink_key, sink_addr, text("WRI--")).fpdu(crc));
    }

    Rig rig;
    bool crc;
    Request& first = rig.receive({text("."), text("..."), text(".."), text("...")});
    Request& second = rig.receive({});
    Request& read = rig.post(RP_OP_READ, {Data(6)}, {7, 8});
    Region& region = rig.expose(text("-------"), both_ways);
    Data input;
};

} // namespace

TEST_GROUP(Input){};

TEST(Input, IsTheSameAtEverySplitPoint)
{
    for (const bool crc : {false, true}) {
        const size_t size = Medley{crc}.input.size();
        for (size_t split = 1; split < size; ++split) {
            Medley halves{crc}, chunks{crc};
            halves.rig.feed(slice(halves.input, 0, split));
            halves.rig.feed(slice(halves.input, split, size - split));
            halves.check();
            chunks.rig.feed(chunks.input, split);
            chunks.check();
        }
    }
}

TEST(Input, EachOffenceEarnsItsTerminateAtAnyChunking)
{
    for (size_t index = 0; index < offences({}, {}).size(); ++index) {
        for (const size_t chunk : {1, 7, 4096}) {
            Rig rig;
            rig.receive({Data(target_bytes)});
            Region& writable = rig.expose(Data(target_bytes), RP_WR_REMOTE_WRITE);
            Region& readable = rig.expose(Data(target_bytes), RP_WR_REMOTE_READ);
            const Offence offence = offences(writable.window(), readable.window())[index];
            rig.feed(offence.bytes, chunk);
            STRCMP_EQUAL_TEXT(rp_status_name(offence.status), rp_status_name(rig.status()), offence.name);
            const auto answer = parse(rig.close());
            CHECK_EQUAL(1, answer.size());
            LONGS_EQUAL_TEXT(offence.code, terminate_code(answer[0]), offence.name);
            CHECK_TEXT(writable.memory == Data(target_bytes) && readable.memory == Data(target_bytes), offence.name);
        }
    }
}

// Whole small Sends take a path of their own, which single bytes never do.
TEST(Input, RunOfSendsFaresTheSameWholeAsByteByByte)
{
    for (const bool crc : {false, true}) {
        const Data intact = send_of(1, text("plain.")).fpdu(crc) +
                            Segment{.opcode = send_solicited, .msn = 2, .payload = text("solicit")}.fpdu(crc) +
                            send_of(3, text("two bits")).fpdu(crc);
        for (size_t bit = 0; bit <= 8 * intact.size(); ++bit) {
            Data input = intact;
            if (bit < 8 * input.size())
                input[bit / 8] ^= 1 << bit % 8;
            const auto outcome = [&](size_t chunk) {
                Rig rig{{.crc = crc}};
                const Request* receives[] = {&rig.receive({Data(6)}), &rig.receive({Data(9)}),
                                             &rig.receive({Data(4), Data(4)})};
                rig.feed(input, chunk);
                Data all = big_endian(rig.status(), 4) + rig.close();
                for (const Request* receive : receives)
                    all = all + receive->bytes() + big_endian(receive->wr.bytes, 4) + big_endian(receive->wr.flags, 4) +
                          big_endian(receive->wr.status, 4) + big_endian(receive->completions, 1);
                CHECK(input != intact || receives[2]->succeeded());
                return all;
            };
            CHECK(outcome(SIZE_MAX) == outcome(1));
        }
    }
}

TEST(Input, TerminateQuotesTheOffendingHeaders)
{
    Rig rig;
    const Data request = read_of(1, 99, 5, 4).fpdu();
    rig.feed(request);
    CHECK(rig.close() == terminate_of(0x0100, slice(request, 0, 48)).fpdu());
}

TEST(Input, ReadResponseMustMatchItsRead)
{
    const struct {
        uint32_t key_change, addr, bytes;
        uint16_t code;
    } cases[] = {{1, 0, 8, 0x1100}, {0, 1, 7, 0x1101}, {0, 0, 9, 0x1101}, {0, 0, 7, 0x02ff}, {0, 0, 0, 0x02ff}};
    for (const auto& [key_change, addr, bytes, code] : cases) {
        Rig rig;
        Request& read = rig.post(RP_OP_READ, {Data(8)});
        rig.feed(response_of(sink_of(parse(rig.drain()).at(0)) ^ key_change, addr, Data(bytes, 1)).fpdu());
        CHECK_EQUAL(code, terminate_code(parse(rig.close()).at(0)));
        CHECK(read.completions == 0 && read.bytes() == Data(8));
    }
}

TEST(Input, ReadSinkIsClosedToWrites)
{
    Rig rig;
    rig.post(RP_OP_READ, {Data(8)});
    rig.feed(write_of(sink_of(parse(rig.drain()).at(0)), 0, Data(8)).fpdu());
    CHECK_STATUS(RP_E_BAD_KEY, rig.status());
}

TEST(Input, PeersTerminateGivesAStatusAndGetsNoAnswer)
{
    // The second row has layer and type swapped, as Linux's siw sends them.
    const std::pair<uint16_t, rp_status> cases[] = {
        {0x1202, RP_E_NO_RECEIVE}, {0x0101, RP_E_REMOTE_ACCESS}, {0x2002, RP_E_CRC}, {0x1100, RP_E_REMOTE_ACCESS},
        {0x2102, RP_E_NO_RECEIVE}, {0x1001, RP_E_REMOTE_ACCESS}, {0x0202, RP_E_CRC}, {0xffff, RP_E_REMOTE_FAULT}};
    for (const auto& [code, status] : cases) {
        Rig rig;
        rig.feed(terminate_of(code).fpdu());
        CHECK_STATUS(status, rig.status());
        CHECK(rig.close().empty());
    }
}

TEST(Input, TerminateFailsTheReadThatItNames)
{
    Rig rig;
    Request& innocent = rig.post(RP_OP_READ, {Data(8)});
    Request& guilty = rig.post(RP_OP_READ, {Data(8)});
    rig.feed(terminate_of(0x0101, slice(parse(rig.drain()).at(1).fpdu(), 0, 48)).fpdu());
    CHECK_EQUAL(0, innocent.completions);
    CHECK_STATUS(RP_E_REMOTE_ACCESS, guilty.wr.status);
}

TEST(Input, NothingCompletesBeforeItsCrc)
{
    Rig rig;
    Request& receive = rig.receive({Data(8)});
    const Data send = send_of(1, text("payload")).fpdu();
    rig.feed(slice(send, 0, send.size() - 1));
    CHECK_EQUAL(0, receive.completions);
    rig.close();
    CHECK_STATUS(RP_E_FLUSHED, receive.wr.status);
}

TEST(Input, BulkIsPlacedWithoutStaging)
{
    Rig rig;
    const Data data = random_bytes(8 * 65521, 1);
    Region& region = rig.expose(Data(data.size()), RP_WR_REMOTE_WRITE);
    Data input;
    for (size_t at = 0; at < data.size(); at += 65521) // the longest ULPDU
        input = input + write_of(region.region.key, region.region.addr + at, slice(data, at, 65521), false).fpdu();
    CHECK(rig.feed(input) < 17 << 10); // only the first look ahead
    CHECK(rig.flow == IWARP_FLOWING && region.memory == data);
}

TEST(Input, PatientSendGoesOnOnceAReceiveIsPosted)
{
    Rig rig;
    const Data input = send_of(1, text("late")).fpdu();
    size_t taken = 0, rest = 0;
    CHECK(iwarp_stream_parse(rig.stream, input.data(), input.size(), true, &taken) == IWARP_STARVED);
    Request& receive = rig.receive({Data(4)});
    CHECK(iwarp_stream_parse(rig.stream, input.data() + taken, input.size() - taken, false, &rest) == IWARP_FLOWING);
    CHECK(receive.succeeded() && receive.bytes() == text("late"));
}

// The sanitizers watch for overruns. With CRC on, no damage may go unnoticed either.
TEST(Input, SurvivesSeededDamage)
{
    int failed = 0;
    for (uint32_t seed = 1; seed <= 3000; ++seed) {
        std::mt19937 random{seed};
        Medley medley{seed % 4 == 0};
        Data input = medley.input;
        for (uint32_t changes = 1 + random() % 3; changes != 0; --changes)
            input[random() % input.size()] ^= random() % 2 != 0 ? 1U << random() % 8 : random();
        medley.rig.feed(input, 1 + random() % 300);
        if (medley.crc && input != medley.input)
            CHECK(!medley.second.succeeded());
        failed += medley.rig.flow == IWARP_FAILED;
        const Data output = medley.rig.flow == IWARP_FLOWING ? medley.rig.write(random() % 30 + 1) : Data{};
        parse(output + medley.rig.close(), medley.crc);
    }
    CHECK(failed > 1000 && failed < 3000);
}

TEST_GROUP(Output){};

TEST(Output, MatchesTheScriptAtEveryShortWrite)
{
    const uint32_t first_key = Rig{}.expose(Data(1), RP_WR_REMOTE_READ).region.key;
    const Data expected = send_of(1, text("abcde")).fpdu() + write_of(5, 6, text("xy")).fpdu() +
                          write_of(1, 0, {}).fpdu() + Segment{.opcode = send_solicited, .msn = 2}.fpdu() +
                          Segment{.opcode = send_invalidate, .key = 9, .msn = 3, .payload = text("i")}.fpdu() +
                          Segment{.opcode = send_both, .key = 9, .msn = 4, .payload = text("ijk")}.fpdu() +
                          Segment{.opcode = read_request,
                                  .queue = 1,
                                  .msn = 1,
                                  .payload = big_endian(first_key, 4) + Data(8) + big_endian(3, 4) + big_endian(10, 4) +
                                             big_endian(11, 8)}
                              .fpdu();
    for (size_t chunk = 1; chunk <= expected.size(); ++chunk) {
        Rig rig;
        Request& first = rig.post(RP_OP_SEND, {text("a"), text("bc"), text("de")}, {3, 4});
        rig.post(RP_OP_WRITE, {text("xy")}, {5, 6});
        rig.post(RP_OP_WRITE, {}, {1, 0});
        rig.post(RP_OP_SEND, {}, {}, RP_WR_SOLICITED);
        rig.post(RP_OP_SEND, {text("i")}, {9}, RP_WR_INVALIDATE);
        rig.post(RP_OP_SEND, {text("ijk")}, {9}, RP_WR_INVALIDATE | RP_WR_SOLICITED);
        Request& read = rig.post(RP_OP_READ, {Data(3)}, {10, 11});
        const Data head = rig.write(chunk);
        CHECK_EQUAL(chunk >= 32, first.succeeded());
        CHECK(head + rig.drain(chunk) == expected);
        CHECK_EQUAL(0, read.completions);
    }
}

// Each length puts the markers elsewhere: before a header, within one, and between pad and CRC.
TEST(Output, MarkersStandEvery512BytesAtEveryShortWrite)
{
    for (uint32_t bytes = 440; bytes < 520; ++bytes) {
        Rig rig{{.crc = true, .markers = true}};
        iwarp_stream_set_mss(rig.stream, 1460);
        const Data small = random_bytes(bytes, 1), large = random_bytes(3000, 2);
        rig.post(RP_OP_SEND, {small});
        rig.post(RP_OP_WRITE, {slice(large, 0, 700), slice(large, 700, 2300)}, {5, 6});
        Request& last = rig.post(RP_OP_SEND, {Data(600)});
        Data output;
        for (size_t chunk = bytes % 7 + 1; output.size() < 3800; chunk = chunk * 3 % 101) {
            output = std::move(output) + rig.write(chunk);
            CHECK(Rig::io.bytes <= 1460);
        }
        rig.feed(send_of(1, {}).fpdu()); // it has no receive, which earns a Terminate behind the last FPDU

        const std::vector<Segment> segments = parse_marked(output + rig.close());
        CHECK_EQUAL(6, segments.size());
        CHECK(segments[0] == send_of(1, small) && segments[4] == send_of(2, Data(600)) && last.completions == 0);
        CHECK(payload_of({segments.begin() + 1, segments.begin() + 4}) == large);
        CHECK_EQUAL(0x1202, terminate_code(segments[5]));
    }
}

TEST(Output, FpdusFitTheMssWhileItChanges)
{
    Rig rig;
    const Data data = random_bytes(300001, 2);
    Request& send = rig.post(RP_OP_SEND, {slice(data, 0, 1), slice(data, 1, 70000), slice(data, 70001, 230000)});
    std::minstd_rand random{3};
    Data output;
    while (send.completions == 0) {
        iwarp_stream_set_mss(rig.stream, random() % 1460);
        output = std::move(output) + rig.write(1 + random() % 9000);
    }
    const auto segments = parse(output);
    uint32_t offset = 0;
    for (const Segment& segment : segments) {
        CHECK(segment.fpdu(false).size() <= 1460 && segment.offset == offset && segment.msn == 1);
        offset += segment.payload.size();
        CHECK_EQUAL(offset == data.size(), segment.last);
    }
    CHECK(payload_of(segments) == data);
}

TEST(Output, SmallSendIsCutOnceItOutgrowsTheMss)
{
    Rig rig;
    iwarp_stream_set_mss(rig.stream, 100);
    rig.post(RP_OP_SEND, {Data(76, 1)});
    rig.post(RP_OP_SEND, {Data(77, 2)});
    const Data head = rig.write(200);
    iwarp_stream_set_mss(rig.stream, 1000);
    CHECK(head + rig.drain() == send_of(1, Data(76, 1)).fpdu() + send_of(2, Data(76, 2), 0, false).fpdu() +
                                    send_of(2, Data(1, 2), 76).fpdu());
}

TEST(Output, SmallMessagesShareOnePieceAndBulkIsNotCopied)
{
    Rig rig{{}};
    iwarp_stream_set_mss(rig.stream, 1 << 20);
    for (int index = 0; index < 50; ++index)
        rig.post(RP_OP_SEND, {Data(48), Data(4096)});
    CHECK_EQUAL(50, parse(rig.write(), false).size());
    CHECK_EQUAL(1, Rig::io.piece_count);
    Request& write = rig.post(RP_OP_WRITE, {Data(1 << 20)});
    CHECK(parse(rig.write(), false).back().last);
    POINTERS_EQUAL(write.parts[0].data(), Rig::io.pieces[1].addr);
}

TEST(Output, BatchesStayWithinTheirBuffers)
{
    Rig rig{{}};
    iwarp_stream_set_mss(rig.stream, 100);
    rig.post(RP_OP_WRITE, {Data(100000, 1)});
    CHECK(payload_of(parse(rig.drain(), false)) == Data(100000, 1));
    iwarp_stream_set_mss(rig.stream, 65000);
    for (int index = 0; index < 100; ++index)
        rig.post(RP_OP_SEND, {Data(8191, 2)});
    CHECK(payload_of(parse(rig.drain(), false)) == Data(819100, 2));
}

TEST(Output, CrcHoldsWhenExposedMemoryChangesInMidFrame)
{
    Rig rig;
    Region& region = rig.expose(Data(100, 1), both_ways);
    rig.feed(read_of(1, region.region.key, region.region.addr, 100).fpdu());
    const Data head = rig.write(16 + 40);
    rig.feed(write_of(region.region.key, region.region.addr, Data(100, 2)).fpdu());
    CHECK(payload_of(parse(head + rig.drain())) == Data(40, 1) + Data(60, 2));
}

TEST(Output, CrcHoldsWhenAListChangesUnderTheWrite)
{
    for (const size_t chunk : {size_t{997}, size_t{65530}, SIZE_MAX}) {
        Rig rig;
        iwarp_stream_set_mss(rig.stream, 65535);
        Region& region = rig.expose(Data(400000), both_ways);
        const os_fragment page{.addr = region.memory.data(), .bytes = 400000};
        os_mem list{.addr = page.addr, .fragments = const_cast<os_fragment*>(&page), .fragment_count = 1};
        region.region.segment.mem = reinterpret_cast<rp_mem*>(&list);
        rig.feed(read_of(1, region.region.key, region.region.addr, 400000).fpdu());
        const auto change = [&] { std::fill(region.memory.begin(), region.memory.end(), region.memory[0] + 1); };
        Data output;
        for (Data part; !(part = rig.write(chunk, change)).empty();)
            output.insert(output.end(), part.begin(), part.end());
        CHECK_EQUAL(400000, payload_of(parse(output)).size());
    }
}

TEST(Output, OnlyRequestsMayBeLentAndThenWait)
{
    Rig rig;
    Region& region = rig.expose(Data(20000), both_ways);
    iwarp_requests waiting{};
    iwarp_stream_defer(rig.stream, &waiting);
    Request& write = rig.post(RP_OP_WRITE, {Data(20000)}, {5, 6});
    Request& send = rig.post(RP_OP_SEND, {Data(1)});
    rig.write();
    CHECK(Rig::io.may_lend && write.completions == 0 && send.completions == 0);
    CHECK(waiting.head == &write.wr && os_wr_of(&write.wr)->next == &send.wr && os_wr_of(&send.wr)->next == nullptr);

    iwarp_stream_defer(rig.stream, nullptr);
    rig.feed(read_of(1, region.region.key, region.region.addr, 20000).fpdu());
    Request& behind = rig.post(RP_OP_WRITE, {Data(20000)}, {5, 6});
    rig.write();
    CHECK(!Rig::io.may_lend && behind.succeeded());
}

TEST_GROUP(Keys){};

// Random keys would repeat some ten times among these.
TEST(Keys, AreNeverZeroAndDoNotComeBack)
{
    Rig rig;
    Region& region = rig.expose(Data(1), both_ways);
    rp_wr revoke{.op = RP_OP_REVOKE}, expose{.op = RP_OP_EXPOSE};
    std::vector<uint32_t> keys{0};
    for (int round = 0; round < 300000; ++round) {
        keys.push_back(region.region.key);
        for (rp_wr* wr : {&revoke, &expose}) {
            static Request request;
            request.completions = 0;
            wr->context = &request;
            os_wr_of(wr)->region = &region.region;
            iwarp_stream_post(rig.stream, wr);
        }
    }
    std::ranges::sort(keys);
    CHECK(std::ranges::adjacent_find(keys) == keys.end());
}

TEST(Keys, DifferBetweenStreams)
{
    Rig first{{}, 1}, second{{}, 2};
    CHECK(first.expose(Data(1), both_ways).region.key != second.expose(Data(1), both_ways).region.key);
}

TEST(Keys, AddressesHideTheProcessLayout)
{
    Rig rig;
    CHECK(rig.expose(Data(9), both_ways | RP_WR_ZERO_BASED).region.addr < 4096);
    Region& region = rig.expose(Data(9), both_ways);
    CHECK(region.region.addr >= 4096 && region.region.addr != reinterpret_cast<uintptr_t>(region.memory.data()));
}

TEST(Keys, RevokeInMidPlacementEndsTheStream)
{
    Rig rig;
    Region& region = rig.expose(Data(100), RP_WR_REMOTE_WRITE);
    Region& other = rig.expose(Data(100), RP_WR_REMOTE_WRITE);
    const Data write = write_of(region.region.key, region.region.addr, Data(100, 1)).fpdu();
    rig.feed(slice(write, 0, 16 + 30));
    rig.change(other, RP_OP_REVOKE);
    CHECK_OK(rig.status());
    rig.change(region, RP_OP_REVOKE);
    CHECK_STATUS(RP_E_BAD_KEY, rig.status());
    size_t taken = 0;
    iwarp_stream_parse(rig.stream, write.data() + 46, write.size() - 46, false, &taken);
    CHECK(region.memory == Data(30, 1) + Data(70));
    CHECK_EQUAL(0x1100, terminate_code(parse(rig.close()).at(0)));
}

TEST(Keys, RevokeInMidResponseFinishesTheFrameAndTerminates)
{
    Rig rig;
    Region& region = rig.expose(Data(20000, 1), RP_WR_REMOTE_READ);
    rig.feed(read_of(1, region.region.key, region.region.addr, 20000).fpdu());
    const Data head = rig.write(1000);
    rig.change(region, RP_OP_REVOKE);
    CHECK_STATUS(RP_E_BAD_KEY, rig.status());
    const auto segments = parse(head + rig.close());
    CHECK(segments.size() == 3 && !segments[1].last);
    CHECK_EQUAL(0x0100, terminate_code(segments[2]));
}

TEST(Keys, RevokeAfterTheLastByteIsHarmless)
{
    Rig rig;
    Region& region = rig.expose(Data(8), both_ways);
    rig.feed(read_of(1, region.region.key, region.region.addr, 8).fpdu());
    rig.drain();
    rig.feed(slice(write_of(region.region.key, region.region.addr, Data(8)).fpdu(), 0, 16 + 8));
    rig.change(region, RP_OP_REVOKE);
    CHECK_OK(rig.status());
}
