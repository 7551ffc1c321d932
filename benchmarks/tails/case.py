"""A scenario with a known miss probability, and the helpers that define one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from vecsim.control import Setup, create_setup

type Tail = Callable[[float], float]  # P(dropped or delay > d), for d in seconds


class CauseChange(NamedTuple):
    """The dominant cause of exceeding a short delay, and the other one that is dominant at the deadline.

    Attributes:
        shallow: The cause at a probability of about 1e-2.
        deep: The cause at the deadline.
        shallow_tail: For an exact case, the tail without the deep cause.
        removal: For a simulated case, the scenario changes that remove the deep cause.
        shallow_delay: For a simulated case, the delay in seconds at that probability.
    """

    shallow: str
    deep: str
    shallow_tail: Tail | None = None
    removal: dict[str, Any] | None = None
    shallow_delay: float | None = None


@dataclass(frozen=True)
class Case:
    """A task type's miss probability at the deadline that its scenario gives it.

    Attributes:
        scenario: The scenario's keys.
        type_name: The task type to estimate.
        truth: The miss probability.
        standard_error: Of `truth`. It is 0 for an exact value.
        controller: A class that replaces the scenario's controller, or None.
        tail: For an exact case, the miss probability as a function of the deadline.
        cause_change: Set if the dominant cause depends on the delay.
    """

    scenario: dict[str, Any]
    type_name: str
    truth: float
    standard_error: float = 0.0
    controller: type | None = None
    tail: Tail | None = None
    cause_change: CauseChange | None = None

    def create_setup(self, seed: int = 1, changes: dict[str, Any] | None = None) -> Setup:
        """Return the setup of the scenario under `seed`, with `changes` by dotted key."""
        return create_setup(self.scenario, self.controller, {"seed": seed} | (changes or {}))


def make_scenario(vehicles, tasks, links, server, controller=None, **keys):
    """Return a scenario's keys. `vehicles` may be a count. By default the types have equal shares of the whole CPU."""
    return {
        "duration": "60 s",
        "warmup": "1 s",
        "vehicles": vehicles if isinstance(vehicles, dict) else {"count": vehicles},
        "tasks": tasks,
        "links": links,
        "server": server,
        "controller": controller or {"name": "fixed", "cpu": dict.fromkeys(tasks, 1 / len(tasks))},
    } | keys


def replace_target(scenario, type_name, deadline_ms, probability):
    """Return `scenario` with this deadline for the type, and the power of ten nearest to `probability` as epsilon."""
    target = {"deadline": f"{deadline_ms:g} ms", "epsilon": float(f"1e{min(round(math.log10(probability)), -1)}")}
    return scenario | {"tasks": scenario["tasks"] | {type_name: scenario["tasks"][type_name] | target}}


def make_server(cores, gigahertz, **keys):
    return {"cores": cores, "core_frequency": f"{gigahertz} GHz"} | keys


def make_exponential(mean, **keys):
    return {"distribution": "exponential", "mean": mean} | keys


def make_lognormal(mean, sigma, **keys):
    return {"distribution": "lognormal", "mean": mean, "sigma": sigma} | keys


def make_pareto(minimum, shape, **keys):
    return {"distribution": "pareto", "minimum": minimum, "shape": shape} | keys


def make_uniform(minimum, maximum):
    return {"distribution": "uniform", "minimum": minimum, "maximum": maximum}
