# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""How time and memory grow at ten times the usual calls in flight and RDS sockets.

Both ends run in one thread, so times are CPU times of client plus server. Growth is linear if the time for one echo
stays level, and the rest grows at most tenfold.
"""
import json
import statistics
from pathlib import Path

from .contenders import Figures, output_of
from .report import number, table

ECHOES = 200_000
# What grows: its usual number, and the arguments of bench/load (protocol, bytes, depth, sockets).
WORKLOADS = {
    "64 B RPCs in flight": (128, "rpc 64 {n} 1"),
    "64 B RDS echoes in flight": (256, "rds 64 {n} 1"),
    "RDS sockets, each with an echo in flight": (1000, "rds 64 {n} {n}"),
}
# Column: the figure and its scale.
COLUMNS = {
    "One echo, ns": ("cpu_seconds", 1e9 / ECHOES),
    "Open, warm up and close, ms": ("other_cpu_seconds", 1e3),
    "Memory, MiB": ("bytes_held", 1 / (1 << 20)),
}


def run_load(build: Path, arguments: str) -> Figures:
    return dict(json.loads(output_of([build / "bench" / "load", *arguments.split(), ECHOES])))


def study(build: Path, rounds: int) -> str:
    lines = []
    for name, (usual, pattern) in WORKLOADS.items():
        sizes = (usual, 10 * usual)
        pairs = [[run_load(build, pattern.format(n=size)) for size in sizes] for _ in range(rounds)]
        cells = [name, f"{sizes[0]:,} to {sizes[1]:,}"]
        for figure, scale in COLUMNS.values():
            few, many = (scale * statistics.median(pair[side][figure] for pair in pairs) for side in (0, 1))
            cells.append(f"{number(few)} to {number(many)} ({many / few:.1f}x)")
        lines.append(cells)
    return table(["What grows", "Number", *COLUMNS], lines)
