// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "tests/iwarp/peer.h"

using namespace script;
using rp::test::random_bytes;

namespace {

// More than TCP buffers between a sender and a small receive window.
constexpr uint32_t flood_bytes = 12 << 20;
constexpr int small_window = 64 << 10;

} // namespace

TEST_GROUP_BASE(Transfer, Served){};

TEST(Transfer, EachOffenceCostsOnlyItsConnection)
{
    Link bystander{loop, *listener, addr};
    const size_t count = offences({}, {}).size();
    for (size_t index = 0; index < count; ++index) {
        Link link{loop, *listener, addr};
        const Window writable = link.end->expose(Data(target_bytes), RP_WR_REMOTE_WRITE);
        const Offence offence = offences(writable, link.end->expose(Data(target_bytes), RP_WR_REMOTE_READ))[index];
        link.socket.write(offence.bytes + Data(30000)); // left unread, it must not turn the close into a reset
        STRCMP_EQUAL_TEXT(rp_status_name(offence.status), rp_status_name(link.end->await_end()), offence.name);
        STRCMP_CONTAINS("we terminated", explain(loop, offence.status).c_str());
        LONGS_EQUAL_TEXT(offence.code, terminate_code(parse(link.socket.read_to_end()).at(0)), offence.name);
    }
    CHECK_EQUAL(count, loop.counter("iwarp_terminates_sent"));
    bystander.socket.write(send_of(1, text("alive")).fpdu());
    CHECK_OK(bystander.end->finish(*bystander.receive));
}

TEST(Transfer, KeyIsWorthlessOnAnotherConnection)
{
    Link owner{loop, *listener, addr}, thief{loop, *listener, addr};
    const Window window = owner.end->expose(Data(4), RP_WR_REMOTE_WRITE);
    thief.socket.write(write_of(window.key, window.addr, text("mine")).fpdu());
    CHECK_STATUS(RP_E_BAD_KEY, thief.end->await_end());
    CHECK(owner.end->works.back().memory == Data(4) && !owner.end->last.is_final);
}

TEST(Transfer, PeersTerminateIsExplained)
{
    Link link{loop, *listener, addr};
    link.socket.write(terminate_of(0x1202).fpdu());
    CHECK_STATUS(RP_E_NO_RECEIVE, link.end->await_end());
    STRCMP_CONTAINS("the peer terminated", explain(loop, RP_E_NO_RECEIVE).c_str());
    CHECK(link.socket.read_to_end().empty());
}

TEST(Transfer, BulkGoesBothWaysWithoutStaging)
{
    Link link{loop, *listener, addr};
    const Data data = random_bytes(16 * 60001, 1);
    const auto [key, base] = link.end->expose(Data(data.size()), RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE);
    Data input;
    for (size_t at = 0; at < data.size(); at += 60001)
        input = std::move(input) + write_of(key, base + at, slice(data, at, 60001), at == 15 * 60001).fpdu();
    link.socket.write(input + read_of(1, key, base, data.size()).fpdu());
    std::vector<Segment> response{link.socket.read_segment()};
    while (!response.back().last)
        response.push_back(link.socket.read_segment());
    CHECK(payload_of(response) == data);
    CHECK(loop.counter("iwarp_bytes_placed_directly") > data.size() - (17 << 10));
}

TEST(Transfer, OneSystemCallCarriesABatchEachWay)
{
    Link link{loop, *listener, addr};
    Data input = send_of(1, text("go")).fpdu(), expected;
    for (uint32_t msn = 2; msn <= 50; ++msn) {
        link.end->post(RP_OP_RECEIVE, Data(64));
        input = input + send_of(msn, Data(64)).fpdu();
    }
    rp_loop_run(loop, 0);
    link.socket.write(input);
    CHECK_OK(link.end->finish(link.end->works.back()));
    for (uint32_t msn = 1; msn <= 50; ++msn) {
        link.end->post(RP_OP_SEND, Data(64, msn));
        expected = expected + send_of(msn, Data(64, msn)).fpdu();
    }
    CHECK(link.socket.read(expected.size()) == expected);
    CHECK_EQUAL(1, loop.counter("iwarp_socket_reads"));
    CHECK_EQUAL(1, loop.counter("iwarp_socket_writes"));
}

TEST(Transfer, WholeWindowOfSendsIsDeliveredInHalves)
{
    constexpr uint32_t window = 64; // the default depth
    const Data payload(200);
    Link link{loop, *listener, addr, 200};
    link.socket.write(send_of(1, payload).fpdu());
    CHECK_OK(link.end->finish(*link.receive));
    Data input;
    for (uint32_t index = 0; index < window; ++index) {
        link.end->post(RP_OP_RECEIVE, payload);
        input = input + send_of(2 + index, payload).fpdu();
    }
    rp_loop_run(loop, 0);
    link.socket.write(input);
    CHECK_OK(link.end->finish(link.end->works[window / 2]));
    CHECK(!link.end->works[window / 2 + 1].done);
    CHECK_OK(link.end->finish(link.end->works.back()));
    CHECK_EQUAL(3, loop.counter("iwarp_socket_reads"));
}

TEST(Transfer, LoopbackIsNotPaced)
{
    if (is_emulated())
        return;
    const Link link{loop, *listener, addr};
    char name[17]{};
    socklen_t length = sizeof name - 1;
    CHECK_EQUAL(0, getsockopt(descriptor_facing(link.socket.address()), IPPROTO_TCP, TCP_CONGESTION, name, &length));
    STRCMP_EQUAL("reno", name);
}

TEST(Transfer, EmptyReadIsAnsweredWhateverItsKey)
{
    Link link{loop, *listener, addr};
    link.socket.write(read_of(1, 0, 0, 0).fpdu());
    CHECK(link.socket.read_segment() == response_of(sink_key, sink_addr, {}));
    Work& read = link.end->post(RP_OP_READ, {});
    const Segment request = link.socket.read_segment();
    CHECK(request.opcode == read_request && number_at(request.payload, 12, 4) == 0);
    link.socket.write(response_of(number_at(request.payload, 0, 4), 0, {}).fpdu());
    CHECK_OK(link.end->finish(read));
}

TEST(Transfer, ReceivePostedBetweenTurnsIsInTime)
{
    Link link{loop, *listener, addr};
    link.end->post(RP_OP_RECEIVE, Data(3));
    Work& third = link.end->post(RP_OP_RECEIVE, Data(5));
    link.socket.write(send_of(1, text("one")).fpdu() + send_of(2, text("two")).fpdu() +
                      send_of(3, text("three")).fpdu());
    CHECK_OK(link.end->finish(third));
    CHECK(third.memory == text("three"));
}

TEST(Transfer, MessagesBeforeACloseOrResetAreDelivered)
{
    for (const bool reset : {false, true}) {
        Link link{loop, *listener, addr};
        link.socket.write(send_of(1, text("last")).fpdu());
        reset ? link.socket.reset() : link.socket.close();
        link.end->post(RP_OP_SEND, text("too late")); // raises no SIGPIPE
        CHECK_STATUS(reset ? RP_E_CONNECTION_LOST : RP_E_PEER_CLOSED, link.end->await_end());
        CHECK_OK(link.receive->wr.status);
    }
}

TEST(Transfer, CloseInMidFrameIsALoss)
{
    Link link{loop, *listener, addr};
    link.socket.write(slice(send_of(1, text("cut short")).fpdu(), 0, 25));
    link.socket.close();
    CHECK_STATUS(RP_E_CONNECTION_LOST, link.end->await_end());
    CHECK_STATUS(RP_E_FLUSHED, link.receive->wr.status);
}

TEST(Transfer, RevokeInMidResponseTerminatesBehindAFullSocket)
{
    Link link{loop, *listener, addr, target_bytes, small_window};
    const Window window = link.end->expose(Data(flood_bytes, 1), RP_WR_REMOTE_READ);
    Data& memory = link.end->works.back().memory;
    link.socket.write(read_of(1, window.key, window.addr, flood_bytes).fpdu());
    loop.run_until([&] { return link.socket.has_input(); });
    loop.run_for(20 * RP_MILLISECOND);
    CHECK_OK(link.end->finish(link.end->post(RP_OP_REVOKE, {}, 0, window)));
    std::fill(memory.begin(), memory.end(), 2);
    CHECK_STATUS(RP_E_BAD_KEY, link.end->await_end());

    auto segments = parse(link.socket.read_to_end());
    CHECK_EQUAL(0x0100, terminate_code(segments.back()));
    segments.pop_back();
    const Data received = payload_of(segments);
    CHECK(received.size() < flood_bytes && received == Data(received.size(), 1));
}

TEST(Transfer, SharedReceivesServeWhoeverSendsFirst)
{
    Socket first = Socket::connect(loop, addr), second = Socket::connect(loop, addr);
    first.write(mpa_request(crc, 1, {}));
    const auto first_end = listener->take_request();
    second.write(mpa_request(crc, 1, {}));
    const auto second_end = listener->take_request();
    rp_srq* srq = nullptr;
    CHECK_OK(rp_srq_create(rp_cm_device(first_end->id), 4, &srq));
    Work& one = first_end->prepare(RP_OP_RECEIVE, Data(8));
    Work& two = first_end->prepare(RP_OP_RECEIVE, Data(8));
    CHECK_OK(rp_srq_post(srq, &one.wr));
    CHECK_OK(rp_srq_post(srq, &two.wr));
    first_end->accept({.srq = srq});
    second_end->accept({.srq = srq});

    second.write(send_of(1, text("half"), 0, false).fpdu());
    loop.run_until([&] { return one.memory[0] == 'h'; });
    first.write(send_of(1, text("whole")).fpdu());
    CHECK_OK(first_end->finish(two));
    CHECK(two.wr.id == first_end->id && !one.done);
    rp_cm_disconnect(second_end->id);
    CHECK_STATUS(RP_E_FLUSHED, first_end->finish(one));
    rp_srq_destroy(srq);
}
