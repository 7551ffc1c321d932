"""LySAC's state (Eq. 31) and action (Eq. 32)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from vecsim import Decision, Observation, Scenario
from vecsim.bounds.paper import PaperModel, compute_leftover_rates, make_paper_model
from vecsim.control.flat import ObservationReader, Offsets
from vecsim.control.link_rates import has_block_rates
from vecsim.core.arrays import Floats
from vecsim.core.jit import compile_entry_point, kernel
from vecsim.envs.actions import apply_softmax, validate_actions

# The bound is steep, so the gain is small for actions near 0. Actions near -1 and 1 still give shares near 0.
_CPU_GAINS, _LINK_GAINS = (0.5, 1.5), (1.2, 2.3)


class State:
    """For each type: arrivals, backlog, and the leftover rates of the last decision at DSRC and at the server.

    The paper's DSRC is the slowest shared link of constant rate, or if there is none, the slowest shared link.
    All are in units of the type's mean arrivals in a slot, on a log scale beyond 1.
    """

    def __init__(self, scenario: Scenario) -> None:
        links = list(scenario.links.values())
        self._constants = (
            Offsets.from_scenario(scenario),
            make_paper_model(scenario),
            np.maximum(scenario.bit_rates * scenario.slot, 1e-9),
        )
        ranks = [
            (link.has_queue_per_type, has_block_rates(link), rate)
            for link, rate in zip(links, scenario.mean_link_rates[0], strict=True)
        ]
        self._link_index, self._shape = ranks.index(min(ranks)), (len(scenario.tasks), 3 + len(links))
        examples = np.zeros((1, 1)), np.zeros((1, 1, 1)), np.zeros((1, 1, 1), np.float32)
        self._reader = ObservationReader(scenario)
        self._fill_states = compile_entry_point(_fill_states, *self._constants, self._link_index, *examples)

    def __call__(self, observation: Observation) -> Floats:
        values = self._reader.read_batch(observation)
        states = np.empty((len(values), *self._shape), np.float32)
        splits = np.ascontiguousarray(observation.link_split, float).reshape(len(values), self._shape[0], -1)
        self._fill_states(*self._constants, self._link_index, values, splits, states)
        return states.reshape(*observation.values.shape[:-1], -1)


class Logits:
    """A softmax over the types and an idle part, and one over each type's links.

    Logits of zero give each type one and a half times its mean load, and each link a share by its capacity.
    """

    def __init__(self, scenario: Scenario) -> None:
        typical_shares = np.maximum(1.5 * scenario.cpu_needs, 1e-9)
        self.offsets = (
            np.log(np.append(typical_shares, max(1 - typical_shares.sum(), 0.1))),
            np.log(scenario.mean_link_rates),
        )
        self.size = self.offsets[0].size + self.offsets[1].size

    def __call__(self, action: ArrayLike) -> Decision:
        actions = validate_actions(action, self.size)
        rows = actions.reshape(-1, self.size)
        cpu, split = (np.empty((len(rows), *offsets.shape)) for offsets in self.offsets)
        decode_logits(rows, *self.offsets, cpu, split)
        return Decision(cpu[:, :-1], split) if actions.ndim > 1 else Decision(cpu[0, :-1], split[0])


@kernel
def decode_logits(
    actions: Floats, cpu_offsets: Floats, link_offsets: Floats, cpu_and_idle: Floats, splits: Floats
) -> None:
    """Fill `cpu_and_idle[batch, type + 1]` and `splits[batch, type, link]` from `actions[batch, entry]`."""
    types, links = link_offsets.shape
    for batch_index in range(len(actions)):
        apply_softmax(actions[batch_index], cpu_offsets, _CPU_GAINS, 1.0, cpu_and_idle[batch_index])
        for type_index in range(types):
            apply_softmax(
                actions[batch_index, types + 1 + type_index * links :],
                link_offsets[type_index],
                _LINK_GAINS,
                1.0,
                splits[batch_index, type_index],
            )


@kernel
def _fill_states(
    offsets: Offsets,
    paper: PaperModel,
    slot_bits: Floats,
    link_index: int,
    readings: Floats,
    splits: Floats,
    states: Floats,
) -> None:
    for batch_index in range(len(readings)):
        for type_index in range(len(slot_bits)):
            state, share = states[batch_index, type_index], readings[batch_index, offsets.cpu_share + type_index]
            state[0], state[1] = (
                readings[batch_index, offsets.arrived_bits + type_index],
                readings[batch_index, offsets.backlog_bits + type_index],
            )
            state[2] = compute_leftover_rates(paper, 0, share, splits[batch_index], type_index, link_index)[0]
            for link in range(len(state) - 3):
                state[3 + link] = compute_leftover_rates(paper, 0, share, splits[batch_index], type_index, link)[1]
            for index in range(len(state)):
                state[index] = math.asinh(state[index] / slot_bits[type_index])
