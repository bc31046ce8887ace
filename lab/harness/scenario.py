# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""A scenario is a bash file: `# lab-KEY: VALUE` lines declare what it needs, and functions are its sides."""

import re
from dataclasses import dataclass
from pathlib import Path

from .cache import LabError
from .kernels import KERNELS

LAB = Path(__file__).resolve().parent.parent
DEVICES = ("rxe", "siw", "rxe+siw", "siw+rxe", "iwarp", "none")
DEFAULTS = {"about": "", "runs": "", "quick": "", "packages": "", "cpus": "1", "memory": "1024", "append": "",
            "timeout": "600", "to-guest": "", "to-host": "", "allow": "", "modules": "", "peer-drivers": "",
            "peer": "", "programs": ""}
ILLUMOS_CPUS = {"illumos": 2, "illumos/1cpu": 1}


@dataclass(frozen=True)
class Platform:
    series: str
    device: str

    def __str__(self) -> str:
        return f"{self.series}/{self.device}" if self.device else self.series

    @property
    def is_illumos(self) -> bool:
        return str(self) in ILLUMOS_CPUS

    @staticmethod
    def parse(text: str) -> "Platform":
        series, _, device = text.partition("/")
        if text not in ILLUMOS_CPUS and (series not in KERNELS or device not in DEVICES):
            raise LabError(f"'{text}' is not KERNEL/DEVICE: kernels are {', '.join(KERNELS)}; "
                           f"devices are {', '.join(DEVICES)}. Nor is it {' or '.join(ILLUMOS_CPUS)}")
        return Platform(series, device)


@dataclass(frozen=True)
class Scenario:
    name: str
    path: Path
    about: str
    runs: list[Platform]
    quick: list[Platform]
    packages: tuple[str, ...]
    modules: tuple[str, ...]
    programs: tuple[str, ...]
    peer_drivers: tuple[str, ...]
    linux_peer: Platform | None
    cpus: int
    memory_mb: int
    append: str
    timeout_s: int
    ports_to_guest: list[str]
    ports_to_host: list[str]
    allowed_warning: str
    sides: list[str]
    prepares: bool

    @property
    def guests(self) -> list[str]:
        return [side for side in self.sides if side != "host"]

    @property
    def is_illumos(self) -> bool:
        return self.runs[0].is_illumos


def declarations(text: str) -> dict[str, str]:
    declared: dict[str, str] = {}
    for key, value in re.findall(r"^# lab-([\w-]+):(.*)$", text, re.MULTILINE):
        if key not in DEFAULTS:
            raise LabError(f"unknown declaration lab-{key}")
        declared[key] = f"{declared.get(key, '')} {value.strip()}".strip()
    return DEFAULTS | declared


def validate(scenario: Scenario) -> None:
    if "guest" not in scenario.sides:
        raise LabError("it defines no guest()")
    if len(scenario.sides) > 2:
        raise LabError("it may define peer() or host(), not both")
    if not scenario.runs:
        raise LabError("it declares no lab-runs")
    if not set(scenario.quick) <= set(scenario.runs):
        raise LabError("lab-quick names a platform that lab-runs lacks")
    if (scenario.ports_to_guest or scenario.ports_to_host) and "host" not in scenario.sides and not scenario.is_illumos:
        raise LabError("it forwards ports but defines no host()")
    if len({platform.is_illumos for platform in scenario.runs}) > 1:
        raise LabError("it runs on both Linux and illumos, whose guests have nothing in common")
    if scenario.is_illumos and "host" in scenario.sides:
        raise LabError("host() is for Linux: on illumos, guest() itself runs on the host")
    if scenario.is_illumos and (scenario.packages or scenario.prepares) and not scenario.linux_peer:
        raise LabError("prepare() and lab-packages are for Linux, or for a lab-peer")
    if (scenario.modules or scenario.programs or scenario.peer_drivers or scenario.linux_peer) \
            and not scenario.is_illumos:
        raise LabError("lab-modules, lab-programs, lab-peer and lab-peer-drivers are for illumos")
    if scenario.linux_peer and (scenario.linux_peer.is_illumos or "peer" not in scenario.sides):
        raise LabError("lab-peer must name the Linux platform on which its peer() runs")
    re.compile(scenario.allowed_warning)


def load(path: Path) -> Scenario:
    try:
        text = path.read_text()
        declared = declarations(text)
        functions = re.findall(r"^(\w+) ?\(\)", text, re.MULTILINE)
        scenario = Scenario(
            name=path.parent.name if path.name == "scenario.sh" else path.stem,
            path=path.resolve(),
            about=declared["about"],
            runs=[Platform.parse(word) for word in declared["runs"].split()],
            quick=[Platform.parse(word) for word in declared["quick"].split()],
            packages=tuple(sorted(declared["packages"].split())),
            modules=tuple(declared["modules"].split()),
            programs=tuple(declared["programs"].split()),
            peer_drivers=tuple(declared["peer-drivers"].split()),
            linux_peer=Platform.parse(declared["peer"]) if declared["peer"] else None,
            cpus=int(declared["cpus"]),
            memory_mb=int(declared["memory"]),
            append=declared["append"],
            timeout_s=int(declared["timeout"]),
            ports_to_guest=declared["to-guest"].split(),
            ports_to_host=declared["to-host"].split(),
            allowed_warning=declared["allow"],
            sides=[side for side in ("guest", "peer", "host") if side in functions],
            prepares="prepare" in functions)
        validate(scenario)
    except (LabError, OSError, ValueError, re.error) as error:
        raise LabError(f"{path}: {error}") from None
    return scenario


def shipped() -> list[Scenario]:
    folder = LAB / "scenarios"
    return [load(path) for path in sorted([*folder.glob("*.sh"), *folder.glob("*/scenario.sh")])]


def find(name: str) -> Scenario:
    """A shipped scenario by its name, or anybody's by its path."""
    for path in (LAB / "scenarios" / f"{name}.sh", LAB / "scenarios" / name / "scenario.sh", Path(name),
                 Path(name) / "scenario.sh"):
        if path.is_file():
            return load(path)
    raise LabError(f"no scenario '{name}': `list` shows them")
