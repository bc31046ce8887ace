# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""`bridge` and `ping nfs`, between scripted TCP peers and the RFC peer."""
import contextlib
import itertools
import random
import shutil
import socket
import struct
import tempfile
import threading
import time
import unittest

import harness
import rfc_rpcrdma as rpc
from bridge_harness import LAST, NFS, REMOVE, BridgeTest, p9, record, reset, take_p9, take_record, version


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
        for junk, cause in ((b"GET / HTTP/1.1\r\n\r\n", "speak HTTP, not ONC RPC"), (version(100, 8192), "speak 9P"),
                            (b"MPA ID Req Frame", "speak iWARP"), (rpc.words(LAST | 5 << 20), "more than 4 MiB"),
                            (record(b"abcd"), "not ONC RPC")):
            client = self.connect(self.front)
            client.sendall(junk)
            self.is_dropped(client)
            self.logs(self.front, cause)
        client = self.connect(self.front)
        client.sendall(record(rpc.call(1, rpc.NULL)))
        self.assertEqual(take_record(client), rpc.accepted(1))

    def test_a_restart_of_the_server_closes_its_clients(self):
        client = self.connect(self.front)
        client.sendall(record(rpc.call(1, rpc.NULL)))
        take_record(client)
        self.server.stop()
        self.is_dropped(client)
        self.logs(self.front, "rdma://" + self.server.address)
        self.serve("rpc", self.server.address)
        client = self.connect(self.front)
        client.sendall(record(rpc.call(2, rpc.NULL)))
        self.assertEqual(take_record(client), rpc.accepted(2))

    @unittest.skipIf(harness.SANITIZED or harness.EMULATED, "the memory is the sanitizer's or the emulator's")
    def test_the_memory_of_clients_that_never_read_is_given_back(self):
        def resident_mib():
            return int(self.front.status("VmRSS")) >> 10

        def flood(client):
            with contextlib.suppress(OSError):
                for xid in range(400):
                    client.sendall(record(rpc.call(xid, rpc.ECHO) + rpc.opaque(bytes(1 << 20))))

        before, clients = resident_mib(), [self.connect(self.front) for _ in range(10)]
        threads = [threading.Thread(target=flood, args=[client]) for client in clients]
        for thread in threads:
            thread.start()
        try:
            self.eventually(lambda: resident_mib() > before + 200)
        finally:
            for client, thread in zip(clients, threads):
                client.shutdown(socket.SHUT_RDWR)
                thread.join()
                reset(client)
        self.eventually(lambda: resident_mib() < before + 16)


class BothBridges(BridgeTest):
    def test_writes_that_share_an_xid_are_each_written(self):
        self.both_bridges("nfs")
        for last in b"ABB":
            client, server = self.pair()
            data = rpc.opaque(bytes(4096) + bytes([last]) * 4096)
            arguments = rpc.opaque(b"handle") + rpc.words(0, 0, 8192, 2) + data
            self.crosses(client, server, rpc.call(1, 7, NFS, 3) + arguments)
            self.crosses(server, client, rpc.accepted(1) + rpc.words(0, 0, 0, 8192, 2, 0, 0))
            client.close()
            self.is_dropped(server)

    def test_a_first_call_that_is_dropped_is_retransmitted(self):
        self.both_bridges("rpc")
        client, server = self.pair()
        for sequence in (1, 1, 2):
            gss = rpc.words(6) + rpc.opaque(rpc.words(1, 0, sequence, 1) + rpc.opaque(b"context"))
            self.crosses(client, server, rpc.call(7, 1, credential=gss))
        self.crosses(server, client, rpc.accepted(7))

    def test_a_slow_call_outlasts_the_credit_timeout_and_a_half_close(self):
        self.both_bridges("rpc", "--credit-timeout", "0.1")
        client, server = self.pair()
        self.crosses(client, server, rpc.call(1, 1))
        self.crosses(client, server, rpc.call(2, 1))
        client.shutdown(socket.SHUT_WR)
        self.is_dropped(server)
        time.sleep(1)
        self.crosses(server, client, rpc.accepted(2))
        self.crosses(server, client, rpc.accepted(1))

    def test_calls_with_no_reply_run_once_until_the_credits_are_gone(self):
        self.both_bridges("rpc", "--credit-timeout", "0.5")
        client, server = self.pair()
        self.crosses(client, server, rpc.call(1, 1))
        self.crosses(client, server, rpc.call(2, rpc.NULL))
        self.crosses(server, client, rpc.accepted(2))
        for xid in range(3, 66):
            self.crosses(client, server, rpc.call(xid, 1))
        client.sendall(record(rpc.call(66, rpc.NULL)))
        self.is_dropped(client)
        self.logs(self.front, "held every credit .* --credit-timeout")
        self.back.stop()
        self.is_dropped(server)

    def test_a_server_that_is_down_closes_the_client(self):
        down = self.closed_port()
        back = self.bridge("nfs", "rdma://127.0.0.1:0", "tcp://" + down)
        client = self.connect(self.bridge("nfs", "tcp://127.0.0.1:0", "rdma://" + back.address))
        client.sendall(record(rpc.call(1, rpc.NULL, NFS, 3)))
        self.is_dropped(client)
        self.logs(back, f"tcp://{down}: connection refused")

    def test_a_tls_probe_is_declined_and_plain_rpc_goes_on(self):
        self.both_bridges("nfs")
        probe, refusal = rpc.call(1, rpc.NULL, NFS, 4, credential=rpc.words(7, 0)), rpc.words(1, 1, 1, 1, 2)
        client, server = self.pair()
        client.sendall(record(probe))
        self.assertEqual(take_record(client), refusal)
        self.crosses(client, server, rpc.call(2, rpc.NULL, NFS, 4))
        self.logs(self.front, "declined to start TLS")
        client = self.dial(self.back)
        client.send(rpc.header(1) + probe)
        self.assertEqual(rpc.parse(client.receive()).body, refusal)

    def test_the_largest_callback_that_was_offered_arrives(self):
        def create_session(xid, size, before=b"", credential=rpc.words(0, 0)):
            channels = rpc.words(0, 1 << 20, 1 << 20, 8192, 8, 64, 1, 16, 0, size, size, 0, 2, 16, 0)
            operations = rpc.words(1 + bool(before)) + before + rpc.words(43, 0, 9, 1, 2) + channels
            arguments = rpc.words(0, 1) + operations + rpc.words(1 << 30, 0)
            return rpc.call(xid, 1, NFS, 4, credential=credential) + arguments

        self.both_bridges("nfs")
        client, server = self.pair()
        sequence, integrity = rpc.words(53) + bytes(32), rpc.words(6) + rpc.opaque(rpc.words(1, 0, 1, 2, 0))
        self.crosses(client, server, create_session(1, 4096))
        self.crosses(client, server, create_session(2, 1 << 16, credential=integrity))
        for xid, before in ((3, b""), (4, sequence)):
            client.sendall(record(create_session(xid, 1 << 16, before)))
            self.assertEqual(take_record(server), create_session(xid, 8164, before))
        for size in (4072, 4096, 8164):
            self.crosses(server, client, rpc.call(size, 1, 1 << 30).ljust(size, b"c"))
            self.crosses(client, server, rpc.accepted(size).ljust(size, b"r"))
        server.sendall(record(rpc.call(5, 1, 1 << 30).ljust(8168, b"c")))
        self.is_dropped(client)
        self.logs(self.back, "cannot pass on a call")

    def test_the_first_read_gets_the_chunk_after_a_readdir(self):
        self.both_bridges("nfs")
        client, server = self.pair()
        readdir, read = rpc.words(26, 0, 0, 0, 0, 512, 512, 0), rpc.words(25) + bytes(16) + rpc.words(0, 0, 4097)
        self.crosses(client, server, rpc.call(1, 1, NFS, 4) + rpc.words(0, 0, 2) + readdir + read)
        results = rpc.words(26, 0, 0, 0, 0, 1, 25, 0, 1) + rpc.opaque(b"d" * 4097)
        self.crosses(server, client, rpc.accepted(1) + rpc.words(0, 0, 2) + results)

    def test_what_cannot_cross_closes_the_client_with_its_cause(self):
        for reply, logger, cause in ((rpc.accepted(1) + bytes(2 << 20), "front", "cannot pass on a call or its reply"),
                                     (rpc.accepted(2), "back", "a reply that no call awaits")):
            self.both_bridges("rpc")
            client, server = self.pair()
            self.crosses(client, server, rpc.call(1, 1))
            server.sendall(record(reply))
            self.is_dropped(client)
            self.logs(getattr(self, logger), cause)

    def test_a_client_that_leaves_with_nothing_unanswered_is_not_logged(self):
        self.both_bridges("nfs")
        for leave in (reset, socket.socket.close):
            client, server = self.pair()
            self.crosses(client, server, rpc.call(1, rpc.NULL, NFS, 3))
            self.crosses(server, client, rpc.accepted(1))
            leave(client)
            self.is_dropped(server)
        self.assertEqual((self.back.stop(), self.front.stop()), ((0, "", ""), (0, "", "")))


class Places(BridgeTest):
    def test_clients_that_left_calls_unanswered_lock_nobody_out(self):
        self.both_bridges("rpc", "--max-clients", 4)
        for xid in range(20):
            client, server = self.dial(self.back), self.accept()
            client.send(rpc.header(xid) + rpc.call(xid, 1))
            take_record(server)
            client.socket.shutdown(socket.SHUT_WR)
            while client.socket.recv(4096):
                pass
        self.logs(self.back, "dropped with what it left unanswered.*--max-clients")
        for xid in range(20, 40):
            client, server = self.pair()
            self.crosses(client, server, rpc.call(xid, 1))
            client.close()
            self.is_dropped(server)
        self.logs(self.front, "dropped with what it left unanswered.*--max-clients")

    def test_one_hosts_churn_does_not_drop_anothers_session(self):
        target, accept = self.tcp_server()
        back = self.bridge("rpc", "rdma://127.0.0.1:0", target)
        front = self.bridge("rpc", "tcp://127.0.0.1:0", "rdma://" + back.address, "--max-clients", 4)
        pairs = []
        for xid, host in enumerate(["127.0.0.2"] + ["127.0.0.1"] * 20):
            client = socket.create_connection(("127.0.0.1", front.port), harness.PATIENCE, (host, 0))
            self.addCleanup(client.close)
            pairs.append((client, accept()))
            self.crosses(*pairs[-1], rpc.call(xid, 1))
            client.shutdown(socket.SHUT_WR)
            self.is_dropped(pairs[-1][1])
        self.is_dropped(pairs[1][0])
        self.crosses(pairs[0][1], pairs[0][0], rpc.accepted(0))

    def test_a_silent_client_gives_way_and_an_idle_one_does_not(self):
        self.both_bridges("9p", "--max-clients", 2)
        (idle, server), (silent, _) = self.pair(), self.pair()
        idle.sendall(version(100, 8192))
        take_p9(server)
        time.sleep(2.1)
        newcomer = self.connect(self.front)
        self.is_dropped(silent)
        self.logs(self.front, "it has sent no whole message, and --max-clients")
        newcomer.sendall(version(100, 8192))
        self.assertEqual(take_p9(self.accept()), version(100, 8192))
        self.is_dropped(self.connect(self.front))
        self.logs(self.front, "refused: --max-clients")
        server.sendall(version(101, 8192))
        self.assertEqual(take_p9(idle), version(101, 8192))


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

    def test_a_neighbour_cannot_push_out_a_reply(self):
        def remove(xid):
            return rpc.header(xid) + rpc.call(xid, REMOVE, NFS, 3) + rpc.opaque(b"handle") + rpc.opaque(b"name")

        victim, server = self.dial(self.front), self.accept()
        victim.send(remove(1))
        take_record(server)
        server.sendall(record(rpc.accepted(1) + bytes(12)))
        victim.socket.recv(1, socket.MSG_PEEK)
        reset(victim.socket)
        self.is_dropped(server)
        neighbour, server = self.dial(self.front), self.accept()
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for batch in [range(2, 3)] + [range(first, first + 8) for first in range(3, 4200, 8)]:
            for xid in batch:
                neighbour.send(remove(xid))
            server.sendall(b"".join(record(take_record(server)[:4] + rpc.accepted(0)[4:]) for _ in batch))
            for _ in batch:
                neighbour.receive()
        victim = self.dial(self.front)
        victim.send(remove(1))
        self.assertEqual(rpc.parse(victim.receive()).body, rpc.accepted(1) + bytes(12))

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

    def test_a_reply_before_a_close_arrives(self):
        self.both_bridges("9p")
        for _ in range(30):
            client, server = self.pair()
            client.sendall(version(100, 8192))
            take_p9(server)
            server.sendall(version(101, 8192))
            server.close()
            self.assertEqual(take_p9(client), version(101, 8192))
            self.is_dropped(client)

    def test_a_flush_overtakes_requests_that_wait_for_its_place(self):
        self.both_bridges("9p", "--credit-timeout", "0.1")
        client, server = self.pair()
        flush = p9(108, 99, struct.pack("<H", 0))
        client.sendall(b"".join(p9(116, tag) for tag in range(40)))
        self.assertEqual([take_p9(server) for _ in range(31)], [p9(116, tag) for tag in range(31)])
        self.logs(self.front, "requests wait")
        client.sendall(flush)
        self.assertEqual(take_p9(server), flush)
        server.sendall(p9(109, 99))
        self.assertEqual(take_p9(client), p9(109, 99))
        self.assertEqual(take_p9(server), p9(116, 31))


class Refusals(BridgeTest):
    def test_usage(self):
        rdma, tcp = "rdma://127.0.0.1:0", "tcp://127.0.0.1:7"
        for pattern, *words in (("--to takes", "--from", rdma),
                                ("not 'udp://x'", "--from", "udp://x", "--to", tcp),
                                ("one of --from and --to", "--from", tcp, "--to", tcp),
                                ("needs --allow", "--from", "rdma://0.0.0.0:0", "--to", tcp),
                                ("not '10.0.0.0/33'", "--from", rdma, "--to", tcp, "--allow", "10.0.0.0/33"),
                                ("not ''", "--from", rdma, "--to", tcp, "--allow", ","),
                                ("at least 1 s", "--from", rdma, "--to", tcp, "--timeout", "0.5"),
                                ("server's port", "--from", rdma, "--to", "tcp://127.0.0.1"),
                                ("is for a server", "--from", tcp, "--to", "rdma://127.0.0.1", "--reserved-port")):
            with self.subTest(pattern):
                self.fails("usage", pattern, "bridge", "rpc", *words)

    def test_a_bridge_to_itself(self):
        port = self.closed_port().partition(":")[2]
        self.doCleanups()
        for source, target in (("tcp://127.0.0.1", "rdma://127.0.0.1"), ("rdma://127.0.0.1", "tcp://localhost"),
                               ("tcp://127.0.0.1", "rdma://0.0.0.0")):
            self.fails("usage", "--to leads back to --from", "bridge", "nfs", *harness.IWARP,
                       "--from", f"{source}:{port}", "--to", f"{target}:{port}")
        self.bridge("nfs", f"tcp://127.0.0.1:{port}", f"rdma://127.0.0.2:{port}")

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
        first = self.connect(front)
        first.sendall(record(rpc.call(1, rpc.NULL)))
        take_record(first)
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

    def test_every_address_of_a_name_is_dialled(self):
        hosts = tempfile.NamedTemporaryFile("w", buffering=1)
        self.addCleanup(hosts.close)
        hosts.write("127.0.0.2 twice.test\n127.0.0.3 twice.test\n")
        command = ("unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"',
                   hosts.name, harness.COMMAND)
        if not shutil.which("unshare") or harness.run("--version", command=command).returncode != 0:
            self.skipTest("a name with two addresses needs a mount namespace")
        exchanges = (("rpc", record(rpc.call(1, rpc.NULL)), take_record), ("9p", version(100, 8192), take_p9))
        for (protocol, request, take_reply), host in itertools.product(exchanges, ("127.0.0.2", "127.0.0.3")):
            server = self.serve(protocol, host + ":0")
            front = self.bridge(protocol, "tcp://127.0.0.1:0", f"rdma://twice.test:{server.port}", command=command)
            client = self.connect(front)
            client.sendall(request)
            take_reply(client)
            self.assertEqual(front.stop(), (0, "", ""))

    def test_ping_nfs_tells_another_program_from_nfs(self):
        self.fails("not_nfs", "serves no NFS", "ping", "nfs", self.serve("rpc").address)


if __name__ == "__main__":
    harness.main()
