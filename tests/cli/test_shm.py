# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The shm provider between processes: who meets whom, which way data takes, and peers that die, stop or scribble."""
import ctypes
import json
import os
import platform
import random
import resource
import shutil
import signal
import struct
import subprocess
import tempfile
import time
import unittest

import harness
import rfc_rpcrdma as rpc
from bridge_harness import BridgeTest, record, take_record

SHM = ("--provider", "shm")
NOBODY = 65534
PROCESS_VM_READV = {"x86_64": 310, "aarch64": 270}.get(platform.machine())
SECCOMP_KILL, SECCOMP_EPERM = 0x80000000, 0x00050001


def forbid_pulling(action):
    """For preexec_fn: a seccomp filter that answers process_vm_readv with the action."""
    def install():
        load_number, jump_if_equal, give, allow = 0x20, 0x15, 0x06, 0x7FFF0000
        steps = ((load_number, 0, 0, 0), (jump_if_equal, 0, 1, PROCESS_VM_READV), (give, 0, 0, action),
                 (give, 0, 0, allow))
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        prctl = ctypes.CDLL(None).prctl
        assert prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0  # PR_SET_NO_NEW_PRIVS
        assert prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
    return install


def segments_of(process):
    with open(f"/proc/{process.pid}/maps") as lines:
        return [[int(end, 16) for end in line.split()[0].split("-")] for line in lines if "memfd:rdmaport" in line]


@unittest.skipIf(harness.EMULATED, "qemu-user passes on neither process_vm_readv nor seccomp")
class ShmTest(BridgeTest):
    def setUp(self):
        self.fabric = tempfile.mkdtemp()
        self.addCleanup(shutil.rmtree, self.fabric)
        self.named = {**os.environ, "RDMAPORT_FABRIC": self.fabric}
        self.default = {**os.environ, "RDMAPORT_FABRIC": ""}

    def serve_shm(self, protocol="rpc", address="127.0.0.1:0", **options):
        return harness.Server(self.start("serve", protocol, address, *SHM, **options))

    def ping(self, server, **options):
        """Returns how many bytes the client pulled."""
        result = self.result("ping", "rpc", server.address, "-s", "1m", "--timeout", harness.PATIENCE, *SHM, **options)
        self.assertEqual((result["provider"], result["count"]), ("shm", 5))
        return result["counters"].get("shm_bytes_pulled", 0)

    def is_refused_by(self, server, **options):
        self.fails("refused", "via shm", "ping", "rpc", server.address, *SHM, **options)

    def start_load(self, server, protocol="rpc", size="256k", **options):
        client = self.start("bench", protocol, server.address, "-s", size, "--depth", 8, "--seconds", 600, "--sleep",
                            *SHM, **options)
        self.eventually(lambda: client.poll() is not None or segments_of(client))
        return client

    def unshared(self, *kinds):
        command = ("unshare", "--user", "--map-current-user", *kinds)
        if subprocess.run([*command, "true"], capture_output=True).returncode != 0:
            self.skipTest("this user cannot make namespaces")
        return (*command, harness.COMMAND)


class Commands(ShmTest):
    def test_demo_carries_every_protocol(self):
        for copy in ("auto", "Staged"):
            results = self.result("demo", *SHM, env={**self.named, "RDMAPORT_FABRIC_COPY": copy})["results"]
            self.assertEqual([(result["provider"], result["verified"]) for result in results], [("shm", True)] * 4)

    def test_bench_starts_its_own_server(self):
        for protocol in ("send", "rpc", "rds"):
            self.assertEqual(self.result("bench", protocol, "--seconds", 0.05, *SHM)["provider"], "shm")

    def test_bridge(self):
        server = self.serve_shm(env=self.named)
        front = harness.Server(self.start("bridge", "rpc", "--from", "tcp://127.0.0.1:0", "--to",
                                          "rdma://" + server.address, *SHM, env=self.named))
        client, data = self.connect(front), rpc.opaque(random.Random(1).randbytes(300001))
        client.sendall(record(rpc.call(1, rpc.ECHO) + data))
        self.assertTrue(take_record(client) == rpc.accepted(1) + data)

    def test_auto_does_not_choose_it(self):
        self.fails("refused", "via iwarp", "ping", "rpc", self.serve_shm(address="127.3.2.1:0").address)

    def test_bad_input(self):
        self.fails("usage", "on no wire", "demo", "--pcap", os.path.join(self.fabric, "x"), *SHM)
        self.fails("no_device", "own addresses", "ping", "rpc", "192.0.2.77", *SHM, env=self.default)
        for name, value, cause in (("RDMAPORT_FABRIC", self.fabric + "/absent", "No such file"),
                                   ("RDMAPORT_FABRIC", "/proc", "names: "),
                                   ("RDMAPORT_FABRIC_COPY", "twice", "auto, direct or staged")):
            done = harness.run("demo", *SHM, env={**os.environ, name: value})
            self.assertEqual(done.returncode, 1)
            self.assertRegex(done.stderr, f"{name}.*{cause}")


class Meeting(ShmTest):
    def test_fabrics_stay_apart(self):
        server = self.serve_shm(env=self.named)
        self.ping(server, env=self.named)
        self.is_refused_by(server, env=self.default)
        self.ping(self.serve_shm(address=server.address, env=self.default), env=self.default)

    def test_containers_meet_only_in_a_named_fabric_and_stage_their_data(self):
        container = self.unshared("--net", "--pid", "--fork", "--mount-proc")
        self.is_refused_by(self.serve_shm(env=self.default), env=self.default, command=container)
        self.assertEqual(self.ping(self.serve_shm(env=self.named), env=self.named, command=container), 0)

    @unittest.skipUnless(os.geteuid() == 0, "only root can be two users")
    def test_users_meet_only_where_both_may_write(self):
        program = os.open(harness.COMMAND, os.O_RDONLY)
        self.addCleanup(os.close, program)
        other = {"command": (f"/proc/self/fd/{program}",), "pass_fds": [program], "user": NOBODY, "group": NOBODY}
        self.is_refused_by(self.serve_shm(env=self.default), env=self.default, **other)
        os.chmod(self.fabric, 0o755)
        server = self.serve_shm(env=self.named)
        denied = harness.run("ping", "rpc", server.address, *SHM, env=self.named, **other)
        self.assertIn("Permission denied", denied.stderr)
        os.chmod(self.fabric, 0o1777)
        self.assertEqual(self.ping(server, env=self.named, **other), 0)


class Copying(ShmTest):
    def remark(self, **options):
        return next(device["remark"] for device in self.result("info", **options)["devices"]
                    if device["provider"] == "shm")

    def test_info_tells_the_path_that_is_taken(self):
        for copy in ("auto", "staged"):
            env = {**self.named, "RDMAPORT_FABRIC_COPY": copy}
            pulled = self.ping(self.serve_shm(env=env), env=env)
            self.assertEqual(pulled != 0, "copied once" in self.remark(env=env))
        self.assertIn("RDMAPORT_FABRIC_COPY says so", self.remark(env=env))

    @unittest.skipUnless(PROCESS_VM_READV, "the system call's number is not known here")
    def test_under_seccomp(self):
        for copy, action, cause in (("auto", SECCOMP_KILL, "seccomp"), ("direct", SECCOMP_EPERM, "refuses")):
            confined = {"env": {**self.named, "RDMAPORT_FABRIC_COPY": copy}, "preexec_fn": forbid_pulling(action)}
            self.assertEqual(self.ping(self.serve_shm(**confined), **confined), 0)
            self.assertIn(cause, self.remark(**confined))


class Peers(ShmTest):
    def test_killed_clients_leave_nothing_behind(self):
        moments = random.Random(1)
        for env in (self.named, self.default):
            server = self.serve_shm(env=env)
            self.ping(server, env=env)
            self.eventually(lambda: not segments_of(server.process))
            descriptors = server.descriptors()
            for _ in range(15):
                client = self.start("bench", "rpc", server.address, "-s", "256k", "--depth", 8, *SHM, env=env)
                time.sleep(moments.random() ** 3 / 20)
                client.kill()
                client.wait()
            self.eventually(lambda: not segments_of(server.process) and server.descriptors() <= descriptors and
                            not os.listdir(self.fabric))
            self.ping(server, env=env)

    def test_a_killed_server_is_noticed_and_its_port_is_free(self):
        for env in (self.named, self.default):
            server = self.serve_shm("cm", env=env)
            client = self.start("ping", "cm", server.address, "-c", 10**9, "--timeout", 600, "--json", *SHM, env=env)
            self.eventually(lambda: segments_of(client))
            server.stop(signal.SIGKILL)
            self.assertIn(json.loads(client.communicate(timeout=harness.PATIENCE)[0])["error"],
                          ("connection_lost", "refused"))
            self.assertEqual(os.listdir(self.fabric), [])
            self.serve_shm("cm", server.address, env=env)

    @unittest.skipIf(harness.SANITIZED, "UBSan needs descriptors of its own to check a virtual call")
    def test_whoever_runs_out_of_descriptors_says_so(self):
        for env in (self.named, self.default):
            for spare in range(3):
                server = self.serve_shm(env=env)
                limit = server.descriptors() + spare
                resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (limit, limit))
                self.start("ping", "rpc", server.address, *SHM, env=env)
                self.assertRegex(harness.read_line(server.process.stderr), "Too many open files|resource")

    def test_a_stopped_client_blocks_nobody(self):
        for copy in ("auto", "staged"):
            env = {**self.named, "RDMAPORT_FABRIC_COPY": copy}
            server = self.serve_shm(env=env)
            client = self.start_load(server, env=env)
            time.sleep(0.1)
            client.send_signal(signal.SIGSTOP)
            self.ping(server, env=env)
            client.send_signal(signal.SIGCONT)
            self.ping(server, env=env)
            self.assertIsNone(client.poll())
            client.kill()

    def test_scribbles_at_any_moment_cost_only_that_connection(self):
        noise, server = random.Random(2), self.serve_shm(env=self.named)
        for size in ("64", "5000", "256k") * 2:
            client = self.start_load(server, size=size, env=self.named)
            with open(f"/proc/{client.pid}/mem", "r+b", buffering=0) as memory:
                start, end = segments_of(client)[0]
                rings = (start + (64 << 10), start + (64 << 10) + (end - start - (64 << 10)) // 2)
                try:
                    for _ in range(3000):
                        slot = noise.choice(rings) + 256 * noise.randrange(256) + noise.randrange(80)
                        place = start + noise.randrange(512) if noise.random() < 0.02 else slot
                        os.pwrite(memory.fileno(), noise.randbytes(1), place)
                except OSError:
                    pass  # the link has ended
            self.ping(server, env=self.named)
            client.kill()


if __name__ == "__main__":
    harness.main()
