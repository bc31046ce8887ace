# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The lab's Linux kernels, each with its modules, siw, and headers that `make -C` can build against as they lie."""

import hashlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import archive
from .archive import HOST, Archive
from .cache import CACHE, LabError, entry, output

NEWEST_RELEASE = "trixie"
DEBUG_SOURCE = "linux-source-6.12"
DEBUG_CONFIG = Path(__file__).resolve().parent.parent / "guest/debug.config"
JOBS = f"-j{os.cpu_count()}"
# No guest has such hardware, and these are two thirds of what there is to decompress and index.
UNUSED_MODULES = ("sound", "drivers/gpu", "drivers/iio", "drivers/infiniband/hw", "drivers/media",
                  "drivers/net/ethernet", "drivers/net/wireless", "drivers/staging", "drivers/usb")


@dataclass(frozen=True)
class Kernel:
    release: str
    root: Path
    architecture: str = "amd64"
    is_instrumented: bool = False

    @property
    def image(self) -> Path:
        return self.root / "boot" / f"vmlinuz-{self.release}"

    @property
    def headers(self) -> Path:
        return self.root / "usr/src" / f"linux-headers-{self.release}"

    @property
    def modules(self) -> Path:
        return self.root / "lib/modules" / self.release


def extract_source(origin: Archive, package: str, into: Path, folder: str = "") -> None:
    """Puts the kernel's source, or the files of one folder of it, in `into`."""
    with tempfile.TemporaryDirectory(dir=CACHE) as work:
        origin.unpack([package], Path(work))
        member = Path(package, folder)
        output("tar", "xf", f"{work}/usr/src/{package}.tar.xz", "-C", into, f"--strip-components={len(member.parts)}",
               member)


def build_siw(kernel: Kernel, origin: Archive) -> None:
    """Debian's kernels leave out soft iWARP, so it is built from Debian's source for the same series."""
    series = ".".join(re.findall(r"\d+", kernel.release)[:2])
    with tempfile.TemporaryDirectory(dir=CACHE) as work:
        extract_source(origin, f"linux-source-{series}", Path(work), "drivers/infiniband/sw/siw")
        output("make", JOBS, "-C", kernel.headers, f"M={work}", "CONFIG_RDMA_SIW=m", "CONFIG_DEBUG_INFO_BTF_MODULES=",
               "KCFLAGS=-g0", "modules")
        (kernel.modules / "extra").mkdir()
        shutil.copy(f"{work}/siw.ko", kernel.modules / "extra")


def run_on_libraries(programs: Path, root: Path) -> None:
    """Replaces each program in a folder by a script that runs it on the loader and the libraries under `root`."""
    libraries = root / "usr/lib/x86_64-linux-gnu"
    loader = shlex.join([f"{libraries}/ld-linux-x86-64.so.2", "--library-path", str(libraries)])
    for program in [path for path in programs.rglob("*") if not path.is_symlink() and path.is_file()]:
        with open(program, "rb") as file:
            if file.read(4) != b"\x7fELF" or not os.access(program, os.X_OK) or ".so" in program.name:
                continue
        real = shlex.quote(str(program.rename(f"{program}.elf")))
        program.write_text(f'#!/bin/sh\nexec {loader} --argv0 "$0" {real} "$@"\n')
        program.chmod(0o755)


def add_toolchain(kernel: Kernel, origin: Archive) -> None:
    """Another release's headers need its compiler, and both that and kbuild's programs need its C library."""
    variables = kernel.headers / ".kernelvariables"
    version = re.findall(r"gcc-(\d+)", variables.read_text())[0]
    tools = kernel.root / "toolchain"
    origin.unpack(origin.with_needs(f"g++-{version}", "pahole"), tools)
    for programs in (tools / "usr/bin", tools / "usr/libexec", *kernel.root.glob("usr/lib/linux-kbuild-*")):
        run_on_libraries(programs, tools)
    # gcc looks here for its assembler before it tries PATH.
    (next(tools.glob("usr/libexec/gcc/*/*")) / "as").symlink_to(tools / "usr/bin/as")
    with open(variables, "a") as file:
        file.write(f"override CROSS_COMPILE = {tools}/usr/bin/x86_64-linux-gnu-\n"
                   f"override PAHOLE = {tools}/usr/bin/pahole\n")


def fill_packaged(kernel: Kernel, origin: Archive, tools: Archive) -> None:
    image, headers = f"linux-image-{kernel.release}", f"linux-headers-{kernel.release}"
    needs = origin.dependencies(image) + origin.dependencies(headers)
    parts = [name for name in needs if name.startswith("linux-headers-") or name.endswith(kernel.release)]
    origin.unpack(sorted({image, headers, *parts}), kernel.root)
    tools.unpack([name for name in needs if name.startswith("linux-kbuild-")], kernel.root)
    # Later packages keep the image beside the modules, and both under /usr.
    if not kernel.modules.exists():
        (kernel.root / "lib").symlink_to("usr/lib")
    if not kernel.image.exists():
        kernel.image.parent.mkdir(exist_ok=True)
        (kernel.modules / "vmlinuz").rename(kernel.image)
    makefile = kernel.headers / "Makefile"
    makefile.write_text(re.sub(r"(?<=[ =])/usr/src/", f"{kernel.root}/usr/src/", makefile.read_text()))
    if tools is not HOST:
        add_toolchain(kernel, tools)
    build_siw(kernel, tools)
    for folder in UNUSED_MODULES:
        shutil.rmtree(kernel.modules / "kernel" / folder, ignore_errors=True)
    # Decompressing once here is far cheaper than doing it under emulation at every boot.
    output("find", kernel.modules, "-name", "*.ko.xz", "-exec", "xz", "-d", "{}", "+")
    output("depmod", "-b", kernel.root, kernel.release)


def packaged(metapackage: str, origin: Archive = HOST, tools: Archive = HOST) -> Kernel:
    """The kernel whose headers `metapackage` stands for. `tools` has the programs that build modules on this host."""
    found = [name for name in origin.dependencies(metapackage) if name.startswith("linux-headers-")]
    if not found:
        raise LabError(f"apt does not know {metapackage}: the lab needs Debian 12's package lists")
    release = found[0].removeprefix("linux-headers-")
    kernel = Kernel(release, CACHE / f"linux-{release}", release.rpartition("-")[2])
    entry(kernel.root.name, lambda _: fill_packaged(kernel, origin, tools))
    return kernel


def fill_debug(kernel: Kernel) -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        tree = Path(name)
        extract_source(HOST, DEBUG_SOURCE, tree)
        output("make", "allnoconfig", f"KCONFIG_ALLCONFIG={DEBUG_CONFIG}", cwd=tree)
        if lost := set(debug_options()) - set((tree / ".config").read_text().splitlines()):
            raise LabError(f"{DEBUG_SOURCE} does not take {', '.join(sorted(lost))}")
        make = ("make", JOBS, f"KERNELRELEASE={kernel.release}")
        output(*make, "bzImage", "modules", cwd=tree)
        output(*make, "modules_install", f"INSTALL_MOD_PATH={kernel.root}", cwd=tree)
        output(*make, "run-command", f"KBUILD_RUN_COMMAND=scripts/package/install-extmod-build {kernel.headers}",
               cwd=tree)
        kernel.image.parent.mkdir()
        shutil.copy(tree / "arch/x86/boot/bzImage", kernel.image)


def debug_options() -> list[str]:
    return re.findall(r"^CONFIG_.*", DEBUG_CONFIG.read_text(), re.MULTILINE)


def debug() -> Kernel:
    """Debian packages no kernel with lockdep or KASAN, so this one is compiled here."""
    version = HOST.version(DEBUG_SOURCE).partition("-")[0]
    release = f"{version}-debug-{hashlib.sha256(' '.join(debug_options()).encode()).hexdigest()[:8]}"
    kernel = Kernel(release, CACHE / f"linux-{release}", is_instrumented=True)
    entry(kernel.root.name, lambda _: fill_debug(kernel))
    return kernel


KERNELS: dict[str, Callable[[], Kernel]] = {
    "6.1": lambda: packaged("linux-headers-amd64"),
    "6.12": lambda: packaged("linux-headers-6.12-amd64"),
    "newest": lambda: packaged("linux-headers-amd64", archive.backports(NEWEST_RELEASE),
                               tools=archive.backports(NEWEST_RELEASE)),
    "arm64": lambda: packaged("linux-headers-6.12-arm64", archive.for_machine("arm64")),
    "debug": debug,
}


@cache
def kernel(name: str) -> Kernel:
    return KERNELS[name]()
