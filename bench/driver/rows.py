# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""What is compared with what, and the targets."""
from dataclasses import dataclass, replace
from pathlib import Path

from . import verbs
from .contenders import Setup, libfabric, libfabric_version, program, rdmaport, ucx, ucx_version
from .model import Contender, Row, Target, single

MIB = 1 << 20
BULK = "rpc --poll -s 1MiB --depth 8"
FOR_EACH_CONNECTION = ("connect_us", "client_kib", "server_kib")
# By provider. Each names a method of Rows, with a dash for an underscore.
GROUPS = {"iwarp": ("polling", "default", "paced", "one-cpu", "rate", "bulk", "crowd", "block"),
          "shm": ("shm-polling", "shm-rate", "shm-bulk", "shm-crowd"),
          "run": ("run-latency", "run-bulk", "run-idle")}
NAMES = tuple(name for group in GROUPS.values() for name in group)


@dataclass(frozen=True)
class Rows:
    setup: Setup
    perftests: list[Path]

    def named(self, name: str) -> Row:
        row: Row = getattr(self, name.replace("-", "_"))()
        return row

    def each_ucx(self, transports: str, kind: str, size: int, *options: object, note: str = "") -> list[Contender]:
        return [Contender(f"UCX {ucx_version(perftest)}{note}",
                          {test: ucx(self.setup, perftest, transports, test, size, *options)
                           for test in (f"tag_{kind}", f"ucp_am_{kind}")}) for perftest in self.perftests]

    def crowds(self, provider: str, *counts: int) -> list[Contender]:
        return [single(f"{count:,} idle" if count else "alone", program(self.setup, "crowd", provider, count))
                for count in counts]

    def libfabric(self, size: int) -> Contender:
        return single(f"libfabric {libfabric_version()}", libfabric(self.setup, size))

    def pingpong(self, waiting: str) -> Contender:
        return single("raw TCP", program(self.setup, "tcp", "pingpong", 64, waiting, "reno"))

    def stream(self, name: str, control: str) -> Contender:
        return Contender(name, {waiting: program(self.setup, "tcp", "stream", MIB, waiting, control)
                                for waiting in ("poll", "sleep")})

    def polling(self) -> Row:
        ours, raw = single("rdmaport", rdmaport(self.setup, "rpc --poll")), self.pingpong("poll")
        peers = [*self.each_ucx("tcp", "lat", 64), self.libfabric(64)]
        return Row("64 B round trip, polling", "mean_us", [ours], [raw, *peers],
                   [Target(ours, raw, "mean_us", 1.15), *(Target(ours, peer, "mean_us", 1) for peer in peers)])

    def default(self) -> Row:
        ours = single("rdmaport", rdmaport(self.setup, "rpc"))
        asleep = single("rdmaport --sleep", rdmaport(self.setup, "rpc --sleep"))
        tirpc = single("libtirpc", program(self.setup, "tirpc", 0))
        return Row("64 B round trip, default mode", "mean_us", [ours, asleep], [self.pingpong("sleep"), tirpc],
                   [Target(ours, tirpc, "mean_us", 0.5)])

    def paced(self) -> Row:
        ours = single("rdmaport", program(self.setup, "paced", "iwarp", 1000))
        tirpc = single("libtirpc", program(self.setup, "tirpc", 1000))
        return Row("CPU time for a call, at 1,000 a second", "cpu_us", [ours], [tirpc],
                   [Target(ours, tirpc, "cpu_us", 1.2)])

    def one_cpu(self) -> Row:
        setup = replace(self.setup, server_cpu=self.setup.client_cpu)
        ours = single("rdmaport", rdmaport(setup, "rpc"))
        asleep = single("rdmaport --sleep", rdmaport(setup, "rpc --sleep"))
        # The two should do the same work, so the bound allows for noise.
        return Row("64 B round trip, both ends on one CPU", "mean_us", [ours, asleep],
                   [single("libtirpc", program(setup, "tirpc", 0))], [Target(ours, asleep, "mean_us", 1.02)])

    def rate(self) -> Row:
        rpc = single("RPC, 64 in flight", rdmaport(self.setup, "rpc --poll --depth 64"))
        rds = single("RDS, 256 in flight", rdmaport(self.setup, "rds --poll --depth 256"))
        peers = self.each_ucx("tcp", "bw", 64)
        return Row("64 B echoes (UCX: one-way messages)", "ops_per_s", [rpc, rds], peers,
                   [Target(ours, peer, "ops_per_s", bound) for ours, bound in ((rpc, 10), (rds, 15)) for peer in peers])

    def bulk(self) -> Row:
        ours = single("rdmaport", rdmaport(self.setup, BULK))
        crc = single("rdmaport, CRC on", rdmaport(self.setup, f"{BULK} --crc on"))
        raw, peers = self.stream("raw TCP", "reno"), self.each_ucx("tcp", "bw", MIB, "-O", 8)
        return Row("1 MiB messages, 8 in flight", "mb_per_s", [ours, crc],
                   [raw, self.stream("raw TCP, untuned", "default"), *peers, self.libfabric(MIB)],
                   [Target(ours, raw, "mb_per_s", 0.9), *(Target(ours, peer, "mb_per_s", 1) for peer in peers),
                    Target(crc, raw, "mb_per_s", 0.6)])

    def crowd(self) -> Row:
        alone, many, more = self.crowds("iwarp", 0, 1000, 10000)
        return Row("64 B round trip beside idle connections", "mean_us", [alone, many, more], [],
                   [Target(many, alone, "mean_us", 1.2), Target(more, alone, "mean_us", 1.2),
                    *(Target(more, many, figure, 1.5) for figure in FOR_EACH_CONNECTION)],
                   (*FOR_EACH_CONNECTION, "idle_cpu_percent"))

    def block(self) -> Row:
        ours, others = ([single(f"{op}s, {layout}", program(self.setup, "scatter", op, layout))
                         for op in ("read", "write")] for layout in ("scattered", "contiguous"))
        return Row("64 KiB block commands, 32 in flight", "mb_per_s", ours, others,
                   [Target(pages, whole, "mb_per_s", 0.9) for pages, whole in zip(ours, others)])

    def shm_polling(self) -> Row:
        send = single("Send", rdmaport(self.setup, "send --poll", "shm"))
        rpc = single("RPC", rdmaport(self.setup, "rpc --poll", "shm"))
        default = single("RPC, default mode", rdmaport(self.setup, "rpc", "shm"))
        peers = self.each_ucx("sm,self", "lat", 64)
        return Row("shm: 64 B round trip, polling", "mean_us", [send, rpc, default], peers,
                   [Target(ours, peer, "mean_us", bound) for ours, bound in ((send, 1), (rpc, 1.5)) for peer in peers])

    def shm_rate(self) -> Row:
        ours = single("Sends, 64 in flight", rdmaport(self.setup, "send --poll --depth 64", "shm"))
        peers = self.each_ucx("sm,self", "bw", 64)
        return Row("shm: 64 B messages, both directions", "messages_per_s", [ours], peers,
                   [Target(ours, peer, "messages_per_s", 1.5) for peer in peers])

    def shm_bulk(self) -> Row:
        """UCX's cma is its one copy between processes, so the staged path also meets UCX without it."""
        ours = single("rdmaport", rdmaport(self.setup, BULK, "shm"))
        staged = single("rdmaport, staged", rdmaport(self.setup, BULK, "shm", "RDMAPORT_FABRIC_COPY=staged"))
        peers = self.each_ucx("sm,self", "bw", MIB, "-O", 8)
        staging_peers = self.each_ucx("posix,sysv,self", "bw", MIB, "-O", 8, note=", no cma")
        return Row("shm: 1 MiB messages, 8 in flight", "mb_per_s", [ours, staged],
                   [*peers, *staging_peers, single("memcpy", program(self.setup, "memcpy", MIB, 8))],
                   [*(Target(ours, peer, "mb_per_s", 1.2) for peer in peers),
                    *(Target(staged, peer, "mb_per_s", 1.2) for peer in peers + staging_peers)])

    def shm_crowd(self) -> Row:
        alone, many = self.crowds("shm", 0, 1000)
        return Row("shm: 64 B round trip beside idle connections", "mean_us", [alone, many], [],
                   [Target(many, alone, "mean_us", 1.2), Target(many, None, "client_kib", 64),
                    Target(many, None, "server_kib", 64)], (*FOR_EACH_CONNECTION, "idle_cpu_percent"))

    def perftests_of(self, name: str, size: int) -> list[Contender]:
        return [single(name, verbs.perftest(self.setup, name, size)),
                single(f"{name}, staged", verbs.perftest(self.setup, name, size, "RDMAPORT_FABRIC_COPY=staged"))]

    def run_latency(self) -> Row:
        sends, writes = (self.perftests_of(name, 64) for name in ("ib_send_lat", "ib_write_lat"))
        raw = self.pingpong("poll")
        return Row("run: 64 B round trip, polling", "mean_us", sends + writes, [raw],
                   [Target(ours[0], raw, "mean_us", 0.5) for ours in (sends, writes)])

    def run_bulk(self) -> Row:
        ours, raw = self.perftests_of("ib_write_bw", MIB), self.stream("raw TCP", "reno")
        return Row("run: 1 MiB Writes, 8 in flight", "mb_per_s", ours, [raw], [Target(ours[0], raw, "mb_per_s", 1)])

    def run_idle(self) -> Row:
        ours = single("ibv_rc_pingpong -e", verbs.idle(self.setup))
        return Row("run: CPU of a program that waits", "idle_cpu_percent", [ours], [],
                   [Target(ours, None, "idle_cpu_percent", 0.1)])
