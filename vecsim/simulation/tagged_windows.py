"""Short windows of the engine around one tagged task, from snapshots of plain runs, with redirected draws."""

import math
from collections.abc import Callable, Iterator
from time import monotonic
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecsim.control import Setup
from vecsim.control.copying import copy_controller, copy_for_snapshot
from vecsim.control.interface import is_fixed
from vecsim.control.setup import StartedControllers
from vecsim.control.static_allocation import query_static_allocation
from vecsim.core.arrays import Floats, Record, Records
from vecsim.core.clock import get_period_start, to_nanoseconds
from vecsim.engine import state
from vecsim.engine.builder import fill_fields
from vecsim.engine.core import Engine
from vecsim.engine.redirection.channels import list_channels
from vecsim.engine.redirection.ranking import find_handover_times, list_present_vehicles, rank_vehicles
from vecsim.engine.redirection.redirector import Proposal, Redirector
from vecsim.engine.redirection.tape import COUNTED, INSERTED
from vecsim.engine.redirection.window import OUTCOME
from vecsim.engine.snapshot import EngineSnapshot
from vecsim.scenario.dependence import is_stationary
from vecsim.simulation.control_loop import SlotDecider, make_deciders, make_slot_decider

_FIRST_STEP_TASKS = 200  # at most, before a window first checks whether its task has ended
_LOG_SIZE = 2**24  # entries. A call of `sample_windows` ends early if they are used up
_FIRST_REPLICA = 2**40  # keys the controllers' generators apart from those of any plain run
_SCAN_STEP_S = 0.5  # between two readings of each vehicle's last handover
_COUNT, _SNAPSHOT, _RANK = range(3)  # what a plain run stops for


class Window(NamedTuple):
    """The times of a window, in seconds."""

    lead: float  # from its start to the tagged task
    horizon: float  # the longest delay that it measures
    lag_unit: float  # see `tape`


class Start(NamedTuple):
    """A state of a plain run, at the start of `slot` and before its decisions."""

    snapshot: EngineSnapshot
    controllers: StartedControllers
    ranked_vehicles: Records
    slot: int
    offset: float  # seconds from the snapshot to the earliest tagged task, beyond the lead time; negative near time 0
    weight: float  # the density of the measured time, over that from which its time was drawn
    cluster: int


class Sample(NamedTuple):
    """The outcomes of some windows, and the log that their `log_start` and `log_stop` refer to."""

    outcomes: Records
    log: NDArray[np.uint32]
    start_indices: NDArray[np.int64]  # [outcome]


class TaggedWindows:
    """Simulates windows around tasks of the type `type_index`, on one engine.

    Attributes:
        channels: The draws that a proposal can change.
        task_count: The tasks of that type in the measured time of all plain runs so far.
        measured_s: That time.
        has_handovers: Whether a vehicle may change its site.
        delay_tolerance: The rounding error of a delay, in seconds.
    """

    def __init__(self, setup: Setup, type_index: int) -> None:
        self.setup, self.type_index, scenario = setup, type_index, setup.scenario
        self._is_changing = setup.decides_per_slot and not is_fixed(setup.kind)
        self.engine = engine = Engine(
            scenario, measures=False, tracks_deadlines=self._is_changing, follows_link_split=True, episode_s=1e-9
        )
        engine.advance(0.0)
        self.channels = list_channels(engine, type_index, query_static_allocation(setup).link_split)
        self.redirector = Redirector(engine, type_index, self.channels, _LOG_SIZE)
        self._slot_ns, self._is_slotted = to_nanoseconds(scenario.slot), scenario.arrivals == "slotted"
        self._is_stationary = is_stationary(scenario)
        times = (-math.inf, math.inf) if self._is_stationary else (scenario.warmup, scenario.duration)
        self.redirector.record["first_time"], self.redirector.record["last_time"] = times
        self.task_count, self.measured_s = 0, 0.0
        self.has_handovers = scenario.vehicles.moving and len(scenario.layout.names) > 1
        self._step_ns = to_nanoseconds(scenario.vehicles.step) if self.has_handovers else 0
        self._first_step_s = _FIRST_STEP_TASKS / scenario.task_rates.sum()
        self.delay_tolerance = float(engine.model.types["tolerance"][type_index])

    def get_spread(self, lead: float) -> float:
        """Return the seconds over which the tagged tasks of one start are spread. Handovers need a wider range."""
        return lead * (1.0 if self.has_handovers else 0.25)

    def list_handover_times(self, episode: int, first_time: float, last_time: float) -> Floats:
        """Return the times of one plain run's handovers, in seconds. Some that follow closely may be missing.

        The run keeps the controller's first decision, as no decision moves a vehicle.
        """
        if not self.has_handovers:
            return np.zeros(0)
        make_slot_decider(self.engine, self._reset_run(episode).slot_controllers)(0.0)
        times = []
        for time in np.linspace(first_time, last_time, math.ceil((last_time - first_time) / _SCAN_STEP_S) + 1).tolist():
            self.engine.observe(time, state.NO_READER)
            times.append(np.unique(find_handover_times(self.engine, first_time)))
        return np.setdiff1d(np.concatenate(times), 0.0)

    def collect_starts(
        self, episode: int, lead: float, first_time: float, last_time: float, earliest_times: Floats, weights: Floats
    ) -> list[Start]:
        """Make one plain run, and return its states at `lead` seconds before some times, or at time 0.

        Args:
            episode: A positive number that keys the run's random streams.
            lead: In seconds.
            first_time: The start of the measured time, in seconds.
            last_time: Its end.
            earliest_times: Those times.
            weights: The weight of each.
        """
        engine, spread = self.engine, self.get_spread(lead)
        controllers = self._reset_run(episode)
        if not self._is_changing:
            make_slot_decider(engine, controllers.slot_controllers)(0.0)
        deciders = self._make_deciders(controllers)
        times = earliest_times.tolist()
        slots = [self._find_start_slot(time - lead) for time in times]
        stops = [(first_time, _COUNT, -1), (last_time, _COUNT, 1)]
        stops += [(get_period_start(slot, self._slot_ns), _SNAPSHOT, index) for index, slot in enumerate(slots)]
        stops += [(time + spread, _RANK, index) for index, time in enumerate(times)]
        pending, starts, slot = {}, [], 0
        for time, action, index in sorted(stops):
            slot = self._advance_slots(deciders, slot, time)
            if action == _COUNT:
                self.task_count += index * int(engine.replicas.flows["generated"][0, :, self.type_index].sum())
            elif action == _SNAPSHOT:
                controller_copy = copy_for_snapshot(controllers) if deciders else controllers
                pending[index] = engine.take_snapshot(statistics=False), controller_copy, list_present_vehicles(engine)
            else:
                snapshot, controller_copy, present = pending.pop(index)
                ranked = rank_vehicles(present, find_handover_times(engine, times[index]))
                offset, weight = times[index] - snapshot.time - lead, float(weights[index])
                starts.append(Start(snapshot, controller_copy, ranked, slots[index], offset, weight, episode))
        self.measured_s += last_time - first_time
        return starts

    def sample_windows(
        self,
        starts: list[Start],
        proposal: Proposal,
        window: Window,
        keys: NDArray[np.uint64],
        minimum_delay: float,
        stop_time: float = math.inf,
    ) -> Sample:
        """Simulate one window for each of `keys`, or fewer if the log fills or `time.monotonic` passes `stop_time`.

        They use `starts` evenly.

        Only the windows with a delay over `minimum_delay` keep their log, which the next call overwrites.
        """
        record, outcomes = self.redirector.record, np.zeros(len(keys), OUTCOME)
        self._configure_tape(proposal, window)
        start_indices = (np.arange(len(keys)) + int(keys[0] % np.uint64(len(starts)))) % len(starts)
        log_start, log_limit = 0, _LOG_SIZE - int(record["memo_mask"]) - 1
        delays, log_starts, log_stops = outcomes["delay"], outcomes["log_start"], outcomes["log_stop"]
        for row, (key, start_index) in enumerate(zip(keys, start_indices.tolist(), strict=True)):
            if row and (log_start > log_limit or monotonic() > stop_time):
                outcomes, start_indices = outcomes[:row], start_indices[:row]
                break
            record["log_length"] = log_starts[row] = log_start
            self._run_window(starts[start_index], window, key)
            self.redirector.finish_window(outcomes, row)
            if delays[row] > minimum_delay:
                log_start = int(log_stops[row])
        outcomes["intensity"] *= np.array([start.weight for start in starts])[start_indices]
        outcomes["cluster"] = np.array([start.cluster for start in starts])[start_indices]
        return Sample(outcomes, self.redirector.log, start_indices)

    def replay_window(
        self, start: Start, proposal: Proposal, window: Window, key: np.uint64, times: Floats
    ) -> tuple[Floats, Record]:
        """Simulate one window again, and follow its task for up to twice the horizon. This overwrites the log.

        Returns:
            The readings by [time, site, reading] at the increasing `times`, in seconds; and the tagged task.
        """
        engine, readings = self.engine, []

        def read_state(time: float) -> None:
            engine.observe(time, state.MONITOR)
            readings.append(engine.observation.values[0].copy())

        self._configure_tape(proposal, window)
        self.redirector.record["log_length"] = 0
        self._run_window(start, window._replace(horizon=2 * window.horizon), key, iter(times.tolist()), read_state)
        index = self.redirector.finish_window(np.zeros(1, OUTCOME), 0)
        return np.array(readings), engine.replicas.tasks[0, index].copy()

    def _find_start_slot(self, latest_time: float) -> int:
        """Return the slot of a snapshot. With handovers, it is the first slot of a step of the vehicles.

        A window may select the sites again without interruption, which within a step would remove its handovers.
        """
        slot = max(int(latest_time * 1e9 // self._slot_ns), 0)
        if not self._step_ns:
            return slot
        return -(-(slot * self._slot_ns // self._step_ns * self._step_ns) // self._slot_ns)

    def _reset_run(self, episode: int) -> StartedControllers:
        self.redirector.detach_tape()
        self.engine.reset(self.setup.scenario.seed, episode)
        return self.setup.copy_controller_objects().start_controllers(_FIRST_REPLICA + episode)

    def _configure_tape(self, proposal: Proposal, window: Window) -> None:
        scenario = self.setup.scenario
        site_count = len(scenario.layout.names) if self.redirector.record["has_focus_site"] else 1
        gap_s = site_count / scenario.task_rates[self.type_index]
        counted_s = min(gap_s, max(window.horizon, gap_s) / 4)
        if self._is_slotted:  # each position of the interval then holds equally many slots
            counted_s = math.ceil(counted_s / scenario.slot) * scenario.slot
        fill_fields(self.redirector.record, lag_unit=window.lag_unit, counted_s=counted_s)
        task_count = scenario.task_rates.sum() * (window.lead + window.horizon + self._step_ns / 1e9)
        self.redirector.set_proposal(proposal, min(int(12 * task_count) + 8192, _LOG_SIZE // 32))

    def _make_deciders(self, controllers: StartedControllers) -> list[SlotDecider]:
        return make_deciders(self.engine, controllers, self.setup.radio_name, decides_per_slot=self._is_changing)

    def _advance_slots(self, deciders: list[SlotDecider], slot: int, until: float) -> int:
        """Make the decisions from `slot` on that precede `until`, advance to it, and return the next slot."""
        while deciders and (now := slot * self._slot_ns / 1e9) < until:
            slot += 1
            try:
                for decide in deciders:
                    decide(now)
            except LookupError:  # a controller that replays a schedule keeps its last decision after the duration
                if now < self.setup.scenario.duration:
                    raise
        self.engine.observe(until, state.NO_READER)
        return slot

    def _run_window(
        self,
        start: Start,
        window: Window,
        key: np.uint64,
        reading_times: Iterator[float] | None = None,
        read_state: Callable[[float], None] | None = None,
    ) -> None:
        """Simulate until the tagged task ends, passes the horizon or fails to arrive, and until the last reading."""
        engine, redirector, record, slot = self.engine, self.redirector, self.redirector.record, start.slot
        engine.restore_snapshot(start.snapshot)
        redirector.set_ranking(start.ranked_vehicles)
        has_deciders = self._is_changing or start.controllers.radio_controller is not None
        deciders = self._make_deciders(copy_controller(start.controllers)) if has_deciders else []
        earliest_time = start.snapshot.time + window.lead + start.offset
        anchor_time, switch_time = redirector.start_window(key, earliest_time, self.get_spread(window.lead))
        insertion_time, wait_s = math.inf, window.lag_unit
        if redirector.tagging == INSERTED:
            insertion_time = anchor_time
            if self._is_slotted:
                insertion_time = get_period_start(int(anchor_time * 1e9 // self._slot_ns), self._slot_ns)
        elif redirector.tagging == COUNTED:
            wait_s += record["counted_s"]
        else:
            wait_s += max(engine.model.types["largest_jitter"][self.type_index], 0.0)
        step_s = min(window.horizon / 8, self._first_step_s)
        check_time = anchor_time + step_s
        reading_time = next(reading_times, math.inf) if reading_times else math.inf
        finished = engine.replicas.state["finished_awaited"]
        while (time := min(check_time, insertion_time, switch_time, reading_time)) < math.inf:
            slot = self._advance_slots(deciders, slot, time)
            if time == switch_time:
                switch_time = redirector.switch_blockage()
            elif time == insertion_time:
                redirector.insert_tagged_task()
                insertion_time = math.inf
            elif time == reading_time and reading_times and read_state:
                read_state(time)
                reading_time = next(reading_times, math.inf)
            else:
                arrival_time = record["arrival_time"]
                end_time = anchor_time + wait_s if arrival_time == math.inf else arrival_time + window.horizon
                if (finished[0] or time >= end_time) and reading_time == math.inf:
                    return
                check_time, step_s = time + step_s if time >= end_time else min(time + step_s, end_time), 1.5 * step_s
