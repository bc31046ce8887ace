# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Wireshark's dissectors read what --pcap writes."""
import collections
import os
import re
import resource
import shutil
import signal
import socket
import struct
import tempfile
import time
import unittest

import harness
import rfc_iwarp as iwarp

PINGS = 3
FIELDS = """ip.src ipv6.src tcp.srcport tcp.stream tcp.flags.fin tcp.flags.reset tcp.payload tcp.analysis.flags
    ip.checksum.status tcp.checksum.status _ws.malformed iwarp_mpa.req iwarp_mpa.rep iwarp_mpa.crc_check
    iwarp_rdma.opcode rpcordma.version rpcordma.xid rpcordma.reads_count rpcordma.writes_count rpc.program
    rpc.msgtyp""".split()
# Heuristics come first, since a port that the system picked may be some other protocol's.
PREFERENCES = "tcp.try_heuristic_first rpc.dissect_unknown_programs ip.check_checksum tcp.check_checksum".split()


@unittest.skipUnless(shutil.which("tshark"), "tshark is not installed")
class Capture(harness.CommandTest):
    def setUp(self):
        self.folder = tempfile.mkdtemp()
        self.addCleanup(shutil.rmtree, self.folder)
        self.path = os.path.join(self.folder, "out.pcapng")

    def tshark(self, path, *words):
        done = harness.run("-n", "-r", path, *(f"-o{name}:TRUE" for name in PREFERENCES), *words, command=["tshark"])
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def decode(self, path=None, *words):
        """Maps each field's name to its values, and checks what must hold of any capture."""
        fields = collections.defaultdict(list)
        table = self.tshark(path or self.path, *words, "-Tfields", *(f"-e{name}" for name in FIELDS))
        for line in table.splitlines():
            packet = dict(zip(FIELDS, line.split("\t")))
            for name, values in packet.items():
                fields[name] += values.split(",") if values else []
            fields["sent by " + packet["tcp.srcport"]].append(packet["tcp.payload"])
        self.assertEqual(set(fields["ip.checksum.status"] + fields["tcp.checksum.status"]), {"1"})
        self.assertEqual(fields["tcp.analysis.flags"] + fields["_ws.malformed"], [])
        return fields

    def check_pings(self, fields, opcodes):
        self.assertEqual((len(fields["iwarp_mpa.req"]), len(fields["iwarp_mpa.rep"])), (1, 1))
        self.assertEqual({int(opcode, 0) for opcode in fields["iwarp_rdma.opcode"]} - {3, 4, 5, 6}, opcodes)
        self.assertEqual(fields["rpcordma.version"], ["1"] * 2 * PINGS)
        self.assertEqual(list(collections.Counter(fields["rpcordma.xid"]).values()), [2] * PINGS)
        self.assertEqual(fields["tcp.flags.fin"].count("1") + fields["tcp.flags.fin"].count("True"), 2)

    def ping(self, server, *words):
        self.succeeds("ping", "rpc", server.address, *harness.IWARP, "-c", PINGS, "--timeout", 60, *words)

    def test_inline(self):
        self.ping(self.serve("rpc"), "--pcap", self.path)
        fields = self.decode()
        self.check_pings(fields, {0})  # the ready-to-receive Write
        self.assertEqual(set(fields["ip.src"]), {"127.0.0.1"})
        self.assertEqual(set(fields["rpc.program"]), {str(0x20049000)})
        self.assertEqual(fields["rpc.msgtyp"], ["0", "1"] * PINGS)
        self.assertEqual(os.stat(self.path).st_mode & 0o777, 0o600)

    @unittest.skipUnless(harness.has_ipv6(), "there is no IPv6 loopback")
    def test_chunks_over_ipv6_look_the_same_from_both_ends(self):
        server_path = os.path.join(self.folder, "server.pcapng")
        server = self.serve("rpc", "[::1]:0", "--pcap", server_path)
        self.ping(server, "--crc", "on", "-s", 200001, "--pcap", self.path)
        self.assertEqual(server.stop(signal.SIGINT), (0, "", ""))
        client_view, server_view = self.decode(), self.decode(server_path)
        for fields in client_view, server_view:
            self.check_pings(fields, {0, 1, 2})  # Write, Read Request, Read Response
            self.assertEqual(set(fields["ipv6.src"]), {"::1"})
            self.assertEqual(fields["rpcordma.reads_count"], ["1", "0"] * PINGS)
            self.assertEqual(fields["rpcordma.writes_count"], ["1", "1"] * PINGS)
        for port in set(client_view["tcp.srcport"]):
            self.assertTrue("".join(client_view["sent by " + port]) == "".join(server_view["sent by " + port]))
        details = self.tshark(self.path, "-Oiwarp_mpa")
        self.assertEqual(details.count("Good CRC32"), len(client_view["iwarp_rdma.opcode"]))

    def test_many_connections_and_a_killed_server(self):
        server = self.serve("rpc", "127.0.0.1:0", "--pcap", self.path)
        clients = [self.start("ping", "rpc", server.address, *harness.IWARP, "--timeout", 60) for _ in range(8)]
        self.assertEqual([client.wait(harness.PATIENCE) for client in clients], [0] * 8)
        server.stop(signal.SIGKILL)
        fields = self.decode()
        self.assertEqual((len(set(fields["tcp.stream"])), len(fields["iwarp_mpa.rep"])), (8, 8))
        self.assertEqual(fields["rpc.msgtyp"].count("0"), 8 * 5)

    def test_both_ends_in_one_process_are_recorded_once(self):
        carried = os.path.join(self.folder, "carried")
        with open(carried, "wb") as file:
            file.write(b"a needle")
        results = self.result("demo", carried, *harness.IWARP, "--pcap", self.path)["results"]
        fields = self.decode(self.path, "--disable-protocol=rpcordma")  # it calls 9P's short messages malformed
        self.assertEqual(len(fields["iwarp_mpa.req"]), len(set(fields["tcp.stream"])))
        self.assertEqual("".join(fields["tcp.payload"]).count(b"a needle".hex()), 2 * len(results))
        self.fails("usage", "would overwrite", "demo", carried, "--pcap", carried)
        self.assertEqual(os.path.getsize(carried), 8)

    def test_a_peer_that_resets(self):
        def reset(connection):
            connection.recv(100)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

        address, _ = self.script_server(reset, connections=2)
        self.fails("not_iwarp", "closed", "ping", "cm", address, *harness.IWARP, "--pcap", self.path)
        fields = self.decode()
        self.assertEqual(len(fields["iwarp_mpa.req"]), 2)
        self.assertIn(fields["tcp.flags.reset"][-1], ("1", "True"))

    def test_frames_that_arrive_in_pieces(self):
        server = self.serve("rpc", "127.0.0.1:0", "--pcap", self.path)
        with socket.create_connection(("127.0.0.1", server.port), harness.PATIENCE) as connection:
            peer = iwarp.Endpoint(connection)
            peer.crc = True
            request = iwarp.startup_frame(iwarp.REQUEST_KEY, iwarp.CRC, 1)
            write = peer.frame(iwarp.tagged(iwarp.WRITE, 1, 0, b""))
            for frame, cut in (request, 6), (write, 1), (write, 6), (write, 19):
                connection.sendall(frame[:cut])
                time.sleep(0.05)  # so that the server most likely reads the piece alone
                connection.sendall(frame[cut:])
                if frame is request:
                    peer.take_startup(iwarp.REPLY_KEY)
            connection.shutdown(socket.SHUT_WR)
            self.assertEqual(connection.recv(1), b"")
        self.assertEqual(server.stop(), (0, "", ""))
        self.assertEqual(len(self.decode()["iwarp_mpa.req"]), 1)
        self.assertEqual(re.findall(r"(\w+) CRC32", self.tshark(self.path, "-Oiwarp_mpa")), ["Good"] * 3)

    def test_markers(self):
        def behave(connection):
            connection.recv(100)
            connection.sendall(iwarp.startup_frame(iwarp.REPLY_KEY, iwarp.MARKERS | iwarp.CRC, 1))
            received = 0
            while received < 700:
                received += len(connection.recv(4096) or self.fail("it closed"))

        address, _ = self.script_server(behave)
        harness.run("ping", "rpc", address, "-s", 700, "--timeout", 60, *harness.IWARP, "--pcap", self.path)
        details = self.tshark(self.path, "-Oiwarp_mpa")
        self.assertEqual(set(re.findall(r"(\w+) CRC32", details)), {"Good"})
        self.assertEqual(re.findall(r"FPDU back pointer: (\d+)", details), ["0", "488"])

    def test_a_file_that_cannot_grow_stops_the_command_and_stays_valid(self):
        self.fails("pcap", "out.pcapng': File too large", "ping", "rpc", self.serve("rpc").address, *harness.IWARP,
                   "-c", 10**9, "--timeout", 60, "--pcap", self.path,
                   preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5001, 5001)))
        self.assertGreater(len(self.decode()["rpcordma.xid"]), 10)

    def test_a_second_run_leaves_the_file_of_the_first_alone(self):
        server = self.serve("rpc", "127.0.0.1:0", "--pcap", self.path)
        self.still_serves("rpc", server)
        self.fails("pcap", "another process is writing it", "serve", "rpc", server.address, "--pcap", self.path)
        self.still_serves("rpc", server)
        self.assertEqual(server.stop(), (0, "", ""))
        self.assertEqual(len(self.decode()["iwarp_mpa.req"]), 2)

    def open_fifo(self):
        os.mkfifo(self.path + ".fifo")
        reader = os.fdopen(os.open(self.path + ".fifo", os.O_RDONLY | os.O_NONBLOCK), "rb")
        self.addCleanup(reader.close)
        os.set_blocking(reader.fileno(), True)
        return self.path + ".fifo", reader

    def test_a_fifo_that_is_never_read_stalls_neither_traffic_nor_the_end(self):
        server = self.serve("rpc", "127.0.0.1:0", "--pcap", self.open_fifo()[0])
        self.succeeds("ping", "rpc", server.address, "-s", "1M", "-c", 20, "--timeout", harness.PATIENCE)
        status, _, log = server.stop()
        self.assertEqual(status, 0)
        self.assertRegex(log, r"too far behind.*\n.*packets left out of the capture: \d+")

    def test_a_fifo_that_is_read_late_gets_everything(self):
        fifo, reader = self.open_fifo()
        client = self.start("ping", "rpc", self.serve("rpc").address, "-s", "64k", "--json", "--pcap", fifo,
                            "--timeout", harness.PATIENCE)
        self.assertIn('"count"', harness.read_line(client.stdout))
        with open(self.path, "wb") as copy:
            copy.write(reader.read())
        self.assertEqual(client.wait(harness.PATIENCE), 0)
        self.assertEqual(len(self.decode()["rpcordma.xid"]), 2 * 5)

    def test_refusals(self):
        serve = ("serve", "rpc", "127.0.0.1:0", *harness.IWARP, "--pcap")
        self.fails("pcap", "No such file or directory", *serve, os.path.join(self.folder, "absent", "out"))
        self.fails("pcap", "Is a directory", *serve, self.folder)
        self.fails("pcap", "No space left on device", *serve, "/dev/full")
        self.fails("usage", "cannot share stdout", *serve, "-")
        self.fails("usage", "--pcap needs a value, and '--json' looks like an option", *serve, "--json")
        self.fails("usage", "info has no option --pcap", "info", "--pcap", self.path)
        if "verbs" in self.result("info")["providers"]:
            self.fails("usage", "use --provider iwarp, or run tcpdump", *serve, self.path, "--provider", "verbs")
        self.assertFalse(os.path.exists(self.path))


if __name__ == "__main__":
    harness.main()
