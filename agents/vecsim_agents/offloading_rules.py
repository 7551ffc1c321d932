"""Baselines that decide for each task. The engine compiles their rules.

Their defaults are the best that benchmarks/tune_rules.py found on multihop.yaml.
"""

import math
from typing import Any

import numpy as np

from vecsim import TaskController
from vecsim.control.estimates import estimate_balanced_offload, estimate_clearing_time
from vecsim.control.offloading import LOCAL
from vecsim.core.arrays import Floats, Record
from vecsim.core.fields import NonNegative, Section, Share

type RecordArray = np.recarray[tuple[int], np.dtype[np.void]]  # compiled code reads its fields as attributes
type Answer = tuple[int, float, float]


class _Rule(TaskController):
    """A rule's `constants` are its options, in order."""

    Options: Any = Section

    def __init__(self, options: Section | None = None) -> None:
        self.constants = np.array([value for _, value in options or self.Options()])


class Local(_Rule):
    """Every task runs on its vehicle."""

    @staticmethod
    def rule(task: Record, targets: RecordArray, constants: Floats, u: float) -> Answer:
        return LOCAL, 0.0, 1.0


class Random(_Rule):
    """Any allowed target, the vehicle included, with equal probability."""

    class Options(Section):
        share: Share = 0.69
        cpu_ratio: Share = 1.0

    @staticmethod
    def rule(task: Record, targets: RecordArray, constants: Floats, u: float) -> Answer:
        allowed = np.flatnonzero(targets.allowed)
        return allowed[int(u * len(allowed))], constants[0], constants[1]


class Nearest(_Rule):
    """The site that serves the vehicle."""

    class Options(Section):
        share: Share = 0.7
        cpu_ratio: Share = 1.0

    @staticmethod
    def rule(task: Record, targets: RecordArray, constants: Floats, u: float) -> Answer:
        return int(task.site), constants[0], constants[1]


class LeastLoaded(_Rule):
    """The site that would be first to clear its work, counting what is on its way. Fewer hops break a tie."""

    class Options(Section):
        share: Share = 0.58
        cpu_ratio: Share = 1.0

    @staticmethod
    def rule(task: Record, targets: RecordArray, constants: Floats, u: float) -> Answer:
        best, minimum_load = LOCAL, math.inf
        for target_index in range(1, len(targets)):
            site = targets[target_index]
            load = estimate_clearing_time(site) + 1e-9 * site.hops
            if site.allowed and load < minimum_load:
                best, minimum_load = target_index, load
        return best, constants[0], constants[1]


class EarliestFinish(_Rule):
    """The target and the share at which this task would end soonest, given every queue on the way.

    `backhaul_weight` scales its estimate of the time on the backhaul.
    """

    class Options(Section):
        cpu_ratio: Share = 1.0
        backhaul_weight: NonNegative = 1.15

    @staticmethod
    def rule(task: Record, targets: RecordArray, constants: Floats, u: float) -> Answer:
        best, best_share, earliest = LOCAL, 0.0, math.inf
        for target_index in range(1, len(targets)):
            share, finish = estimate_balanced_offload(task, targets[target_index], constants[0], constants[1])
            if targets[target_index].allowed and share > 0 and finish < earliest:
                best, best_share, earliest = target_index, float(share), float(finish)
        return best, best_share, constants[0]
