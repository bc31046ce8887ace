# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The echo services at their limits: who keeps a place, and what is logged."""
import contextlib
import resource
import signal
import socket
import struct
import threading

import harness
import rfc_iwarp as iwarp


class EchoLimits(harness.CommandTest):
    def fill_with_silent_clients(self, server, count):
        for _ in range(count):
            connection = socket.create_connection(("127.0.0.1", server.port), harness.PATIENCE)
            self.addCleanup(connection.close)
            iwarp.Endpoint(connection).connect()

    def test_silent_clients_lose_their_places(self):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4096), most))
        for protocol, places in (("9p", 64), ("cm", 1024)):
            with self.subTest(protocol):
                if most < 2 * places:
                    self.skipTest("too few descriptors")
                server = self.serve(protocol)
                self.fill_with_silent_clients(server, places)
                self.succeeds("ping", protocol, server.address, "--timeout", harness.PATIENCE)
                status, _, log = server.stop()
                self.assertEqual((status, log.count("loses its place")), (0, 1), log)

    def test_the_limits_hold_across_threads(self):
        server = self.serve("9p", "127.0.0.1:0", "--threads", 3)
        self.fill_with_silent_clients(server, 64)
        self.succeeds("ping", "9p", server.address, "--timeout", harness.PATIENCE)
        status, _, log = server.stop()
        self.assertEqual((status, log.count("loses its place")), (0, 1), log)

    def test_threads_share_the_clients_and_their_counters_add_up(self):
        for protocol in ("cm", "rpc", "9p"):
            with self.subTest(protocol):
                server = self.serve(protocol, "127.0.0.1:0", "--threads", 3)
                self.assertGreaterEqual(int(server.status("Threads")), 3)
                for _ in range(3):  # each takes the place on one loop, so that the next ping goes to another
                    self.succeeds("ping", protocol, server.address, "--timeout", harness.PATIENCE)
                    self.fill_with_silent_clients(server, 1)
                self.succeeds("ping", protocol, server.address, "--timeout", harness.PATIENCE)
                server.process.send_signal(signal.SIGUSR1)
                self.assertRegex(harness.read_line(server.process.stdout), r" cm_established=7\b")
                self.assertEqual(server.stop(), (0, "", ""))

    def test_threads_that_cannot_be_had_are_refused_with_the_reason(self):
        self.fails("usage", "one socket of one node", "serve", "rds", "--threads", 2)
        self.fails("usage", "at most 256", "serve", "rpc", "--threads", 257)
        self.fails("usage", "from 1 up", "serve", "rpc", "--threads", 0)

    def test_an_rds_client_that_takes_no_echoes_holds_up_nobody(self):
        server = self.serve("rds")
        connection = socket.create_connection(("127.0.0.1", server.port), harness.PATIENCE)
        self.addCleanup(connection.close)
        deaf = iwarp.Endpoint(connection)
        deaf.connect(private=socket.inet_aton("127.0.0.1") * 2 + struct.pack(">BBH", 3, 1, 3) + bytes(20))
        for _ in range(2):  # a map in which every port is congested
            deaf.send(struct.pack(">QQIHHB23x", 0, 0, 8192, 0, 0, 1) + b"\xff" * 4096)
        deaf.send(struct.pack(">QQIHHB23x", 1, 0, 0, 5000, 4000, 2))
        while struct.unpack_from(">QQ", deaf.receive())[1] != 1:
            pass
        self.still_serves("rds", server)
        status, _, log = server.stop()
        self.assertEqual((status, log.count("an echo is dropped")), (0, 1), log)

    def test_ping_rds_outlasts_rejections(self):
        """Linux rejects requests while it takes down the connection of an earlier ping."""
        server = self.serve("rds")
        front = socket.create_server(("127.0.0.1", 0))
        self.addCleanup(front.close)
        front.settimeout(harness.PATIENCE)

        def relay(source, sink):
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)

        ping = self.start("ping", "rds", "127.0.0.1:%d" % front.getsockname()[1], *harness.IWARP,
                          "--timeout", harness.PATIENCE)
        for _ in range(6):
            with front.accept()[0] as connection:
                iwarp.Endpoint(connection).accept(reject=True)
        with front.accept()[0] as near, socket.create_connection(("127.0.0.1", server.port)) as far:
            for ends in ((near, far), (far, near)):
                threading.Thread(target=relay, args=ends, daemon=True).start()
            self.assertEqual(ping.wait(harness.PATIENCE), 0, ping.stderr.read())

    def test_ping_rds_names_a_lasting_rejection(self):
        front = socket.create_server(("127.0.0.1", 0))
        self.addCleanup(front.close)

        def reject_all():
            with contextlib.suppress(OSError):
                while True:
                    with front.accept()[0] as connection:
                        iwarp.Endpoint(connection).accept(reject=True)

        threading.Thread(target=reject_all, daemon=True).start()
        self.fails("rejected", "reject", "ping", "rds", "127.0.0.1:%d" % front.getsockname()[1], *harness.IWARP,
                   "--timeout", 2)


if __name__ == "__main__":
    harness.main()
