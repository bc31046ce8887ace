#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Shows how time and memory grow at ten times the usual calls in flight and RDS sockets.

Both ends run in one thread, so times are CPU times of client plus server. Growth is linear if the time for one echo
stays level, and the rest grows at most tenfold.
"""
import argparse
import json
import statistics
import subprocess
from pathlib import Path

ECHOES = 200_000
# What grows: its usual number, and the arguments of rdmaport-load (protocol, bytes, depth, sockets).
WORKLOADS = {
    "64 B RPCs in flight": (128, "rpc 64 {n} 1"),
    "64 B RDS echoes in flight": (256, "rds 64 {n} 1"),
    "RDS sockets, an echo in flight on each": (1000, "rds 64 {n} {n}"),
}
# Column: the figure, its scale and its unit.
COLUMNS = {
    "One echo": ("cpu_seconds", 1e9 / ECHOES, "ns"),
    "Open, warm up and close": ("other_cpu_seconds", 1e3, "ms"),
    "Memory": ("bytes_held", 1 / (1 << 20), "MiB"),
}


def run(build: Path, arguments: str) -> dict[str, float]:
    return dict(json.loads(subprocess.check_output([build / "tests/load/rdmaport-load", *arguments.split(),
                                                    str(ECHOES)])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a Release build, with the target rdmaport-load made")
    parser.add_argument("--rounds", type=int, default=7, help="times that each size runs, alternating (7)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds takes 1 or more")
    print(f"| What grows | From, to | {' | '.join(COLUMNS)} |\n|{'---|' * (2 + len(COLUMNS))}")
    for name, (usual, pattern) in WORKLOADS.items():
        sizes = (usual, 10 * usual)
        rounds = [[run(arguments.build, pattern.format(n=size)) for size in sizes] for _ in range(arguments.rounds)]
        cells = []
        for figure, scale, unit in COLUMNS.values():
            few, many = (scale * statistics.median(pair[side][figure] for pair in rounds) for side in (0, 1))
            digits = 0 if unit == "ns" else 1
            cells.append(f"{few:.{digits}f}, {many:.{digits}f} {unit} ({many / few:.1f}x)")
        print(f"| {name} | {sizes[0]:,}, {sizes[1]:,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
