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
                 {enhanced | crc, 2, depths(0x3fff, 0x3fff), depths(8, 4)}};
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
                 {send_rtr | read_rtr | write_rtr, write_rtr, write_of(1, 0, {}), 1}};
    for (const auto& [offered, chosen, rtr, next_msn] : cases) {
        Socket socket = Socket::connect(loop, addr);
        socket.write(mpa_request(enhanced | crc, 2, depths(0, 0, peer_to_peer | offered)));
        const auto end = listener->take_request();
        Work& receive = end->post(RP_OP_RECEIVE, Data(4));
        end->post(RP_OP_SEND, text("first"));
        end->accept();
        CHECK(socket.read_mpa() == mpa_reply(enhanced | crc, 2, depths(0, 0, peer_to_peer | chosen)));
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

TEST(Responder, RejectsWithPrivateData)
{
    Socket socket = Socket::connect(loop, addr);
    socket.write(mpa_request(enhanced, 2, depths(0, 0) + Data(508, 7)));
    const auto end = listener->take_request();
    CHECK(end->private_data == Data(508, 7));
    CHECK_OK(rp_cm_reject(end->id, "no", 2));
    CHECK(socket.read_to_end() == mpa_reply(enhanced | rejected, 2, depths(0, 0) + text("no")));
}

TEST(Responder, RejectsMarkersAndUnknownRevisions)
{
    const std::pair<Data, Data> cases[] = {{mpa_request(markers, 1, {}), mpa_reply(rejected, 1, {})},
                                           {mpa_request(0, 0, {}), mpa_reply(rejected, 1, {})},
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

TEST_GROUP_BASE(Initiator, Served){
    // What the initiator makes of this answer to its request.
    rp_status outcome(const Data& answer, uint32_t flags = 0){Socket server = Socket::listen(loop, "127.0.0.1");
End end{loop};
end.connect(server.address(), {.flags = flags});
Socket socket = server.accept();
socket.read_mpa();
socket.write(answer);
socket.close();
return end.await_end();
}
}
;

TEST(Initiator, OffersRevisionTwoAndTakesEitherWithFramesGluedOn)
{
    for (const Data& reply : {mpa_reply(enhanced | crc, 2, depths(2, 1) + text("hi")), mpa_reply(crc, 1, text("hi"))}) {
        Socket server = Socket::listen(loop, "127.0.0.1");
        End end{loop};
        end.connect(server.address(),
                    {.private_data = "yo", .private_data_bytes = 2, .responder_resources = 8, .initiator_depth = 4});
        Work& receive = end.post(RP_OP_RECEIVE, Data(5));
        Socket socket = server.accept();
        CHECK(socket.read_mpa() == mpa_request(enhanced, 2, depths(8, 4) + text("yo")));
        socket.write(reply + send_of(1, text("glued")).fpdu());
        CHECK_OK(end.finish(receive));
        CHECK(end.private_data == text("hi") && receive.memory == text("glued"));
        CHECK_EQUAL(reply[17] == 2 ? 2 : 4, end.last.initiator_depth);
    }
}

TEST(Initiator, SendsTheReadyToReceiveThatWasChosen)
{
    for (const uint32_t chosen : {write_rtr, read_rtr}) {
        Socket server = Socket::listen(loop, "127.0.0.1");
        End end{loop};
        end.connect(server.address(), {.flags = RP_CM_PASSIVE_FIRST, .initiator_depth = 1});
        Work& read = end.post(RP_OP_READ, Data(2), 0, {5, 6});
        Socket socket = server.accept();
        CHECK(socket.read_mpa() == mpa_request(enhanced, 2, depths(0, 1, peer_to_peer | write_rtr | read_rtr)));
        socket.write(mpa_reply(enhanced | crc, 2, depths(1, 0, peer_to_peer | chosen)));

        const Segment rtr = socket.read_segment();
        if (chosen == write_rtr) {
            CHECK(rtr == write_of(1, 0, {}));
        } else {
            CHECK(rtr.opcode == read_request && rtr.msn == 1 && number_at(rtr.payload, 12, 4) == 0);
            CHECK(number_at(rtr.payload, 0, 4) != 0 && number_at(rtr.payload, 16, 4) != 0);
            loop.run_for(5 * RP_MILLISECOND);
            CHECK_TEXT(!socket.has_input(), "a second Read went beyond the depth of 1");
            socket.write(response_of(0, 0, {}).fpdu());
        }
        const Segment request = socket.read_segment();
        CHECK(request.opcode == read_request && request.msn == (chosen == read_rtr ? 2 : 1));
        socket.write(response_of(number_at(request.payload, 0, 4), 0, text("ok")).fpdu());
        CHECK_OK(end.finish(read));
    }
}

TEST(Initiator, NamesWhatIsWrongWithAnAnswer)
{
    CHECK_STATUS(RP_E_NOT_IWARP, outcome(text("SSH-2.0\r\n")));
    STRCMP_CONTAINS("something other than MPA", explain(loop, RP_E_NOT_IWARP).c_str());
    CHECK_STATUS(RP_E_NOT_IWARP, outcome({}));
    STRCMP_CONTAINS("closed the connection on our MPA request", explain(loop, RP_E_NOT_IWARP).c_str());
    CHECK_STATUS(RP_E_NOT_IWARP, outcome(mpa_request(0, 1, {})));
    CHECK_STATUS(RP_E_CONNECTION_LOST, outcome(text("MPA ID Rep")));
    CHECK_STATUS(RP_E_VERSION, outcome(mpa_reply(0, 3, {})));
    CHECK_STATUS(RP_E_UNSUPPORTED, outcome(mpa_reply(markers, 1, {})));
    CHECK_STATUS(RP_E_PROTOCOL, outcome(mpa_reply(0, 1, Data(513))));
    CHECK_STATUS(RP_E_PROTOCOL, outcome(mpa_reply(enhanced, 2, Data(3))));
    CHECK_STATUS(RP_E_PROTOCOL, outcome(mpa_reply(enhanced, 2, depths(0, 0, peer_to_peer | write_rtr))));
    CHECK_STATUS(RP_E_PROTOCOL,
                 outcome(mpa_reply(enhanced, 2, depths(0, 0, peer_to_peer | send_rtr)), RP_CM_PASSIVE_FIRST));
    CHECK_STATUS(RP_E_REJECTED, outcome(mpa_reply(rejected, 1, text("no"))));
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

TEST(Initiator, InsistsOnTheCrcThatItAskedFor)
{
    TestLoop strict{0, RP_CRC_ON};
    {
        Socket server = Socket::listen(strict, "127.0.0.1");
        End end{strict};
        end.connect(server.address());
        Socket socket = server.accept();
        CHECK(socket.read_mpa() == mpa_request(enhanced | crc, 2, depths(0, 0)));
        socket.write(mpa_reply(enhanced, 2, depths(0, 0)));
        CHECK_STATUS(RP_E_PROTOCOL, end.await_end());
    }
    strict.finish();
}
