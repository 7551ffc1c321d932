"""The vehicles. Each sends its tasks over the links that are available to it."""

import itertools
import math
from collections import deque
from collections.abc import Generator

import numpy as np
import simpy

from vecsim.simulation.fleet import FIRST_SUBMITTED_SERIAL
from vecsim.simulation.reference.arrivals import create_task, generate_tasks
from vecsim.simulation.reference.duplication import create_copies, list_duplicate_links, resolve_loss
from vecsim.simulation.reference.environment import Order, Process
from vecsim.simulation.reference.links import Link
from vecsim.simulation.reference.task import Stage, Task, is_late
lazy from vecsim.simulation.reference.site import Site


class Vehicle:
    """The stationary vehicle number `index` at `site`."""

    def __init__(self, site: Site, index: int) -> None:
        self._site, self._env, self.index = site, site.env, index
        self._available_links = self._find_available_links()
        self._outbox: list[Task] = []
        self._uncovered_tasks: list[Task] = []  # they wait for any link to become available
        self._has_tasks = self._env.event()
        self.process = self._env.process(self.run())

    def run(self) -> Process:
        """Wait for tasks, choose a link for each, and start its access to that link."""
        while True:
            yield self._has_tasks
            tasks, self._outbox, self._has_tasks = self._outbox, [], self._env.event()
            for task in tasks:
                self._route_task(task)

    def send_task(self, task: Task) -> None:
        """Give the vehicle a task to send now: a new one, or one that must start again."""
        task.stage, task.queue_time = Stage.COVERAGE, self._env.now
        self._outbox.append(task)
        if not self._has_tasks.triggered:
            self._has_tasks.succeed()

    def choose_link(self, task: Task) -> Link | None:
        """Return the link that `task` would take now if it were not duplicated, or None if none is available."""
        return self._select_link(task) if self._available_links else None

    def remove_task(self, task: Task) -> None:
        """Remove a task for which no link has been chosen."""
        (self._outbox if task in self._outbox else self._uncovered_tasks).remove(task)
        task.uncovered_seconds += self._env.now - task.queue_time
        task.queue_time = self._env.now

    def update_links(self) -> None:
        """Start the tasks on lost links again. Send those that wait for coverage, or drop them if they are late."""
        now, previous_links = self._env.now, self._available_links
        self._available_links = self._find_available_links()
        for link in previous_links:
            if link not in self._available_links:
                for task in filter(None, map(resolve_loss, link.withdraw_tasks(self.index))):
                    task.aborted_upload_seconds += now - task.queue_time
                    self.send_task(task)
        tasks, self._uncovered_tasks = self._uncovered_tasks, []
        for task in tasks:
            task.uncovered_seconds += now - task.queue_time
            task.queue_time = now
            if is_late(task, now, self._site.scenario):
                self._site.drop_task(task)
            else:
                self.send_task(task)

    def _wait_for_access(self, task: Task, link: Link) -> Process:
        yield self._env.wait_until(task.queue_time, Order.ACCESS)
        if task not in link.tasks_in_access:  # it has expired, or is cancelled
            return
        if link in self._available_links:
            link.receive_task(task)
        else:
            link.release_task(task)
            if rerouted := resolve_loss(task):
                self._route_task(rerouted)

    def _route_task(self, task: Task) -> None:
        """Send `task` over one link, or a copy of it over each of several."""
        now = self._env.now
        if not self._available_links:
            task.stage, task.queue_time = Stage.COVERAGE, now
            self._uncovered_tasks.append(task)
            return
        self._site.fleet.routed_bits[task.type_index] += task.bits
        links = list_duplicate_links(self._site, task, self._available_links)
        if len(links) > 1:
            for copy, link in zip(create_copies(task, links), links, strict=True):
                self._start_access(copy, link, is_copy=True)
        else:
            link = links[0] if links else self._select_link(task)
            self._start_access(task, link, is_copy=False)

    def _start_access(self, task: Task, link: Link, *, is_copy: bool) -> None:
        """Give `task` to `link` after an access delay, in which it blocks no other task."""
        access_delay = self._site.draws.draw_access_delay(link.index, task.serial, task.access_count, is_copy=is_copy)
        task.access_count = (task.access_count + 1) % 256
        link.assign_task(task)
        task.stage, task.queue_time = Stage.ACCESS, self._env.now + access_delay
        if task.queue_time > self._env.now:
            self._env.process(self._wait_for_access(task, link))
        else:
            link.receive_task(task)

    def _select_link(self, task: Task) -> Link:
        """Follow the split among the available links, or take the first if it gives them nothing.

        A task that asks for an available link gets it. With no per-slot controller, a task takes the fastest.
        """
        for link in self._available_links:
            if link.index == task.requested_link_index:
                return link
        if not self._site.follows_link_split:
            return max(self._available_links, key=lambda link: link.compute_unfaded_rate(task))
        split = self._site.link_split.value[task.type_index].tolist()
        cumulative_weights = list(itertools.accumulate(split[link.index] for link in self._available_links))
        threshold = self._site.draws.draw_route(task.serial) * cumulative_weights[-1]
        for link, weight in zip(self._available_links, cumulative_weights, strict=True):
            if threshold < weight:
                return link
        return self._available_links[0]

    def _find_available_links(self) -> list[Link]:
        return [link for link in self._site.links if link.is_available(self.index)]


class Fleet:
    """All vehicles of `site`, and the process that gives each its new tasks until `horizon`, in seconds.

    Attributes:
        routed_bits: By type, the bits for which a link has been chosen. A task that starts again counts again.
    """

    def __init__(self, site: Site, horizon: float) -> None:
        self._site, self._env = site, site.env
        self.vehicles = [Vehicle(site, index) for index in range(site.scenario.vehicles.count or 0)]
        self.routed_bits = np.zeros(len(site.scenario.tasks))
        self._arrivals = generate_tasks(site.scenario, site.draws, horizon)
        self._upcoming_tasks: deque[Task] = deque()  # taken from `_arrivals`, and not yet arrived
        self._submitted_serials = itertools.count(FIRST_SUBMITTED_SERIAL)
        self._end_events: dict[Task, simpy.Event] = {}  # of the submitted tasks in flight
        site.tasks.listeners.append(self._signal_end)
        self.process = self._env.process(self.run())

    def run(self) -> Process:
        """Give each task to its vehicle at its arrival time."""
        while self._read_arrivals(-math.inf):
            yield self._env.wait_until(self._upcoming_tasks[0].arrival_time, Order.ARRIVAL)
            self._start_task(self._upcoming_tasks.popleft())

    def submit(self, task_type: str, *, link: str | None = None, vehicle: int = 0) -> simpy.Event:
        """Add one task now, after any decision at this instant. Returns an event that gives the Task when it ends.

        Args:
            task_type: The name of its type.
            link: The name of its link. By default it follows the split.
            vehicle: The index of its vehicle.
        """
        scenario, serial = self._site.scenario, next(self._submitted_serials)
        type_index = scenario.type_names.index(task_type)
        task = create_task(scenario, self._site.draws, serial, type_index, vehicle, self._env.now)
        task.requested_link_index = None if link is None else scenario.link_names.index(link)
        return self._env.process(self._run_submitted_task(task))

    def list_imminent_tasks(self) -> list[Task]:
        """Return the tasks that are about to arrive at this instant, as slotted ones are after a decision."""
        self._read_arrivals(self._env.now)
        return [task for task in self._upcoming_tasks if task.arrival_time <= self._env.now]

    def _start_task(self, task: Task) -> None:
        if self._site.dispatcher:
            self._site.dispatcher.dispatch_task(task)
        else:
            self._site.track_task(task)
            self.vehicles[task.vehicle_index].send_task(task)

    def _run_submitted_task(self, task: Task) -> Generator[simpy.Event, object, Task]:
        yield self._env.wait_until(task.arrival_time, Order.SUBMISSION)
        self._end_events[task] = ended = self._env.event()
        if task.arrival_time <= self._site.scenario.duration:  # further processes do not act in the follow-up period
            self._start_task(task)
        yield ended
        yield self._env.wait_until(task.end_time, Order.SERVER)  # the server releases it up to `tolerance` early
        return task

    def _signal_end(self, task: Task) -> None:
        if task in self._end_events and self._env.now <= self._site.scenario.duration:
            self._end_events.pop(task).succeed()

    def _read_arrivals(self, time: float) -> bool:
        """Extend `_upcoming_tasks` to the first task after `time`. Returns whether it holds any task."""
        while not self._upcoming_tasks or self._upcoming_tasks[-1].arrival_time <= time:
            if (task := next(self._arrivals, None)) is None:
                break
            self._upcoming_tasks.append(task)
        return bool(self._upcoming_tasks)
