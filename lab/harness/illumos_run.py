# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""A run on illumos. A guest has no shell, so its side of the scenario runs on the host, and sends it steps.

Its peer is a second illumos guest, or a Linux guest, for which a LinuxRun does the work.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from . import illumos, machine
from .cache import LabError
from .linux_run import LinuxRun
from .report import CONTEXT_LINES, ILLUMOS_PANIC, SideLog, console_lines
from .run import Options, Run
from .scenario import ILLUMOS_CPUS, Platform, Scenario

# As lab/illumos/driver/stacks.c prints them.
STACKS = re.compile(r"^lab: stacks\n(.*?)^(lab: end of stacks.*?$|\Z)", re.MULTILINE | re.DOTALL)
STACKS_WAIT_S = 3
PANIC_FRAME = re.compile(r"[0-9a-f]{16} \S+:")


@contextmanager
def progress(text: str) -> Iterator[None]:
    """Says what is going on once it has taken 5 s, and then twice a minute."""
    began, ended = time.monotonic(), threading.Event()

    def remind() -> None:
        pause = 5
        while not ended.wait(pause):
            print(f"{text} ({time.monotonic() - began:.0f} s)", file=sys.stderr, flush=True)
            pause = 30

    threading.Thread(target=remind).start()
    try:
        yield
    finally:
        ended.set()


class IllumosRun(Run):
    WATCHDOG_GRACE_S = 0
    CONSOLE_NAME = "console"
    cable: Path
    linux: LinuxRun | None = None

    def __init__(self, scenario: Scenario, platform: Platform, options: Options) -> None:
        super().__init__(scenario, platform, options)
        self.cpus = ILLUMOS_CPUS[str(platform)]
        self.guests = ["guest"] if scenario.linux_peer else scenario.guests
        self.cores = self.cpus * len(self.guests) + (scenario.cpus if scenario.linux_peer else 0)
        self.work = options.build / "lab/work/illumos"
        self.modules = ("lab", *(name for name in scenario.modules if "/" not in name))
        paths = [scenario.path.parent / name for name in scenario.modules if "/" in name]
        origin = "--module" if options.is_exec else f"{scenario.path}: lab-modules"
        self.own_modules: list[Path] = []
        for path in (*paths, *options.own_modules):
            illumos.check_own_module(origin, path, [*self.modules, *(each.name for each in self.own_modules)])
            self.own_modules.append(path)

    def variables(self) -> dict[str, str]:
        own = {"LAB_CPUS": str(self.cpus), "LAB_GATE": str(illumos.inputs().gate)}
        return own | (self.linux.variables() if self.linux else super().variables())

    def allowed_warnings(self) -> list[str]:
        return [*illumos.EXPECTED_WARNINGS, *super().allowed_warnings()]

    def prepare(self) -> bool:
        if reason := illumos.missing_inputs():
            if self.options.is_exec:
                raise LabError(f"exec cannot run on illumos: {reason}")
            self.report.add("skipped", reason)
            return False
        given = illumos.inputs()
        known = illumos.module_names(given)
        for name in self.modules:
            if name not in known:
                raise LabError(f"{self.scenario.path}: lab-modules: '{name}' is not one of {', '.join(known)}. "
                               f"Give a module of your own as a path, such as ./{name}")
        if self.scenario.linux_peer:
            self.linux = LinuxRun(replace(self.scenario, append=""), self.scenario.linux_peer, self.options)
            self.linux.out, self.linux.report = self.out, self.report
            if not self.linux.prepare():
                return False
        with progress(f"building {', '.join(self.modules)} in {self.work}"):
            return self.build_in(self.work, "init and the modules build",
                                 illumos.build_commands(given, self.modules, self.scenario.programs, self.work))

    def last_words(self, side: str, log: SideLog) -> list[str]:
        lines = console_lines(self.out / f"{side}.console")
        for index, line in enumerate(lines):
            if ILLUMOS_PANIC in line:
                return [line, *filter(PANIC_FRAME.match, lines[index:])][:CONTEXT_LINES]
        return super().last_words(side, log)

    def collect_stacks(self, side: str, deadline: float) -> list[str]:
        while True:
            found = STACKS.search("\n".join(console_lines(self.out / f"{side}.console")))
            if found and found[2] or time.monotonic() > deadline or self.options.interrupted.wait(0.2):
                break
        if not found:
            return []
        (self.out / f"{side}.stacks").write_text(found[0] + "\n")
        return found[1].splitlines()

    def explain_hang(self, side: str, log: SideLog) -> list[str]:
        with open(self.cable, "r+b") as cable:
            cable.seek(illumos.CABLE_BYTES - 1)
            cable.write(b"\1")
        deadline = time.monotonic() + STACKS_WAIT_S * self.options.patience
        stacks = {each: self.collect_stacks(each, deadline) for each in self.guests}
        if side not in stacks:
            return self.last_words(side, log)
        if not stacks[side]:
            return [*self.last_words(side, log), "no stacks: the guest is still booting, or no longer runs threads"]
        of_step = takewhile(lambda line: not line.startswith("thread "), stacks[side])
        return [*log.recent, *of_step, f"other threads are in {side}.stacks"]

    def start_side(self, held: ExitStack, side: str, scratch: Path, variables: dict[str, str], nics: list[str],
                   descriptors: tuple[int, ...] = ()) -> subprocess.Popen[bytes]:
        given = illumos.inputs()
        cd, steps = scratch / f"{side}.iso", scratch / side
        modules = [*illumos.module_files(given, self.modules, self.work), *self.own_modules]
        settings = [f"lab:lab_guest={self.guests.index(side)}", *self.scenario.append.split()]
        programs = [self.work / name for name in ("init", *self.scenario.programs)]
        illumos.make_cd(cd, given, programs, modules, settings, self.scenario.peer_drivers if side == "peer" else ())
        for direction in ("in", "out"):
            os.mkfifo(f"{steps}.{direction}")
        self.start_on_host(held, side, 'source "$LAB_ROOT/lab/illumos/main.bash"',
                           variables | {"LAB_STEPS": str(scratch)})
        crowded = self.cores > len(os.sched_getaffinity(0))
        command = illumos.qemu_command(cd, self.cpus, crowded, self.scenario.memory_mb, steps, self.cable)
        return self.spawn(held, command + nics, f"{side}.console", descriptors=descriptors)

    def start_sides(self, held: ExitStack) -> dict[str, subprocess.Popen[bytes]]:
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="rdmaport-lab-")))
        self.cable = scratch / "cable"
        with open(self.cable, "wb") as cable:
            cable.truncate(illumos.CABLE_BYTES)
        to_guest = {name: machine.reserve_port(held) for name in self.scenario.ports_to_guest}
        to_host = {name: machine.reserve_port(held) for name in self.scenario.ports_to_host}
        variables = self.variables() | {name: str(port) for name, port in (to_guest | to_host).items()}
        nics = []
        if to_guest or to_host:
            nics = illumos.nic_to_host(machine.host_network(list(to_guest.values()), list(to_host.values())))
            variables |= {"LAB_HOST_ADDR": machine.HOST_ADDRESS, "LAB_FORWARDED_ADDR": "10.0.2.15"}
        if not self.linux:
            return {side: self.start_side(held, side, scratch, variables, nics if side == "guest" else [])
                    for side in self.guests}
        (self.out / "settings").write_text("".join(f"export {name}={shlex.quote(value)}\n"
                                                   for name, value in variables.items()))
        ours, theirs = machine.cable(held)
        nics += illumos.nic_to_peer(ours, self.out / "capture.pcap")
        return {"peer": self.linux.boot(held, "peer", f"socket,fd={theirs}", (theirs,)),
                "guest": self.start_side(held, "guest", scratch, variables, nics, (ours,))}
