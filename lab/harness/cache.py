# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The cache of kernels, packages and boot disks, which several checkouts and runs may share.

An entry is filled under its own lock and stamped last, so an interrupted fill is done again.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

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


@contextmanager
def locked(name: str) -> Iterator[None]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f".{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def entry(name: str, fill: Callable[[Path], None]) -> Path:
    """Returns the cache's folder `name`, calling `fill` on an empty one unless it is complete."""
    folder = CACHE / name
    with locked(name):
        if not (folder / ".complete").exists():
            print(f"preparing {folder}", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / ".complete").touch()
    return folder
