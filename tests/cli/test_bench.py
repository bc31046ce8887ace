# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""`bench`: its figures agree with each other, and its server process goes with it. Nothing here asks for a speed."""
import os
import signal

import harness

PROTOCOLS = ("send", "rpc", "rds")
BRIEF = ("--seconds", "50ms", *harness.IWARP)


def children(process):
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as pids:
        return [int(pid) for pid in pids.read().split()]


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Bench(harness.CommandTest):
    def check(self, figures, size, depth):
        self.assertEqual((figures["provider"], figures["size"], figures["depth"]), ("iwarp", size, depth))
        self.assertGreaterEqual(figures["seconds"], 0.05)
        self.assertAlmostEqual(figures["ops_per_s"] * figures["seconds"] / figures["ops"], 1, delta=0.01)
        self.assertAlmostEqual(figures["mb_per_s"], figures["ops_per_s"] * size * 2 / 1e6,
                               delta=figures["mb_per_s"] / 100 + 0.001)
        self.assertTrue(0 < figures["p50_us"] <= figures["p99_us"], figures)
        self.assertLessEqual(figures["p50_us"], 2.01 * figures["mean_us"])
        if depth == 1:  # round trips then follow each other without a gap
            self.assertAlmostEqual(figures["mean_us"] * figures["ops_per_s"] / 1e6, 1, delta=0.01)

    def test_against_its_own_server(self):
        for protocol in PROTOCOLS:
            for size, depth in [(0, 1), (5, 3), (64, 1), (64, 300), (70001, 2), (1 << 20, 8)]:
                with self.subTest(protocol=protocol, size=size, depth=depth):
                    self.check(self.result("bench", protocol, "-s", size, "--depth", depth, *BRIEF), size, depth)

    def test_against_a_running_server(self):
        for protocol in PROTOCOLS:
            server = self.serve(protocol)
            self.assertRegex(self.succeeds("bench", protocol, server.address, "--crc", "on", "--sleep", *BRIEF),
                             rf"\A{protocol} {server.address} via iwarp: echoes of 64 bytes, 1 in flight, sleeping\n")

    def test_polling(self):
        for protocol in PROTOCOLS:
            figures = self.result("bench", protocol, "--poll", *BRIEF)
            self.check(figures, 64, 1)
            self.assertTrue(figures["poll"])

    def test_only_the_default_mode_spins(self):
        for mode in ("--poll", "--sleep"):
            counters = self.result("bench", "send", mode, *BRIEF)["counters"]
            self.assertEqual((counters["loop_spins"], counters["loop_spins_in_vain"]), (0, 0))

    def test_plain_sends_are_all_that_crosses(self):
        counters = self.result("bench", "send", "-s", 100, "--depth", 7, *BRIEF)["counters"]
        self.assertGreater(counters["wr_sends"], 7)
        for name, expected in [("wr_receives", 1), ("bytes_sent", 100), ("bytes_received", 100), ("wr_exposures", 0)]:
            self.assertEqual(counters[name], expected * counters["wr_sends"], name)

    def test_the_send_server_bounds_its_memory(self):
        server = self.serve("send", "127.0.0.1:0", "--threads", 2)
        self.fails("rejected", "reject", "bench", "send", server.address, "-s", "1m", "--depth", 65, *BRIEF)
        self.assertIn("256 MiB", harness.read_line(server.process.stderr))
        self.fails("rejected", "reject", "ping", "rpc", server.address, *harness.IWARP)
        for _ in range(3):  # a client that has gone holds nothing
            self.succeeds("bench", "send", server.address, "-s", "1m", "--depth", 33, *BRIEF)

    def test_both_ends_are_pinned_and_the_server_never_outlives_the_client(self):
        first, last = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
        for ending in (signal.SIGINT, signal.SIGKILL):
            client = self.start("bench", "rpc", "--seconds", harness.PATIENCE, "--cpus", f"{first},{last}", "-v")
            harness.read_line(client.stderr)
            self.eventually(lambda: children(client) and os.sched_getaffinity(client.pid) == {first})
            server, = children(client)
            self.assertEqual(os.sched_getaffinity(server), {last})
            client.send_signal(ending)
            self.assertNotEqual(client.wait(harness.PATIENCE), 0)
            self.eventually(lambda: not is_running(server))

    def test_a_server_that_goes_away(self):
        server = self.serve("rpc")
        server.stop()
        self.fails("refused", "cannot connect", "bench", "rpc", server.address, *BRIEF)

    def test_bad_command_lines(self):
        for pattern, *words in [
            ("unknown protocol 'cm'", "cm"),
            ("port 0", "rpc", "127.0.0.1:0"),
            ("--depth takes at most 4096", "rpc", "--depth", 4097),
            ("--depth takes at most 1024 for echoes of 1 MiB", "rds", "--depth", 1025, "-s", "1m"),
            ("--depth takes at most 128 for echoes of 1 MiB", "send", "--depth", 129, "-s", "1m"),
            ("give one of them", "send", "--poll", "--sleep"),
            ("--seconds takes", "rpc", "--seconds", 0),
            *(("--cpus takes", "rpc", f"--cpus={cpus}") for cpus in ("0", "0,", ",1", "0,1,2", "0-1", "-1,0", "a,b")),
        ]:
            with self.subTest(words):
                self.fails("usage", pattern, "bench", *words)
        self.fails("cpu", "CPU 99999 is not", "bench", "rpc", "--cpus", "0,99999")


if __name__ == "__main__":
    harness.main()
