# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The lab's command line, and the order in which guests run."""

import argparse
import shlex
import signal
import sys
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

from . import kernels, scenario
from .cache import LabError
from .illumos_run import IllumosRun
from .linux_run import LinuxRun
from .run import Options, Run
from .scenario import LAB, Platform, Scenario

USAGE = """lab [options]                     the quick subset
       lab [options] all | SCENARIO...   every scenario, or those named (by name or path)
       lab [options] exec -- COMMAND...  your own command, in a guest
       lab list                          the scenarios and their platforms
       lab kdir KERNEL                   print the headers' folder, to build a module against"""


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="lab", usage=USAGE)
    parser.add_argument("what", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--on", action="append", default=[], metavar="KERNEL/DEVICE",
                        help="run on this platform, such as 6.12/rxe or illumos, in place of those declared; "
                             "may be repeated")
    parser.add_argument("-j", "--jobs", type=positive, default=2, metavar="N",
                        help="virtual CPUs at a time (2); 1 runs one scenario at a time")
    parser.add_argument("--patience", type=positive, default=1, metavar="N", help="multiply every timeout by N")
    parser.add_argument("--build", type=Path, default=LAB.parent / "build", metavar="DIR", help="the build to test")
    parser.add_argument("--keep", action="store_true", help="keep logs and captures of passing runs too")
    parser.add_argument("-v", "--verbose", action="store_true", help="show the output of every command")
    parser.add_argument("--module", action="append", default=[], type=Path, metavar="FILE",
                        help="exec: load this module first; may be repeated")
    parser.add_argument("--package", action="append", default=[], metavar="NAME",
                        help="exec: unpack this Debian package into the guest; may be repeated")
    split = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_intermixed_args(words[:split])
    arguments.command = words[split + 1:]
    on_illumos = bool(arguments.on) and set(arguments.on) <= set(scenario.ILLUMOS_CPUS)
    if arguments.what == ["exec"] and not arguments.command and not (on_illumos and arguments.module):
        parser.error("exec needs -- and a command")
    if arguments.what != ["exec"] and (arguments.command or arguments.module or arguments.package):
        parser.error("a command, --module and --package go only with exec")
    if on_illumos and arguments.package:
        parser.error("--package is for Linux")
    if arguments.what[:1] == ["kdir"] and arguments.what[1:] not in ([name] for name in kernels.KERNELS):
        parser.error(f"kdir takes one of {', '.join(kernels.KERNELS)}")
    return arguments


def list_scenarios() -> None:
    for each in scenario.shipped():
        platforms = " ".join(f"{platform}{'*' if platform in each.quick else ''}" for platform in each.runs)
        print(f"{each.name:20} {each.about}\n{'':20} {platforms}")
    print("* in the quick subset")


def plan(arguments: argparse.Namespace) -> list[Run]:
    options = Options(arguments.build.resolve(), arguments.patience, arguments.verbose, arguments.keep)
    chosen = [Platform.parse(text) for text in dict.fromkeys(arguments.on)]
    pairs: list[tuple[Scenario, Platform]]
    if arguments.what == ["exec"]:
        script = "illumos/exec.sh" if chosen and chosen[0].is_illumos else "guest/exec.sh"
        own = replace(scenario.load(LAB / script), packages=tuple(sorted(arguments.package)))
        modules = tuple(module.resolve() for module in arguments.module)
        options = replace(options, verbose=True, is_exec=True, own_modules=modules, variables={
            "LAB_COMMAND": shlex.join(arguments.command), "LAB_DIRECTORY": str(Path.cwd()),
            "LAB_MODULES": "\n".join(map(str, modules))})
        pairs = [(own, platform) for platform in chosen or own.runs]
    elif arguments.what in ([], ["all"]):
        pairs = [(each, platform) for each in scenario.shipped()
                 for platform in (each.runs if arguments.what else each.quick) if not chosen or platform in chosen]
    else:
        pairs = [(each, platform) for each in map(scenario.find, dict.fromkeys(arguments.what))
                 for platform in chosen or each.runs]
    if not pairs:
        raise LabError("no scenario runs on that platform")
    for each, platform in pairs:
        if each.is_illumos != platform.is_illumos:
            raise LabError(f"{each.name} is for {'illumos' if each.is_illumos else 'Linux'}, not for {platform}")
    return [(IllumosRun if platform.is_illumos else LinuxRun)(each, platform, options) for each, platform in pairs]


def execute(runs: list[Run], cores: int) -> None:
    """Runs as many at once as fit `cores`; the widest go first, so that the narrow ones pack well."""
    active: dict[Future[None], Run] = {}

    def reap_until(busy_cores: int) -> None:
        while active and sum(run.cores for run in active.values()) > busy_cores:
            for future in wait(active, return_when=FIRST_COMPLETED).done:
                del active[future]
                future.result()

    with ThreadPoolExecutor(cores) as pool:
        try:
            for run in sorted(runs, key=lambda run: -run.cores):
                reap_until(cores - run.cores)
                active[pool.submit(run.execute)] = run
            reap_until(0)
        finally:
            for run in active.values():
                run.options.interrupted.set()


def run_scenarios(arguments: argparse.Namespace) -> int:
    runs = plan(arguments)
    execute([run for run in runs if run.prepare()], arguments.jobs)
    total = sum((run.report.counts for run in runs), Counter[str]())
    for run in runs:
        if run.report.counts["FAILED"]:
            print(f"failed: {run.scenario.name} --on {run.platform}")
    skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
    print(f"{total['ok']} passed, {total['FAILED']} failed{skipped}")
    return 1 if total["FAILED"] else 0


def main() -> int:
    arguments = parse_arguments(sys.argv[1:])
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        if arguments.what == ["list"]:
            list_scenarios()
        elif arguments.what[:1] == ["kdir"]:
            print(kernels.kernel(arguments.what[1]).headers)
        else:
            return run_scenarios(arguments)
    except (LabError, OSError) as error:
        print(f"lab: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("lab: interrupted", file=sys.stderr)
        return 130
    return 0
