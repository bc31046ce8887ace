# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Other people's verbs programs under `rdmaport run`."""
import re
import signal
import subprocess
import time
from pathlib import Path

from .contenders import PATIENCE, BenchError, Figures, Measure, Setup, counted, free_port, output_of, serving


def under_run(setup: Setup, cpu: int, *variables: str) -> list[object]:
    """The device's thread shares the program's CPU."""
    return ["env", *variables, "taskset", "-c", cpu, setup.build / "rdmaport", "run", "--"]


def perftest_figures(output: str, size: int) -> Figures:
    """A latency test prints half a round trip, and a bandwidth test counts 2^20 bytes as a megabyte."""
    found = re.search(rf"^ {size} +\d+((?:\s+[\d.]+){{3,7}})\s*$", output, re.MULTILINE)
    if found is None:
        raise BenchError(f"perftest printed no result: {output}")
    columns = [float(column) for column in found[1].split()]
    operations = 1e6 / (2 * columns[3]) if "t_avg" in output else columns[1] * (1 << 20) / size
    return {"ops_per_s": operations, "mean_us": 1e6 / operations, "mb_per_s": operations * size / 1e6}


def perftest(setup: Setup, name: str, size: int, *variables: str) -> Measure:
    def run(count: int) -> Figures:
        port = free_port()
        depth = ["-t", 8, "--noPeak"] if name.endswith("_bw") else []
        line = [name, "-F", "-x", 0, "-p", port, "-s", size, "-n", max(count, 100), *depth]
        with serving([*under_run(setup, setup.server_cpu, *variables), *line], port):
            output = output_of([*under_run(setup, setup.client_cpu, *variables), *line, "127.0.0.1"], setup.seconds)
        return perftest_figures(output, size)

    return counted(setup, size, run)


def cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def idle(setup: Setup) -> Measure:
    """A server that waits for completions, whose client is stopped in the middle of their traffic."""
    def measure() -> Figures:
        port = free_port()
        line = ["ibv_rc_pingpong", "-g", 0, "-e", "-p", port, "-n", 10 ** 9]
        client_line = [str(word) for word in [*under_run(setup, setup.client_cpu), *line, "127.0.0.1"]]
        with serving([*under_run(setup, setup.server_cpu), *line], port) as server, \
                subprocess.Popen(client_line, stdout=subprocess.DEVNULL) as client:
            try:
                deadline, started = time.monotonic() + PATIENCE, cpu_seconds(server.pid)
                while cpu_seconds(server.pid) < started + 0.05:
                    if client.poll() is not None or time.monotonic() > deadline:
                        raise BenchError(f"{' '.join(client_line)} made no traffic")
                    time.sleep(0.01)
                client.send_signal(signal.SIGSTOP)
                time.sleep(0.2)
                before = cpu_seconds(server.pid)
                time.sleep(setup.seconds)
                return {"idle_cpu_percent": 100 * (cpu_seconds(server.pid) - before) / setup.seconds}
            finally:
                server.kill()
                client.kill()

    return measure
