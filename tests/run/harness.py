# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Runs programs under `rdmaport run` ($RDMAPORT), as a user without privileges.

`main` first moves the test into a network namespace that has only lo, if it can make one. That gives it a fabric and
ports of its own, and hides the servers that listen on every address. Under root, the programs run as nobody.
$RDMA_CORE may name the prefix of another rdma-core for them to use.
"""
import ctypes
import fcntl
import os
import pwd
import re
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

BUILT = Path(os.environ.get("RDMAPORT", Path(__file__).resolve().parents[2] / "build" / "rdmaport"))
LIBRARY = "librdmaport-run.so"
PATIENCE = 60  # seconds; only a failing test waits this long
CLONE_NEWUSER, CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x10000000, 0x40000000, 0x8914, 1

_scratch = tempfile.TemporaryDirectory(prefix="rdmaport-run-")
SCRATCH = Path(_scratch.name)
AS_USER = {}
if os.geteuid() == 0:
    nobody = pwd.getpwnam("nobody")
    AS_USER = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    os.chown(SCRATCH, nobody.pw_uid, nobody.pw_gid)
is_isolated = False
VARIABLES = {"HOME": str(SCRATCH), "LC_ALL": "C"}
if "RDMA_CORE" in os.environ:
    os.environ["PATH"] = "{RDMA_CORE}/bin:{PATH}".format_map(os.environ)
    VARIABLES["LD_LIBRARY_PATH"] = os.environ["RDMA_CORE"] + "/lib"


def reachable(path):
    """A copy that the user can run, wherever the build is."""
    return Path(shutil.copy(path, SCRATCH))


COMMAND = reachable(BUILT)
reachable(BUILT.with_name(LIBRARY))


def isolate():
    global is_isolated
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None).unshare(CLONE_NEWNET | (CLONE_NEWUSER if user != 0 else 0)) != 0:
        return
    if user != 0:
        for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
            Path("/proc/self", name).write_text(text)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
    is_isolated = True


def can_isolate():
    """Some systems allow the namespace, and then nothing in it. There is no way back, so a child tries first."""
    child = os.fork()
    if child == 0:
        try:
            isolate()
        finally:
            os._exit(0 if is_isolated else 1)
    return os.waitpid(child, 0)[1] == 0


def has_ipv6():
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6):
            return True
    except OSError:
        return False


def is_listening(tcp_port):
    tables = "".join(path.read_text() for path in Path("/proc/self/net").glob("tcp*"))
    return re.search(rf":{tcp_port:04X} 0+:0000 0A ", tables) is not None


def words_of(line):
    return shlex.split(line) if isinstance(line, str) else [str(word) for word in line]


class Process(subprocess.Popen):
    """Its stdout and stderr go to one file, so it never waits for a reader."""

    def __init__(self, words, variables=None, **options):
        self.log = tempfile.TemporaryFile()
        fcntl.fcntl(self.log, fcntl.F_SETFL, os.O_APPEND)
        super().__init__(words_of(words), **{
            "stdin": subprocess.DEVNULL, "stdout": self.log, "stderr": self.log, "cwd": SCRATCH,
            "env": {**os.environ, **VARIABLES, **(variables or {})},
            "start_new_session": True, **AS_USER, **options})

    def output(self):
        return os.pread(self.log.fileno(), 1 << 20, 0).decode(errors="replace")

    def finish(self):
        try:
            return self.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{self.args} has not ended, and has said:\n{self.output()}") from None

    def dispose(self):
        if self.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()
        self.log.close()


class RunTest(unittest.TestCase):
    def need(self, program, package=None):
        if shutil.which(program) is None:
            self.skipTest(f"{program} is not installed" + (f" (package {package})" if package else ""))

    def spawn(self, words, **options):
        process = Process(words, **options)
        self.addCleanup(process.dispose)
        return process

    def start(self, line, *run_options, **options):
        """`line` under `rdmaport run`."""
        return self.spawn([COMMAND, "run", *run_options, "--", *words_of(line)], **options)

    def succeeded(self, process):
        self.assertEqual(process.finish(), 0, f"{process.args}:\n{process.output()[-3000:]}")
        return process.output()

    def succeeds(self, line, *run_options, **options):
        return self.succeeded(self.start(line, *run_options, **options))

    def eventually(self, condition, process=None):
        """It fails at once if `process` ends first."""
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if process is not None and process.poll() is not None and not condition():
                self.fail(f"{process.args} ended with {process.returncode}:\n{process.output()}")
            self.assertLess(time.monotonic(), deadline, "it never happened")
            time.sleep(0.02)

    def call(self, server, refusal, start_client):
        """A listener of rdma_cm shows nowhere, so this starts the client again for as long as it is refused."""
        clients = []

        def is_answered():
            clients.append(start_client())
            clients[-1].finish()
            return not re.search(refusal, clients[-1].output())

        self.eventually(is_answered, server)
        return clients[-1]


def main():
    if can_isolate():
        isolate()
    result = unittest.main(exit=False, verbosity=2).result
    sys.exit(1 if not result.wasSuccessful() else 77 if len(result.skipped) >= result.testsRun else 0)
