# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Debian kernels and packages, unpacked into a cache that several checkouts and runs may share.

Nothing is installed. An entry is filled under its own lock and stamped last, so an interrupted fill is done again.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HEADER_METAPACKAGES = {"6.1": "linux-headers-amd64", "6.12": "linux-headers-6.12-amd64"}
CACHE = Path(os.environ.get("RDMAPORT_LAB_CACHE")
             or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rdmaport-lab").resolve()


class LabError(Exception):
    """The lab itself cannot go on; the message is for the user."""


def output(*command: str | Path, cwd: Path | None = None, stdin: bytes = b"") -> bytes:
    """Runs a host command and returns its stdout. Debian keeps depmod and modprobe off a user's PATH."""
    environment = {**os.environ, "LC_ALL": "C", "PATH": os.environ["PATH"] + ":/usr/sbin"}
    try:
        done = subprocess.run(command, cwd=cwd, input=stdin, env=environment, capture_output=True)
    except FileNotFoundError:
        raise LabError(f"{command[0]} is missing: install the packages in lab/packages") from None
    if done.returncode:
        raise LabError(f"{' '.join(map(str, command))} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def entry(name: str, fill: Callable[[Path], None]) -> Path:
    """Returns the cache's folder `name`, calling `fill` on an empty one unless it is complete."""
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f".{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            print(f"preparing {folder}", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / ".complete").touch()
    return folder


def unpack(packages: list[str], into: Path) -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as downloads:
        output("apt-get", "download", "-qq", *packages, cwd=Path(downloads))
        for archive in Path(downloads).glob("*.deb"):
            output("dpkg-deb", "-x", archive, into)


def merge_usr(root: Path) -> None:
    """Moves /bin, /lib and /sbin under /usr: in a guest they are links, which a real folder would hide."""
    for name in ("bin", "lib", "lib64", "sbin"):
        if (root / name).is_dir():
            (root / "usr").mkdir(exist_ok=True)
            output("cp", "-al", root / name, root / "usr")
            shutil.rmtree(root / name)


def missing_from_host(packages: tuple[str, ...]) -> list[str]:
    plan = output("apt-get", "install", "--simulate", "--no-install-recommends", "--no-upgrade", *packages).decode()
    return re.findall(r"^Inst (\S+) \(", plan, re.MULTILINE)


@cache
def package_layer(packages: tuple[str, ...]) -> Path:
    """A tree to lay over the host's files in a guest: `packages`, and whatever they need that the host lacks."""
    def fill(root: Path) -> None:
        unpack(sorted({*packages, *missing_from_host(packages)}), root)
        merge_usr(root)
    return entry("packages-" + "_".join(packages), fill)


@dataclass(frozen=True)
class Kernel:
    series: str
    release: str
    root: Path

    @property
    def image(self) -> Path:
        return self.root / "boot" / f"vmlinuz-{self.release}"

    @property
    def headers(self) -> Path:
        return self.root / "usr/src" / f"linux-headers-{self.release}"

    @property
    def modules(self) -> Path:
        return self.root / "lib/modules" / self.release


def dependencies(package: str) -> list[str]:
    return re.findall(r"Depends: (linux-\S+)", output("apt-cache", "depends", package).decode())


def build_siw(kernel: Kernel) -> None:
    """Debian's kernels leave out soft iWARP, so it is built from Debian's source for the same series."""
    source = f"linux-source-{kernel.series}"
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        work = Path(name)
        unpack([source], work)
        (work / "siw").mkdir()
        output("tar", "xf", work / f"usr/src/{source}.tar.xz", "-C", work / "siw", "--strip-components=5",
               f"{source}/drivers/infiniband/sw/siw")
        output("make", f"-j{os.cpu_count()}", "-C", kernel.headers, f"M={work}/siw", "CONFIG_RDMA_SIW=m",
               "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules")
        (kernel.modules / "extra").mkdir()
        output("strip", "--strip-debug", "-o", kernel.modules / "extra/siw.ko", work / "siw/siw.ko")


def fill_kernel(kernel: Kernel) -> None:
    headers = f"linux-headers-{kernel.release}"
    support = [name for name in dependencies(headers) if name.startswith(("linux-headers-", "linux-kbuild-"))]
    unpack([f"linux-image-{kernel.release}", headers, *support], kernel.root)
    makefile = kernel.headers / "Makefile"
    makefile.write_text(makefile.read_text().replace(" /usr/src/", f" {kernel.root}/usr/src/"))
    build_siw(kernel)
    # Decompressing once here is far cheaper than doing it under emulation at every boot.
    output("find", kernel.modules, "-name", "*.ko.xz", "-exec", "xz", "-d", "{}", "+")
    output("depmod", "-b", kernel.root, kernel.release)


@cache
def kernel(series: str) -> Kernel:
    """The newest kernel of `series` in apt's lists, with its headers and siw."""
    found = dependencies(HEADER_METAPACKAGES[series])
    if not found:
        raise LabError(f"apt does not know {HEADER_METAPACKAGES[series]}: the lab needs Debian 12's package lists")
    release = found[0].removeprefix("linux-headers-")
    return Kernel(series, release, entry(f"linux-{release}", lambda root: fill_kernel(Kernel(series, release, root))))
