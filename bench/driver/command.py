# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Runs rdmaport beside raw TCP, libtirpc, libfabric and UCX on loopback, and beside UCX in shared memory.

docs/developing/performance.md has the method.
"""
import argparse
import os
import platform
import re
import shutil
import sys
from pathlib import Path

from . import growth, instructions, report
from .contenders import BenchError, Setup
from .model import Row
from .rows import GROUPS, NAMES, Rows

ROOT = Path(__file__).resolve().parents[2]
# These have no peer, and make tables of their own.
STUDIES = {"instructions": instructions.study, "growth": growth.study}
CHOICES = (*NAMES, *STUDIES)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("rows", nargs="*", type=str.lower, metavar="ROW",
                        help=f"{', '.join(CHOICES)}; or {' or '.join(GROUPS)} for all of a provider's (all)")
    parser.add_argument("--quick", action="store_true", help="3 rounds of 0.1 s, for a first look")
    parser.add_argument("--rounds", type=int, help="times that each program runs (13)")
    parser.add_argument("--seconds", type=float, help="length of each run (0.3)")
    parser.add_argument("--cpus", metavar="A,B", help="the client's and the server's CPU (the first and the last)")
    parser.add_argument("--ucx", type=Path, action="append", default=[], metavar="PREFIX",
                        help="a further UCX to compare with, which has PREFIX/bin/ucx_perftest")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="where the SVG goes (bench/chart.svg in the build)")
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="FOLDER", help="(build)")
    arguments = parser.parse_intermixed_args()
    if arguments.rounds is None:
        arguments.rounds = 3 if arguments.quick else 13
    if arguments.seconds is None:
        arguments.seconds = 0.1 if arguments.quick else 0.3
    arguments.rows = list(dict.fromkeys(name for word in arguments.rows for name in GROUPS.get(word, [word])))

    for name in set(arguments.rows) - set(CHOICES):
        parser.error(f"unknown row '{name}': the rows are {', '.join(CHOICES)}")
    if arguments.rounds < 1 or not 0.001 <= arguments.seconds <= 3600:
        parser.error("--rounds takes 1 or more, and --seconds 0.001 to 3600")
    allowed = os.sched_getaffinity(0)
    cpus = re.fullmatch(r"(\d+),(\d+)", arguments.cpus or f"{min(allowed)},{max(allowed)}")
    arguments.cpus = [int(cpu) for cpu in cpus.groups()] if cpus else []
    if len(allowed & set(arguments.cpus)) != 2:
        parser.error(f"the two ends need a CPU each (--cpus A,B), out of {sorted(allowed)}")
    return arguments


def find_perftests(prefixes: list[Path]) -> list[Path]:
    found = []
    for folder in [None, *(prefix / "bin" for prefix in prefixes)]:
        path = shutil.which("ucx_perftest", path=folder)
        if path is None:
            raise BenchError(f"there is no ucx_perftest in {folder or 'PATH'}")
        found.append(Path(path))
    return found


def measure(row: Row, rounds: int) -> None:
    """Every other round goes backwards, so that a drift in the machine's speed favours nobody."""
    runs = [(contender, way) for contender in row.contenders() for way in contender.ways]
    print(f"{row.title} ", end="", file=sys.stderr, flush=True)
    try:
        for _ in range(rounds):
            for contender, way in runs:
                contender.rounds.setdefault(way, []).append(contender.ways[way]())
            runs.reverse()
            print(".", end="", file=sys.stderr, flush=True)
    finally:
        print(file=sys.stderr)


def describe(setup: Setup, rounds: int) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    control = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return (f"{model[1] if model else platform.machine()}, CPUs {setup.client_cpu} and {setup.server_cpu}, Linux "
            f"{platform.release()}, default congestion control {control}. Rounds: {rounds}, of {setup.seconds:g} s.")


def main() -> int:
    """The exit status does not depend on the targets."""
    arguments = parse_arguments()
    setup = Setup(arguments.build.resolve(), arguments.cpus[0], arguments.cpus[1], arguments.seconds)
    chart = arguments.chart or setup.build / "bench" / "chart.svg"
    wanted = arguments.rows or CHOICES
    try:
        catalogue = Rows(setup, find_perftests(arguments.ucx))
        rows = [catalogue.named(name) for name in wanted if name in NAMES]
        for row in rows:
            measure(row, arguments.rounds)
        print(describe(setup, arguments.rounds))
        if rows:
            chart.write_text(report.chart(rows))
            print("", report.tables(rows), "", f"The chart is {chart}", sep="\n")
        for study in (STUDIES[name] for name in wanted if name in STUDIES):
            print("", study(setup.build, arguments.rounds), sep="\n")
    except (BenchError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
