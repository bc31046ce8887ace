// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/iwarp/peer.h"

using namespace script;

TEST_GROUP_BASE(Responder, Served){};

TEST(Responder, EchoesRevisionAndCrc)
{
    const struct {
        uint8_t flags, revision;
        Data offered, agreed;
    } cases[] = {{0, 1, {}, {}},
                 {crc, 1, {}, {}},
                 {0, 2, {}, {}},
                 {enhanced, 2, depths(1, 16), depths(8, 1)},
                 {enhanced | crc, 2, depths(0x3ffe, 0x3ffe), depths(8, 4)},
                 {enhanced, 2, depths(0x3fff, 0x3fff), depths(0x3fff, 0x3fff)},
                 {enhanced, 2, depths(0x3fff, 2), depths(2, 0x3fff)},
                 {enhanced, 2, depths(1, 16, send_rtr | write_rtr), depths(8, 1)}};
    for (const auto& [flags, revision, offered, agreed] : cases) {
        Socket socket = Socket::connect(loop, addr);
        for (const uint8_t byte : mpa_request(flags, revision, offered + text("hello"))) {
            socket.write({byte});
            rp_loop_run(loop, 0);
        }
        const auto end = listener->take_request();
        CHECK(end->private_data == text("hello"));
        Work& receive = end->post(RP_OP_RECEIVE, Data(4));
        end->accept({.private_data = "hi", .private_data_bytes = 2, .responder_resources = 8, .initiator_depth = 4});
        CHECK(socket.read_mpa() == mpa_reply(flags, revision, agreed + text("hi")));
        socket.write(send_of(1, text("data")).fpdu((flags & crc) != 0));
        CHECK_OK(end->finish(receive));
    }
}

TEST(Responder, HoldsItsSendsUntilTheReadyToReceiveThatItChose)
{
    const struct {
        uint32_t offered, chosen;
        Segment rtr;
        uint32_t next_msn;
    } cases[] = {{write_rtr, write_rtr, write_of(0, 0, {}), 1},
                 {read_rtr, read_rtr, read_of(1, 0, 0, 0), 1},
                 {send_rtr, send_rtr, send_of(1, {}), 2},
                 {send_rtr | read_rtr | write_rtr, write_rtr, write_of(1, 0, {}), 1},
                 {0, write_rtr, write_of(1, 0, {}), 1}};
    for (const auto& [offered, chosen, rtr, next_msn] : cases) {
        Socket socket = Socket::connect(loop, addr);
        socket.write(mpa_request(enhanced | crc, 2, depths(0, 0, peer_to_peer | offered)));
        const auto end = listener->take_request();
        Work& receive = end->post(RP_OP_RECEIVE, Data(4));
        end->post(RP_OP_SEND, text("first"));
        end->accept();
        CHECK(socket.read_mpa() ==
              mpa_reply(enhanced | crc, 2, depths(chosen == read_rtr ? 1 : 0, 0, peer_to_peer | chosen)));
        loop.run_for(5 * RP_MILLISECOND);
        CHECK(!socket.has_input());

        socket.write(rtr.fpdu());
        CHECK(socket.read_segment() == send_of(1, text("first")));
        if (chosen == read_rtr)
            CHECK(socket.read_segment() == response_of(sink_key, sink_addr, {}));
        socket.write(send_of(next_msn, text("data")).fpdu());
        CHECK_OK(end->finish(receive));
        CHECK(receive.memory == text("data"));
    }
}

TEST(Responder, GivesUpOnAnInitiatorThatMustSendFirstAndDoesNot)
{
    Link silent{loop, *listener, addr}, late{loop, *listener, addr}, idle{loop, *listener, addr};
    Work& greeting = silent.end->post(RP_OP_SEND, text("hello"));
    late.end->post(RP_OP_SEND, text("hello"));
    loop.run_for(5 * RP_MILLISECOND);
    late.socket.write(write_of(1, 0, {}).fpdu());
    CHECK(late.socket.read_segment() == send_of(1, text("hello")));

    skip_time(loop, 100 * RP_SECOND); // a pause of ours costs the peer a quarter of its time
    pass_time(loop, 5 * RP_SECOND);
    CHECK(!silent.end->last.is_final);
    pass_time(loop, 2600 * RP_MILLISECOND);
    CHECK_STATUS(RP_E_TIMEOUT, silent.end->await_end());
    CHECK_STATUS(RP_E_FLUSHED, greeting.wr.status);
    STRCMP_CONTAINS("must send first", explain(loop, RP_E_TIMEOUT).c_str());
    CHECK_EQUAL(1, lines_logged("must send first"));
    CHECK(!late.end->last.is_final && !idle.end->last.is_final);
}

// It cannot tell the initiator its depth.
TEST(Responder, ServesRevisionOneAsManyReadsAsItCan)
{
    Socket socket = Socket::connect(loop, addr);
    socket.write(mpa_request(crc, 1, {}));
    const auto end = listener->take_request();
    end->accept({.responder_resources = 1});
    socket.read_mpa();
    Data reads;
    for (uint32_t msn = 1; msn <= 128; ++msn)
        reads = reads + read_of(msn, 0, 0, 0).fpdu();
    socket.write(reads);
    for (uint32_t msn = 1; msn <= 128; ++msn)
        CHECK(socket.read_segment() == response_of(sink_key, sink_addr, {}));
}

TEST(Responder, SendsMarkersIfAskedAndAsksForNone)
{
    Socket socket = Socket::connect(loop, addr);
    socket.write(mpa_request(markers | crc, 1, {}));
    const auto end = listener->take_request();
    end->accept();
    CHECK(socket.read_mpa() == mpa_reply(crc, 1, {}));
    socket.write(write_of(1, 0, {}).fpdu());
    end->post(RP_OP_SEND, Data(24));
    CHECK(parse_marked(socket.read(52)) == std::vector{send_of(1, Data(24))});
}

TEST(Responder, RejectsWithPrivateData)
{
    Socket socket = Socket::connect(loop, addr);
    socket.write(mpa_request(enhanced, 2, depths(0, 0) + Data(508, 7)));
    const auto end = listener->take_request();
    CHECK(end->private_data == Data(508, 7));
    CHECK_OK(rp_cm_reject(end->id, "no", 2));
    CHECK(socket.read_to_end() == mpa_reply(enhanced | rejected, 2, depths(0, 0) + text("no")));
}

TEST(Responder, RejectsUnknownRevisions)
{
    const std::pair<Data, Data> cases[] = {{mpa_request(0, 0, {}), mpa_reply(rejected, 1, {})},
                                           {mpa_request(enhanced, 3, Data(4)), mpa_reply(rejected, 2, {})}};
    for (const auto& [request, reply] : cases) {
        Socket socket = Socket::connect(loop, addr);
        socket.write(request);
        CHECK(socket.read_to_end() == reply);
    }
    CHECK(listener->requests.empty());
}

TEST(Responder, NoticesACallerThatLeavesBeforeTheAnswer)
{
    Socket socket = Socket::connect(loop, addr);
    socket.write(mpa_request(0, 1, {}));
    const auto end = listener->take_request();
    socket.close();
    CHECK_OK(rp_cm_accept(end->id, nullptr));
    CHECK_STATUS(RP_E_PEER_CLOSED, end->await_end());
}

namespace {

// The library has dialled a scripted responder, which has read the request.
struct Call {
    explicit Call(TestLoop& loop, const rp_cm_params& params = {.responder_resources = 2, .initiator_depth = 1})
        : server{Socket::listen(loop, "127.0.0.1")}, end{loop},
          socket{(end.connect(server.address(), params), server.accept())}, request{socket.read_mpa()}
    {
    }

    Socket server;
    End end;
    Socket socket;
    Data request;
};

rp_status outcome(TestLoop& loop, const Data& answer)
{
    Call call{loop};
    call.socket.write(answer);
    call.socket.close();
    return call.end.await_end();
}

const Segment empty_write = write_of(1, 0, {});

} // namespace

TEST_GROUP_BASE(Initiator, Served){};

TEST(Initiator, OffersRevisionTwoAndTakesEitherWithFramesGluedOn)
{
    for (const Data& reply : {mpa_reply(enhanced | crc, 2, depths(2, 1) + text("hi")), mpa_reply(crc, 1, text("hi"))}) {
        Socket server = Socket::listen(loop, "127.0.0.1");
        End end{loop};
        end.connect(server.address(),
                    {.private_data = "yo", .private_data_bytes = 2, .responder_resources = 8, .initiator_depth = 4});
        Work& receive = end.post(RP_OP_RECEIVE, Data(5));
        Socket socket = server.accept();
        CHECK(socket.read_mpa() == mpa_request(enhanced, 2, depths(8, 4, peer_to_peer | write_rtr) + text("yo")));
        socket.write(reply + send_of(1, text("glued")).fpdu());
        CHECK_OK(end.finish(receive));
        CHECK(end.private_data == text("hi") && receive.memory == text("glued"));
        CHECK_EQUAL(reply[17] == 2 ? 2 : 4, end.last.initiator_depth);
        CHECK_TEXT(socket.read_segment() == empty_write, "a responder waits for the first FPDU");
    }
}

// irdma refuses a request without peer-to-peer, and takes a Read if it is offered one.
TEST(Initiator, OffersPeerToPeerWithOnlyAWrite)
{
    const Call call{loop, {}};
    CHECK_EQUAL(peer_to_peer | write_rtr, number_at(call.request, 20, 4) & 0xc000c000);
}

// cxgb4 names a Read whatever it was offered.
TEST(Initiator, SendsAReadyToReceiveThatTheReplyNames)
{
    const std::pair<uint32_t, uint32_t> cases[] = {{write_rtr, write_rtr},
                                                   {read_rtr, read_rtr},
                                                   {send_rtr, send_rtr},
                                                   {send_rtr | read_rtr | write_rtr, write_rtr}};
    for (const auto& [named, chosen] : cases) {
        Call call{loop};
        Work& read = call.end.post(RP_OP_READ, Data(2), 0, {5, 6});
        call.end.post(RP_OP_SEND, text("data"));
        call.socket.write(mpa_reply(enhanced | crc, 2, depths(1, 0, peer_to_peer | named)));

        const Segment rtr = call.socket.read_segment();
        if (chosen != read_rtr) {
            CHECK(rtr == (chosen == write_rtr ? empty_write : send_of(1, {})));
        } else {
            CHECK(rtr.opcode == read_request && rtr.msn == 1 && number_at(rtr.payload, 12, 4) == 0);
            CHECK(number_at(rtr.payload, 0, 4) != 0 && number_at(rtr.payload, 16, 4) != 0);
            loop.run_for(5 * RP_MILLISECOND);
            CHECK_TEXT(!call.socket.has_input(), "a second Read went beyond the depth of 1");
            call.socket.write(response_of(0, 0, {}).fpdu());
        }
        const Segment request = call.socket.read_segment();
        CHECK(request.opcode == read_request && request.msn == (chosen == read_rtr ? 2 : 1));
        CHECK(call.socket.read_segment() == send_of(chosen == send_rtr ? 2 : 1, text("data")));
        call.socket.write(response_of(number_at(request.payload, 0, 4), 0, text("ok")).fpdu());
        CHECK_OK(call.end.finish(read));
    }
}

TEST(Initiator, TerminatesOnTermsThatItCannotMeet)
{
    const std::pair<Data, uint16_t> cases[] = {{depths(1, 1, peer_to_peer), 0x2007},
                                               {depths(0, 1, peer_to_peer | read_rtr), 0x2007},
                                               {depths(1, 129, peer_to_peer | write_rtr), 0x2006}};
    for (const auto& [terms, code] : cases) {
        Call call{loop};
        call.socket.write(mpa_reply(enhanced | crc, 2, terms));
        CHECK_STATUS(RP_E_PROTOCOL, call.end.await_end());
        CHECK_EQUAL(RP_CM_CONNECT_ERROR, call.end.last.type);
        const std::vector<Segment> sent = parse(call.socket.read_to_end());
        CHECK_EQUAL(1, sent.size());
        CHECK_EQUAL(code, terminate_code(sent[0]));
    }
}

TEST(Initiator, ServesAsManyReadsAsTheReplyAnnounces)
{
    for (const uint32_t ord : {16, 0x3fff}) {
        Call call{loop};
        Data input = mpa_reply(enhanced | crc, 2, depths(1, ord, peer_to_peer | write_rtr));
        for (uint32_t msn = 1; msn <= 16; ++msn)
            input = input + read_of(msn, 0, 0, 0).fpdu();
        call.socket.write(input);
        CHECK(call.socket.read_segment() == empty_write);
        for (uint32_t msn = 1; msn <= 16; ++msn)
            CHECK(call.socket.read_segment() == response_of(sink_key, sink_addr, {}));
    }
}

TEST(Initiator, SendsMarkersIfAsked)
{
    Call call{loop};
    call.socket.write(mpa_reply(markers | crc, 1, {}));
    CHECK(parse_marked(call.socket.read(24)) == std::vector{empty_write});
}

TEST(Initiator, RedialsWithRevisionOneFromItsBoundPort)
{
    for (const bool resets : {false, true}) {
        Socket server = Socket::listen(loop, "127.0.0.1");
        End end{loop};
        const rp_addr any_port = rp::test::address("127.0.0.1");
        CHECK_OK(rp_cm_bind(end.id, &any_port));
        const uint16_t port = end.info().local.port;
        end.connect(server.address(), {.private_data = "yo", .private_data_bytes = 2});
        Socket first = server.accept();
        CHECK_EQUAL(2, first.read_mpa()[17]);
        resets ? first.reset() : first.close();

        Socket second = server.accept();
        CHECK(second.read_mpa() == mpa_request(0, 1, text("yo")));
        second.write(mpa_reply(crc, 1, {}));
        end.await(RP_CM_ESTABLISHED);
        CHECK_EQUAL(port, end.info().local.port);
        CHECK(second.read_segment() == empty_write);
    }
}

TEST(Initiator, RedialsOnlyOnce)
{
    const std::pair<Data, rp_status> cases[] = {{mpa_reply(enhanced, 2, depths(1, 1)), RP_E_VERSION},
                                                {{}, RP_E_NOT_IWARP}};
    for (const auto& [answer, status] : cases) {
        Call call{loop};
        call.socket.close();
        Socket second = call.server.accept();
        second.read_mpa();
        second.write(answer);
        second.close();
        CHECK_STATUS(status, call.end.await_end());
        CHECK(!call.server.has_input());
    }
    STRCMP_CONTAINS("closed the connection on our MPA request", explain(loop, RP_E_NOT_IWARP).c_str());
}

TEST(Initiator, NamesWhatIsWrongWithAnAnswer)
{
    CHECK_STATUS(RP_E_NOT_IWARP, outcome(loop, text("SSH-2.0\r\n")));
    STRCMP_CONTAINS("something other than MPA", explain(loop, RP_E_NOT_IWARP).c_str());
    CHECK_STATUS(RP_E_NOT_IWARP, outcome(loop, mpa_request(0, 1, {})));
    CHECK_STATUS(RP_E_CONNECTION_LOST, outcome(loop, text("MPA ID Rep")));
    CHECK_STATUS(RP_E_VERSION, outcome(loop, mpa_reply(0, 3, {})));
    CHECK_STATUS(RP_E_PROTOCOL, outcome(loop, mpa_reply(0, 1, Data(513))));
    CHECK_STATUS(RP_E_PROTOCOL, outcome(loop, mpa_reply(enhanced, 2, Data(3))));
    CHECK_STATUS(RP_E_REJECTED, outcome(loop, mpa_reply(rejected, 1, text("no"))));
    CHECK_STATUS(RP_E_REJECTED, outcome(loop, mpa_reply(rejected | enhanced, 2, {})));
}

TEST(Initiator, TellsAClosedPortFromASilentPeer)
{
    Socket closed = Socket::bind(loop, "127.0.0.1"), silent = Socket::listen(loop, "127.0.0.1");
    End first{loop}, second{loop};
    first.connect(closed.address());
    CHECK_STATUS(RP_E_REFUSED, first.await_end());
    STRCMP_CONTAINS("cannot reach InfiniBand or RoCE", explain(loop, RP_E_REFUSED).c_str());
    second.connect(silent.address(), {.timeout_ns = 20 * RP_MILLISECOND});
    CHECK_STATUS(RP_E_TIMEOUT, second.await_end());
}

TEST(Initiator, UsesTheCrcThatOnlyItAskedFor)
{
    TestLoop strict{0, RP_CRC_ON};
    {
        Call call{strict};
        CHECK_EQUAL(enhanced | crc, call.request[16]);
        call.socket.write(mpa_reply(enhanced, 2, depths(0, 0, peer_to_peer | write_rtr)));
        CHECK(call.socket.read_segment() == empty_write);
        call.socket.write(empty_write.fpdu(false));
        CHECK_STATUS(RP_E_CRC, call.end.await_end());
    }
    strict.finish();
}

TEST(Initiator, LetsTheAcceptingSideSendFirst)
{
    End client{loop};
    client.connect(addr);
    Work& receive = client.post(RP_OP_RECEIVE, Data(5));
    const auto server = listener->take_request();
    server->accept();
    server->post(RP_OP_SEND, text("hello"));
    CHECK_OK(client.finish(receive));
}
