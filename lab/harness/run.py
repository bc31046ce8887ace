# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""One scenario on one platform: starts its sides, follows them, and ends every process that it started."""

import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from . import cache, machine
from .report import CONTEXT_LINES, Report, SideLog
from .scenario import LAB, Platform, Scenario

# A guest's own watchdog comes first, because it can say who is stuck.
WATCHDOG_GRACE_S = 90


@dataclass(frozen=True)
class Options:
    build: Path
    patience: int
    verbose: bool
    keep: bool
    variables: dict[str, str] = field(default_factory=dict)
    interrupted: threading.Event = field(default_factory=threading.Event)


def end_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Run:
    def __init__(self, scenario: Scenario, platform: Platform, options: Options) -> None:
        self.scenario = scenario
        self.platform = platform
        self.options = options
        self.kernel = cache.kernel(platform.series)
        self.report = Report(f"{scenario.name} {platform}", options.verbose)
        self.out = options.build / "lab/runs" / f"{scenario.name}-{platform.series}-{platform.device}"
        self.work = options.build / "lab/work" / self.kernel.release
        self.timeout_s = scenario.timeout_s * options.patience
        self.cores = scenario.cpus * len(scenario.guests)

    def variables(self) -> dict[str, str]:
        values = {"ROOT": LAB.parent, "BUILD": self.options.build, "SCENARIO": self.scenario.path,
                  "HERE": self.scenario.path.parent, "KERNEL": self.platform.series, "KDIR": self.kernel.headers,
                  "WORK": self.work, "DEVICE": self.platform.device, "SIDES": " ".join(self.scenario.sides),
                  "TIMEOUT": self.timeout_s, "PATIENCE": self.options.patience, "HOST_ADDR": machine.HOST_ADDRESS}
        return {f"LAB_{name}": str(value) for name, value in values.items()} | self.options.variables

    def prepare(self) -> bool:
        """Fills the cache and runs the scenario's prepare(). Scenarios share a work folder, so they take turns."""
        machine.boot_disk(self.kernel)
        machine.uncompressed_image(self.kernel)
        if self.scenario.packages:
            cache.package_layer(self.scenario.packages)
        if not self.scenario.prepares:
            return True
        self.work.mkdir(parents=True, exist_ok=True)
        with open(self.work / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            done = subprocess.run(["bash", "-euo", "pipefail", "-c", 'source "$LAB_SCENARIO"; prepare'], cwd=self.work,
                                  env=os.environ | self.variables(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.returncode:
            self.report.add("FAILED", "prepare()", done.stdout.decode(errors="replace").splitlines()[-CONTEXT_LINES:])
        return done.returncode == 0

    def spawn(self, held: ExitStack, command: list[str], log: str, environment: dict[str, str] | None = None,
              descriptors: tuple[int, ...] = ()) -> subprocess.Popen[bytes]:
        with open(self.out / log, "ab") as output:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                                       env=environment, pass_fds=descriptors, start_new_session=True)
        held.callback(end_group, process)
        return process

    def boot(self, held: ExitStack, side: str, network: str | None,
             descriptors: tuple[int, ...] = ()) -> subprocess.Popen[bytes]:
        command = machine.qemu_command(self.scenario, self.kernel, side, self.out, network)
        return self.spawn(held, command, f"{side}.console", descriptors=descriptors)

    def start_host(self, held: ExitStack, variables: dict[str, str]) -> subprocess.Popen[bytes]:
        own = {"LAB_SIDE": "host", "LAB_OUT": str(self.out), "PATH": f"{self.options.build}:{os.environ['PATH']}",
               "LAB_TMP": held.enter_context(tempfile.TemporaryDirectory(prefix="rdmaport-lab-"))}
        command = ["bash", "-c", 'source "$LAB_ROOT/lab/library.bash"; run_side']
        return self.spawn(held, command, "host.log", os.environ | variables | own)

    def start_sides(self, held: ExitStack) -> dict[str, subprocess.Popen[bytes]]:
        to_guest = {name: machine.reserve_port(held) for name in self.scenario.ports_to_guest}
        to_host = {name: machine.reserve_port(held) for name in self.scenario.ports_to_host}
        variables = self.variables() | {name: str(port) for name, port in (to_guest | to_host).items()}
        (self.out / "settings").write_text("".join(f"export {name}={shlex.quote(value)}\n"
                                                   for name, value in variables.items()))
        if "peer" in self.scenario.sides:
            return {side: self.boot(held, side, f"socket,fd={end}", (end,))
                    for side, end in zip(self.scenario.guests, machine.cable(held))}
        if "host" in self.scenario.sides:
            network = machine.host_network(list(to_guest.values()), list(to_host.values()))
            return {"guest": self.boot(held, "guest", network), "host": self.start_host(held, variables)}
        return {"guest": self.boot(held, "guest", None)}

    def last_words(self, side: str, log: SideLog) -> list[str]:
        console = self.out / f"{side}.console"
        lines = console.read_text(errors="replace").splitlines() if console.exists() else []
        return [*log.recent, *lines[-CONTEXT_LINES:]]

    def follow(self, processes: dict[str, subprocess.Popen[bytes]], logs: dict[str, SideLog]) -> None:
        deadline = time.monotonic() + self.timeout_s + WATCHDOG_GRACE_S
        while processes and not self.options.interrupted.wait(0.2):
            for side, process in list(processes.items()):
                exited = process.poll() is not None
                log = logs[side]
                log.follow()
                if exited and log.ended:
                    del processes[side]
                elif exited or time.monotonic() > deadline:
                    what = "stopped early" if exited else f"hangs after {self.timeout_s} s"
                    self.report.add("FAILED", f"the {side} {what}{log.position()}", self.last_words(side, log))
                    return

    def execute(self) -> None:
        began = time.monotonic()
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir(parents=True)
        logs = {side: SideLog(self.out / f"{side}.log", self.report) for side in self.scenario.sides}
        with ExitStack() as held:
            self.follow(self.start_sides(held), logs)
        if self.options.interrupted.is_set():
            return
        if not any(self.report.counts[verdict] for verdict in ("ok", "FAILED", "skipped")):
            self.report.add("FAILED", "the scenario checked nothing")
        for side in self.scenario.guests:
            self.report.check_console(side, self.out / f"{side}.console", self.scenario.allowed_warning)
        kept = self.options.keep or self.report.counts["FAILED"] > 0
        self.report.add("done", f"{time.monotonic() - began:.0f} s" + (f"; logs are in {self.out}" if kept else ""))
        if not kept:
            shutil.rmtree(self.out)
