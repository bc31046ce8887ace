# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""`bridge` and `ping nfs`, between scripted TCP peers and the RFC peer."""
import random
import socket
import struct
import threading

import harness
import rfc_iwarp as iwarp
import rfc_rpcrdma as rpc

NFS, REMOVE, LAST = 100003, 12, 1 << 31


def take(connection, count):
    data = bytearray()
    while len(data) < count:
        part = connection.recv(count - len(data))
        if not part:
            raise EOFError
        data += part
    return bytes(data)


def take_record(connection):
    mark, = struct.unpack(">I", take(connection, 4))
    return take(connection, mark & ~LAST) + (b"" if mark & LAST else take_record(connection))


def record(message):
    return rpc.words(LAST | len(message)) + message


def p9(kind, tag, body=b""):
    return struct.pack("<IBH", 7 + len(body), kind, tag) + body


def take_p9(connection):
    size = take(connection, 4)
    return size + take(connection, int.from_bytes(size, "little") - 4)


def version(kind, msize):
    return p9(kind, 0xffff, struct.pack("<IH", msize, 8) + b"9P2000.L")


class BridgeTest(harness.CommandTest):
    def bridge(self, protocol, source, target, *words):
        process = self.start("bridge", protocol, "--from", source, "--to", target, *harness.IWARP, *words)
        server = harness.Server(process)
        self.addCleanup(lambda: server.process.returncode is None and self.assertEqual(server.stop()[0], 0))
        return server

    def connect(self, server):
        connection = socket.create_connection(("127.0.0.1", server.port), harness.PATIENCE)
        self.addCleanup(connection.close)
        return connection

    def dial(self, server):
        endpoint = iwarp.Endpoint(self.connect(server))
        endpoint.connect()
        return endpoint

    def tcp_server(self):
        listener = socket.create_server(("127.0.0.1", 0))
        listener.settimeout(harness.PATIENCE)
        self.addCleanup(listener.close)

        def accept():
            connection = listener.accept()[0]
            connection.settimeout(harness.PATIENCE)
            self.addCleanup(connection.close)
            return connection
        return "tcp://127.0.0.1:%d" % listener.getsockname()[1], accept

    def closed_port(self):
        holder = socket.socket()
        self.addCleanup(holder.close)
        holder.bind(("127.0.0.1", 0))
        return "127.0.0.1:%d" % holder.getsockname()[1]

    def is_dropped(self, connection):
        with self.assertRaises((EOFError, ConnectionError)):
            take(connection, 1)

    def logs(self, server, pattern):
        self.assertRegex(harness.read_line(server.process.stderr), pattern)


class TcpClients(BridgeTest):
    def setUp(self):
        self.server = self.serve("rpc")
        self.front = self.bridge("RPC", "TCP://localhost:0/", "rdma://" + self.server.address)

    def test_many_clients_pipeline_calls_of_every_size(self):
        sizes = (0, 1, 950, 4001, 4100, 70001, 1 << 20)
        payloads = [random.Random(size).randbytes(size) for size in sizes]
        clients = [self.connect(self.front) for _ in range(12)]
        for client in clients:
            for xid, data in enumerate(payloads):
                client.sendall(record(rpc.call(xid, rpc.ECHO) + rpc.opaque(data)))
        expected = {rpc.accepted(xid) + rpc.opaque(data) for xid, data in enumerate(payloads)}
        for client in clients:
            self.assertTrue({take_record(client) for _ in sizes} == expected)
        self.assertEqual(self.front.stop(), (0, "", ""))

    def test_fragments_in_single_bytes_and_a_half_close(self):
        client, call = self.connect(self.front), rpc.call(5, rpc.ECHO) + rpc.opaque(b"abc")
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in rpc.words(9) + call[:9] + rpc.words(0, len(call) - 9) + call[9:] + rpc.words(LAST):
            client.send(bytes([byte]))
        client.shutdown(socket.SHUT_WR)
        self.assertEqual(take_record(client), rpc.accepted(5) + rpc.opaque(b"abc"))
        self.is_dropped(client)

    def test_a_client_that_never_reads_is_held_back_and_stalls_nobody(self):
        glutton, data, sent = self.connect(self.front), rpc.opaque(bytes(1 << 20)), 0
        glutton.settimeout(2)
        with self.assertRaises(TimeoutError):
            for sent in range(400):
                glutton.sendall(record(rpc.call(sent, rpc.ECHO) + data))
        self.assertLess(sent, 64)
        other = self.connect(self.front)
        other.sendall(record(rpc.call(1, rpc.NULL)))
        self.assertEqual(take_record(other), rpc.accepted(1))

    def test_junk_costs_only_its_own_connection(self):
        for junk, cause in ((b"GET / HTTP/1.1\r\n\r\n", "more than 4 MiB"), (record(b"abcd"), "not ONC RPC")):
            client = self.connect(self.front)
            client.sendall(junk)
            self.is_dropped(client)
            self.logs(self.front, cause)
        client = self.connect(self.front)
        client.sendall(record(rpc.call(1, rpc.NULL)))
        self.assertEqual(take_record(client), rpc.accepted(1))

    def test_a_call_waits_out_a_restart_of_the_server(self):
        client = self.connect(self.front)
        client.sendall(record(rpc.call(1, rpc.NULL)))
        take_record(client)
        self.server.stop()
        client.sendall(record(rpc.call(2, rpc.NULL)))
        self.logs(self.front, "trying again")
        self.serve("rpc", self.server.address)
        self.assertEqual(take_record(client), rpc.accepted(2))


class RdmaClients(BridgeTest):
    def setUp(self):
        target, self.accept = self.tcp_server()
        self.front = self.bridge("nfs", "rdma://127.0.0.1:0", target)

    def test_a_remove_that_loses_its_connection_runs_once(self):
        call = rpc.call(9, REMOVE, NFS, 3) + rpc.opaque(b"handle") + rpc.opaque(b"name")
        reply = rpc.accepted(9) + rpc.words(0, 0, 0)
        first = self.dial(self.front)
        first.send(rpc.header(9) + call)
        server = self.accept()
        self.assertEqual(take_record(server), call)
        first.socket.close()
        second = self.dial(self.front)
        other_server = self.accept()
        server.sendall(record(reply))
        self.is_dropped(server)
        second.send(rpc.header(9) + call)
        self.assertEqual(rpc.parse(second.receive()).body, reply)
        second.send(rpc.header(10) + rpc.call(10, rpc.NULL, NFS, 3))
        self.assertEqual(take_record(other_server), rpc.call(10, rpc.NULL, NFS, 3))

    def test_a_callback_crosses_and_its_reply_returns(self):
        client = self.dial(self.front)
        client.send(rpc.header(1) + rpc.call(1, rpc.NULL, NFS, 4))
        server, callback = self.accept(), rpc.call(1, rpc.NULL, 0x40000000)
        take_record(server)
        server.sendall(record(rpc.accepted(1)) + record(callback))
        self.assertEqual([rpc.parse(client.receive()).body for _ in range(2)], [rpc.accepted(1), callback])
        client.send(rpc.header(1) + rpc.accepted(1))
        self.assertEqual(take_record(server), rpc.accepted(1))

    def test_a_reply_with_no_room_becomes_an_error(self):
        client = self.dial(self.front)
        client.send(rpc.header(1) + rpc.call(1, rpc.NULL, NFS, 3))
        server = self.accept()
        take_record(server)
        server.sendall(record(rpc.accepted(1) + bytes(5000)))
        self.assertEqual(rpc.parse(client.receive()).kind, rpc.RDMA_ERROR)

    def test_ping_nfs_lists_what_is_served_and_sends_no_operation(self):
        calls = []

        def serve():
            server = self.accept()
            try:
                while call := take_record(server):
                    xid, nfs_version, procedure = struct.unpack_from(">I12xII", call)
                    calls.append((procedure, call[40:]))
                    results = rpc.words(10021 if call[44:48] == rpc.words(2) else 0, 0, 0) if procedure else b""
                    reply = rpc.accepted(xid) + results
                    server.sendall(record(reply if nfs_version > 2 else rpc.accepted(xid, 2) + rpc.words(3, 4)))
            except EOFError:
                pass
        thread = threading.Thread(target=serve)
        thread.start()
        found = self.result("ping", "nfs", self.front.address, "--timeout", harness.PATIENCE)
        thread.join()
        self.assertEqual((found["versions"], found["credits"], found["inline_send_bytes"], found["count"]),
                         (["3", "4.0", "4.1"], 64, 4096, 5))
        self.assertEqual(set(calls), {(0, b"")} | {(1, rpc.words(0, minor, 0)) for minor in range(3)})


class NineP(BridgeTest):
    def test_messages_cross_both_bridges_with_msize_lowered(self):
        target, accept = self.tcp_server()
        back = self.bridge("9p", "rdma://127.0.0.1:0", target)
        client = self.connect(self.bridge("9P", "tcp://127.0.0.1:0", "rdma://" + back.address))
        client.sendall(version(100, 1 << 20))
        server = accept()
        self.assertEqual(take_p9(server), version(100, 128 << 10))
        server.sendall(version(101, 128 << 10))
        self.assertEqual(take_p9(client), version(101, 128 << 10))

        bodies = [random.Random(tag).randbytes(tag * 1300) for tag in range(100)]
        sender = threading.Thread(target=client.sendall, args=[b"".join(p9(118, *each) for each in enumerate(bodies))])
        sender.start()
        for tag, body in enumerate(bodies):
            self.assertTrue(take_p9(server) == p9(118, tag, body))
            server.sendall(p9(119, tag, body[::-1]))
            self.assertTrue(take_p9(client) == p9(119, tag, body[::-1]))
        sender.join()
        server.close()
        self.is_dropped(client)


class Refusals(BridgeTest):
    def test_usage(self):
        rdma, tcp = "rdma://127.0.0.1:0", "tcp://127.0.0.1:7"
        for pattern, *words in (("--to takes", "--from", rdma),
                                ("not 'udp://x'", "--from", "udp://x", "--to", tcp),
                                ("one of --from and --to", "--from", tcp, "--to", tcp),
                                ("needs --allow", "--from", "rdma://0.0.0.0:0", "--to", tcp),
                                ("not '10.0.0.0/33'", "--from", rdma, "--to", tcp, "--allow", "10.0.0.0/33"),
                                ("not ''", "--from", rdma, "--to", tcp, "--allow", ","),
                                ("server's port", "--from", rdma, "--to", "tcp://127.0.0.1"),
                                ("is for a server", "--from", tcp, "--to", "rdma://127.0.0.1", "--reserved-port")):
            with self.subTest(pattern):
                self.fails("usage", pattern, "bridge", "rpc", *words)

    def test_allow_decides_by_prefix(self):
        target = "rdma://" + self.serve("rpc").address
        front = self.bridge("rpc", "tcp://127.0.0.1:0", target, "--allow", "::1, 127.0.0.4/30", "--allow", "127.0.0.9")
        for host in range(1, 11):
            source = (f"127.0.0.{host}", 0)
            with socket.create_connection(("127.0.0.1", front.port), harness.PATIENCE, source) as client:
                client.sendall(record(rpc.call(1, rpc.NULL)))
                if host in (4, 5, 6, 7, 9):
                    self.assertEqual(take_record(client), rpc.accepted(1))
                else:
                    self.is_dropped(client)

    def test_allow_rejects_on_rdma(self):
        for protocol in ("nfs", "9p"):
            front = self.bridge(protocol, "rdma://127.0.0.1:0", "tcp://127.0.0.1:7", "--allow", "127.9.0.0/16")
            self.fails("rejected", "rejected", "ping", protocol, front.address)
            self.logs(front, "not within --allow")

    def test_max_clients(self):
        front = self.bridge("rpc", "tcp://127.0.0.1:0", "rdma://" + self.serve("rpc").address, "--max-clients", 1)
        self.connect(front)
        self.is_dropped(self.connect(front))
        self.logs(front, "--max-clients")

    def test_a_server_that_is_down_is_named(self):
        down = self.closed_port()
        front = self.bridge("nfs", "tcp://127.0.0.1:0", "rdma://" + down)
        self.is_dropped(self.connect(front))
        self.logs(front, f"rdma://{down}: connection refused")
        front = self.bridge("nfs", "rdma://127.0.0.1:0", "tcp://" + down)
        self.assertEqual(harness.run("ping", "nfs", front.address).returncode, 1)
        self.logs(front, f"tcp://{down}: connection refused")

    def test_ping_nfs_tells_another_program_from_nfs(self):
        self.fails("not_nfs", "serves no NFS", "ping", "nfs", self.serve("rpc").address)


if __name__ == "__main__":
    harness.main()
