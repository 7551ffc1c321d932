"""The paper's problem P2 as a reward (Eq. 30 and 33), without units. docs/departures.md gives the scaling."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from vecsim import Scenario
from vecsim.bounds.paper import PaperModel, make_paper_model
from vecsim.control.flat import Offsets
from vecsim.core.arrays import Floats
from vecsim.core.fields import Choice, NonNegative, Section
from vecsim.core.jit import inlined, kernel
from vecsim.scenario.loads import compute_cost_scale
from vecsim_agents.lysac.delay_bound import MgfBound, build_mgf_bound, compute_worst_bound

EVERY_TYPE, NO_TYPE = -1, -2
_V_PER_UNIT = 25.0


class ObjectiveOptions(Section):
    V: NonNegative = 25.0
    """The weight of the drift. A larger V gives shorter queues."""
    bound: Annotated[str, Choice("paper", "mgf")] = "paper"
    penalty: Annotated[str, Choice("hinge", "printed")] = "hinge"
    penalty_weight: NonNegative = 20.0
    """The paper's P_e, for a bound that is twice the deadline."""


class Terms(NamedTuple):
    offsets: Offsets
    paper: PaperModel
    slot_bits: Floats  # [type]: the mean arrivals in a slot, which is the unit of queues
    deadlines: Floats
    epsilons: Floats
    energy_cost: float  # at a total share of 1
    bit_costs: Floats  # [link]
    drift_weight: float
    penalty_weight: float
    printed: bool


class Objective:
    """The reward of Eq. 33 for a one-site `scenario`. Raises InputError if `options.bound` does not cover a link."""

    def __init__(self, scenario: Scenario, options: ObjectiveOptions) -> None:
        unit = compute_cost_scale(scenario)
        self.terms = Terms(
            Offsets.from_scenario(scenario),
            make_paper_model(scenario),
            np.maximum(scenario.bit_rates * scenario.slot, 1e-9),
            scenario.per_type("deadline"),
            scenario.per_type("epsilon"),
            scenario.cost.energy * scenario.server.full_power / unit,
            scenario.link_prices / scenario.slot / unit,
            options.V / _V_PER_UNIT / len(scenario.tasks),
            options.penalty_weight,
            options.penalty == "printed",
        )
        self.mgf = build_mgf_bound(scenario) if options.bound == "mgf" else None

    def evaluate_slots(self, readings: Floats, cpu_shares: Floats, splits: Floats) -> tuple[Floats, Floats]:
        """Evaluate a decision for each slot.

        Args:
            readings: Flat observations, by [slot, value].
            cpu_shares: By [slot, type].
            splits: By [slot, type, link].

        Returns:
            The rewards by [slot], and the delay bounds in seconds by [slot, type].
        """
        rewards, bounds = np.empty(len(readings)), np.empty(cpu_shares.shape)
        readings, cpu_shares, splits = map(np.ascontiguousarray, (readings, cpu_shares, splits))
        _fill_rewards(self.terms, self.mgf, readings, cpu_shares, splits, rewards, bounds)
        return rewards, bounds


@kernel
def _fill_rewards(
    terms: Terms, mgf: MgfBound | None, readings: Floats, cpu: Floats, splits: Floats, rewards: Floats, bounds: Floats
) -> None:
    for slot in range(len(readings)):
        rewards[slot] = compute_reward(terms, mgf, readings[slot], cpu[slot], splits[slot], bounds[slot], EVERY_TYPE)
        for type_index in range(cpu.shape[1]):
            bounds[slot, type_index] += _compute_clearing_time(terms, readings[slot], cpu[slot, type_index], type_index)


@kernel
def compute_reward(
    terms: Terms,
    mgf: MgfBound | None,
    readings: Floats,
    cpu_share: Floats,
    split: Floats,
    bounds: Floats,
    stale_type: int,
) -> float:
    """Return one slot's reward for the flat observation `readings` and a decision.

    `bounds` caches each type's delay bound with no backlog, in seconds. Computing these dominates the run time, so only
    that of `stale_type` is updated: a type index, EVERY_TYPE or NO_TYPE.
    """
    drift = total_share = hinges = 0.0
    worst = -math.inf
    for type_index in range(len(cpu_share)):
        backlog, arrivals = (
            max(readings[terms.offsets.backlog_bits + type_index], 0.0),
            readings[terms.offsets.arrived_bits + type_index],
        )
        drift += (
            backlog
            * (arrivals - cpu_share[type_index] * terms.paper.cpu_bits[type_index])
            / terms.slot_bits[type_index] ** 2
        )
        total_share += cpu_share[type_index]
        if stale_type in (type_index, EVERY_TYPE):
            bounds[type_index] = compute_worst_bound(
                terms.paper, mgf, cpu_share[type_index], split, type_index, terms.epsilons[type_index]
            )
        excess = _compute_excess(
            terms,
            bounds[type_index] + _compute_clearing_time(terms, readings, cpu_share[type_index], type_index),
            cpu_share[type_index],
            split,
            type_index,
        )
        hinges, worst = hinges + max(excess, 0.0), max(worst, excess)
    cost = terms.energy_cost * total_share**3 + _compute_data_cost(terms, readings, split)
    return -terms.drift_weight * drift - cost - terms.penalty_weight * (worst if terms.printed else hinges)


@inlined
def _compute_data_cost(terms: Terms, readings: Floats, split: Floats) -> float:
    cost = 0.0
    for link in range(split.shape[1]):
        bits = 0.0
        for type_index in range(len(split)):
            bits += split[type_index, link] * readings[terms.offsets.arrived_bits + type_index]
        cost += terms.bit_costs[link] * bits
    return cost


@inlined
def _compute_clearing_time(terms: Terms, readings: Floats, share: float, type_index: int) -> float:
    """The time to clear the present backlog, which is added to the bound."""
    backlog = max(readings[terms.offsets.backlog_bits + type_index], 0.0)
    return backlog * terms.paper.slot / (share * terms.paper.cpu_bits[type_index]) if share > 0 else 0.0


@inlined
def _compute_excess(terms: Terms, bound: float, cpu_share: float, split: Floats, type_index: int) -> float:
    """(bound - deadline) / deadline. Past 1 it bends towards 2, and an overload adds up to 1. It stays finite."""
    excess = bound / terms.deadlines[type_index] - 1
    if excess < math.inf:
        return excess if excess <= 1 else 2 - 1 / excess
    minimum_headroom = cpu_share * terms.paper.cpu_bits[type_index] / terms.slot_bits[type_index]
    for link in range(split.shape[1]):
        offered = 0.0
        for other_index in range(len(split)):
            offered += (
                split[other_index, link]
                * terms.slot_bits[other_index]
                * (other_index == type_index or terms.paper.shared[link] > 0)
            )
        if split[type_index, link] > 0:
            minimum_headroom = min(minimum_headroom, terms.paper.capacity[type_index, link] / offered)
    return 3 - min(minimum_headroom, 1.0)
