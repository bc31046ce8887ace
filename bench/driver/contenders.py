# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Runs each program once, and turns what it prints into the same units.

mean_us is a whole round trip. mb_per_s is 10^6 payload bytes that crossed the connection, in either direction, and
messages_per_s counts both directions too.
"""
import contextlib
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

Figures = dict[str, float]
Measure = Callable[[], Figures]
PATIENCE = 60  # seconds beyond a run's own time
ON_LOOPBACK = {"UCX_NET_DEVICES": "lo", "UCX_LOG_LEVEL": "error", "FI_TCP_IFACE": "lo"}


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Setup:
    build: Path
    client_cpu: int
    server_cpu: int
    seconds: float


def output_of(command: list[object], seconds: float = 0) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, env=os.environ | ON_LOOPBACK,
                              timeout=PATIENCE + 10 * seconds)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchError(f"{words[0]}: {error}") from error
    if done.returncode != 0:
        raise BenchError(f"{' '.join(words)} ended with status {done.returncode}: {done.stderr or done.stdout}".strip())
    return done.stdout


def rdmaport(setup: Setup, options: str, provider: str = "iwarp", *variables: str) -> Measure:
    """CRC is off unless `options` turn it on. `variables` are NAME=VALUE, for both ends."""
    command: list[object] = ["env", *variables, setup.build / "rdmaport", "bench", "--crc", "off", *options.split(),
                             "--provider", provider, "--json", "--seconds", setup.seconds,
                             "--cpus", f"{setup.client_cpu},{setup.server_cpu}"]

    def measure() -> Figures:
        figures = dict(json.loads(output_of(command, setup.seconds)))
        return figures | {"messages_per_s": 2 * figures["ops_per_s"]}

    return measure


def program(setup: Setup, name: str, *arguments: object) -> Measure:
    """One of this folder's."""
    command = [setup.build / "bench" / name, setup.client_cpu, setup.server_cpu, setup.seconds, *arguments]
    return lambda: dict(json.loads(output_of(command, setup.seconds)))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    return re.search(rf":{port:04X} 0+:0000 0A ", Path("/proc/net/tcp").read_text()) is not None


@contextlib.contextmanager
def serving(command: list[object], port: int) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen([str(word) for word in command], env=os.environ | ON_LOOPBACK, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        try:
            deadline = time.monotonic() + PATIENCE
            while not is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    server.kill()
                    raise BenchError(f"{command} does not listen: {server.communicate()[0]}")
                time.sleep(0.01)
            yield server
        finally:
            server.kill()


def counted(setup: Setup, size: int, run: Callable[[int], Figures]) -> Measure:
    """For a program that takes a count and not a time. Trial runs, which are discarded, find the count."""
    count = 0

    def measure() -> Figures:
        nonlocal count
        trial = 100 if size > 4096 else 5000
        while count == 0:
            rate = run(trial)["ops_per_s"]
            if trial / rate < setup.seconds / 50:  # mostly the start
                trial *= 20
            else:
                count = max(10, round(rate * setup.seconds))
        return run(count)

    return measure


def ucx_version(perftest: Path) -> str:
    found = re.search(r"[Vv]ersion:? (\d+\.\d+)", output_of([perftest.with_name("ucx_info"), "-v"]))
    if found is None:
        raise BenchError(f"the ucx_info beside {perftest} names no version")
    return found[1]


def ucx_figures(output: str, size: int, is_pingpong: bool) -> Figures:
    """The last column counts one-way messages a second. In a ping-pong, two of them make a round trip."""
    found = re.search(r"^ *\d+(?:,[\d.]+){6},(\d+)$", output, re.MULTILINE)
    if found is None:
        raise BenchError(f"ucx_perftest printed no result: {output}")
    messages = float(found[1])
    operations = messages / 2 if is_pingpong else messages
    return {"ops_per_s": operations, "mean_us": 1e6 / operations, "mb_per_s": messages * size / 1e6,
            "messages_per_s": messages}


def ucx(setup: Setup, perftest: Path, transports: str, test: str, size: int, *options: object) -> Measure:
    def on(cpu: int) -> list[object]:
        return ["env", f"UCX_TLS={transports}", "taskset", "-c", cpu, perftest]

    def run(count: int) -> Figures:
        port = free_port()
        with serving([*on(setup.server_cpu), "-p", port], port):
            output = output_of([*on(setup.client_cpu), "127.0.0.1", "-p", port, "-t", test, "-s", size, "-n", count,
                                "-w", count // 10, "-f", "-v", *options], setup.seconds)
        return ucx_figures(output, size, test.endswith("_lat"))

    return counted(setup, size, run)


def libfabric_version() -> str:
    found = re.search(r"libfabric: (\d+\.\d+)", output_of(["fi_info", "--version"]))
    return found[1] if found else ""


def libfabric_figures(output: str, size: int) -> Figures:
    """usec/xfer is one way."""
    found = re.search(r"usec/xfer.*\n.* ([\d.]+) +[\d.]+$", output, re.MULTILINE)
    if found is None:
        raise BenchError(f"fi_pingpong printed no result: {output}")
    one_way_us = float(found[1])
    return {"ops_per_s": 1e6 / (2 * one_way_us), "mean_us": 2 * one_way_us, "mb_per_s": size / one_way_us}


def libfabric(setup: Setup, size: int) -> Measure:
    def run(count: int) -> Figures:
        port = free_port()
        both = ["fi_pingpong", "-p", "tcp", "-e", "msg", "-d", "lo", "-S", size, "-I", count]
        with serving(["taskset", "-c", setup.server_cpu, *both, "-B", port], port):
            output = output_of(["taskset", "-c", setup.client_cpu, *both, "-P", port, "127.0.0.1"], setup.seconds)
        return libfabric_figures(output, size)

    return counted(setup, size, run)
