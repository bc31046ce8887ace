# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""What `bridge` waits for, and what it does not: slow servers, dead hosts, departed clients and full pipes."""
import contextlib
import os
import resource
import signal
import socket
import time
import unittest

import harness
import rfc_rpcrdma as rpc
from bridge_harness import NFS, BridgeTest, fall_silent, p9, record, reset, take_p9, take_record, version


class SlowServers(BridgeTest):
    def test_calls_within_the_credits_are_never_given_up(self):
        self.both_bridges("rpc", "--credit-timeout", "0.1")
        client, server = self.pair()
        for xid in range(64):
            self.crosses(client, server, rpc.call(xid, 1))
        time.sleep(0.5)
        for xid in range(64):
            self.crosses(server, client, rpc.accepted(xid))

    @unittest.skipIf(harness.SANITIZED or harness.EMULATED, "the memory is the sanitizer's or the emulator's")
    def test_room_for_replies_that_are_yet_to_come_is_not_resident(self):
        self.both_bridges("rpc")
        before, (client, server) = int(self.front.status("VmRSS")), self.pair()
        for xid in range(64):
            self.crosses(client, server, rpc.call(xid, 1))
        self.assertLess(int(self.front.status("VmRSS")) - before, 8 << 10)

    def test_a_wait_for_memory_is_named_and_closes_nothing(self):
        self.both_bridges("rpc", "--credit-timeout", "0.2")
        client, server = self.pair()
        calls = [rpc.call(xid, 1) + bytes(3 << 20) for xid in range(11)]
        for call in calls[:10]:
            self.crosses(client, server, call)
        client.sendall(record(calls[10]))
        self.logs(self.front, "calls wait, since unanswered calls have held all of a client's 32 MiB")
        self.crosses(server, client, rpc.accepted(0))
        self.assertTrue(take_record(server) == calls[10])

    def test_an_nfs_client_without_credits_is_closed_only_once_it_retransmits(self):
        self.both_bridges("nfs", "--credit-timeout", "0.2")
        client, server = self.pair()
        calls = [rpc.call(xid, rpc.NULL, NFS, 3) for xid in range(65)]
        for call in calls[:64]:
            self.crosses(client, server, call)
        client.sendall(record(calls[64]))
        self.logs(self.front, "calls wait, since unanswered calls have held every credit")
        self.crosses(server, client, rpc.accepted(0))
        self.assertEqual(take_record(server), calls[64])
        client.sendall(record(calls[0]) + record(calls[1]))
        self.is_dropped(client)
        self.assertIn("closed: unanswered calls have held every credit", self.front.stop()[2])

    def test_a_client_that_reads_late_is_held_back_by_unconfirmed_replies_and_then_served(self):
        front = self.bridge("rpc", "tcp://127.0.0.1:0", "rdma://" + self.bridge_to_echo().address)
        client, count = self.connect(front), 3000
        client.sendall(b"".join(record(rpc.call(xid, 1)) for xid in range(count)))
        time.sleep(1)
        self.assertEqual([take_record(client)[:24] for _ in range(count)], [rpc.accepted(xid) for xid in range(count)])

    def bridge_to_echo(self):
        def echo(connection):
            with contextlib.suppress(EOFError):
                while call := take_record(connection):
                    connection.sendall(record(call[:4] + rpc.accepted(0)[4:] + bytes(1000)))
        return self.bridge("rpc", "rdma://127.0.0.1:0", "tcp://" + self.script_server(echo)[0])


class DeadHosts(BridgeTest):
    def test_a_server_that_ignores_syns(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            fall_silent(listener)
            target = "tcp://127.0.0.1:%d" % listener.getsockname()[1]
            back = self.bridge("rpc", "rdma://127.0.0.1:0", target, "--timeout", 1)
            self.is_dropped(self.dial(back).socket)
            self.logs(back, f"cannot reach {target}: connection timed out")

    @unittest.skipIf(harness.EMULATED, "qemu-user does not pass on TCP_INFO")
    def test_a_server_that_dies_with_a_call_unacknowledged(self):
        self.both_bridges("rpc", "--timeout", 2)
        client, server = self.pair()
        self.crosses(client, server, rpc.call(1, 1))
        fall_silent(server)
        client.sendall(record(rpc.call(2, 1)))
        self.is_dropped(client)
        self.logs(self.back, "TCP server: its host has stopped answering")

    @unittest.skipIf(harness.EMULATED, "qemu-user does not pass on TCP_INFO")
    def test_replies_that_a_client_never_took_are_logged(self):
        for leave in (reset, fall_silent):
            self.both_bridges("9p", "--timeout", 2)
            client, server = self.pair()
            client.sendall(version(100, 1 << 17) + b"".join(p9(116, tag) for tag in range(20)))
            for _ in range(21):
                take_p9(server)
            server.sendall(version(101, 1 << 17) + b"".join(p9(117, tag, bytes(100000)) for tag in range(20)))
            server.close()
            self.logs(self.front, "rdma://")
            leave(client)
            self.logs(self.front, "closed before the TCP peer had taken every message")


class Places(BridgeTest):
    def departed_clients_give_way(self, protocol, requests, greeting, answer, take, leave):
        """Their requests are more than RDMA carries at once, so the FIN cannot follow them to the server's bridge."""
        self.both_bridges(protocol, "--max-clients", 2)
        for _ in range(2):
            client, server = self.pair()
            client.sendall(requests)
            for _ in range(31):
                take(server)
            leave(client)
        time.sleep(0.2)  # the bridge sees the FIN and the newcomer on different descriptors
        for _ in range(2):
            client = self.connect(self.front)
            client.sendall(greeting)
            server = self.accept()
            take(server)
            server.sendall(answer)
            take(client)
            self.logs(self.front, "dropped with what it left unanswered or unsent")
        self.assertTrue(self.is_refused(self.front, greeting, take))

    def test_9p_clients_that_left_requests_waiting(self):
        for leave in (socket.socket.close, lambda client: client.shutdown(socket.SHUT_WR)):
            self.departed_clients_give_way("9p", b"".join(p9(116, tag) for tag in range(32)), version(100, 8192),
                                           version(101, 8192), take_p9, leave)

    def test_rpc_clients_whose_fin_is_behind_unread_calls(self):
        self.departed_clients_give_way("rpc", b"".join(record(rpc.call(xid, 1)) for xid in range(1200)),
                                       record(rpc.call(5000, 1)), record(rpc.accepted(5000)), take_record,
                                       socket.socket.close)

    def test_silent_clients_give_way_when_descriptors_are_short(self):
        front = self.bridge("rpc", "tcp://127.0.0.1:0", "rdma://" + self.serve("rpc").address,
                            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 80)))
        for _ in range(50):
            self.connect(front)
        self.logs(front, r"refused: there are descriptors for only \d+ clients; raise the limit with ulimit -n")
        self.eventually(lambda: not self.is_refused(front, record(rpc.call(1, rpc.NULL)), take_record))


class FullPipes(BridgeTest):
    def full_pipe(self):
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, writer)
        os.set_blocking(writer, False)
        filled = 0
        with contextlib.suppress(BlockingIOError):
            while True:
                filled += os.write(writer, bytes(4096))
        os.set_blocking(writer, True)
        return reader, writer, filled

    def test_a_full_stderr_stalls_nobody_and_the_gap_is_told(self):
        reader, writer, filled = self.full_pipe()
        front = self.bridge("rpc", "tcp://127.0.0.1:0", "rdma://" + self.serve("rpc").address, stderr=writer)
        self.assertTrue(self.is_refused(front, b"GET / HTTP/1.1\r\n", take_record))
        self.assertFalse(self.is_refused(front, record(rpc.call(1, rpc.NULL)), take_record))
        while filled:
            filled -= len(os.read(reader, filled))
        self.assertTrue(self.is_refused(front, b"GET / HTTP/1.1\r\n", take_record))
        self.assertIn(b"lines dropped while stderr was full: 1\n", os.read(reader, 4096))
        front.process.terminate()
        self.assertEqual(front.process.wait(harness.PATIENCE), 0)

    def test_a_full_stderr_does_not_stall_the_library(self):
        server = harness.Server(self.start("serve", "rpc", "127.0.0.1:0", *harness.IWARP, stderr=self.full_pipe()[1]))
        logged_junk = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
        self.assertTrue(self.is_refused(server, logged_junk, take_record))
        self.still_serves("rpc", server)

    def test_signals_stop_a_command_that_waits_for_stdout(self):
        process = self.start("serve", "rpc", "127.0.0.1:0", *harness.IWARP, stdout=self.full_pipe()[1])

        def catches_sigterm():
            with open(f"/proc/{process.pid}/status") as lines:
                mask = next(int(line.split()[1], 16) for line in lines if line.startswith("SigCgt:"))
            return mask >> (signal.SIGTERM - 1) & 1
        self.eventually(catches_sigterm)
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGTERM)
        self.assertIn(-process.wait(harness.PATIENCE), (signal.SIGINT, signal.SIGTERM))


if __name__ == "__main__":
    harness.main()
