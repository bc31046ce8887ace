# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""A run on Linux, where a guest sees the host's files and runs its side of the scenario itself."""

import shlex
import subprocess
from contextlib import ExitStack
from dataclasses import replace

from . import kernels, machine
from .run import Options, Run
from .scenario import Platform, Scenario

HOST_SIDE = 'source "$LAB_ROOT/lab/library.bash"; run_side'
# KASAN's shadow, red zones and quarantine take memory, and it and lockdep take time.
INSTRUMENTED_MEMORY = 2
INSTRUMENTED_PATIENCE = 4


class LinuxRun(Run):
    def __init__(self, scenario: Scenario, platform: Platform, options: Options) -> None:
        self.kernel = kernels.kernel(platform.series)
        if self.kernel.is_instrumented:
            scenario = replace(scenario, memory_mb=scenario.memory_mb * INSTRUMENTED_MEMORY)
            options = replace(options, patience=options.patience * INSTRUMENTED_PATIENCE)
        super().__init__(scenario, platform, options)
        self.work = options.build / "lab/work" / self.kernel.release

    def variables(self) -> dict[str, str]:
        return {"LAB_KERNEL": self.platform.series, "LAB_KDIR": str(self.kernel.headers), "LAB_WORK": str(self.work),
                "LAB_DEVICE": self.platform.device, "LAB_HOST_ADDR": machine.HOST_ADDRESS} | super().variables()

    def prepare(self) -> bool:
        machine.boot_disk(self.kernel)
        machine.uncompressed_image(self.kernel)
        machine.packages(self.scenario, self.kernel)
        command = ["bash", "-euo", "pipefail", "-c", 'source "$LAB_SCENARIO"; prepare']
        return not self.scenario.prepares or self.build_in(self.work, "prepare()", [command])

    def boot(self, held: ExitStack, side: str, network: str | None,
             descriptors: tuple[int, ...] = ()) -> subprocess.Popen[bytes]:
        command = machine.qemu_command(self.scenario, self.kernel, side, self.out, network)
        return self.spawn(held, command, f"{side}.console", descriptors=descriptors)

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
            return {"guest": self.boot(held, "guest", network),
                    "host": self.start_on_host(held, "host", HOST_SIDE, variables)}
        return {"guest": self.boot(held, "guest", None)}
