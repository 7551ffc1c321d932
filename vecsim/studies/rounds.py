"""A plain sample that grows in rounds of replications."""

import dataclasses
import time
from collections.abc import Collection
from typing import NamedTuple

from vecsim.control import Setup
from vecsim.engine.measurements import Measurements
from vecsim.engine.metrics.sample import rescale_transmit_energy
from vecsim.results.intervals import MINIMUM_REPLICATIONS
from vecsim.studies.experiment import Experiment
from vecsim.studies.replicas import compile_kernels, merge_measurements, run_replicas
from vecsim.studies.sample_size import WORK_PER_REPLICATION, design_round, estimate_work_rate


class Round(NamedTuple):
    """Some further replications. Work is in units of one task."""

    setup: Setup
    replication_count: int
    is_restart: bool  # whether they replace the sample so far
    minimum_work: float  # that a round of this design needs


class GrowingSample:
    """Creating one compiles the kernels, and then simulates the scenario's own run.

    Args:
        experiment: What to simulate.
        jobs: The number of workers, or None for all cores.
        first_replica: The index of the first replica. None is used twice.

    Attributes:
        setup: That of the last round.
        measured: The merged replications since the last restart, with the timeline of the first round.
        total_work: Of all rounds, in units of one task.
        work_per_second: Of the last round, in real time.
    """

    def __init__(self, experiment: Experiment, jobs: int | None, first_replica: int = 0) -> None:
        compile_kernels(experiment.setup)
        self._experiment, self._jobs, self._next_replica = experiment, jobs, first_replica
        self._start_time, self._work_rate = time.monotonic(), estimate_work_rate(experiment.setup)
        self.total_work = 0.0
        self.measured = self._simulate_round(experiment.setup, experiment.setup.scenario.replications)

    @property
    def elapsed_s(self) -> float:
        """The real time since the start of the first round."""
        return time.monotonic() - self._start_time

    def design_round(
        self, work: float, affordable_work: float, type_names: set[str], is_blocked: Collection[bool]
    ) -> Round:
        """Return the next round.

        Args:
            work: About how much it should take.
            affordable_work: The most that it may take.
            type_names: The types that it is for.
            is_blocked: For each undecided verdict, whether more replications of the present length cannot decide it.
        """
        estimator = self._experiment.make_estimator(self.measured)
        setup, is_restart = design_round(self.setup, estimator, work, type_names, is_blocked=any(is_blocked))
        minimum_count = MINIMUM_REPLICATIONS if is_restart else 1
        if minimum_count * self._get_replication_work(setup) > affordable_work and not (is_blocked and all(is_blocked)):
            setup, is_restart, minimum_count = self.setup, False, 1
        replication_work = self._get_replication_work(setup)
        count = max(round(work / replication_work), minimum_count)
        return Round(setup, count, is_restart, minimum_count * replication_work)

    def add_round(self, design: Round) -> None:
        """Simulate `design`, and update the attributes."""
        sample = self._simulate_round(design.setup, design.replication_count)
        timeline = self.measured.timeline
        self.measured = dataclasses.replace(sample, timeline=timeline) if design.is_restart else self.measured + sample

    def _simulate_round(self, setup: Setup, count: int) -> Measurements:
        start_time, work = time.monotonic(), count * self._get_replication_work(setup)
        replicas = range(self._next_replica, self._next_replica + count)
        sample = merge_measurements(run_replicas(setup, replicas, self._jobs, self._experiment.watched))
        sample.metrics = rescale_transmit_energy(sample.metrics, setup.scenario, self._experiment.scenario)
        self.setup, self._next_replica = setup, replicas.stop
        self.work_per_second, self.total_work = work / (time.monotonic() - start_time), self.total_work + work
        return sample

    def _get_replication_work(self, setup: Setup) -> float:
        return setup.scenario.duration * self._work_rate + WORK_PER_REPLICATION
