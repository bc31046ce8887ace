# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""A malformed frame, or a lack of resources, costs a server one connection at most."""
import contextlib
import random
import resource
import socket
import struct
import time
import unittest

import harness
import rfc_iwarp as iwarp
import rfc_rpcrdma as rpc

NULL_CALL = rpc.header(1) + rpc.call(1, rpc.NULL)

BAD_OPENINGS = {
    "HTTP": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "a reply for a request": iwarp.startup_frame(iwarp.REPLY_KEY, 0, 1),
    "an unknown revision": iwarp.startup_frame(iwarp.REQUEST_KEY, 0, 99),
    "too much private data": iwarp.startup_frame(iwarp.REQUEST_KEY, 0, 1, bytes(600)),
    "no room for the depths": iwarp.startup_frame(iwarp.REQUEST_KEY, iwarp.ENHANCED, 2, b"x"),
}

BAD_SEGMENTS = {
    "empty": b"",
    "half a header": iwarp.untagged(iwarp.SEND, 0, 1, b"")[:9],
    "DDP version 3": b"\x43" + iwarp.untagged(iwarp.SEND, 0, 1, NULL_CALL)[1:],
    "an unknown opcode": iwarp.untagged(15, 0, 1, NULL_CALL),
    "an unknown queue": iwarp.untagged(iwarp.SEND, 7, 1, NULL_CALL),
    "a sequence number out of turn": iwarp.untagged(iwarp.SEND, 0, 0x7FFFFFFF, NULL_CALL),
    "an offset beyond the buffer": iwarp.untagged(iwarp.SEND, 0, 1, NULL_CALL, offset=0xFFFFFFF0),
    "more than a receive holds": iwarp.untagged(iwarp.SEND, 0, 1, bytes(20000)),
    "a Write under no key": iwarp.tagged(iwarp.WRITE, 0x1234, 0, b"data"),
    "a Read under no key": iwarp.untagged(iwarp.READ_REQUEST, 1, 1, struct.pack(">IQIIQ", 1, 0, 4096, 0x1234, 0)),
    "a Read Response unasked": iwarp.tagged(iwarp.READ_RESPONSE, 0x1234, 0, b"data"),
    "a Terminate": iwarp.untagged(iwarp.TERMINATE, 2, 1, bytes(4)),
}


class BadClients(harness.CommandTest):
    def open(self, server):
        connection = socket.create_connection(("127.0.0.1", server.port), harness.PATIENCE)
        self.addCleanup(connection.close)
        return connection

    def dial(self, server, **options):
        peer = iwarp.Endpoint(self.open(server))
        peer.connect(**options)
        return peer

    def is_answered(self, peer):
        peer.send(NULL_CALL)
        self.assertEqual(rpc.parse(peer.receive()).body, rpc.accepted(1))

    def await_close(self, connection):
        with connection, contextlib.suppress(ConnectionResetError):
            while connection.recv(65536):
                pass

    def test_bad_openings(self):
        for protocol in harness.PROTOCOLS:
            server = self.serve(protocol)
            for name, opening in BAD_OPENINGS.items():
                with self.subTest(name, protocol=protocol):
                    connection = self.open(server)
                    connection.sendall(opening)
                    self.await_close(connection)
            self.open(server).sendall(iwarp.REQUEST_KEY[:7])  # and never the rest
            self.still_serves(protocol, server)
            status, _, log = server.stop()
            self.assertEqual(status, 0)
            self.assertRegex(log, r"\A.*something other than MPA.*: 127.0.0.1:\d+\n.*malformed.*: 127.0.0.1:\d+\n\Z")

    def test_bad_segments(self):
        for protocol in ("cm", "rpc"):
            server = self.serve(protocol)
            bystander = self.dial(server)
            baseline = server.descriptors()
            for name, segment in BAD_SEGMENTS.items():
                with self.subTest(name, protocol=protocol):
                    peer = self.dial(server)
                    peer.socket.sendall(peer.frame(segment) + bytes(64))
                    self.assertRaises(iwarp.Closed, peer.receive)
                    peer.socket.close()
            self.eventually(lambda: server.descriptors() <= baseline)
            self.still_serves(protocol, server)
        self.is_answered(bystander)

    def test_bad_rds_frames(self):
        server = self.serve("rds")
        hello = socket.inet_aton("127.0.0.1") * 2 + struct.pack(">BBH", 3, 1, 3) + bytes(20)
        too_long = struct.pack(">QQIHH", 1, 0, 0xFFFFFFFF, 5000, 4000) + bytes(24 + 4096)
        for frame in (b"runt", b"\xa5" * 48, too_long):
            peer = self.dial(server, private=hello)
            peer.send(frame)
            self.await_close(peer.socket)
            self.still_serves("rds", server)

    def test_a_bad_crc_is_never_answered(self):
        server = self.serve("rpc")
        peer = self.dial(server)
        frame = peer.frame(iwarp.untagged(iwarp.SEND, 0, 1, NULL_CALL))
        peer.socket.sendall(frame[:-1] + bytes([frame[-1] ^ 1]))
        self.assertRaises(iwarp.Terminated, peer.receive)
        self.still_serves("rpc", server)

    def test_mutated_calls(self):
        server, dice = self.serve("rpc"), random.Random(1)
        bystander = self.dial(server)
        for _ in range(200):
            peer = self.dial(server, crc=False)
            head, region = rpc.call(1, rpc.ECHO) + rpc.words(2000), peer.expose(bytes(2000), None)
            message = rpc.header(1, reads=[(len(head), region)], write=[region], reply=[region]) + head
            frame = bytearray(peer.frame(iwarp.untagged(iwarp.SEND, 0, 1, message)))
            for _ in range(dice.randint(1, 4)):
                frame[dice.randrange(len(frame))] = dice.choice([0, 1, 0x7F, 0xFF, dice.randrange(256)])
            peer.socket.sendall(frame)
            self.is_answered(bystander)
            peer.socket.close()
        self.still_serves("rpc", server)

    def cpu_seconds(self, server):
        with open(f"/proc/{server.process.pid}/stat") as stat:
            return sum(map(int, stat.read().rpartition(")")[2].split()[11:13])) / 100

    @unittest.skipIf(harness.SANITIZED, "a sanitizer's checks need descriptors of their own")
    def test_running_out_of_descriptors(self):
        limit = 24
        for protocol in harness.PROTOCOLS:
            server = self.serve(protocol, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)))
            bystander = self.dial(server) if protocol == "rpc" else None
            crowd = [self.open(server) for _ in range(2 * limit)]
            self.eventually(lambda: server.descriptors() >= limit - 1)
            before = self.cpu_seconds(server)
            time.sleep(0.3)
            self.assertLess(self.cpu_seconds(server) - before, 0.1, "it spins on the connections that it cannot take")
            if bystander:
                self.is_answered(bystander)
            for connection in crowd:
                connection.close()
            self.eventually(lambda: harness.run("ping", protocol, server.address).returncode == 0)
            status, _, log = server.stop()
            self.assertEqual(status, 0)
            self.assertRegex(log, r"\A(rdmaport: .*out of descriptors.*ulimit -n.*\n)+\Z")

    @unittest.skipIf(harness.SANITIZED, "a sanitizer needs more address space than the limit leaves")
    @unittest.skipIf(harness.EMULATED, "the limit would hit the emulator, which aborts")
    def test_running_out_of_memory(self):
        server = self.serve("rpc")
        bystander = self.dial(server)
        limit = (int(server.status("VmSize")) << 10) + (8 << 20)
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, limit))
        refused = 0
        for _ in range(32):  # each makes the server set a megabyte aside, and never supplies it
            try:
                peer = self.dial(server, crc=False)
                head = rpc.call(1, rpc.ECHO) + rpc.words(1 << 20)
                peer.send(rpc.header(1, reads=[(len(head), peer.expose(bytes(1 << 20), None))]) + head)
                refused += peer.take(4)[3] & 0x0F != iwarp.READ_REQUEST
            except iwarp.Closed:
                refused += 1
        self.assertTrue(0 < refused < 32, refused)
        self.is_answered(bystander)
        status, _, log = server.stop()
        self.assertEqual((status, log.count("for lack of memory")), (0, 1), log)


if __name__ == "__main__":
    harness.main()
