# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""One emulated guest: its initial RAM disk, its network and QEMU's command line.

A guest reaches nothing but its twin, or the loopback ports that its scenario declared.
"""

import hashlib
import shutil
import socket
import struct
import tempfile
from contextlib import ExitStack
from pathlib import Path

from . import cache
from .archive import package_layer
from .kernels import Kernel
from .scenario import LAB, Scenario

HOST_ADDRESS = "10.0.2.100"
CAPTURE_BYTES_PER_PACKET = 512
BOOT_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay")
# Log level 5 keeps warnings on the console, where the harness reads them even after a crash.
# With random addresses, QEMU translates a program anew each time that it runs, and keeps every translation. When the
# guest reuses a page of such code, each store searches them all: clearing 64 KiB has taken minutes.
KERNEL_ARGUMENTS = "loglevel=5 panic=-1 oops=panic mitigations=off cryptomgr.notests no_timer_check net.ifnames=0 " \
                   "log_buf_len=4M norandmaps"
EMULATORS = {"amd64": ["qemu-system-x86_64", "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand"],
             "arm64": ["qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a72"]}
CONSOLES = {"amd64": "ttyS0", "arm64": "ttyAMA0"}
# A guest of another architecture cannot run the host's programs, so these are laid over them.
FOREIGN_PACKAGES = ("bash", "busybox-static", "coreutils", "diffutils", "grep", "iproute2", "kmod", "mount", "sed",
                    "tcpdump", "util-linux")


def escaped(value: Path) -> str:
    return str(value).replace(",", ",,")


def archive(folder: Path) -> bytes:
    names = "\n".join(str(path.relative_to(folder)) for path in sorted(folder.rglob("*")))
    return cache.output("cpio", "--create", "--format=newc", "--quiet", cwd=folder, stdin=names.encode())


def packages(scenario: Scenario, kernel: Kernel) -> Path | None:
    names = scenario.packages + (() if kernel.architecture == "amd64" else FOREIGN_PACKAGES)
    return package_layer(names, kernel.architecture) if names else None


def boot_disk(kernel: Kernel) -> Path:
    """Holds only what it takes to mount the host's files."""
    init = LAB / "guest/init"

    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as name:
            root = Path(name)
            shutil.copy(init, root)
            is_native = kernel.architecture == "amd64"
            programs = Path("/") if is_native else package_layer(FOREIGN_PACKAGES, kernel.architecture)
            shutil.copy(programs / "usr/bin/busybox", root)
            plan = cache.output("modprobe", "-C", "/dev/null", "-d", kernel.root, "-S", kernel.release, "-a",
                                "--show-depends", *BOOT_MODULES).decode()
            modules = dict.fromkeys(line.removeprefix("insmod ").strip() for line in plan.splitlines()
                                    if line.startswith("insmod "))
            for index, module in enumerate(modules):
                shutil.copy(module, root / f"{index:02}-{Path(module).name}")
            (folder / "initrd").write_bytes(archive(root))

    version = hashlib.sha256(init.read_bytes() + " ".join(BOOT_MODULES).encode()).hexdigest()[:12]
    return cache.entry(f"initrd-{kernel.release}-{version}", fill) / "initrd"


def uncompressed_image(kernel: Kernel) -> Path:
    """QEMU boots this directly, which saves a guest the seconds that it would spend on decompressing itself."""
    def fill(folder: Path) -> None:
        image = kernel.image.read_bytes()
        # The x86 boot protocol's setup_sects, payload_offset and payload_length. The payload ends with its own size.
        offset, length = struct.unpack_from("<II", image, 0x248)
        payload = image[(image[0x1f1] + 1) * 512 + offset:][:length - 4]
        tool = "xz" if payload.startswith(b"\xfd7zXZ") else "zstd"
        (folder / "vmlinux").write_bytes(cache.output(tool, "-dc", stdin=payload))

    # arm64's is not compressed. With KASAN, the direct entry point touches shadow memory before there is any.
    if kernel.is_instrumented or kernel.architecture != "amd64":
        return kernel.image
    return cache.entry(f"vmlinux-{kernel.release}", fill) / "vmlinux"


def reserve_port(held: ExitStack) -> int:
    """A loopback port that the system gives nobody else meanwhile, and that a server with SO_REUSEADDR can take."""
    holder = held.enter_context(socket.socket())
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return int(holder.getsockname()[1])


def cable(held: ExitStack) -> list[int]:
    """The descriptors of a link's two ends."""
    return [held.enter_context(end).fileno() for end in socket.socketpair()]


def host_network(to_guest: list[int], to_host: list[int]) -> str:
    rules = [f"hostfwd=tcp:127.0.0.1:{port}-10.0.2.15:{port}" for port in to_guest]
    # The relay's stderr is the stream itself, so its log goes elsewhere.
    rules += [f"guestfwd=tcp:{HOST_ADDRESS}:{port}-cmd:socat -lf/dev/null -b65536 STDIO TCP:127.0.0.1:{port},,nodelay"
              for port in to_host]
    return ",".join(["user,restrict=on,ipv6=off", *rules])


def share(tag: str, path: Path, writable: bool = False) -> list[str]:
    mode = "" if writable else ",readonly=on"
    return ["-virtfs", f"local,path={escaped(path)},mount_tag={tag},security_model=none,multidevs=remap{mode}"]


def qemu_command(scenario: Scenario, kernel: Kernel, side: str, out: Path, network: str | None) -> list[str]:
    arguments = f"console={CONSOLES[kernel.architecture]} {KERNEL_ARGUMENTS} LAB_SIDE={side} {scenario.append}"
    if kernel.is_instrumented:
        arguments += " acpi=noirq"  # under KASAN, ACPI's interpreter times out on the table of PCI's interrupts
    command = [*EMULATORS[kernel.architecture], "-accel", "tcg",
               "-m", str(scenario.memory_mb), "-smp", str(scenario.cpus), "-nodefaults", "-display", "none",
               "-no-reboot", "-serial", "stdio", "-kernel", str(uncompressed_image(kernel)),
               "-initrd", str(boot_disk(kernel)), "-append", arguments,
               *share("host", Path("/")), *share("modules", kernel.modules), *share("out", out, writable=True)]
    if layer := packages(scenario, kernel):
        command += share("packages", layer)
    if network:
        index = scenario.guests.index(side) + 1
        command += ["-netdev", f"{network},id=link",
                    "-device", f"virtio-net-pci,netdev=link,romfile=,mac=52:54:00:00:00:{index:02x}"]
    if network and side == "guest":
        command += ["-object", f"filter-dump,id=capture,netdev=link,maxlen={CAPTURE_BYTES_PER_PACKET},"
                               f"file={escaped(out / 'capture.pcap')}"]
    return command
