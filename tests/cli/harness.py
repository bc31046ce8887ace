# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Runs the built command ($RDMAPORT) as a user would. Every socket is on loopback, on a port that the system picked."""
import concurrent.futures
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
import unittest

COMMAND = os.environ.get("RDMAPORT", os.path.join(os.path.dirname(__file__), "..", "..", "build", "rdmaport"))
SANITIZED = bool(os.environ.get("RDMAPORT_SANITIZE"))
EMULATED = bool(os.environ.get("RDMAPORT_EMULATED"))
PATIENCE = 60  # seconds; only a failing test waits this long
PROTOCOLS = ("cm", "rpc", "rds")
IWARP = ("--provider", "iwarp")


def run(*words, command=(COMMAND,), timeout=PATIENCE, **options):
    return subprocess.run([*command, *map(str, words)], capture_output=True, text=True, errors="replace",
                          timeout=timeout, **options)


def has_ipv6():
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6):
            return True
    except OSError:
        return False


def read_line(stream):
    line = b""
    while not line.endswith(b"\n") and select.select([stream], [], [], PATIENCE)[0]:
        byte = os.read(stream.fileno(), 1)
        if not byte:
            break
        line += byte
    return line.decode()


class Server:
    """A running `rdmaport serve`."""

    def __init__(self, process):
        self.process = process
        self.greeting = read_line(process.stdout)
        found = re.fullmatch(r"listening on (\S+:(\d+)) via (\w+)\n", self.greeting)
        if not found:
            process.kill()
            raise AssertionError(f"the server said {self.greeting!r}, then {process.communicate()}")
        self.address, self.port, self.provider = found[1], int(found[2]), found[3]

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        out, err = self.process.communicate(timeout=PATIENCE)
        return self.process.returncode, out.decode(), err.decode()

    def status(self, field):
        with open(f"/proc/{self.process.pid}/status") as lines:
            return next(line.split()[1] for line in lines if line.startswith(field + ":"))

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))


class CommandTest(unittest.TestCase):
    def start(self, *words, command=(COMMAND,), **options):
        process = subprocess.Popen([*command, *map(str, words)], **{
            "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options})
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def serve(self, protocol, address="127.0.0.1:0", *words, **options):
        """The server must outlive the test, and then stop cleanly, unless the test has stopped it."""
        server = Server(self.start("serve", protocol, address, *IWARP, *words, **options))
        self.addCleanup(lambda: server.process.returncode is None and self.assertEqual(server.stop(), (0, "", "")))
        return server

    def script_server(self, behave, connections=1):
        """Runs behave(socket) for each connection. Returns the address, and a future for what it last returns."""
        listener = socket.create_server(("127.0.0.1", 0))
        listener.settimeout(PATIENCE)
        self.addCleanup(listener.close)

        def serve():
            for _ in range(connections):
                with listener.accept()[0] as connection:
                    connection.settimeout(PATIENCE)
                    outcome = behave(connection)
            return outcome

        pool = concurrent.futures.ThreadPoolExecutor(1)
        self.addCleanup(pool.shutdown)
        return "127.0.0.1:%d" % listener.getsockname()[1], pool.submit(serve)

    def succeeds(self, *words, **options):
        done = run(*words, **options)
        self.assertEqual((done.returncode, done.stderr), (0, ""), done.stdout)
        return done.stdout

    def result(self, *words, **options):
        return json.loads(self.succeeds(*words, "--json", **options))

    def fails(self, error, pattern, *words, **options):
        """Checks the exit status, the `error` key, and the message in both of its places."""
        done = run("--json", *words, **options)
        self.assertEqual(done.returncode, 2 if error == "usage" else 1, done.stderr)
        failure = json.loads(done.stdout)
        self.assertEqual(failure["error"], error, failure)
        self.assertRegex(failure["message"], pattern)
        self.assertRegex(done.stderr, r"\Ardmaport: .*" + pattern)
        return failure

    def still_serves(self, protocol, server):
        self.assertEqual(self.result("ping", protocol, server.address, "-s", "5000", "--timeout", PATIENCE)["count"], 5)

    def eventually(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), deadline, "it never happened")
            time.sleep(0.02)


def main():
    result = unittest.main(exit=False, verbosity=2).result
    sys.exit(1 if not result.wasSuccessful() else 77 if len(result.skipped) >= result.testsRun else 0)
