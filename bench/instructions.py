#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Counts the instructions that shared code spends on one echo, client plus server, under callgrind.

Shared code is every function compiled from core/, cma/, rpcib/, rdsv3/ and p9/, with the C library's memcpy, memset
and memcmp where those call them. The provider, the OS layer and the application are listed apart.
"""
import argparse
import json
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

# Name: protocol, payload bytes, echoes in flight, echoes counted.
WORKLOADS = {
    "NULL RPC, 1 in flight": ("rpc", 0, 1, 1000),
    "64 B RPC, 64 in flight": ("rpc", 64, 64, 6400),
    "64 B RDS, 256 in flight": ("rds", 64, 256, 25600),
}
BYTE_HELPER = re.compile(r"_*(mem(cpy|move|set|cmp)|bcmp)")


def shared_functions(build: Path) -> set[str]:
    objects = sorted((build / "CMakeFiles/rdmaport_shared_code.dir").rglob("*.o"))
    listing = subprocess.check_output(["nm", "--defined-only", *objects], text=True)
    return set(re.findall(r"^\w+ [TtW] (\S+)$", listing, re.MULTILINE))


def read_profile(text: str, shared: set[str]) -> tuple[Counter[str], int]:
    """Instructions by shared function, and in the whole process."""
    costs: Counter[str] = Counter()
    total = 0
    function = callee = ""
    is_call = False
    for line in text.splitlines():
        key, _, value = line.partition("=")
        if key == "fn":
            function = value.partition("'")[0]
        elif key == "cfn":
            callee = value
        elif key == "calls":
            is_call = True
        elif line[:1].isdigit():
            cost = int(line.split()[1]) if " " in line else 0
            total += 0 if is_call else cost
            if function in shared and (not is_call or BYTE_HELPER.match(callee)):
                costs[function] += cost
            is_call = False
    return costs, total


def report(build: Path, name: str, functions: int) -> None:
    protocol, size, depth, count = WORKLOADS[name]
    with tempfile.NamedTemporaryFile("r") as profile:
        usage = json.loads(subprocess.check_output(
            ["valgrind", "-q", "--tool=callgrind", "--toggle-collect=measured_echoes", "--demangle=no",
             "--compress-strings=no", "--compress-pos=no", f"--callgrind-out-file={profile.name}",
             str(build / "tests/load/rdmaport-load"), protocol, str(size), str(depth), "1", str(count)]))
        costs, total = read_profile(profile.read(), shared_functions(build))
    ours = sum(costs.values())
    print(f"| {name} | {ours / count:,.0f} | {(total - ours) / count:,.0f} | {usage['turns'] / count:.2f} "
          f"| {usage['allocations']} |")
    for symbol, cost in costs.most_common(functions):
        readable = subprocess.check_output(["c++filt", "--no-params", symbol], text=True).strip()
        print(f"    {cost / count:6.0f}  {readable[:110]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a Release build, with the target rdmaport-load made")
    parser.add_argument("--profile", type=int, default=0, metavar="N", help="also list the N costliest functions")
    arguments = parser.parse_args()
    print("| Instructions for one echo | Shared code | Provider, OS layer, application | Loop turns | Allocations |")
    print("|---|---|---|---|---|")
    for name in WORKLOADS:
        report(arguments.build, name, arguments.profile)


if __name__ == "__main__":
    main()
