// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Our node against scripted peers: what Linux and illumos send, and what nobody should.
#include <unistd.h>

#include <algorithm>

#include "tests/rdsv3/scripted_peer.h"

using namespace rp::test;

namespace {

constexpr uint16_t our_port = 4000;
constexpr uint16_t their_port = 5000;

Frame datagram(uint64_t sequence, const Payload& data, uint8_t flags = ack_flag)
{
    const auto length = static_cast<uint32_t>(data.size());
    return {.sequence = sequence, .length = length, .from = their_port, .to = our_port, .flags = flags, .data = data};
}

struct WireTest : ScriptedTest {
    TestNode* ours = nullptr;
    TestSocket* socket = nullptr;

    void start(rp_rds_node_options node_options = {}, rp_rds_socket_options socket_options = {})
    {
        socket_options.port = our_port;
        ours = &node(node_options);
        socket = &open(*ours, socket_options);
    }

    // The peer has the standard CM port, at which nothing of ours listens: a test must leave nothing unacknowledged.
    ScriptedLink& call_in(const Payload& private_data = handshake(32))
    {
        ScriptedLink& peer = link();
        CHECK(peer.connect(ours->addr, private_data));
        return peer;
    }

    ScriptedLink& answer(const Payload& private_data = handshake(32))
    {
        ScriptedLink& peer = next_request();
        CHECK(peer.accept(private_data));
        return peer;
    }

    void hang_up(ScriptedLink& peer)
    {
        peer.close();
        await_down();
    }

    void await_down()
    {
        loop.run_until([&] { return ours->only_peer().state == RP_RDS_DOWN; });
    }

    // The frames end the connection and deliver nothing, and the node goes on to serve the next one.
    void expect_fatal(const std::vector<Payload>& frames, const Payload& private_data = handshake(32))
    {
        ScriptedLink& peer = call_in(private_data);
        for (const Payload& frame : frames)
            peer.send(frame);
        peer.await_end();
        await_down();
        CHECK_FALSE(socket->take().has_value());
        ScriptedLink& next = call_in(private_data);
        next.send(datagram(1, text("good"), 0));
        expect(*socket, text("good"));
        hang_up(next);
    }
};

} // namespace

TEST_GROUP_BASE(Wire, WireTest){};

TEST(Wire, AcceptsIllumosAndIgnoresItsAckAndCreditFields)
{
    start();
    Payload illumos = handshake(24);
    illumos[16] = 9; // its last sequence, in host order
    illumos[23] = 2; // its credits
    ScriptedLink& peer = call_in(illumos);
    CHECK(peer.peer_handshake == native_handshake(ours->addr.port, 0));
    const Frame map = peer.next_message();
    CHECK(map.flags == map_flag && map.sequence == 0 && map.from == 0 && map.to == 0 && map.data == Payload(8192));

    const Payload data = random_bytes(10000, 1);
    peer.send_map({});
    peer.send_message(datagram(1, data));
    const Received received = receive(*socket);
    CHECK(received.data == data && received.port == their_port);
    CHECK_EQUAL(std::string{"127.0.0.1:18634"}, name_of(received.node));
    const Frame ack = peer.next_frame();
    CHECK(ack.ack == 1 && ack.sequence == 0 && ack.length == 0 && ack.flags == 0 && ack.credits == 0);

    CHECK_OK(socket->send(port_at(received.node, received.port), data));
    const Frame reply = peer.next_message();
    CHECK(reply.data == data && reply.sequence == 1 && reply.from == our_port && reply.to == their_port);
    CHECK(reply.flags == ack_flag && reply.extensions == Payload(16));
    CHECK(socket->info().send_queued_bytes != 0);
    peer.send(Frame{.ack = 1});
    drain(*socket);
    LONGS_EQUAL(0, ours->only_peer().uses_credits);
}

TEST(Wire, AcknowledgesIllumosUnasked)
{
    start();
    ScriptedLink& peer = call_in(handshake(24));
    CHECK(peer.next_message().flags == map_flag);
    peer.send_map({});
    CHECK(peer.next_frame().length == 0);
    peer.send(datagram(1, text("small"), 0));
    const Frame ack = peer.next_frame();
    CHECK(ack.ack == 1 && ack.sequence == 0 && ack.length == 0);
}

TEST(Wire, AnswersAnAckThatLeavesDatagramsUnacknowledged)
{
    start();
    ScriptedLink& peer = call_in(handshake(24));
    peer.send(datagram(1, {}));
    const Received received = receive(*socket);
    for (const char* word : {"first", "second"}) {
        CHECK_OK(socket->send(port_at(received.node, received.port), text(word)));
        CHECK(peer.next_datagram().data == text(word));
    }
    CHECK(peer.frames.empty());
    peer.send(Frame{.ack = 1});
    CHECK(peer.next_frame().sequence == 0);
    peer.send(Frame{.ack = 2});
    drain(*socket);
}

// As illumos does: what it had not sent, then what was unacknowledged, then what is new.
TEST(Wire, PutsBackInOrderWhatOvertakesARetransmission)
{
    start();
    ScriptedLink& first = call_in(handshake(24));
    first.send(datagram(1, text("1")));
    first.await_ack(1);
    hang_up(first);
    ScriptedLink& second = call_in(handshake(24));
    second.send(datagram(4, text("4"), 0));
    CHECK(second.next_datagram().ack < 2);
    hang_up(second);

    ScriptedLink& third = call_in(handshake(24));
    third.send(datagram(5, text("5"), 0));
    for (const uint64_t sequence : {4, 1, 2, 3, 1})
        third.send(datagram(sequence, text(std::to_string(sequence).c_str()), resent_flag));
    third.await_ack(5);
    third.send(datagram(6, text("6")));
    for (const char* number : {"1", "2", "3", "4", "5", "6"})
        expect(*socket, text(number));
    CHECK_FALSE(socket->take().has_value());
    hang_up(third);
}

TEST(Wire, GivesUpAGapAtTheAnswerToItsLastPing)
{
    start({.timeout_ns = 3600 * RP_SECOND});
    ScriptedLink& peer = call_in(handshake(24));
    peer.send(datagram(2, text("2")));
    const Frame ping = peer.next_datagram();
    CHECK(ping.to == 0 && ping.length == 0);
    peer.send(datagram(1, text("1")));
    peer.send(datagram(6, text("6")));
    const Frame last_ping = peer.next_datagram();
    peer.send(Frame{.sequence = 4, .ack = ping.sequence, .to = ping.from});
    peer.send(datagram(3, text("3"), resent_flag));
    peer.send(Frame{.sequence = 7, .ack = last_ping.sequence, .to = ping.from});
    for (const char* number : {"1", "2", "3", "6"})
        expect(*socket, text(number));
    peer.await_ack(7);
}

TEST(Wire, GivesUpAGapWhenThePeerFallsSilent)
{
    start({.timeout_ns = 500 * RP_MILLISECOND});
    ScriptedLink& peer = call_in(handshake(24));
    peer.send(datagram(9, text("9")));
    peer.send(Frame{.ack = peer.next_datagram().sequence});
    expect(*socket, text("9"));
    peer.await_ack(9);
}

TEST(Wire, GivesUpAGapThat32MiBHaveOvertaken)
{
    start({.timeout_ns = 3600 * RP_SECOND}, {.receive_bytes = 64 << 20});
    ScriptedLink& peer = call_in(handshake(24));
    const Payload data(RP_RDS_MAX_BYTES);
    for (uint64_t sequence = 2; sequence != 34; ++sequence) {
        CHECK_FALSE(socket->take().has_value());
        peer.send_message(datagram(sequence, data));
        if (sequence == 2)
            peer.send(Frame{.ack = peer.next_datagram().sequence});
        else
            LONGS_EQUAL(sequence == 33 ? 33 : 0, peer.next_frame().ack);
    }
    LONGS_EQUAL(32, ours->only_peer().received);
}

TEST(Wire, CallerFromOurOwnAddressAndStandardPortIsNotTakenForUs)
{
    // Each process has a loopback address of its own, since the port is fixed.
    const auto id = static_cast<uint32_t>(getpid());
    const std::string host =
        "127." + std::to_string(64 + (id >> 16)) + "." + std::to_string(id >> 8 & 255) + "." + std::to_string(id & 255);
    start({.local = address((host + ":18634").c_str())});
    Payload request = handshake(24);
    for (const size_t at : {0, 4})
        std::memcpy(&request[at], ours->addr.ip, 4);
    ScriptedLink& peer = link();
    CHECK(peer.connect(ours->addr, request, host.c_str()));
    peer.send(datagram(1, {}));
    const Received received = receive(*socket);
    CHECK_OK(socket->send(port_at(received.node, received.port), text("for the caller")));
    CHECK(peer.next_datagram().data == text("for the caller"));
    exchange(*socket, *socket);
}

TEST(Wire, AnswersEachVersionInTheRequestersMajor)
{
    start();
    const std::pair<Payload, int> cases[] = {{handshake(32, 3, 1), 0x0301},
                                             {handshake(32, 3, 1, 0), 0x0301},
                                             {handshake(24, 3, 2, 7), 0x0301},
                                             {handshake(56, 3, 1), 0x0301},
                                             {handshake(32, 4, 1), 0x0401},
                                             {handshake(32, 4, 0, 1), 0x0400},
                                             {handshake(32, 3, 0, 1), 0},
                                             {handshake(32, 4, 2, 4), 0},
                                             {handshake(32, 5, 0), 0},
                                             {handshake(32, 0, 0, 0), 0},
                                             {handshake(23), 0},
                                             {handshake(0), 0}};
    for (const auto& [request, version] : cases) {
        ScriptedLink& peer = link();
        CHECK_EQUAL(version != 0, peer.connect(ours->addr, request));
        if (version == 0)
            continue;
        LONGS_EQUAL(version, peer.peer_handshake[8] << 8 | peer.peer_handshake[9]);
        peer.next_message();
        hang_up(peer);
    }
    UNSIGNED_LONGS_EQUAL(6, loop.counter("rds_requests_rejected"));
}

TEST(Wire, OffersThreePointOneAndRefusesAnOlderReply)
{
    start({.window = 64, .max_retry_ns = RP_MILLISECOND});
    CHECK_OK(socket->send(port_at(listen(), their_port), text("x")));
    for (const Payload& reply : {handshake(0), handshake(32, 0, 0), handshake(24, 3, 0)}) {
        ScriptedLink& peer = next_request();
        CHECK(peer.peer_handshake == native_handshake(ours->addr.port, 64));
        peer.accept(reply);
        peer.await_end();
        CHECK(peer.frames.empty());
    }
    CHECK_STATUS(RP_E_VERSION, ours->reports.at(0).error);
    CHECK(answer(handshake(24)).next_datagram().data == text("x"));
}

TEST(Wire, RejectsARequestThatNamesOtherAddressesOrTooFewCredits)
{
    start();
    for (const size_t at : {3, 7}) {
        Payload request = handshake(32);
        request[at] = 2;
        CHECK_FALSE(link().connect(ours->addr, request));
    }
    CHECK_FALSE(link().connect(ours->addr, native_handshake(9, 3)));
    CHECK(ours->peers().empty());
}

TEST(Wire, EachTypeOfServiceIsItsOwnConnection)
{
    start();
    Payload urgent = handshake(32, 4, 1);
    urgent[12] = 46;
    ScriptedLink &plain = call_in(), &other = call_in(urgent);
    LONGS_EQUAL(46, other.peer_handshake[12]);
    for (ScriptedLink* peer : {&plain, &other}) {
        peer->send(datagram(1, text("first"), resent_flag));
        expect(*socket, text("first"));
    }
    LONGS_EQUAL(46, ours->peers().at(1).tos);
}

TEST(Wire, MalformedFrameCostsOneConnection)
{
    start({.window = 16});
    const Frame first{.sequence = 1, .length = 5000, .from = 1, .to = our_port, .data = Payload(4096)};
    const auto second = [&](const std::function<void(Frame&)>& spoil) {
        Frame frame = first;
        frame.data.resize(904);
        spoil(frame);
        return std::vector{first.bytes(), frame.bytes()};
    };
    Payload bad_sum = datagram(1, text("x")).bytes();
    bad_sum[3] ^= 1;

    expect_fatal({Payload{}});
    expect_fatal({Payload(47)});
    expect_fatal({bad_sum});
    for (const uint32_t length : {(1U << 20) + 1, UINT32_MAX})
        expect_fatal({Frame{.length = length, .to = our_port, .data = Payload(4096)}.bytes()});
    for (const auto& [length, carried] : {std::pair{10U, 9}, {10, 11}, {10, 0}, {0, 1}, {5000, 4095}})
        expect_fatal({Frame{.length = length, .to = our_port, .data = Payload(carried)}.bytes()});
    expect_fatal(second([](Frame& frame) { ++frame.sequence; }));
    expect_fatal(second([](Frame& frame) { ++frame.length; }));
    expect_fatal(second([](Frame& frame) { ++frame.from; }));
    expect_fatal(second([](Frame& frame) { ++frame.to; }));
    expect_fatal(second([](Frame& frame) { frame.data.pop_back(); }));
    for (const uint32_t length : {4096, 8193})
        expect_fatal({Frame{.length = length, .flags = map_flag, .data = Payload(4096)}.bytes()});
    UNSIGNED_LONGS_EQUAL(17, loop.counter("rds_bad_frames"));
    expect_fatal({datagram(1, Payload(4097)).bytes()});
}

TEST(Wire, OddButLegalFramesAreTaken)
{
    start();
    ScriptedLink& peer = call_in();
    Payload unchecked = datagram(1, text("no sum")).bytes();
    unchecked[30] = unchecked[31] = 0;
    peer.send(unchecked);
    expect(*socket, text("no sum"));

    Frame fragment{.sequence = 7, .length = 4097, .from = 1, .to = our_port, .credits = 200, .data = Payload(4096, 1)};
    peer.send(fragment);
    peer.send(Frame{.ack = UINT64_MAX});
    fragment.data.resize(1);
    peer.send(fragment);
    expect(*socket, Payload(4097, 1));

    const std::pair<Payload, uint64_t> extensions[] = {
        {{3, 1, 2, 3, 4, 0, 0, 0, 9}, 0x901020304},
        {{1, 0, 0, 3, 1, 3, 0, 0, 0, 5, 0, 0, 0, 6}, 0x600000005},
        {{2, 9, 9, 9, 9}, 0},                                  // a key that we never gave out
        {{99, 3, 1, 2, 3, 4, 0, 0, 0, 9}, 0},                  // nothing after an unknown type can be found
        {{1, 0, 0, 0, 0, 6, 0, 0, 0, 0, 3, 1, 2, 3, 4, 5}, 0}, // it runs off the end
    };
    for (const auto& [bytes, cookie] : extensions) {
        Frame frame = datagram(8, {});
        frame.extensions = bytes;
        peer.send(frame);
        CHECK(receive(*socket).cookie == cookie);
    }
}

TEST(Wire, OnlyFlaggedOldSequencesAreDuplicates)
{
    start();
    ScriptedLink& before = call_in();
    before.send(datagram(5, text("five")));
    before.send(Frame{.sequence = 6, .length = 5000, .from = their_port, .to = our_port, .data = Payload(4096)});
    before.await_ack(5);
    hang_up(before);

    ScriptedLink& after = call_in();
    UNSIGNED_LONGS_EQUAL(0, after.next_message().ack);
    after.send(datagram(5, text("five"), ack_flag | resent_flag));
    after.await_ack(5);
    after.send_message(datagram(6, Payload(5000, 6), resent_flag));
    after.send(datagram(1, text("restarted")));
    after.await_ack(1);
    for (const Payload& data : {text("five"), Payload(5000, 6), text("restarted")})
        expect(*socket, data);
    UNSIGNED_LONGS_EQUAL(1, ours->only_peer().duplicates);
}

TEST(Wire, ResendsWhatIsUnacknowledgedWholeAndFlagged)
{
    start();
    const TestSocket to = port_at(listen(), their_port);
    for (const uint8_t number : {1, 2, 3})
        CHECK_OK(socket->send(to, Payload(5000, number)));
    ScriptedLink& before = answer();
    for (const int flags : {0, 0, +ack_flag})
        LONGS_EQUAL(flags, before.next_datagram().flags);
    before.send(Frame{.ack = 1});
    loop.run_until([&] { return ours->only_peer().unacknowledged == 2; });
    before.close();

    ScriptedLink& after = answer();
    LONGS_EQUAL(map_flag, after.next_message().flags);
    for (const uint8_t number : {2, 3}) {
        const Frame resent = after.next_message();
        CHECK(resent.sequence == number && resent.flags == (ack_flag | resent_flag));
        CHECK(resent.data == Payload(5000, number));
    }
}

TEST(Wire, CongestionMapsGoBothWays)
{
    start({}, {.receive_bytes = 1});
    const rp_addr them = listen();
    CHECK_OK(socket->send(port_at(them, their_port), {}));
    ScriptedLink& peer = answer();
    peer.next_datagram();
    peer.send_map({13, 65535});
    peer.send(datagram(1, {}));

    Payload expected(8192);
    expected[our_port / 8] = 1 << (our_port % 8);
    CHECK(peer.next_message().data == expected);
    receive(*socket);
    CHECK(peer.next_message().data == Payload(8192));

    for (const uint32_t port : {13, 65535})
        CHECK_STATUS(RP_E_CONGESTED, socket->send(port_at(them, port), {}));
    CHECK_OK(socket->send(port_at(them, 12), {}));
    peer.send_map({13});
    loop.run_until([&] { return socket->uncongested_ports == uint64_t{1} << 63; });
    CHECK_OK(socket->send(port_at(them, 65535), {}));
}

TEST(Wire, PeerThatIgnoresCongestionIsHeldBackAndLosesNothing)
{
    start({}, {.receive_bytes = 1000, .overflow_bytes = 1000});
    ScriptedLink& peer = call_in();
    for (uint8_t sequence = 1; sequence <= 100; ++sequence)
        peer.send(datagram(sequence, {sequence}, sequence == 100 ? ack_flag : 0));
    peer.await_ack(16);
    exchange(open(node()), open(*ours));
    settle();
    CHECK(std::ranges::all_of(peer.frames, [](const Frame& frame) { return frame.ack == 16; }));
    UNSIGNED_LONGS_EQUAL(16 * (1 + RP_RDS_OVERHEAD_BYTES), socket->info().receive_queued_bytes);

    for (uint8_t sequence = 1; sequence <= 100; ++sequence)
        expect(*socket, {sequence});
    peer.await_ack(100);
    LONGS_EQUAL(1, log.count("raise receive_bytes or overflow_bytes"));
}

// A server that reads only when it can answer would otherwise wait for acks that wait for it to read.
TEST(Wire, HeldPeerIsStillHeardWhenWeAwaitItsAckAndThenSendsTheRestAgain)
{
    start({.window = 4}, {.receive_bytes = 1, .overflow_bytes = 1});
    CHECK_OK(socket->send(port_at(listen(), their_port), text("question")));
    ScriptedLink& before = answer();
    before.next_datagram();
    for (uint8_t sequence = 1; sequence <= 10; ++sequence) {
        const uint64_t receives = loop.counter("wr_receives");
        before.send(datagram(sequence, {sequence}));
        loop.run_until([&] { return loop.counter("wr_receives") != receives; });
        settle(); // iWARP would not wait for a receive
    }
    before.send(Frame{.ack = 1});
    drain(*socket);
    CHECK(std::ranges::all_of(before.frames, [](const Frame& frame) { return frame.ack <= 1; }));

    CHECK_OK(socket->send(port_at(ours->only_peer().peer, their_port), text("a reason to dial")));
    expect(*socket, {1});
    before.await_end();
    ScriptedLink& after = answer();
    for (uint8_t sequence = 2; sequence <= 10; ++sequence) {
        after.send(datagram(sequence, {sequence}, resent_flag));
        expect(*socket, {sequence});
    }
}

TEST(Wire, HeldDatagramOfARestartedPeerIsNoDuplicateWhenItComesAgain)
{
    start({}, {.receive_bytes = 1, .overflow_bytes = 1});
    ScriptedLink& first = call_in();
    first.send(datagram(50, text("old life")));
    first.await_ack(50);
    hang_up(first);
    ScriptedLink& second = call_in();
    second.send(datagram(1, text("new life")));
    loop.run_until([&] { return loop.counter("rds_overflows") == 1; });
    hang_up(second);
    expect(*socket, text("old life"));
    call_in().send(datagram(1, text("new life"), resent_flag));
    expect(*socket, text("new life"));
}

TEST(Wire, PeerThatNeverSpokeLosesItsPlace)
{
    start({.max_peers = 2});
    auto& resident = open(node());
    exchange(resident, *socket);
    ScriptedLink& silent = call_in();
    silent.next_message();
    exchange(open(node()), *socket);
    silent.await_end();
    CHECK_FALSE(link().connect(ours->addr, handshake(32)));
    CHECK(log.count("loses its place") == 1 && log.count("raise max_peers") == 1);
    UNSIGNED_LONGS_EQUAL(1, std::next(nodes.begin())->only_peer().connects);
}

TEST(Wire, AnswersToPingsAreBoundedAndNeverMakeUsDial)
{
    start();
    ScriptedLink& peer = call_in();
    for (uint64_t sequence = 1; sequence <= 1100; ++sequence) {
        peer.send(Frame{.sequence = sequence, .from = their_port});
        if (sequence % 100 == 0)
            loop.run_until([&] { return ours->only_peer().received == sequence; });
    }
    const Frame pong = peer.next_datagram();
    CHECK(pong.sequence == 1 && pong.from == 0 && pong.to == their_port && pong.length == 0);
    UNSIGNED_LONGS_EQUAL(1024, loop.counter("rds_pings_answered"));
    hang_up(peer);
    settle();
    UNSIGNED_LONGS_EQUAL(0, loop.counter("rds_attempts"));
}

TEST(Wire, LastCreditIsKeptForAGrant)
{
    start();
    const rp_addr them = listen();
    for (int count = 0; count < 10; ++count)
        CHECK_OK(socket->send(port_at(them, their_port), {}));
    ScriptedLink& peer = answer(native_handshake(them.port, 8));
    peer.next_message();
    peer.send_map({});
    for (const int grant : {2, 0, 0, 0, 0})
        LONGS_EQUAL(grant, peer.next_frame().credits);
    settle();
    CHECK(peer.frames.empty());
    LONGS_EQUAL(1, ours->only_peer().send_credits);

    peer.send(Frame{});
    LONGS_EQUAL(1, peer.next_frame().credits);
    peer.send(Frame{.credits = 2});
    LONGS_EQUAL(7, peer.next_frame().sequence);
    peer.send(Frame{.credits = 8}); // one more than it can have posted
    peer.await_end();
    UNSIGNED_LONGS_EQUAL(1, loop.counter("rds_bad_frames"));
}

TEST(Wire, SendingWithoutCreditEndsTheConnection)
{
    start({.window = 8});
    ScriptedLink& peer = call_in(native_handshake(9, 4));
    for (int count = 0; count < 40 && !peer.is_over; ++count) {
        peer.send(Frame{});
        loop.run_for(RP_MILLISECOND);
    }
    peer.await_end();
}

TEST(Wire, SecondRequestDoesNotDisplaceALiveConnection)
{
    start();
    ScriptedLink& live = call_in();
    live.next_message();
    CHECK_FALSE(link().connect(ours->addr, handshake(32)));
    const Frame probe = live.next_datagram();
    CHECK(probe.to == 0 && probe.from == 1 && probe.flags == ack_flag);
    live.send(Frame{.sequence = 1, .ack = probe.sequence, .to = 1});
    live.send(datagram(2, text("still here")));
    expect(*socket, text("still here"));
    CHECK(ours->only_peer().connects == 1 && loop.counter("rds_no_socket") == 0);
}

TEST(Wire, SecondRequestUnmasksADeadConnection)
{
    start({.timeout_ns = 200 * RP_MILLISECOND});
    ScriptedLink& dead = call_in();
    dead.next_message();
    CHECK_FALSE(link().connect(ours->addr, handshake(32)));
    dead.await_end();
    CHECK_STATUS(RP_E_TIMEOUT, ours->only_peer().error);
    call_in().send(datagram(1, text("reborn")));
    expect(*socket, text("reborn"));
}

TEST(Wire, HandshakeTimesOutButASlowAcknowledgementDoesNot)
{
    start({.timeout_ns = 200 * RP_MILLISECOND});
    CHECK_OK(socket->send(port_at(listen(), their_port), text("x")));
    next_request();
    loop.run_until([&] { return !ours->reports.empty(); });
    CHECK_STATUS(RP_E_TIMEOUT, ours->reports[0].error);
    ScriptedLink& slow = answer();
    slow.next_datagram();
    loop.run_for(500 * RP_MILLISECOND);
    slow.send(Frame{.ack = 1});
    drain(*socket);
    CHECK(ours->only_peer().connects == 1 && ours->only_peer().retransmitted == 0);
}

TEST(Wire, CrossedRequestFromALowerAddressReplacesOurStalledOne)
{
    start({.local = address("127.0.0.2"), .timeout_ns = 1000 * RP_SECOND});
    const rp_addr them = listen();
    CHECK_OK(socket->send(port_at(them, their_port), text("x")));
    ScriptedLink& stalled = next_request();
    Payload request = native_handshake(them.port, 64);
    request[7] = 2;
    ScriptedLink& winner = call_in(request);
    winner.send_map({});
    CHECK(winner.next_datagram().data == text("x"));
    if (stalled.accept(native_handshake(them.port, 64)))
        stalled.await_end();
    CHECK(ours->only_peer().connects == 1 && ours->only_peer().state == RP_RDS_UP);
}

TEST(Wire, CrossedRequestFromAHigherAddressLoses)
{
    start({.timeout_ns = 1000 * RP_SECOND});
    const rp_addr them = listen("127.0.0.2");
    CHECK_OK(socket->send(port_at(them, their_port), text("x")));
    ScriptedLink& winner = next_request();
    Payload request = native_handshake(them.port, 64);
    request[3] = 2;
    CHECK_FALSE(link().connect(ours->addr, request, "127.0.0.2"));
    UNSIGNED_LONGS_EQUAL(1, loop.counter("rds_crossed_connects"));
    CHECK(winner.accept(native_handshake(them.port, 64)));
    winner.send_map({});
    CHECK(winner.next_datagram().data == text("x"));
}

TEST(Wire, PeerThatAcceptsAndDropsIsTriedAtACappedRate)
{
    start({.window = 8, .max_retry_ns = 40 * RP_MILLISECOND});
    CHECK_OK(socket->send(port_at(listen(), their_port), text("x")));
    const uint64_t began = rp_now_ns(loop);
    for (int attempt = 0; attempt < 12; ++attempt)
        answer().close();
    CHECK(rp_now_ns(loop) - began >= 6 * (20 * RP_MILLISECOND));
    CHECK(answer().next_datagram().data == text("x"));
}
