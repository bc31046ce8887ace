# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The instructions that shared code spends on one echo, client plus server, under callgrind.

Shared code is every function compiled from core/, cma/, rpcib/, rdsv3/ and p9/, with the C library's memcpy, memset
and memcmp where those call them. The rest is the provider, the OS layer and the application.
"""
import json
import re
import tempfile
from collections import Counter
from pathlib import Path

from .contenders import BenchError, Figures, output_of
from .report import table

ECHOES = 12_800
NULL_RPC = "NULL RPC, 1 in flight"
# The arguments of bench/load: protocol, bytes, depth, sockets.
WORKLOADS = {NULL_RPC: "rpc 0 1 1", "64 B RPC, 64 in flight": "rpc 64 64 1", "64 B RDS, 256 in flight": "rds 64 256 1"}
BYTE_HELPER = re.compile(r"_*(mem(cpy|move|set|cmp)|bcmp)")


def shared_functions(build: Path) -> set[str]:
    objects = sorted((build / "CMakeFiles" / "rdmaport_shared_code.dir").rglob("*.o"))
    return set(re.findall(r"^\w+ [TtW] (\S+)$", output_of(["nm", "--defined-only", *objects]), re.MULTILINE))


def read_profile(text: str, shared: set[str]) -> tuple[Counter[str], int]:
    """Instructions by shared function, and in the whole process. The line after `calls=` is the callee's whole cost."""
    costs: Counter[str] = Counter()
    total = 0
    function = callee = ""
    is_call = False
    for line in text.splitlines():
        key, _, value = line.partition("=")
        if key == "fn":
            function = value.partition("'")[0]  # without the depth of recursion
        elif key == "cfn":
            callee = value
        elif key == "calls":
            is_call = True
        elif line[:1].isdigit():
            cost = int(line.partition(" ")[2] or 0)
            total += 0 if is_call else cost
            if function in shared and (not is_call or BYTE_HELPER.match(callee)):
                costs[function] += cost
            is_call = False
    return costs, total


def run_callgrind(build: Path, arguments: str) -> tuple[str, Figures]:
    with tempfile.NamedTemporaryFile("r") as profile:
        usage = output_of(["valgrind", "-q", "--tool=callgrind", "--toggle-collect=measured_echoes", "--demangle=no",
                           "--compress-strings=no", "--compress-pos=no", f"--callgrind-out-file={profile.name}",
                           build / "bench" / "load", *arguments.split(), ECHOES])
        return profile.read(), json.loads(usage)


def study(build: Path, _rounds: int) -> str:
    shared = shared_functions(build)
    lines, profile = [], []
    for name, arguments in WORKLOADS.items():
        text, usage = run_callgrind(build, arguments)
        costs, total = read_profile(text, shared)
        if not costs:
            raise BenchError("callgrind saw no function of the shared code")
        ours = sum(costs.values()) / ECHOES
        lines.append([name, f"{ours:,.0f}", f"{total / ECHOES - ours:,.0f}", f"{usage['turns'] / ECHOES:.2f}",
                      str(usage["allocations"])])
        if name == NULL_RPC:
            profile = [[output_of(["c++filt", "--no-params", symbol]).strip(), f"{cost / ECHOES:.0f}"]
                       for symbol, cost in costs.most_common() if cost >= 10 * ECHOES]
    return (table(["Instructions for one echo", "Shared code", "The rest", "Turns", "Allocations"], lines) +
            "\n\n" + table([f"Function, for a {NULL_RPC}", "Instructions"], profile))
