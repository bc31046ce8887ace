# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""An illumos guest: the user's kernel, our modules and init in a boot archive, on a CD that GRUB boots."""

import functools
import os
import re
import shutil
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import cache
from .cache import LabError
from .machine import CAPTURE_BYTES_PER_PACKET, escaped
from .scenario import LAB

UNIX = "platform/i86pc/kernel/amd64/unix"
TREES = ("kernel", "platform", "usr/kernel")
CABLE_BYTES = 32 << 20
# What the kernel mounts its own file systems on.
FOLDERS = ("dev", "devices", "proc", "system/contract", "system/object", "system/boot", "etc/svc/volatile", "etc/dfs")
FILES = ("etc/mnttab", "etc/dfs/sharetab", "etc/minor_perm")
FROM_THE_GATE = ("name_to_sysnum", "dacf.conf", "path_to_inst")
ALIASES = {"asy": "pciclass,0700", "isa": "pciclass,060100", "ibp": "ib.ipib", "lab": "pci1af4,1110",
           "e1000g": "pci8086,100e", "vioif": "pci1af4,1"}
FOLDER_OF = {"rdmaport_rds": "socketmod"}
# Audit every buffer, and unload no module unasked. A busy host may pause the guest at any moment, which spoils a
# calibration against the PIT, and which the kernel would take for a faulty clock.
SETTINGS = ("kmem_flags=0xf", "moddebug=0x1000", 'tsc_calibration="hpet"', "tod_validate_enable=0")
# These say nothing about a module: the first answers our own setting, and the second comes from a busy host.
EXPECTED_WARNINGS = ("High-overhead kmem debugging features enabled", "apic_calibrate measurements lack precision")
ISO = ("xorriso", "-as", "mkisofs", "-quiet", "-graft-points", "-r")


@dataclass(frozen=True)
class Inputs:
    root: Path
    gate: Path
    linker: Path | None
    modules: Path | None


def missing_inputs() -> str:
    missing = [name for name in ("ILLUMOS_ROOT", "ILLUMOS_GATE") if not os.environ.get(name)]
    if not os.environ.get("ILLUMOS_LD") and not os.environ.get("ILLUMOS_MODULES"):
        missing.append("ILLUMOS_LD (or ILLUMOS_MODULES)")
    return f"it needs {', '.join(missing)}; see docs/using/lab.md" if missing else ""


def find_linker(name: str) -> Path:
    found = shutil.which(name)
    if not found:
        raise LabError(f"ILLUMOS_LD is set, but {name} is not {'an executable file' if '/' in name else 'on PATH'}")
    try:
        version = subprocess.run([found, "-V"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                 stderr=subprocess.STDOUT, timeout=60).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LabError(f"ILLUMOS_LD is set, but {found} does not run on this host: {error}") from None
    if "Solaris Link Editors" not in version:
        said = version.strip().partition("\n")[0] or "nothing"
        raise LabError(f"ILLUMOS_LD is set, but {found} is not illumos's ld: with -V it prints {said}")
    return Path(found).resolve()


@functools.cache
def inputs() -> Inputs:
    def given(name: str, holding: str) -> Path:
        path = Path(os.environ[name]).resolve()
        if not (path / holding).is_file():
            raise LabError(f"{name} is set, but {path / holding} is not a file")
        return path

    linked = bool(os.environ.get("ILLUMOS_MODULES"))
    return Inputs(given("ILLUMOS_ROOT", UNIX), given("ILLUMOS_GATE", "usr/src/uts/intel/os/name_to_sysnum"),
                  None if linked else find_linker(os.environ["ILLUMOS_LD"]),
                  given("ILLUMOS_MODULES", "lab") if linked else None)


def module_names(given: Inputs) -> list[str]:
    """What lab-modules may name without a path."""
    if given.modules:
        return sorted(path.name for path in given.modules.iterdir() if is_module(path))
    lists = (LAB.parent / "illumos/CMakeLists.txt").read_text() + (LAB / "illumos/CMakeLists.txt").read_text()
    return sorted(re.findall(r"^ *illumos_module\((\w+)", lists, re.MULTILINE))


def is_module(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        header = file.read(20)
    return header[:5] == b"\x7fELF\x02" and header[16:] == struct.pack("<HH", 1, 62)  # ET_REL, EM_X86_64


def check_own_module(origin: str, path: Path, taken: list[str]) -> None:
    if not path.is_file():
        raise LabError(f"{origin}: {path} {'is not a file' if path.exists() else 'does not exist'}")
    if not is_module(path):
        raise LabError(f"{origin}: {path} is not a kernel module, which is a relocatable x86-64 ELF file")
    if path.name in taken:
        raise LabError(f"{origin}: {path}: the guest already has a module named {path.name}")
    if re.search(r"\s", path.name):
        raise LabError(f"{origin}: {path}: a module's name cannot have a space")


def compile_program(given: Inputs, output: Path, sources: list[Path]) -> list[str | Path]:
    source = given.gate / "usr/src"
    return ["gcc", "-O1", "-Wall", "-Wextra", "-Werror", "-static", "-nostdlib", "-nostdinc", "-ffreestanding",
            "-fno-stack-protector", "-fcf-protection=none", "-D__sun", "-D__SVR4", f"-I{LAB.parent}",
            *(f"-isystem{source / folder}" for folder in ("head", "uts/common", "uts/intel")),
            f"-isystem{LAB.parent / 'illumos/rpc/generated'}", "-o", output, *sources]


def build_commands(given: Inputs, modules: tuple[str, ...], programs: tuple[str, ...],
                   work: Path) -> list[list[str | Path]]:
    """Leaves init and the programs in `work`, and the modules where module_files() says."""
    folder = LAB / "illumos/programs"

    def sources(name: str) -> list[Path]:
        return [*(sorted(folder.glob(f"{name}/*.c")) or [folder / f"{name}.c"]), folder / "start.c"]

    commands = [compile_program(given, work / "init", sorted(LAB.glob("illumos/init/*.c"))),
                *(compile_program(given, work / name, sources(name)) for name in programs)]
    if given.linker:
        commands += [["cmake", "-G", "Ninja", "-S", LAB.parent, "-B", work / "build", "--log-level=WARNING",
                      f"-DILLUMOS_GATE={given.gate}", f"-DILLUMOS_LD={given.linker}"],
                     ["cmake", "--build", work / "build", "--target", *(f"{name}_module" for name in modules)]]
    return commands


def module_files(given: Inputs, modules: tuple[str, ...], work: Path) -> list[Path]:
    return [(given.modules or work / "build/illumos") / name for name in modules]


def is_driver(module: Path) -> bool:
    return module.name in ALIASES or Path(f"{module}.conf").exists()


def add_module(stage: Path, module: Path) -> None:
    folder = stage / "kernel" / ("drv" if is_driver(module) else FOLDER_OF.get(module.name, "misc"))
    (folder / "amd64").mkdir(parents=True, exist_ok=True)
    shutil.copy(module, folder / "amd64")
    if Path(f"{module}.conf").exists():
        shutil.copy(f"{module}.conf", folder)


def ib_clients(trees: list[Path]) -> set[str]:
    """These attach to every HCA unasked, and take its service ids."""
    return {conf.stem for tree in trees for conf in tree.glob("drv/*.conf")
            if re.search(r'^[^#\n]*parent="ib"', conf.read_text("latin-1"), re.MULTILINE)}


def add_configuration(stage: Path, given: Inputs, settings: list[str], wanted_clients: tuple[str, ...]) -> None:
    """What installing the system's packages would have left in /etc."""
    def write(name: str, lines: list[str]) -> None:
        (stage / "etc" / name).write_text("".join(f"{line}\n" for line in lines))

    for name in FOLDERS:
        (stage / name).mkdir(parents=True)
    for name in FILES:
        (stage / name).touch()
    for name in FROM_THE_GATE:
        shutil.copy(given.gate / "usr/src/uts/intel/os" / name, stage / "etc")
    trees = [stage / "kernel", given.root / "kernel", given.root / "usr/kernel", given.root / "platform/i86pc/kernel"]
    unwanted = ib_clients(trees[1:]) - set(wanted_clients)
    drivers = sorted({driver.name for tree in trees for driver in tree.glob("drv/amd64/*")} - unwanted)
    write("name_to_major", [f"{name} {major}" for major, name in enumerate(drivers, 1)])
    write("driver_aliases", [f'{name} "{alias}"' for name, alias in ALIASES.items() if name in drivers])
    write("driver_classes", ["pci pci", "isa sysbus"])
    write("mach", ["pcplusmp"])
    write("system", [f"set {setting}" for setting in (*SETTINGS, *settings)])


def make_cd(cd: Path, given: Inputs, programs: list[Path], modules: list[Path], settings: list[str],
            wanted_clients: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory(dir=cd.parent) as name:
        work = Path(name)
        stage = work / "stage"
        (stage / "sbin").mkdir(parents=True)
        for program in programs:
            shutil.copy(program, stage / "sbin")
        for module in modules:
            add_module(stage, module)
        add_configuration(stage, given, settings, wanted_clients)
        # The root is mounted without Rock Ridge, so its plain names must be whole.
        cache.output(*ISO, "-d", "-l", "-D", "-N", "-J", "-relaxed-filenames", "-o", work / "archive",
                     *(f"{tree}={given.root / tree}" for tree in TREES if (given.root / tree).is_dir()), stage)
        # QEMU's own multiboot loader does not put the archive on a page boundary, which the RAM disk needs.
        (work / "grub.cfg").write_text(f"multiboot /unix /{UNIX} -B console=ttya,fstype=hsfs\nmodule /archive\nboot\n")
        cache.output("grub-mkimage", "-O", "i386-pc-eltorito", "-p", "/", "-c", work / "grub.cfg", "-o", work / "grub",
                     "biosdisk", "iso9660", "multiboot")
        cache.output(*ISO, "-b", "grub", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table", "-o", cd,
                     f"unix={given.root / UNIX}", work / "archive", work / "grub")


def qemu_command(cd: Path, cpus: int, crowded: bool, memory_mb: int, steps: Path, cable: Path) -> list[str]:
    """`steps` is the stem of two FIFOs, .in and .out. `cable` is a file to share with another illumos guest."""
    # illumos spins in each cross-call. On a crowded host that takes whole time slices, unless its CPUs take turns.
    accelerator = "tcg,thread=single" if crowded else "tcg"
    return ["qemu-system-x86_64", "-accel", accelerator, "-cpu", "Nehalem", "-m", str(memory_mb), "-smp", str(cpus),
            "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio",
            "-chardev", f"pipe,id=steps,path={escaped(steps)}", "-serial", "chardev:steps",
            "-drive", f"if=none,id=cd,media=cdrom,format=raw,file={escaped(cd)}",
            "-device", "virtio-scsi-pci", "-device", "scsi-cd,drive=cd,bootindex=0",
            "-object", f"memory-backend-file,id=cable,share=on,size={CABLE_BYTES},mem-path={escaped(cable)}",
            "-device", "ivshmem-plain,memdev=cable,addr=0x10"]


def nic_to_peer(descriptor: int, capture: Path) -> list[str]:
    """The guest's vioif0."""
    return ["-netdev", f"socket,fd={descriptor},id=peer",
            "-device", "virtio-net-pci,netdev=peer,romfile=,mac=52:54:00:00:00:01",
            "-object", f"filter-dump,id=capture,netdev=peer,maxlen={CAPTURE_BYTES_PER_PACKET},file={escaped(capture)}"]


def nic_to_host(network: str) -> list[str]:
    """The guest's e1000g0."""
    return ["-netdev", f"{network},id=host", "-device", "e1000,netdev=host,romfile=,mac=52:54:00:00:01:01"]
