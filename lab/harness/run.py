# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""One scenario on one platform: starts its sides, follows them, and ends every process that it started."""

import fcntl
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from .report import CONTEXT_LINES, Report, SideLog, console_lines
from .scenario import LAB, Platform, Scenario


@dataclass(frozen=True)
class Options:
    build: Path
    patience: int
    verbose: bool
    keep: bool
    variables: dict[str, str] = field(default_factory=dict)
    is_exec: bool = False
    own_modules: tuple[Path, ...] = ()
    interrupted: threading.Event = field(default_factory=threading.Event)


def end_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Run(ABC):
    # A guest's own watchdog comes first, because it can say who is stuck.
    WATCHDOG_GRACE_S = 90
    CONSOLE_NAME = "kernel log"

    def __init__(self, scenario: Scenario, platform: Platform, options: Options) -> None:
        self.scenario = scenario
        self.platform = platform
        self.options = options
        self.report = Report(f"{scenario.name} {platform}", options.verbose)
        self.out = options.build / "lab/runs" / f"{scenario.name}-{str(platform).replace('/', '-')}"
        self.timeout_s = scenario.timeout_s * options.patience
        self.cores = scenario.cpus * len(scenario.guests)

    @abstractmethod
    def prepare(self) -> bool:
        """Builds and fetches what the guests need. If they cannot run, it reports why and returns false."""

    @abstractmethod
    def start_sides(self, held: ExitStack) -> dict[str, subprocess.Popen[bytes]]:
        """Returns, for each side, the process that lasts as long as it does."""

    def variables(self) -> dict[str, str]:
        values = {"ROOT": LAB.parent, "BUILD": self.options.build, "SCENARIO": self.scenario.path,
                  "HERE": self.scenario.path.parent, "SIDES": " ".join(self.scenario.sides),
                  "TIMEOUT": self.timeout_s, "PATIENCE": self.options.patience}
        return {f"LAB_{name}": str(value) for name, value in values.items()} | self.options.variables

    def build_in(self, work: Path, what: str, commands: Sequence[Sequence[str | Path]]) -> bool:
        """Scenarios share a work folder, so they take turns."""
        work.mkdir(parents=True, exist_ok=True)
        with open(work / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for command in commands:
                done = subprocess.run(command, cwd=work, env=os.environ | self.variables(), stdout=subprocess.PIPE,
                                      stderr=subprocess.STDOUT)
                if done.returncode:
                    self.report.add("FAILED", what, done.stdout.decode(errors="replace").splitlines()[-CONTEXT_LINES:])
                    return False
        return True

    def spawn(self, held: ExitStack, command: list[str], log: str, environment: dict[str, str] | None = None,
              descriptors: tuple[int, ...] = ()) -> subprocess.Popen[bytes]:
        with open(self.out / log, "ab") as output:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                                       env=environment, pass_fds=descriptors, start_new_session=True)
        held.callback(end_group, process)
        return process

    def start_on_host(self, held: ExitStack, side: str, script: str,
                      variables: dict[str, str]) -> subprocess.Popen[bytes]:
        own = {"LAB_SIDE": side, "LAB_OUT": str(self.out), "PATH": f"{self.options.build}:{os.environ['PATH']}",
               "LAB_TMP": held.enter_context(tempfile.TemporaryDirectory(prefix="rdmaport-lab-"))}
        return self.spawn(held, ["bash", "-c", script], f"{side}.log", os.environ | variables | own)

    def allowed_warnings(self) -> list[str]:
        return [self.scenario.allowed_warning] if self.scenario.allowed_warning else []

    def last_words(self, side: str, log: SideLog) -> list[str]:
        console = self.out / f"{side}.console"
        lines = console_lines(console) if console.exists() else []
        return [*log.recent, *lines[-CONTEXT_LINES:]]

    def explain_hang(self, side: str, log: SideLog) -> list[str]:
        return self.last_words(side, log)

    def follow(self, processes: dict[str, subprocess.Popen[bytes]], logs: dict[str, SideLog]) -> None:
        deadline = time.monotonic() + self.timeout_s + self.WATCHDOG_GRACE_S
        while processes and not self.options.interrupted.wait(0.2):
            for side, process in list(processes.items()):
                exited = process.poll() is not None
                log = logs[side]
                log.follow()
                if exited and log.ended:
                    del processes[side]
                elif exited or time.monotonic() > deadline:
                    what = "stopped early" if exited else f"hangs after {self.timeout_s} s"
                    context = self.last_words(side, log) if exited else self.explain_hang(side, log)
                    self.report.add("FAILED", f"the {side} {what}{log.position()}", context)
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
            self.report.check_console(f"the {side}'s {self.CONSOLE_NAME}", self.out / f"{side}.console",
                                      self.allowed_warnings())
        kept = self.options.keep or self.report.counts["FAILED"] > 0
        self.report.add("done", f"{time.monotonic() - began:.0f} s" + (f"; logs are in {self.out}" if kept else ""))
        if not kept:
            shutil.rmtree(self.out)
