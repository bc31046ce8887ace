# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Turns the sides' logs and the guests' consoles into results."""

import re
from collections import Counter, deque
from pathlib import Path

CONTEXT_LINES = 25
ILLUMOS_PANIC = "panic[cpu"
RECORD = re.compile(r"=== (begin|ok|FAILED|skipped|note|end) (.*)")
KERNEL_COMPLAINT = re.compile(r"\bBUG\b|WARNING|Oops|Kernel panic|general protection fault|blocked for more than"
                              r"|register non-static key|\bpanic\[cpu")


def console_lines(console: Path) -> list[str]:
    return [line for line in console.read_text(errors="replace").splitlines() if line]


class Report:
    """The results of one scenario on one platform."""

    def __init__(self, label: str, verbose: bool) -> None:
        self.label = label
        self.verbose = verbose
        self.counts: Counter[str] = Counter()

    def add(self, verdict: str, text: str, context: list[str] | None = None) -> None:
        self.counts[verdict] += 1
        lines = [f"{verdict:7} {self.label}: {text}", *(f"        | {line}" for line in context or [])]
        print("\n".join(lines) + "\n", end="", flush=True)

    def check_console(self, what: str, console: Path, allowed: list[str]) -> None:
        lines = console_lines(console)
        for index, line in enumerate(lines):
            if KERNEL_COMPLAINT.search(line) and not any(re.search(pattern, line) for pattern in allowed):
                # An illumos panic has been reported already, with its stack.
                shown = 1 if ILLUMOS_PANIC in line else CONTEXT_LINES
                self.add("FAILED", f"{what} is clean", lines[index:index + shown])
                return
        self.add("ok", f"{what} is clean")


class SideLog:
    """Follows one side's log as it grows."""

    def __init__(self, path: Path, report: Report) -> None:
        path.touch()
        self.path = path
        self.report = report
        self.offset = 0
        self.recent: deque[str] = deque(maxlen=CONTEXT_LINES)
        self.open_check = ""
        self.ended = False

    def follow(self) -> None:
        with open(self.path, "rb") as log:
            log.seek(self.offset)
            whole_lines, newline, _ = log.read().rpartition(b"\n")
        self.offset += len(whole_lines) + len(newline)
        for line in filter(None, whole_lines.decode(errors="replace").splitlines()):
            if found := RECORD.fullmatch(line):
                self.take_record(found[1], found[2])
            elif self.report.verbose:
                print(line, flush=True)
            else:
                self.recent.append(line)

    def take_record(self, kind: str, text: str) -> None:
        if kind == "begin":
            self.open_check = text
            self.recent.clear()
        elif kind == "end":
            self.ended = True
        elif kind in ("note", "skipped"):
            self.report.add(kind, text)
        else:
            if text == self.open_check:
                self.open_check = ""
            self.report.add(kind, text + self.position(), list(self.recent) if kind == "FAILED" else None)
            self.recent.clear()

    def position(self) -> str:
        return f" (during: {self.open_check})" if self.open_check else ""
