"""SimPy events at an exact time, in a fixed order within an instant."""

from collections.abc import Generator

import simpy
from simpy.events import EventPriority

# Users' own events have SimPy's normal priority, 1.
COMPLETION, DECISION, ARRIVAL, SAMPLE, END = map(EventPriority, (0, 2, 3, 4, 5))

type Process = Generator[simpy.Event]


class PriorityTimeout(simpy.Event):
    """A timeout with a priority. It is reusable, as a new event in each slot would cost as much as the slot."""

    def __init__(self, env: simpy.Environment, priority: EventPriority) -> None:
        super().__init__(env)
        self._priority, self._ok, self._value = priority, True, None

    def schedule_at(self, time: float) -> PriorityTimeout:
        """Schedule the event for `time`, in seconds, and return it."""
        self.callbacks = []
        self.env.schedule(self, self._priority, time - self.env.now)
        return self
