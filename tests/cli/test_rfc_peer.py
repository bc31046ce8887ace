# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""`serve` and `ping` against peers that share no code with them."""
import random
import socket
import struct

import harness
import rfc_iwarp as iwarp
import rfc_rpcrdma as rpc

ADVERT = struct.Struct(">QII")  # rping's: address, key, length


def noise(size):
    return random.Random(size).randbytes(size)


class PeerTest(harness.CommandTest):
    def dial(self, server, **options):
        connection = socket.create_connection(("127.0.0.1", server.port), harness.PATIENCE)
        self.addCleanup(connection.close)
        endpoint = iwarp.Endpoint(connection)
        endpoint.connect(**options)
        return endpoint


class ServeRpc(PeerTest):
    def setUp(self):
        self.server = self.serve("rpc")
        self.peer = self.dial(self.server)

    def exchange(self, message):
        self.peer.send(message)
        answer = self.peer.receive()
        self.assertLessEqual(len(answer), 1024, "the inline threshold, since no other was agreed")
        reply = rpc.parse(answer)
        self.assertEqual(rpc.words(reply.xid), message[:4])
        self.assertGreater(reply.credits, 0)
        self.assertEqual(reply.reads, [])
        return reply

    def inline(self, call):
        reply = self.exchange(rpc.header(int.from_bytes(call[:4], "big")) + call)
        self.assertEqual((reply.version, reply.kind, reply.writes, reply.reply), (1, rpc.RDMA_MSG, [], None))
        return reply.body

    def sources(self, data, pieces):
        size = -(-len(data) // pieces)
        return [self.peer.expose(data[at:at + size], iwarp.READ_REQUEST) for at in range(0, len(data), size)]

    def sinks(self, size, pieces):
        return [self.peer.expose(b"\xee" * -(-size // pieces), iwarp.WRITE) for _ in range(pieces)]

    def placed(self, sinks, returned):
        self.assertEqual([(handle, offset) for handle, _, offset in returned], [(s.stag, s.base) for s in sinks])
        return b"".join(sink.data[:length] for sink, (_, length, _) in zip(sinks, returned))

    def echo_in_chunks(self, xid, data, pieces):
        head, sinks = rpc.call(xid, rpc.ECHO) + rpc.words(len(data)), self.sinks(len(data), pieces)
        reads = [(len(head), source) for source in self.sources(data, pieces)]
        reply = self.exchange(rpc.header(xid, reads=reads, write=sinks) + head)
        self.assertEqual((reply.kind, reply.body), (rpc.RDMA_MSG, rpc.accepted(xid) + rpc.words(len(data))))
        self.assertTrue(self.placed(sinks, reply.writes[0])[:len(data)] == data)
        self.assertEqual(sum(sink.moved for sink in sinks), len(data), "a Write chunk gets no pad")

    def test_null(self):
        self.assertEqual(self.inline(rpc.call(7, rpc.NULL)), rpc.accepted(7))

    def test_inline_echo(self):
        for size in (0, 1, 2, 3, 4, 5, 951, 952):
            data = rpc.opaque(noise(size))
            self.assertEqual(self.inline(rpc.call(size, rpc.ECHO) + data), rpc.accepted(size) + data)

    def test_read_and_write_chunks(self):
        for xid, (size, pieces) in enumerate([(1, 1), (1023, 1), (1024, 1), (4097, 1), (4098, 3), (70001, 4)]):
            with self.subTest(size=size):
                self.echo_in_chunks(xid, noise(size), pieces)

    def test_a_megabyte_without_crc(self):
        self.peer = self.dial(self.server, crc=False)
        self.assertFalse(self.peer.crc)
        self.echo_in_chunks(1, noise(1 << 20), 2)

    def test_mpa_revision_1(self):
        self.peer = self.dial(self.server, revision=1)
        self.echo_in_chunks(1, noise(9000), 2)

    def test_long_call_and_long_reply(self):
        data = rpc.opaque(noise(20001))
        reads = [(0, source) for source in self.sources(rpc.call(9, rpc.ECHO) + data, 2)]
        sinks = self.sinks(30000, 3)
        reply = self.exchange(rpc.header(9, rpc.RDMA_NOMSG, reads=reads, reply=sinks))
        self.assertEqual((reply.kind, reply.body), (rpc.RDMA_NOMSG, b""))
        self.assertTrue(self.placed(sinks, reply.reply) == rpc.accepted(9) + data)

    def test_as_many_calls_as_were_granted(self):
        granted = self.exchange(rpc.header(0, credits=32) + rpc.call(0, rpc.NULL)).credits
        xids = range(1, granted + 1)
        self.assertGreater(granted, 1)
        for xid in xids:
            self.peer.send(rpc.header(xid, credits=32) + rpc.call(xid, rpc.ECHO) + rpc.opaque(noise(xid)))
        self.assertEqual({rpc.parse(self.peer.receive()).body for _ in xids},
                         {rpc.accepted(xid) + rpc.opaque(noise(xid)) for xid in xids})

    def test_a_call_in_tiny_segments(self):
        self.peer.segment_bytes = 7
        self.assertEqual(self.inline(rpc.call(1, rpc.ECHO) + rpc.opaque(b"abc")), rpc.accepted(1) + rpc.opaque(b"abc"))

    def test_auth_sys(self):
        credential = rpc.words(1) + rpc.opaque(rpc.words(0) + rpc.opaque(b"host") + rpc.words(0, 0, 0))
        call = rpc.call(1, rpc.ECHO, credential=credential) + rpc.opaque(b"x")
        self.assertEqual(self.inline(call), rpc.accepted(1) + rpc.opaque(b"x"))

    def test_rpc_errors(self):
        for call, reply in [
            (rpc.call(1, rpc.NULL, program=100003), rpc.accepted(1, rpc.PROG_UNAVAIL)),
            (rpc.call(2, rpc.ECHO, version=2), rpc.accepted(2, rpc.PROG_MISMATCH) + rpc.words(1, 1)),
            (rpc.call(3, 2), rpc.accepted(3, rpc.PROC_UNAVAIL)),
            (rpc.call(4, rpc.ECHO) + rpc.words(0xFFFFFFFF, 0), rpc.accepted(4, rpc.GARBAGE_ARGS)),
            (rpc.call(5, rpc.ECHO), rpc.accepted(5, rpc.GARBAGE_ARGS)),
            (rpc.call(6, rpc.NULL, rpc_version=3), rpc.words(6, 1, 1, 0, 2, 2)),
        ]:
            self.assertEqual(self.inline(call), reply)

    def test_transport_errors_leave_the_connection_working(self):
        head = rpc.call(3, rpc.ECHO) + rpc.words(5000)
        no_room_for_the_reply = rpc.header(3, reads=[(len(head), *self.sources(noise(5000), 1))]) + head
        for message, error in [
            (rpc.header(1, version=9) + rpc.call(1, rpc.NULL), rpc.words(rpc.ERR_VERS, 1, 1)),
            (rpc.words(2, 1, 8, rpc.RDMA_MSG, 0, 1, 0xFFFFFFFF, 0), rpc.words(rpc.ERR_CHUNK)),
            (no_room_for_the_reply, rpc.words(rpc.ERR_CHUNK)),
        ]:
            reply = self.exchange(message)
            self.assertEqual((reply.kind, reply.body), (rpc.RDMA_ERROR, error))
        self.test_null()


class PingRpc(PeerTest):
    def ping(self, answer):
        """The server sends answer(xid, argument) for each call, and moves the item by RDMA if chunks are offered."""
        def behave(connection):
            peer = iwarp.Endpoint(connection)
            peer.accept()
            try:
                while True:
                    call = rpc.parse(peer.receive())
                    self.assertEqual(call.body[:40], rpc.call(call.xid, rpc.ECHO))
                    size = int.from_bytes(call.body[40:44], "big")
                    data = b"".join(peer.read(key, at, length) for _, (key, length, at) in call.reads) or call.body[44:]
                    reply, write_list = answer(call.xid, data[:size]), b""
                    if call.writes:
                        (key, _, at), *spare = call.writes[0]
                        peer.write(key, at, reply[28:28 + size])
                        segments = [(key, size, at)] + [(key, 0, at) for key, _, at in spare]
                        write_list = rpc.words(1, len(segments)) + b"".join(struct.pack(">IIQ", *s) for s in segments)
                        reply = reply[:28]
                    peer.send(rpc.words(call.xid, 1, 4, rpc.RDMA_MSG, 0) + write_list + rpc.words(0, 0) + reply)
            except iwarp.Closed:
                return None

        address, outcome = self.script_server(behave)
        self.addCleanup(outcome.result)
        return "ping", "rpc", address, *harness.IWARP, "--crc", "on", "--timeout", harness.PATIENCE

    def test_good_echoes(self):
        for size in (0, 65, 9001):
            ping = self.ping(lambda xid, data: rpc.accepted(xid) + rpc.opaque(data))
            self.assertEqual(self.result(*ping, "-s", size)["count"], 5)

    def test_one_wrong_bit_is_found(self):
        for size in (65, 70001):
            ping = self.ping(lambda xid, data: rpc.accepted(xid) + rpc.opaque(data[:-1] + bytes([data[-1] ^ 1])))
            self.fails("mismatch", "differs from what was sent", *ping, "-s", size)

    def test_a_short_echo_is_found(self):
        self.fails("mismatch", "differs", *self.ping(lambda xid, data: rpc.accepted(xid) + rpc.opaque(data[:-1])))

    def test_a_stale_echo_is_found(self):
        first = {}
        ping = self.ping(lambda xid, data: rpc.accepted(xid) + rpc.opaque(first.setdefault("data", data)))
        self.assertEqual(self.fails("mismatch", "differs", *ping)["echoes"], 1)

    def test_bench_checks_the_first_echo_whole_and_later_ones_at_both_ends(self):
        for spoiled, at in [(0, 30), (3, 0), (3, 63)]:
            numbers = iter(range(spoiled + 1))
            _, *words, _, _ = self.ping(lambda xid, data: rpc.accepted(xid) + rpc.opaque(
                data[:at] + b"!" + data[at + 1:] if next(numbers) == spoiled else data))
            failure = self.fails("mismatch", "differs", "bench", *words, "--seconds", harness.PATIENCE)
            self.assertEqual(failure["echoes"], spoiled)

    def test_a_server_of_another_program(self):
        ping = self.ping(lambda xid, _: rpc.accepted(xid, rpc.PROG_UNAVAIL))
        self.fails("unsupported", "does not offer the echo program", *ping)


class Rping(PeerTest):
    def offer(self, peer, region):
        peer.send(ADVERT.pack(region.base, region.stag, len(region.data)))
        self.assertEqual(len(peer.receive()), ADVERT.size)

    def ping(self, echo):
        """The server writes back echo(what it read)."""
        def behave(connection):
            peer = iwarp.Endpoint(connection)
            peer.accept()
            try:
                while True:
                    at, key, length = ADVERT.unpack(peer.receive())
                    data = peer.read(key, at, length)
                    peer.send(bytes(ADVERT.size))
                    at, key, _ = ADVERT.unpack(peer.receive())
                    peer.write(key, at, echo(data))
                    peer.send(bytes(ADVERT.size))
            except iwarp.Closed:
                return None

        address, outcome = self.script_server(behave)
        self.addCleanup(outcome.result)
        return "ping", "cm", address, *harness.IWARP, "--timeout", harness.PATIENCE

    def test_the_server_echoes_any_bytes(self):
        peer = self.dial(self.serve("cm"))
        for size in (1, 64, 65535):
            sink = peer.expose(bytes(size), iwarp.WRITE)
            self.offer(peer, peer.expose(noise(size), iwarp.READ_REQUEST))
            self.offer(peer, sink)
            self.assertTrue(sink.data == noise(size))

    def test_the_server_drops_a_client_that_breaks_the_rules(self):
        server = self.serve("cm")
        for message in (b"short", ADVERT.pack(0, 1, (1 << 20) + 1), ADVERT.pack(0, 1, 0xFFFFFFFF)):
            peer = self.dial(server)
            peer.send(message)
            self.assertRaises(iwarp.Closed, peer.step)
        peer = self.dial(server)
        self.offer(peer, peer.expose(bytes(100), iwarp.READ_REQUEST))
        self.assertRaises(iwarp.Closed, self.offer, peer, peer.expose(bytes(99), iwarp.WRITE))
        self.still_serves("cm", server)
        status, _, log = server.stop()
        self.assertEqual(status, 0)
        self.assertIn("asks to echo more than 1 MiB", log)

    def test_the_server_holds_32_mib_and_makes_the_rest_wait(self):
        server = self.serve("cm")
        peers = [self.dial(server, crc=False) for _ in range(33)]
        for peer in peers:
            peer.send(ADVERT.pack(0, 1, 1 << 20))
            if peer is not peers[-1]:
                peer.take(52)  # the Read Request
        peers[-1].socket.settimeout(0.3)
        self.assertRaises(socket.timeout, peers[-1].take, 1)
        peers[0].socket.close()
        peers[-1].socket.settimeout(harness.PATIENCE)
        self.assertEqual(peers[-1].take(52)[3] & 0x0F, iwarp.READ_REQUEST)

    def test_the_client_suits_a_server_that_echoes_a_string(self):
        for size in (1, 64, 65535):
            ping = self.ping(lambda data: data[:data.index(0) + 1])
            self.assertEqual(self.result(*ping, "-s", size)["count"], 5)

    def test_the_client_sees_that_nothing_was_written(self):
        self.fails("mismatch", "differs", *self.ping(lambda data: b""))


if __name__ == "__main__":
    harness.main()
