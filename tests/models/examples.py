"""Plug-in models with known statistics."""

from typing import ClassVar

import numpy as np

from vecsim import models
from vecsim.models import draw_exponential, draw_uniform, register_model


@register_model("on_off")
class OnOff(models.ArrivalModel):
    """The interrupted Poisson process, as the built-in `bursty`."""

    state_size: ClassVar[int] = 1  # the remaining time of the burst
    on: models.Period = "100 ms"
    off: models.Period = "400 ms"

    def draw_interarrival(self, rate, state, stream):
        remaining = draw_exponential(stream, self.on / (self.on + self.off) / rate)
        elapsed = remaining
        while remaining > state[0]:
            remaining -= state[0]
            elapsed += draw_exponential(stream, self.off)
            state[0] = draw_exponential(stream, self.on)
        state[0] -= remaining
        return elapsed


@register_model("erlang")
class Erlang(models.ArrivalModel):
    """A renewal process, whose index of dispersion is 1 / `stages`."""

    stages: models.Count = 1
    scale: models.Positive = 1.0

    def draw_interarrival(self, rate, state, stream):
        total = 0.0
        for _ in range(self.stages):
            total += draw_exponential(stream, self.scale / rate / self.stages)
        return total


@register_model("jittered")
class Jittered(models.ArrivalModel):
    """One task in each period, in the first tenth of it."""

    state_size: ClassVar[int] = 1  # the previous offset

    def draw_first_arrival(self, rate, state, stream):
        return draw_uniform(stream) / rate

    def draw_interarrival(self, rate, state, stream):
        previous, state[0] = state[0], draw_uniform(stream) / 10
        return (1 + state[0] - previous) / rate


@register_model("table")
class Table(models.ChannelModel):
    distances: list[models.Distance]
    losses: list[models.Real]

    def compute_path_loss(self, distance, frequency):
        return np.interp(distance, self.distances, self.losses)


@register_model("outage")
class Outage(models.LinkModel):
    """It loses each block with a `probability`, and is down for the first `downtime` of each `period`."""

    rate: models.BitRate = "10 Mbit/s"
    probability: models.Probability = 0.0
    period: models.Period = "10 s"
    downtime: models.Time = 0.0

    def compute_rate(self, sinr, time, stream):
        return self.rate * (draw_uniform(stream) >= self.probability) * (time % self.period >= self.downtime)


@register_model("capacity")
class Capacity(models.LinkModel):
    """The Shannon capacity, as the built-in `shannon`."""

    def compute_rate(self, sinr, time, stream):
        return self.bandwidth * np.log2(1 + sinr)


@register_model("shortest")
class Shortest(models.QueueDiscipline):
    weight: models.Real = 1.0
    exponent: models.Real = 1.0

    def compute_priority(self, task):
        return self.weight * task.bits**self.exponent


@register_model("latest")
class Latest(models.QueueDiscipline):
    def compute_priority(self, task):
        return -task.arrival_time


@register_model("bits")
class Bits(models.MetricModel):
    def measure_task(self, task):
        return task.bits
