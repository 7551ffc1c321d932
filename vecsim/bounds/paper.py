"""The delay bound of Wu et al., Eq. 17. It is not rigorous: docs/paper-bound.md shows where it fails."""

import math
from typing import NamedTuple

import numpy as np

from vecsim.bounds.exponents import make_exponent_grid
from vecsim.core.arrays import Floats
from vecsim.core.jit import inlined, kernel
from vecsim.models.links.shannon import ShannonLink
from vecsim.scenario import Scenario

_THETA_RATIO = 1.02


class PaperModel(NamedTuple):
    """A scenario in the paper's terms: bits, and bits per slot."""

    thetas: Floats
    rho: Floats  # [type, theta]
    sigma: Floats  # [type]
    capacity: Floats  # [type, link]
    latency_bits: Floats  # [type, link]: the service lost during Eq. 7's mean access delay
    shared: Floats  # [link]: 1 if the types share one queue
    cpu_bits: Floats  # [type], at a share of 1
    slot: float
    return_delay: Floats  # [type]


def make_paper_model(scenario: Scenario) -> PaperModel:
    """Convert a scenario to the paper's terms. A `shannon` link has its capacity at the mean gain."""
    envelope, slot, links = scenario.paper_bound, scenario.slot, scenario.links.values()
    thetas = np.array([envelope.theta]) if envelope and envelope.theta else make_exponent_grid(scenario, _THETA_RATIO)
    if envelope and envelope.rho:
        rho = np.outer(_expand_by_type(envelope.rho, scenario) * slot, np.ones_like(thetas))
    else:
        excess = [task.size.mgf_excess(thetas) if task.rate else 0 * thetas for task in scenario.tasks.values()]
        with np.errstate(over="ignore", invalid="ignore"):
            rho = np.fmin(scenario.task_rates[:, None] * slot * np.array(excess) / thetas, 1e200)
    capacities = np.array(
        [
            [link.capacity(1.0) if isinstance(link, ShannonLink) else link.get_mean_rate(type_name) for link in links]
            for type_name in scenario.tasks
        ]
    )
    return PaperModel(
        thetas,
        rho,
        _expand_by_type((envelope and envelope.sigma) or 0.0, scenario),
        capacities * slot,
        capacities * [link.access_delay.average for link in links],
        np.array([float(not link.has_queue_per_type) for link in links]),
        scenario.server.total_frequency * slot / scenario.per_type("cycles_per_bit"),
        slot,
        scenario.per_type("return_delay"),
    )


def _expand_by_type(value: float | dict[str, float], scenario: Scenario) -> Floats:
    return np.array([value[name] if isinstance(value, dict) else value for name in scenario.tasks])


def paper_delay_bound(theta: float, epsilon: float, rho: float, burst: float, xi_comm: float, xi_comp: float) -> float:
    """Evaluate Eq. 17 of Wu et al. Returns slots, or infinity if a stage is unstable.

    Args:
        theta: The exponent, per bit.
        epsilon: The probability with which the delay may exceed the bound.
        rho: The flow's own envelope rate, in bits per slot.
        burst: The paper's Delta, in bits.
        xi_comm: The link's leftover rate, in bits per slot.
        xi_comp: The server's leftover rate, in bits per slot.
    """
    return _evaluate_equation_17(*map(float, (theta, epsilon, rho, burst, xi_comm, xi_comp)))


@kernel
def _evaluate_equation_17(
    theta: float, epsilon: float, rho: float, burst: float, xi_comm: float, xi_comp: float
) -> float:
    slow, fast = min(xi_comm, xi_comp), max(xi_comm, xi_comp)
    if not slow > rho:
        return np.inf
    headroom = -math.expm1(-theta * (slow - rho))
    exponent = theta * burst - math.log(epsilon * headroom)
    if fast - slow > 1e-9 * slow:
        return (exponent - math.log(-math.expm1(-theta * (fast - slow)))) / (theta * slow)
    slots = 0.0
    for _ in range(60):  # Eq. 17 is singular here; this solves the limit of Eq. 16
        slots = (exponent + math.log(slots + 1 / headroom)) / (theta * slow)
    return slots


@kernel
def compute_paper_bound(
    model: PaperModel, cpu_share: float, split: Floats, type_index: int, link_index: int, epsilon: float
) -> float:
    """Return one flow's bound in seconds, at the best theta. `cpu_share` is its type's, and `split` is [type, link]."""
    best = np.inf
    for index in range(_count_stable_thetas(model, cpu_share, split, type_index, link_index)):
        best = min(best, _compute_bound_slots(model, index, cpu_share, split, type_index, link_index, epsilon))
    return best * model.slot + model.return_delay[type_index]


@kernel
def compute_paper_curve(
    model: PaperModel, cpu_share: float, split: Floats, type_index: int, link_index: int, tails: Floats, delays: Floats
) -> None:
    """Fill `delays` with one flow's bound in seconds, at each of the probabilities in `tails`."""
    for point in range(len(tails)):
        delays[point] = approximate_paper_bound(model, cpu_share, split, type_index, link_index, tails[point])


@inlined
def approximate_paper_bound(
    model: PaperModel, cpu_share: float, split: Floats, type_index: int, link_index: int, epsilon: float
) -> float:
    """Approximate `paper_bound` from above, by a pattern search down from the largest stable theta."""
    last_index = _count_stable_thetas(model, cpu_share, split, type_index, link_index) - 1
    if last_index < 0:
        return np.inf
    best_index, stride = max(last_index - 16, 0), 16
    best = _compute_bound_slots(model, best_index, cpu_share, split, type_index, link_index, epsilon)
    while stride > 2:
        for index in best_index - stride, best_index + stride // 2:
            if 0 <= index <= last_index:
                slots = _compute_bound_slots(model, index, cpu_share, split, type_index, link_index, epsilon)
                if slots < best:
                    best, best_index = slots, index
                    break
        else:
            stride //= 2
    return best * model.slot + model.return_delay[type_index]


@inlined
def _count_stable_thetas(model: PaperModel, cpu_share: float, split: Floats, type_index: int, link_index: int) -> int:
    """Count the thetas that leave both stages a spare rate. Envelopes grow with theta, so these come first."""
    low, high = 0, len(model.thetas)
    while low < high:
        middle = (low + high) // 2
        if (
            min(compute_leftover_rates(model, middle, cpu_share, split, type_index, link_index))
            > split[type_index, link_index] * model.rho[type_index, middle]
        ):
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def compute_leftover_rates(
    model: PaperModel, index: int, cpu_share: float, split: Floats, type_index: int, link_index: int
) -> tuple[float, float]:
    """The paper's xi at the link (Eq. 46-47) and at the server (Eq. 49), in bits per slot."""
    xi_comm = model.capacity[type_index, link_index]
    if model.shared[link_index]:
        for other_index in range(len(split)):
            xi_comm -= split[other_index, link_index] * model.rho[other_index, index] * (other_index != type_index)
    return xi_comm, cpu_share * model.cpu_bits[type_index] - (1 - split[type_index, link_index]) * model.rho[
        type_index, index
    ]


@inlined
def _compute_bound_slots(
    model: PaperModel, index: int, cpu_share: float, split: Floats, type_index: int, link_index: int, epsilon: float
) -> float:
    xi_comm, xi_comp = compute_leftover_rates(model, index, cpu_share, split, type_index, link_index)
    burst = model.sigma[type_index] * (2 - split[type_index, link_index]) + model.latency_bits[type_index, link_index]
    if model.shared[link_index]:
        for other_index in range(len(split)):
            burst += split[other_index, link_index] * model.sigma[other_index] * (other_index != type_index)
    return _evaluate_equation_17(
        model.thetas[index],
        epsilon,
        split[type_index, link_index] * model.rho[type_index, index],
        burst,
        xi_comm,
        xi_comp,
    )
