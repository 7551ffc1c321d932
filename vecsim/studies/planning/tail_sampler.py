"""Rare-event estimates of candidate plans, each on fresh draws."""

import math
from collections.abc import Collection

import numpy as np

from vecsim.control import Setup
from vecsim.results.estimation import Estimator
from vecsim.results.intervals import SignificanceLevels
from vecsim.results.tail_estimate import TailEstimate
from vecsim.studies.workers import resolve_worker_count
lazy from vecsim.results.tail_targets import RareEventSample
lazy from vecsim.studies.rare_events import estimate_tails, find_unsupported_cause
lazy from vecsim.studies.tail_sampling import sample_rare_events

_MINIMUM_EPSILON = 1e-14  # a search aims under epsilon, and the estimator resolves no miss rate under 1e-15
# In seconds of real time, for each type of one worker. An estimate that is precise earlier does not depend on them.
_SEARCH_BUDGET, _CONFIRMATION_BUDGET = 30.0, 80.0
_SEARCH_PRECISION, _CONFIRMATION_PRECISION = 0.3, 0.25  # the half-width of the interval, over the estimate


def explain_missing_estimate(setup: Setup, type_names: Collection[str]) -> str | None:
    """Return why rare-event estimation cannot confirm the targets of `type_names` in `setup`, or None if it can."""
    for type_name in type_names:
        if setup.scenario.tasks[type_name].epsilon < _MINIMUM_EPSILON:
            return f"`tasks.{type_name}.epsilon` is under {_MINIMUM_EPSILON:g}"
    return find_unsupported_cause(setup)


class TailSampler:
    """Gives each estimate a seed of its own. So all are independent of each other, and of `estimate-tail` on the plan.

    Each method takes a candidate's setup and the names of the types to estimate.

    Args:
        jobs: The number of workers, or None for one per core.
    """

    def __init__(self, jobs: int | None) -> None:
        self._jobs, self._estimate_count = jobs, 0

    def estimate_for_search(
        self, setup: Setup, type_names: Collection[str], *, stops_at_verdict: bool = False
    ) -> dict[str, TailEstimate]:
        """Estimate the tails coarsely, and only near the deadlines. `stops_at_verdict` is as for `estimate_tails`."""
        return estimate_tails(
            self._reseed_setup(setup),
            _SEARCH_BUDGET * self._count_types_per_worker(type_names),
            self._jobs,
            type_names=type_names,
            precision=_SEARCH_PRECISION,
            stops_at_verdict=stops_at_verdict,
            covers_tail=False,
        )

    def estimate_for_confirmation(
        self, setup: Setup, type_names: Collection[str], estimator: Estimator, levels: SignificanceLevels
    ) -> RareEventSample:
        """Estimate the tails within the error probabilities `levels`. No verdict ends the sample early.

        `estimator` is that of a plain sample of `setup`. A type whose backlog grows there gets no estimate.
        """
        return sample_rare_events(
            self._reseed_setup(setup),
            estimator,
            levels,
            _CONFIRMATION_BUDGET * self._count_types_per_worker(type_names),
            self._jobs,
            type_names=type_names,
            precision=_CONFIRMATION_PRECISION,
        )

    def _count_types_per_worker(self, type_names: Collection[str]) -> int:
        return math.ceil(len(type_names) / resolve_worker_count(self._jobs))

    def _reseed_setup(self, setup: Setup) -> Setup:
        self._estimate_count += 1
        seed = np.random.SeedSequence(setup.scenario.seed, spawn_key=(self._estimate_count,)).generate_state(1)[0]
        return setup.with_scenario(setup.scenario.replace({"seed": int(seed)}))
