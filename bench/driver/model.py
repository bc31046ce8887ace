# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""A row of the results: who ran, what they measured, and how that is judged."""
import statistics
from dataclasses import dataclass, field
from typing import Optional

from .contenders import Figures, Measure

UNITS = {"mean_us": "us", "cpu_us": "us", "ops_per_s": "/s", "messages_per_s": "/s", "mb_per_s": "MB/s",
         "connect_us": "us", "client_kib": "KiB", "server_kib": "KiB", "idle_cpu_percent": "%"}
MORE_IS_BETTER = ("ops_per_s", "messages_per_s", "mb_per_s")


@dataclass
class Contender:
    """One that can be run in several ways is judged by the way with the best median."""
    name: str
    ways: dict[str, Measure]
    rounds: dict[str, list[Figures]] = field(default_factory=dict)

    def samples(self, way: str, figure: str) -> list[float]:
        return [figures[figure] for figures in self.rounds[way]]

    def best_way(self, figure: str) -> str:
        best = max if figure in MORE_IS_BETTER else min
        return best(self.ways, key=lambda way: statistics.median(self.samples(way, figure)))

    def best(self, figure: str) -> list[float]:
        return self.samples(self.best_way(figure), figure)


@dataclass(frozen=True)
class Target:
    """A bound on ours / theirs: a lower one if more of the figure is better, else an upper one.

    With nobody to compare with, it bounds the figure itself.
    """
    ours: Contender
    theirs: Optional[Contender]
    figure: str
    bound: float

    def ratios(self) -> list[float]:
        if self.theirs is None:
            return self.ours.best(self.figure)
        return [ours / theirs for ours, theirs in zip(self.ours.best(self.figure), self.theirs.best(self.figure))]

    def is_met(self) -> bool:
        ratio = statistics.median(self.ratios())
        return ratio >= self.bound if self.figure in MORE_IS_BETTER else ratio <= self.bound


@dataclass(frozen=True)
class Row:
    title: str
    figure: str
    ours: list[Contender]
    others: list[Contender]
    targets: list[Target]
    more_figures: tuple[str, ...] = ()  # of those that have them

    def contenders(self) -> list[Contender]:
        return self.ours + self.others


def single(name: str, measure: Measure) -> Contender:
    return Contender(name, {"": measure})
