"""The sequence of tasks that the vehicles generate. It depends on the scenario and the draws, and on no queue.

The Poisson and bursty sources of all vehicles are thinned from one Poisson stream of candidates, at the sum of their
peak rates. Every other source has timers. Candidates and timers are numbered together in order of time, and that serial
number indexes a task's draws.
"""

import itertools
import math
from collections.abc import Iterator

from vecsim.core.distributions import Cycle
from vecsim.scenario import Scenario
from vecsim.scenario.events import DEFAULT_RADIUS
from vecsim.simulation.reference.draws import RandomDraws
from vecsim.simulation.reference.environment import find_period
from vecsim.simulation.reference.task import Task
from vecsim.simulation.reference.timers import Row, Tick, draw_first_position, generate_ticks

_EMPTY_ROW = Row()


def generate_tasks(scenario: Scenario, draws: RandomDraws, horizon: float) -> Iterator[Task]:
    """Yield the tasks that arrive before `horizon`, in seconds, in order of arrival."""
    ticks, no_tick = generate_ticks(scenario, draws), Tick(math.inf, 0, 0)
    candidates, tick = _CandidateStream(scenario, draws), next(ticks, no_tick)
    has_cycle = [task_type.cycle_length > 1 for task_type in scenario.tasks.values()]
    positions: dict[tuple[int, int], Iterator[int]] = {}  # in the cycles of each vehicle and type
    for serial in itertools.count():
        time = min(tick.time, candidates.time)
        if time < horizon + scenario.slot and scenario.arrivals == "slotted":
            _, time, _ = find_period(time, scenario.slot)
        if time >= horizon:
            return
        if tick.time < candidates.time:
            vehicle_index, type_index, row = tick.vehicle_index, tick.type_index, tick.row
            tick = next(ticks, no_tick)
            if row:
                vehicle_index = draws.draw_vehicle(serial) if row.vehicle < 0 else row.vehicle
        else:
            vehicle_index, type_index, row = draws.draw_vehicle(serial), draws.draw_type(serial), None
            is_accepted = candidates.accept_candidate(serial, vehicle_index, type_index, time)
            candidates.advance_time(serial + 1)
            if not is_accepted:
                continue
        position, source = None, (vehicle_index, type_index)
        if has_cycle[type_index]:
            if source not in positions:
                positions[source] = itertools.count(draw_first_position(scenario, draws, *source))
            position = next(positions[source])
        yield create_task(scenario, draws, serial, type_index, vehicle_index, time, position, row or _EMPTY_ROW)


def create_task(
    scenario: Scenario,
    draws: RandomDraws,
    serial: int,
    type_index: int,
    vehicle_index: int,
    time: float,
    position: int | None = None,
    row: Row = _EMPTY_ROW,
) -> Task:
    """Return a task with its size, cycles and deadline.

    Args:
        scenario: It has the task's type.
        draws: Those of the replica.
        serial: The index of the task's draws.
        type_index: The index of its type.
        vehicle_index: The index of its vehicle.
        time: Its arrival time in seconds.
        position: Its position in the type's `cycle` distributions. With None it draws one of their values.
        row: Its row of a trace. The values that are not NaN replace the type's.
    """
    task_type = scenario.tasks[scenario.type_names[type_index]]
    if not math.isnan(row.bits):
        bits = row.bits
    elif isinstance(task_type.size, Cycle) and position is not None:
        bits = _get_cycle_value(task_type.size, position)
    else:
        bits = draws.draw_size(type_index, serial)
    if not math.isnan(row.cycles):
        cycles = row.cycles
    elif task_type.cycles is None:
        cycles = bits * task_type.cycles_per_bit
    elif isinstance(task_type.cycles, Cycle) and position is not None:
        cycles = _get_cycle_value(task_type.cycles, position)
    else:
        cycles = draws.draw_cycles(type_index, serial)
    deadline = task_type.deadline if math.isnan(row.deadline) else row.deadline
    return Task(serial, type_index, vehicle_index, bits, time, cycles, deadline)


def _get_cycle_value(cycle: Cycle, position: int) -> float:
    return min(cycle.values[position % len(cycle.values)], cycle.cap)


class _CandidateStream:
    """The Poisson stream of candidates. Its rate is raised while `demand` events with factors above 1 are in force.

    Attributes:
        time: Of the next candidate, in seconds. Under slotted arrivals, before it is moved to the start of its slot.
    """

    def __init__(self, scenario: Scenario, draws: RandomDraws) -> None:
        self._scenario, self._draws, self._types = scenario, draws, list(scenario.tasks.values())
        self._demand_events = [(event, event.demand) for event in scenario.events if event.demand]
        self._burst_states: dict[tuple[int, int], tuple[bool, float]] = {}  # by vehicle and type: is on, and when
        self._base_rate = (scenario.vehicles.count or 0) * float(scenario.per_type("peak_rate").sum())
        times = {time for event, _ in self._demand_events for time in (event.at, event.end)} - {math.inf}
        self._rate_changes = [(self._round_up_to_slot(time), self._get_peak_factor(time)) for time in sorted(times)]
        self._rate, self.time = self._base_rate, 0.0
        self.advance_time(0)

    def advance_time(self, draw_index: int) -> None:
        """Move `time` on by one gap: a unit exponential draw, which is used up at the rate in force."""
        gap = self._draws.draw_gap(draw_index)
        while self._rate_changes and gap >= (self._rate_changes[0][0] - self.time) * self._rate:
            change_time, peak_factor = self._rate_changes.pop(0)
            gap -= (change_time - self.time) * self._rate
            self.time, self._rate = change_time, self._base_rate * peak_factor
        self.time += gap / self._rate if self._rate else math.inf

    def accept_candidate(self, serial: int, vehicle_index: int, type_index: int, time: float) -> bool:
        """Whether the candidate at `time` becomes a task: its source must be on, and it must pass any thinning."""
        if self._types[type_index].source == "bursty" and not self._draw_burst(serial, vehicle_index, type_index):
            return False
        if not self._demand_events:
            return True
        return self._draws.draw_thinning(serial) < self._get_factor(type_index, time) / self._get_peak_factor(time)

    def _draw_burst(self, serial: int, vehicle_index: int, type_index: int) -> bool:
        """Draw the state of a two-state Markov source at `self.time`, given its state at its last candidate."""
        bursts = self._types[type_index].bursts
        was_on, last_time = self._burst_states.get((vehicle_index, type_index), (False, -math.inf))
        duty_cycle = bursts.on / (bursts.on + bursts.off)
        correlation = math.exp(-(1 / bursts.on + 1 / bursts.off) * (self.time - last_time))
        is_on = self._draws.draw_burst_state(serial) < duty_cycle + (was_on - duty_cycle) * correlation
        self._burst_states[vehicle_index, type_index] = is_on, self.time
        return is_on

    def _get_factor(self, type_index: int, time: float) -> float:
        """Return the multiple of its own rate at which a type arrives at `time`."""
        distance = self._scenario.layout.typical_distances[0]
        return math.prod(
            demand.factor
            for event, demand in self._demand_events
            if event.at <= time < event.end
            and demand.type in (None, self._scenario.type_names[type_index])
            and (demand.site is None or distance <= (demand.radius or DEFAULT_RADIUS))
        )

    def _get_peak_factor(self, time: float) -> float:
        """Return an upper bound on `_get_factor` at `time`, for all types."""
        return math.prod(max(demand.factor, 1) for event, demand in self._demand_events if event.at <= time < event.end)

    def _round_up_to_slot(self, time: float) -> float:
        """Slotted tasks arrive at the start of their slot, so a change of rate in mid-slot applies from the next."""
        _, start, end = find_period(time, self._scenario.slot)
        return end if self._scenario.arrivals == "slotted" and start < time else time
