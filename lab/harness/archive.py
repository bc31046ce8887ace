# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Where Debian's packages come from: the host's own apt lists, or lists of the lab's for another release or machine.

The lab's lists name the mirrors that the host uses, and apt checks their signatures. The host's apt state is not
touched, and nothing is installed.
"""

import getpass
import re
import shutil
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .cache import CACHE, LabError, entry, locked, output

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
LISTS_LAST_S = 24 * 3600


@dataclass(frozen=True)
class Archive:
    options: tuple[str, ...] = ()

    def dependencies(self, package: str) -> list[str]:
        """Those that are part of Linux."""
        return re.findall(r"Depends: (linux-[^\s:]+)", output("apt-cache", *self.options, "depends", package).decode())

    def version(self, package: str) -> str:
        shown = output("apt-cache", *self.options, "show", "--no-all-versions", package).decode()
        return str(re.findall(r"^Version: (\S+)", shown, re.MULTILINE)[0])

    def with_needs(self, *packages: str) -> list[str]:
        """`packages`, and all that they need. The host's own archive leaves out what the host has."""
        plan = output("apt-get", *self.options, "install", "--simulate", "--no-install-recommends", "--no-upgrade",
                      *packages).decode()
        return sorted({*packages, *re.findall(r"^Inst (\S+) \(", plan, re.MULTILINE)})

    def unpack(self, packages: list[str], into: Path) -> None:
        with tempfile.TemporaryDirectory(dir=CACHE) as downloads:
            output("apt-get", *self.options, "download", "-qq", *packages, cwd=Path(downloads))
            for archive in Path(downloads).glob("*.deb"):
                output("dpkg-deb", "-x", archive, into)


HOST = Archive()


def host_sources(label: str) -> list[tuple[str, str]]:
    """The mirror and suite of each of the host's sources that Debian has signed with this label."""
    lines = output("apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE)", "Origin: Debian", f"Label: {label}")
    sources = [(mirror, suite) for mirror, suite in map(str.split, dict.fromkeys(lines.decode().splitlines()))]
    if not sources and label == "Debian":
        raise LabError("apt's lists name no mirror of Debian: run apt-get update")
    return sources


def own_lists(name: str, architecture: str, sources: list[tuple[str, str]], *settings: str) -> Archive:
    folder = CACHE / f"apt-{name}"
    settings += (f"Dir::Etc::SourceList={folder}/sources.list", "Dir::Etc::SourceParts=/dev/null",
                 "Dir::Etc::Preferences=/dev/null", f"Dir::Etc::PreferencesParts={folder}/lists/partial",
                 f"Dir::State::Lists={folder}/lists", "Dir::State::status=/dev/null", f"Dir::Cache={folder}",
                 "Dir::Cache::pkgcache=pkgcache.bin", f"APT::Architecture={architecture}",
                 f"APT::Architectures={architecture}", f"APT::Sandbox::User={getpass.getuser()}",
                 "Acquire::Languages=none")
    archive = Archive(tuple(f"-o{setting}" for setting in settings))
    with locked(folder.name):
        stamp = folder / ".updated"
        if not stamp.exists() or time.time() - stamp.stat().st_mtime > LISTS_LAST_S:
            (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
            (folder / "sources.list").write_text("".join(f"deb [signed-by={KEYRING}] {mirror} {suite} main\n"
                                                         for mirror, suite in sources))
            # Lists that are merely old still serve while the mirror cannot be reached.
            output("apt-get", *archive.options, "update", "-qq", *([] if stamp.exists() else ["--error-on=any"]))
            stamp.touch()
    return archive


@cache
def backports(release: str) -> Archive:
    """Another release of Debian, with its backports preferred."""
    mirror, _ = host_sources("Debian")[0]
    return own_lists(release, "amd64", [(mirror, release), (mirror, f"{release}-backports")],
                     f"APT::Default-Release={release}-backports")


@cache
def for_machine(architecture: str) -> Archive:
    """The host's release of Debian."""
    if architecture == "amd64":
        return HOST
    return own_lists(architecture, architecture, host_sources("Debian") + host_sources("Debian-Security"))


def merge_usr(root: Path) -> None:
    """Moves /bin, /lib and /sbin under /usr: in a guest they are links, which a real folder would hide."""
    for name in ("bin", "lib", "lib64", "sbin"):
        if (root / name).is_dir():
            (root / "usr").mkdir(exist_ok=True)
            output("cp", "-al", root / name, root / "usr")
            shutil.rmtree(root / name)


@cache
def package_layer(packages: tuple[str, ...], architecture: str = "amd64") -> Path:
    """A tree to lay over the host's files in a guest: `packages`, and whatever they need that the host lacks."""
    def fill(root: Path) -> None:
        archive = for_machine(architecture)
        archive.unpack(archive.with_needs(*packages), root)
        merge_usr(root)
    return entry(("packages-" if architecture == "amd64" else f"{architecture}-") + "_".join(packages), fill)
