# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""`demo`: exact for every size, in little memory, for any user."""
import contextlib
import json
import os
import pty
import random
import resource
import shutil
import signal
import tempfile
import unittest

import harness

CARRIED = ["cm", "rpc", "rds", "9p"]


class Demo(harness.CommandTest):
    def setUp(self):
        self.folder = tempfile.mkdtemp()
        self.addCleanup(shutil.rmtree, self.folder)

    def make_file(self, size, name="data"):
        path = os.path.join(self.folder, name)
        with open(path, "wb") as file:
            file.write(random.Random(size).randbytes(size))
        return path

    def make_sparse_file(self, size):
        """Each megabyte differs from the others, without filling the disk."""
        path = self.make_file(0)
        with open(path, "wb") as file:
            for at in range(0, size, 1 << 20):
                file.seek(at)
                file.write(b"%d" % at)
            file.truncate(size)
        return path

    def check(self, report, size):
        self.assertEqual([(r["protocol"], r["provider"], r["bytes"], r["verified"]) for r in report["results"]],
                         [(protocol, "iwarp", size, True) for protocol in CARRIED])
        for result in report["results"]:
            self.assertAlmostEqual(result["mb_per_s"] * result["seconds"], size / 1e6)

    def test_sizes(self):
        around = [size + offset for size in (1 << 10, 4 << 10, 1 << 20) for offset in (-3, -1, 0, 1, 3)]
        for size in (0, 1, *around, 2 << 20, (5 << 20) + 7):
            with self.subTest(size):
                self.check(self.result("demo", self.make_file(size)), size)

    def test_generated_data_as_text(self):
        line = r"%s +via iwarp: 67108864 bytes there and back in [\d.]+ m?s, [\d.]+ MB/s, verified\n"
        self.assertRegex(self.succeeds("demo"), r"\A" + "".join(line % protocol for protocol in CARRIED) + r"\Z")

    def test_with_crc(self):
        self.check(self.result("demo", self.make_file(3000001), "--crc", "ON"), 3000001)

    @unittest.skipUnless(harness.has_ipv6(), "this host has no ::1")
    def test_over_ipv6(self):
        self.check(self.result("demo", self.make_file(70001), "--address", "::1"), 70001)

    @unittest.skipIf(harness.SANITIZED, "a sanitizer's own memory would swamp the figure")
    def test_a_gibibyte_in_under_100_mib(self):
        process = self.start("demo", self.make_sparse_file(1 << 30), "--json")
        report = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        self.assertEqual((status, process.stderr.read()), (0, b""))
        self.check(json.loads(report), 1 << 30)
        print(f"peak memory {usage.ru_maxrss >> 10} MiB: {report.decode()}")
        self.assertLess(usage.ru_maxrss, 100 << 10)

    def test_progress_on_a_terminal(self):
        master, slave = pty.openpty()
        self.addCleanup(os.close, master)
        process = self.start("demo", self.make_file(3 << 20), stderr=slave)
        os.close(slave)
        shown = b""
        with contextlib.suppress(OSError):  # how a terminal says that its last writer has gone
            while more := os.read(master, 4096):
                shown += more
        self.assertEqual(process.wait(harness.PATIENCE), 0)
        self.assertRegex(shown, rb"\rrpc +\d+% +\d of 3 MiB")
        self.assertRegex(shown, rb"\r +\r\Z")
        self.assertNotIn(b"\r", process.stdout.read())

    @unittest.skipIf(harness.EMULATED, "the command is a wrapper, whose program another user may not reach")
    def test_an_ordinary_user_who_may_lock_little_memory(self):
        os.chmod(self.folder, 0o777)
        command, limits = [shutil.copy(harness.COMMAND, self.folder)], (64 << 10, 64 << 10)
        user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        user.update(command=command, cwd="/", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, limits))
        user.update(env=os.environ | {"GCOV_PREFIX": str(self.folder)})  # a coverage build must write its counts
        path = self.make_file(2000001)
        os.chmod(path, 0o644)
        self.check(self.result("demo", path, **user), 2000001)
        os.chmod(path, 0)
        self.fails("file", "Permission denied", "demo", path, **user)

    def test_several_at_once(self):
        path = self.make_file(100001)
        for process in [self.start("demo", path, "--json") for _ in range(4)]:
            self.check(json.loads(process.communicate(timeout=harness.PATIENCE)[0]), 100001)

    def test_files_that_cannot_be_carried(self):
        fifo = os.path.join(self.folder, "fifo")
        os.mkfifo(fifo)
        self.fails("file", "cannot read '.*/absent': No such file", "demo", self.folder + "/absent")
        self.fails("file", "Is a directory", "demo", self.folder)
        for path in (fifo, "/dev/zero", "-"):
            self.fails("file", "a pipe or a device", "demo", path, input="")

    def test_a_file_on_stdin(self):
        with open(self.make_file(5000)) as file:
            self.check(self.result("demo", "-", stdin=file), 5000)

    def test_a_file_that_understates_its_size(self):
        with open("/proc/version", "rb") as file:
            self.check(self.result("demo", file.name), len(file.read()))

    def test_the_echo_is_compared_with_the_file(self):
        differs_at_each_read = "/proc/sys/kernel/random/uuid"
        self.fails("mismatch", "was the file changed", "demo", differs_at_each_read)

    def test_odd_file_names_stay_text(self):
        name = 'a "b"\n\x1b[2J é'
        self.assertEqual(self.result("demo", self.make_file(1, name))["file"], f"{self.folder}/{name}")
        self.assertEqual(self.result("demo", self.make_file(1, os.fsdecode(b"\xff")))["file"], self.folder + "/?")
        self.assertNotIn("\x1b", harness.run("demo", name).stderr)

    def test_an_interrupt(self):
        process = self.start("demo", self.make_sparse_file(1 << 30), "-v", "--json")
        harness.read_line(process.stderr)
        process.send_signal(signal.SIGINT)
        self.assertEqual(json.loads(process.communicate(timeout=harness.PATIENCE)[0])["error"], "interrupted")
        self.assertEqual(process.returncode, 1)


if __name__ == "__main__":
    harness.main()
