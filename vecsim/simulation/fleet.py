"""Tasks that a user's process submits, and awaits."""

import functools
import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import simpy

from vecsim.core.errors import InputError
from vecsim.core.fields import Number
from vecsim.core.jit import compile_entry_point
from vecsim.core.units import SIZE
from vecsim.engine import commands
from vecsim.engine.state import NO_LINK
from vecsim.simulation.arguments import get_name_index, parse_argument
from vecsim.simulation.priority_timeout import ARRIVAL, COMPLETION, PriorityTimeout
lazy from vecsim.simulation.core import SimulationCore

FIRST_SUBMITTED_SERIAL = 2**62  # apart from the fleet's own, whose draws stay the same
_BITS, _SIZE_WITH_UNIT, _VEHICLE_INDEX = Number(), Number(SIZE), Number(minimum=0, maximum=2**32 - 1, integer=True)

type Submission = tuple[int, int, float, int]  # the vehicle, type, bits and link


class Outcome(NamedTuple):
    """How a submitted task ended. Times are in seconds; `delay` is infinite if the task was dropped."""

    type: str
    link: str
    bits: float
    born: float
    ended: float
    delay: float
    dropped: bool


class Fleet:
    """All the vehicles.

    While a submitted task is unfinished, each step of the SimPy clock first runs the engine up to the next SimPy event.
    If such a task finishes before that, the engine stops there, and its completion becomes the next event.
    """

    def __init__(self, core: SimulationCore) -> None:
        self._core = core
        self.next_serial = FIRST_SUBMITTED_SERIAL
        self.awaited: dict[int, simpy.Event] = {}  # by serial
        self.scheduled: deque[Submission] = deque()  # submitted in this instant, and not yet created

    def submit(
        self, task_type: str, *, size: float | str | None = None, link: str | None = None, vehicle: int = 0
    ) -> simpy.Event:
        """Create one task now, after any per-slot decision at this instant.

        Args:
            task_type: The name of its type.
            size: In bits, or text with a unit. By default it is drawn.
            link: The link that it takes whenever that reaches the vehicle. By default it is routed as any other task.
            vehicle: The index of a vehicle that is present.

        Returns:
            An event that fires with the task's Outcome when it finishes.

        Raises:
            InputError: If an argument is invalid.
        """
        scenario = self._core.scenario
        type_index = get_name_index(task_type, scenario.type_names, "task type")
        link_index = NO_LINK if link is None else get_name_index(link, scenario.link_names, "link")
        bits = (
            0.0 if size is None else parse_argument("size", size, _SIZE_WITH_UNIT if isinstance(size, str) else _BITS)
        )
        arguments = int(parse_argument("vehicle", vehicle, _VEHICLE_INDEX)), type_index, bits, link_index
        return self.schedule_task(arguments)

    def schedule_task(self, arguments: Submission) -> simpy.Event:
        """Have a task created later in this instant. Returns the event of its Outcome."""
        env = self._core.env
        result, arrival = env.event(), PriorityTimeout(env, ARRIVAL).schedule_at(env.now)
        self.scheduled.append(arguments)
        arrival.callbacks.append(lambda _: self._create_task(result, *self.scheduled.popleft()))
        return result

    def deliver_outcomes(self) -> None:
        """Fire the events of the submitted tasks that have finished, in the order of their finish times."""
        scenario, replicas, finished = self._core.scenario, self._core.engine.replicas, []
        while replicas.state["finished_awaited"][0]:
            finished.append(self._pop_finished_task(replicas.state, replicas.tasks))
        for finish_time, serial, type_index, link_index, bits, arrival_time, is_dropped in sorted(finished):
            if result := self.awaited.pop(serial, None):  # a restored snapshot has tasks that nothing awaits
                name = scenario.type_names[type_index]
                delay = math.inf if is_dropped else finish_time - arrival_time + scenario.tasks[name].return_delay
                link = scenario.flow_names[link_index]
                result.succeed(Outcome(name, link, bits, arrival_time, finish_time, delay, is_dropped))

    def _create_task(self, result: simpy.Event, vehicle_index: int, type_index: int, bits: float, link: int) -> None:
        core, engine = self._core, self._core.engine
        core.catch_up()
        if core.has_finished:
            return
        if topology := engine.topology:
            is_present = topology.vehicles["is_present"][0]
            if vehicle_index >= len(is_present) or not is_present[vehicle_index]:
                raise InputError(f"vehicle {vehicle_index} is not on the road at {core.env.now:g} s.")
        engine.reserve_task()
        arrays = engine.model, engine.replicas, engine.topology, engine.offloading
        self._submit_task(*arrays, self.next_serial, vehicle_index, type_index, bits, link)
        self.awaited[self.next_serial] = result
        self.next_serial += 1
        core.disturbed = True
        core.env.step = self._step_clock  # type: ignore[method-assign]

    def _step_clock(self) -> None:
        """Replaces `env.step` once a task has been submitted."""
        core, env = self._core, self._core.env
        if self.awaited and (until := min(env.peek(), core.scenario.duration)) > env.now and not core.has_finished:
            finish_time = core.engine.advance_to_awaited(until)
            if finish_time is not None:
                completion = PriorityTimeout(env, COMPLETION).schedule_at(max(finish_time, env.now))
                completion.callbacks.append(lambda _: self.deliver_outcomes())
        simpy.Environment.step(env)

    @functools.cached_property
    def _submit_task(self) -> Callable[..., None]:
        engine = self._core.engine
        arrays = engine.model, engine.replicas, engine.topology, engine.offloading
        return compile_entry_point(commands.submit_task, *arrays, 0, 0, 0, 0.0, 0)

    @functools.cached_property
    def _pop_finished_task(self) -> Callable[..., tuple[Any, ...]]:
        replicas = self._core.engine.replicas
        return compile_entry_point(commands.pop_finished_task, replicas.state, replicas.tasks)
