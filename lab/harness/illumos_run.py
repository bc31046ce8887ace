# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""A run on illumos. A guest has no shell, so its side of the scenario runs on the host, and sends it steps."""

import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from . import illumos
from .run import Options, Run
from .scenario import ILLUMOS_CPUS, Platform, Scenario


class IllumosRun(Run):
    def __init__(self, scenario: Scenario, platform: Platform, options: Options) -> None:
        super().__init__(scenario, platform, options)
        self.cpus = ILLUMOS_CPUS[str(platform)]
        self.cores = self.cpus * len(scenario.guests)
        self.work = options.build / "lab/work/illumos"
        self.modules = ("lab", *scenario.modules)

    def variables(self) -> dict[str, str]:
        return {"LAB_CPUS": str(self.cpus)} | super().variables()

    def allowed_warnings(self) -> list[str]:
        return [*illumos.EXPECTED_WARNINGS, *super().allowed_warnings()]

    def prepare(self) -> bool:
        if reason := illumos.missing_inputs():
            self.report.add("skipped", reason)
            return False
        commands = illumos.build_commands(illumos.inputs(), self.modules, self.work)
        return self.build_in(self.work, "init and the modules build", commands)

    def start_side(self, held: ExitStack, side: str, scratch: Path) -> subprocess.Popen[bytes]:
        given = illumos.inputs()
        cd, steps = scratch / f"{side}.iso", scratch / side
        modules = [*illumos.module_files(given, self.modules, self.work), *self.options.own_modules]
        settings = [f"lab:lab_guest={self.scenario.guests.index(side)}", *self.scenario.append.split()]
        illumos.make_cd(cd, given, self.work / "init", modules, settings,
                        self.scenario.peer_drivers if side == "peer" else ())
        for direction in ("in", "out"):
            os.mkfifo(f"{steps}.{direction}")
        self.start_on_host(held, side, 'source "$LAB_ROOT/lab/illumos/main.bash"',
                           self.variables() | {"LAB_STEPS": str(scratch)})
        crowded = self.cores > len(os.sched_getaffinity(0))
        command = illumos.qemu_command(cd, self.cpus, crowded, self.scenario.memory_mb, steps, scratch / "cable")
        return self.spawn(held, command, f"{side}.console")

    def start_sides(self, held: ExitStack) -> dict[str, subprocess.Popen[bytes]]:
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="rdmaport-lab-")))
        with open(scratch / "cable", "wb") as cable:
            cable.truncate(illumos.CABLE_BYTES)
        return {side: self.start_side(held, side, scratch) for side in self.scenario.guests}
