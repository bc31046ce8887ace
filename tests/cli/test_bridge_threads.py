# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""What the threads of `bridge --threads` share. test_bridge_transparent.py runs on several threads too."""
import concurrent.futures
import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import unittest

import harness
import rfc_iwarp as iwarp
import rfc_rpcrdma as rpc
from bridge_harness import BridgeTest, record, take_p9, take_record, version

THREADS = ("--threads", 3)


class Threads(BridgeTest):
    def counter(self, bridge, name):
        bridge.process.send_signal(signal.SIGUSR1)
        return int(re.search(rf" {name}=(\d+)", harness.read_line(bridge.process.stdout))[1])

    def wakeups(self, bridge):
        """Of each thread."""
        tasks, found = f"/proc/{bridge.process.pid}/task", {}
        for task in os.listdir(tasks):
            with open(f"{tasks}/{task}/status") as status:
                found[task] = sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", status.read())))
        return found

    def busy_threads(self, bridge, before, calls):
        return sum(count - before.get(task, 0) >= calls for task, count in self.wakeups(bridge).items())

    def test_every_thread_works_and_the_counters_are_sums(self):
        self.both_bridges("9p", *THREADS)
        pairs = [self.pair() for _ in range(3)]
        before = [self.wakeups(bridge) for bridge in (self.front, self.back)]
        for client, server in pairs * 100:
            client.sendall(version(100, 8192))
            take_p9(server)
            server.sendall(version(101, 8192))
            take_p9(client)
        for bridge, earlier, name in zip((self.front, self.back), before, ("p9_requests_sent", "p9_replies_sent")):
            self.assertGreaterEqual(self.busy_threads(bridge, earlier, 100), 3)
            self.eventually(lambda: self.counter(bridge, name) == 300)

    def test_max_clients_is_for_all_threads_and_a_silent_client_on_any_gives_way(self):
        front = self.bridge("rpc", "tcp://127.0.0.1:0", "rdma://" + self.serve("rpc").address, *THREADS,
                            "--max-clients", 4)
        call = record(rpc.call(1, rpc.NULL))
        silent = [self.connect(front) for _ in range(4)]
        time.sleep(2.1)
        for _ in silent:
            self.eventually(lambda: not self.is_refused(front, call, take_record))
        for client in silent:
            self.is_dropped(client)
        for _ in range(30):
            self.assertTrue(self.is_refused(front, call, take_record))
        status, _, log = front.stop()
        self.assertEqual((status, log.count("dropped: it has sent no whole message")), (0, 4))
        self.assertLess(log.count("refused: --max-clients"), 30)

    def test_a_resend_finds_its_reply_whichever_host_makes_it(self):
        target, accept = self.tcp_server()
        back = self.bridge("rpc", "rdma://127.0.0.1:0", target, *THREADS)
        for host in range(1, 9):
            for is_resend in (False, True):
                source = (f"127.0.0.{host}", 0)
                connection = socket.create_connection(("127.0.0.1", back.port), harness.PATIENCE, source)
                self.addCleanup(connection.close)
                client = iwarp.Endpoint(connection)
                client.connect()
                server = accept()
                client.send(rpc.header(1) + rpc.call(1, 1))
                if not is_resend:
                    take_record(server)
                    server.sendall(record(rpc.accepted(1) + rpc.words(host)))
                self.assertEqual(rpc.parse(client.receive()).body, rpc.accepted(1) + rpc.words(host))
                connection.close()
                self.is_dropped(server)
        self.assertEqual(self.counter(back, "rpc_reply_cache_hits"), 8)

    def test_it_stops_cleanly_while_clients_come_and_go(self):
        def churn(port):
            with contextlib.suppress(ConnectionRefusedError):
                while True:
                    with socket.create_connection(("127.0.0.1", port), harness.PATIENCE) as client:
                        with contextlib.suppress(EOFError, ConnectionError):
                            client.sendall(request)
                            served.append(take(client))

        for protocol, request, take in (("rpc", record(rpc.call(1, rpc.NULL)), take_record),
                                        ("9p", version(100, 8192), take_p9)):
            served, quiet = [], {"stderr": subprocess.DEVNULL}
            server = harness.Server(self.start("serve", protocol, "127.0.0.1:0", *harness.IWARP, **quiet))
            inner = self.bridge(protocol, "tcp://127.0.0.1:0", "rdma://" + server.address, *THREADS)
            back = self.bridge(protocol, "rdma://127.0.0.1:0", "tcp://" + inner.address, *THREADS)
            front = self.bridge(protocol, "tcp://127.0.0.1:0", "rdma://" + back.address, *THREADS)
            with concurrent.futures.ThreadPoolExecutor(4) as pool:
                for _ in range(4):
                    pool.submit(churn, front.port)
                try:
                    self.eventually(lambda: len(served) > 40)
                finally:
                    ends = [bridge.stop() for bridge in (back, inner, front)]
            for status, _, log in ends:
                self.assertEqual(status, 0, log)
                self.assertNotIn("internal error", log)

    @unittest.skipUnless(shutil.which("tshark"), "it needs tshark")
    def test_the_threads_write_one_capture(self):
        with tempfile.NamedTemporaryFile() as capture:
            front = self.bridge("rpc", "tcp://127.0.0.1:0", "rdma://" + self.serve("rpc").address, *THREADS,
                                "--pcap", capture.name)
            clients = [self.connect(front) for _ in range(6)]
            for client in clients:
                client.sendall(b"".join(record(rpc.call(xid, rpc.NULL)) for xid in range(10)))
            for client in clients * 10:
                take_record(client)
            self.assertEqual(front.stop(), (0, "", ""))
            streams = harness.run("-r", capture.name, "-otcp.try_heuristic_first:TRUE", "-Yrpcordma", "-Tfields",
                                  "-etcp.stream", command=["tshark"])
        self.assertEqual(sorted(streams.stdout.split()), sorted("012345" * 20))

    def test_usage(self):
        for count in ("0", "257", "many"):
            self.fails("usage", "--threads", "bridge", "rpc", "--from", "tcp://127.0.0.1:0",
                       "--to", "rdma://127.0.0.1:7", "--threads", count)


if __name__ == "__main__":
    harness.main()
