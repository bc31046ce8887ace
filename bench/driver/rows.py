# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""What is compared with what, and the targets."""
import statistics
from dataclasses import dataclass, field
from pathlib import Path

from .contenders import Figures, Measure, Setup, libfabric, libfabric_version, program, rdmaport, ucx, ucx_version

MIB = 1 << 20
NAMES = ("polling", "sleeping", "rate", "bulk", "crowd", "block")
UNITS = {"mean_us": "us", "ops_per_s": "/s", "mb_per_s": "MB/s", "connect_us": "us", "client_kib": "KiB",
         "server_kib": "KiB", "idle_cpu_percent": "%"}
MORE_IS_BETTER = ("ops_per_s", "mb_per_s")


@dataclass
class Contender:
    """One that can be run in several ways is judged by the way with the best median."""
    name: str
    ways: dict[str, Measure]
    rounds: dict[str, list[Figures]] = field(default_factory=dict)

    def samples(self, way: str, figure: str) -> list[float]:
        return [figures[figure] for figures in self.rounds[way]]

    def best_way(self, figure: str) -> str:
        best = max if figure in MORE_IS_BETTER else min
        return best(self.ways, key=lambda way: statistics.median(self.samples(way, figure)))

    def best(self, figure: str) -> list[float]:
        return self.samples(self.best_way(figure), figure)


@dataclass(frozen=True)
class Target:
    """A bound on ours / theirs: a lower one if more of the figure is better, else an upper one."""
    ours: Contender
    theirs: Contender
    figure: str
    bound: float

    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.ours.best(self.figure), self.theirs.best(self.figure))]

    def is_met(self) -> bool:
        ratio = statistics.median(self.ratios())
        return ratio >= self.bound if self.figure in MORE_IS_BETTER else ratio <= self.bound


@dataclass(frozen=True)
class Row:
    title: str
    figure: str
    ours: list[Contender]
    others: list[Contender]
    targets: list[Target]
    more_figures: tuple[str, ...] = ()  # of those that have them

    def contenders(self) -> list[Contender]:
        return self.ours + self.others


def single(name: str, measure: Measure) -> Contender:
    return Contender(name, {"": measure})


@dataclass(frozen=True)
class Rows:
    setup: Setup
    perftests: list[Path]

    def each_ucx(self, kind: str, size: int, *options: object) -> list[Contender]:
        return [Contender(f"UCX {ucx_version(perftest)}",
                          {test: ucx(self.setup, perftest, test, size, *options)
                           for test in (f"tag_{kind}", f"ucp_am_{kind}")}) for perftest in self.perftests]

    def libfabric(self, size: int) -> Contender:
        return single(f"libfabric {libfabric_version()}", libfabric(self.setup, size))

    def pingpong(self, waiting: str) -> Contender:
        return single("raw TCP", program(self.setup, "tcp", "pingpong", 64, waiting, "reno"))

    def stream(self, name: str, control: str) -> Contender:
        return Contender(name, {waiting: program(self.setup, "tcp", "stream", MIB, waiting, control)
                                for waiting in ("poll", "sleep")})

    def polling(self) -> Row:
        ours, raw = single("rdmaport", rdmaport(self.setup, "rpc --poll")), self.pingpong("poll")
        peers = [*self.each_ucx("lat", 64), self.libfabric(64)]
        return Row("64 B round trip, polling", "mean_us", [ours], [raw, *peers],
                   [Target(ours, raw, "mean_us", 1.15), *(Target(ours, peer, "mean_us", 1) for peer in peers)])

    def sleeping(self) -> Row:
        ours, tirpc = single("rdmaport", rdmaport(self.setup, "rpc")), single("libtirpc", program(self.setup, "tirpc"))
        return Row("64 B round trip, sleeping", "mean_us", [ours], [self.pingpong("sleep"), tirpc],
                   [Target(ours, tirpc, "mean_us", 0.95)])

    def rate(self) -> Row:
        rpc = single("RPC, 64 in flight", rdmaport(self.setup, "rpc --poll --depth 64"))
        rds = single("RDS, 256 in flight", rdmaport(self.setup, "rds --poll --depth 256"))
        peers = self.each_ucx("bw", 64)
        return Row("64 B echoes (UCX: one-way messages)", "ops_per_s", [rpc, rds], peers,
                   [Target(ours, peer, "ops_per_s", bound) for ours, bound in ((rpc, 10), (rds, 15)) for peer in peers])

    def bulk(self) -> Row:
        options = "rpc --poll -s 1MiB --depth 8"
        ours = single("rdmaport", rdmaport(self.setup, options))
        crc = single("rdmaport, CRC on", rdmaport(self.setup, options, "on"))
        raw, peers = self.stream("raw TCP", "reno"), self.each_ucx("bw", MIB, "-O", 8)
        return Row("1 MiB messages, 8 in flight", "mb_per_s", [ours, crc],
                   [raw, self.stream("raw TCP, untuned", "default"), *peers, self.libfabric(MIB)],
                   [Target(ours, raw, "mb_per_s", 0.9), *(Target(ours, peer, "mb_per_s", 1) for peer in peers),
                    Target(crc, raw, "mb_per_s", 0.6)])

    def crowd(self) -> Row:
        alone, many, more = (single(f"{count:,} idle" if count else "alone", program(self.setup, "crowd", count))
                             for count in (0, 1000, 10000))
        for_each = ("connect_us", "client_kib", "server_kib")
        return Row("64 B round trip beside idle connections", "mean_us", [alone, many, more], [],
                   [Target(many, alone, "mean_us", 1.2), Target(more, alone, "mean_us", 1.2),
                    *(Target(more, many, figure, 1.5) for figure in for_each)], (*for_each, "idle_cpu_percent"))

    def block(self) -> Row:
        ours, others = ([single(f"{op}s, {layout}", program(self.setup, "scatter", op, layout))
                         for op in ("read", "write")] for layout in ("scattered", "contiguous"))
        return Row("64 KiB block commands, 32 in flight", "mb_per_s", ours, others,
                   [Target(pages, whole, "mb_per_s", 0.9) for pages, whole in zip(ours, others)])
