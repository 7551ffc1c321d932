"""One replication on a SimPy clock."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import simpy

from vecsim.control import Observation, Setup
from vecsim.control.copying import copy_controller, copy_for_snapshot
from vecsim.control.interface import Controller, get_observation_layout, is_fixed
from vecsim.control.setup import StartedControllers
from vecsim.core.arrays import Floats
from vecsim.core.clock import INSTANT, get_period_start, to_nanoseconds
from vecsim.core.errors import InputError
from vecsim.engine import state
from vecsim.engine.core import Engine
from vecsim.engine.measurements import Measurements, measure_replica, measure_usage
from vecsim.engine.snapshot import EngineSnapshot
from vecsim.simulation.arguments import get_name_index
from vecsim.simulation.control_loop import SlotDecider, count_slots, make_deciders, make_slot_decider
from vecsim.simulation.fleet import Fleet, Submission
from vecsim.simulation.follow_up import follow_measured_tasks
from vecsim.simulation.link_handle import LinkHandle
from vecsim.simulation.priority_timeout import DECISION, END, SAMPLE, PriorityTimeout, Process

SAMPLE_COUNT = 500
_AVERAGED_READINGS = ("slack", "cpu_share", "link_split", "link_rate", "due_work", "due_in")


@dataclass(frozen=True)
class SimulationSnapshot:
    """A simulation's state at `time`, in seconds. It never changes, so it can be restored any number of times."""

    time: float
    engine: EngineSnapshot
    controllers: StartedControllers
    next_slot: int
    next_serial: int
    timeline: tuple[Floats, ...]
    is_disturbed: bool
    submissions: tuple[Submission, ...]


class SimulationCore:
    """The compiled engine behind the SimPy environment `env`, with the controller and the sampler as its processes.

    Args:
        setup: The scenario and its controllers.
        replica: The index of the replication.
        count: The number of replications, for a controller that decides for batches of tasks.
        log_tasks: Whether to keep each task's record.
        quiet: Whether nothing will inspect the run, which then keeps no timeline and reports no progress.
        track_vehicles: Whether to follow vehicles one by one, even if no model needs it.
    """

    _final_readings: Floats | None
    _measurements: list[Measurements]
    _end: simpy.Event

    def __init__(
        self,
        setup: Setup,
        replica: int = 0,
        *,
        count: int = 1,
        log_tasks: bool = False,
        quiet: bool = False,
        track_vehicles: bool = False,
    ) -> None:
        self.scenario, self._is_quiet = setup.scenario, quiet
        self._controllers, self._radio_name = setup.start_controllers(replica), setup.radio_name
        self.engine = Engine(
            setup.scenario,
            range(replica, replica + count),
            tracks_deadlines=not quiet or self._has_changing_allocation(),
            log_tasks=log_tasks,
            follows_link_split=bool(self.controllers),
            tracks_vehicles=track_vehicles,
        )
        self.on_progress: Callable[[float], None] = lambda fraction_done: None
        self.disturbed = False  # by a user's process, so that the scenario alone no longer describes the run
        self.env = simpy.Environment()
        self.fleet = Fleet(self)
        self.links = {name: LinkHandle(self, index) for index, name in enumerate(self.scenario.link_names)}
        self._has_callers_controller = setup.has_controller_object and not quiet
        self._next_slot, self._has_statistics = 0, True
        self._timeline: list[Floats] = []
        self._start_processes()

    @property
    def controllers(self) -> list[Controller]:
        """The per-slot controller of each site."""
        return self._controllers.slot_controllers

    @property
    def has_finished(self) -> bool:
        """Whether the follow-up period has taken the engine past the clock."""
        return bool(self._measurements)

    def observe(self, site: str | None = None) -> Observation:
        """Return the state now: of one site, or by default of all as one.

        Its counts run from the last call, and take nothing from the controller's.
        """
        readings = self._read_sites() if self._final_readings is None else self._final_readings
        layout, _ = get_observation_layout(len(self.scenario.tasks), len(self.scenario.flow_names))
        if site is None:
            return Observation(merge_site_readings(readings, self.engine.observation), layout)
        return Observation(readings[get_name_index(site, self.scenario.layout.names, "site")].copy(), layout)

    def take_snapshot(self, *, statistics: bool = True) -> SimulationSnapshot:
        """Copy the state now: every task, queue and random stream, and the controllers.

        Args:
            statistics: Whether to copy the histograms and the task log too. Without them the copy is much smaller,
                and a simulation that restores it can be observed but gives no result.

        Raises:
            InputError: If the run has finished, or a controller cannot be copied.
        """
        if self.has_finished:
            raise InputError("the run has finished. Take the snapshot before `run()`, after `env.run(until=...)`.")
        self.catch_up()
        controllers = copy_for_snapshot(self._controllers)
        engine_snapshot = self.engine.take_snapshot(0, statistics and self._has_statistics)
        progress = self._next_slot, self.fleet.next_serial, tuple(self._timeline), self.disturbed
        return SimulationSnapshot(self.env.now, engine_snapshot, controllers, *progress, tuple(self.fleet.scheduled))

    def restore_snapshot(self, snapshot: SimulationSnapshot) -> None:
        """Return to `snapshot`, from any simulation of the same scenario. It continues with copies of its controllers.

        SimPy cannot rewind a process, so yours are removed: add them to `env` again.

        Raises:
            InputError: If the snapshot is of another scenario, or if a process of this simulation makes the call.
        """
        if self.env.active_process:
            raise InputError(
                "a process cannot restore its own simulation. Call `restore_snapshot` between runs of `env`."
            )
        self.engine.restore_snapshot(snapshot.engine)
        self._controllers, self._has_callers_controller = copy_controller(snapshot.controllers), False
        self._next_slot, self._timeline = snapshot.next_slot, list(snapshot.timeline)
        self.disturbed, self._has_statistics = snapshot.is_disturbed, snapshot.engine.has_statistics
        self.fleet.next_serial, self.fleet.awaited = snapshot.next_serial, {}
        simpy.Environment.__init__(self.env, snapshot.time)  # in place, so that references to `env` stay valid
        self._start_processes()
        self.fleet.scheduled.clear()
        for submission in snapshot.submissions:
            self.fleet.schedule_task(submission)

    def watch_bounds(self, bounds: Floats) -> None:
        """Count the delays above each of `bounds[type, link, bound]`, in seconds."""
        self.engine.watch_bounds(bounds)

    def catch_up(self) -> None:
        """Advance the engine to the clock. Every read and write starts with this."""
        if self.env.now > self.scenario.duration + INSTANT:
            raise InputError(f"the clock is at {self.env.now:g} s, past the scenario's duration. Lengthen `duration`.")
        if not self.has_finished:
            self.engine.advance(self.env.now)
            if self.fleet.awaited:
                self.fleet.deliver_outcomes()

    def finish(self) -> Measurements:
        """Run to the end, and return the first replica's measurements."""
        return self.finish_replicas()[0]

    def finish_replicas(self) -> list[Measurements]:
        """Run to the end of the duration, follow the measured tasks to their outcomes, and measure each replica.

        Raises:
            InputError: If a snapshot without statistics was restored.
        """
        if not self._has_statistics:
            raise InputError("a snapshot with `statistics=False` was restored, so there is no result. Use `observe()`.")
        if not self.has_finished:
            if not self._end.processed:
                self.env.run(self._end)
            self._final_readings = self._read_sites().copy()
            replica_indices = range(len(self.engine.identities))
            usages = [measure_usage(self.engine, index) for index in replica_indices]
            follow_measured_tasks(self.engine, self._prepare_follow_up())
            self._measurements = [
                measure_replica(self.engine, index, usages[index], np.array([] if index else self._timeline))
                for index in replica_indices
            ]
        return self._measurements

    def _start_processes(self) -> None:
        self._final_readings, self._measurements = None, []
        self._end = PriorityTimeout(self.env, END).schedule_at(self.scenario.duration)
        self._attach_task_controller(self._controllers.task_controller)
        if self.controllers or self._radio_name:
            self.env.process(self._control_slots())
        if not self._is_quiet:
            self.env.process(self._sample_timeline())

    def _has_changing_allocation(self) -> bool:
        return not all(map(is_fixed, self.controllers))

    def _attach_task_controller(self, controller: object) -> None:
        if controller is not None:
            name = (self.scenario.offloading or self.scenario.controller).name
            self.engine.decisions.set_controller(controller, f"the controller {name!r}")

    def _prepare_follow_up(self) -> list[SlotDecider]:
        """Return the follow-up period's deciders. A caller's own object keeps its state of the duration."""
        controllers = self._controllers
        if self._has_callers_controller:
            with suppress(TypeError, RuntimeError):  # it cannot be copied: it holds an open file or a torch graph
                controllers = copy_controller(controllers)
            self._attach_task_controller(controllers.task_controller)
        return self._make_deciders(controllers)

    def _make_deciders(self, controllers: StartedControllers) -> list[SlotDecider]:
        """Return the deciders of every slot, in order. That of a fixed allocation is not among them."""
        return make_deciders(
            self.engine, controllers, self._radio_name, decides_per_slot=self._has_changing_allocation()
        )

    def _control_slots(self) -> Process:
        deciders, slot_ns = self._make_deciders(self._controllers), to_nanoseconds(self.scenario.slot)
        slot_start = PriorityTimeout(self.env, DECISION)
        for slot in range(self._next_slot, count_slots(self.scenario) if deciders else 1):
            yield slot_start.schedule_at(now := get_period_start(slot, slot_ns))
            if not slot and self.controllers and not self._has_changing_allocation():
                make_slot_decider(self.engine, self.controllers)(now)
            for decide in deciders:
                decide(now)
            self._next_slot = slot + 1

    def _sample_timeline(self) -> Process:
        engine, duration, sample_time = self.engine, self.scenario.duration, PriorityTimeout(self.env, SAMPLE)
        for time in np.linspace(0, duration, SAMPLE_COUNT + 1)[len(self._timeline) :].tolist():
            yield sample_time.schedule_at(time)
            engine.observe(time, state.MONITOR)
            self._timeline.append(merge_site_readings(engine.observation.values[0], engine.observation))
            if time and len(self._timeline) % (SAMPLE_COUNT // 100) == 1:
                engine.release_trace_memory()
                self.on_progress(time / duration)

    def _read_sites(self) -> Floats:
        self.catch_up()
        self.engine.observe(self.env.now, state.USER)
        return self.engine.observation.values[0]


def merge_site_readings(values: Floats, example: Observation) -> Floats:
    """Merge `values[site, reading]`, laid out as `example` is: amounts are summed, and the other readings averaged."""
    if len(values) == 1:
        return values[0].copy()
    merged = Observation(values.sum(axis=0), example.layout)
    for name in _AVERAGED_READINGS:
        getattr(merged, name)[...] /= len(values)
    merged.time[...] = values[0, 0]
    return merged.values
