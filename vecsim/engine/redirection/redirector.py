"""One tape, attached to an engine with one replica."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtrc

from vecsim.core.arrays import Floats, Records
from vecsim.core.jit import compile_entry_point, compile_stage
from vecsim.core.jit.array_table import build_array_table
from vecsim.core.jit.intrinsics import get_first_row
from vecsim.engine import state
from vecsim.engine.builder import count_vehicles, fill_fields
from vecsim.engine.cellular.fading import FADING, fill_nakagami_table
from vecsim.engine.core import Engine
from vecsim.engine.redirection import tape
from vecsim.engine.redirection.chains import advance_source_chain, switch_scripted_blockage
from vecsim.engine.redirection.channels import Channel, build_channel_table, redraws_crowding
from vecsim.engine.redirection.crowding import redraw_crowding
from vecsim.engine.redirection.environment import redirect_cellular_links, redraw_fields
from vecsim.engine.redirection.labels import OWN_SITE, TAPE
from vecsim.engine.redirection.tape import COUNTED, INSERTED, LAYOUT, ON_GRID, RANKED_VEHICLE
from vecsim.engine.redirection.window import OUTCOME, finish_window, insert_tagged_task, start_window
from vecsim.scenario import Scenario


class Proposal(NamedTuple):
    """A mixture of components, as `tape` describes them. Each array sums to 1 over its last axis."""

    weights: Floats  # [component]
    bins: Floats  # [component, zone, channel, bin]
    extents: Floats  # [component, zone, lag bin]


def select_tagging(scenario: Scenario, task_type: Any) -> int:
    """Return how a task is tagged, given its row of `Model.types`."""
    if task_type["source"] <= state.ON_OFF:
        return INSERTED
    is_identifiable = (task_type["largest_jitter"] - task_type["smallest_jitter"]) * task_type["rate"] < 1
    is_identifiable |= (
        scenario.environment_seed is None and scenario.arrivals != "slotted"
    )  # its time then identifies it
    is_periodic = task_type["source"] in (state.PERIODIC, state.JITTERED)
    return ON_GRID if is_periodic and is_identifiable and not scenario.vehicles.trace else COUNTED


class Redirector:
    """Redirects the draws of `engine`, in windows around a task of the type `tagged_type`.

    Attributes:
        record: The tape.
        log: The entries of the windows since `record["log_length"]` was last 0.
        tagging: INSERTED, ON_GRID or COUNTED.
    """

    def __init__(self, engine: Engine, tagged_type: int, channels: list[Channel], log_size: int) -> None:
        self._engine, scenario, types = engine, engine.scenario, engine.model.types
        self._records = np.zeros(1, TAPE)
        self.record, self._address = self._records[0], np.uint64(self._records.ctypes.data)
        self.tagging, self.log = select_tagging(scenario, types[tagged_type]), np.empty(log_size, np.uint32)
        queues, link_count, vehicle_count = (
            engine.replicas.link_queues[0],
            len(scenario.links),
            count_vehicles(scenario),
        )
        peak_rates, shapes = scenario.per_type("peak_rate"), np.unique(queues["nakagami_m"][queues["nakagami_m"] > 0])
        type_probabilities, is_unpinned = peak_rates / (peak_rates.sum() or 1), scenario.environment_seed is None
        self._redraws_fields = self._scripts_blockage = False
        if engine.topology:
            self._redraws_fields = (
                bool(engine.topology.waves.size) and is_unpinned and not scenario.selects_strongest_site
            )
            self._scripts_blockage = bool(queues["blocking_rate"].any())
        fill_fields(
            self.record,
            link_count=link_count,
            tagged_type=tagged_type,
            tagging=self.tagging,
            type_probability=type_probabilities[tagged_type],
            has_focus_site=not (self.tagging == COUNTED and scenario.vehicles.trace),
            redraws_phases=is_unpinned,
            redraws_fields=self._redraws_fields,
        )
        self._arrays: dict[str, np.ndarray] = {
            "channels": build_channel_table(channels, len(types) * link_count),
            "edges": np.array([channel.edges for channel in channels]),
            "memo": np.zeros(0, tape.MEMO),
            "log": self.log,
            "relations": np.full(max(vehicle_count, 1), OWN_SITE, np.uint8),
            "ranked_vehicles": np.zeros(vehicle_count, RANKED_VEHICLE),
            "crowd_survivals": _compute_crowd_survivals(scenario),
            "blockage_chains": np.zeros((vehicle_count * self._scripts_blockage, link_count), state.SOURCE),
            "candidates": np.zeros(tape.CANDIDATE_COUNT, tape.CANDIDATE),
            "type_cumulative": _compute_cumulative(type_probabilities),
            "type_draws": (np.arange(len(types)) + np.minimum(engine.model.alias_tables["keep"][: len(types)], 1) / 2)
            / len(types),
            "nakagami_shapes": shapes,
            "nakagami_tables": np.zeros(len(shapes), FADING),
        }
        for table, shape in zip(self._arrays["nakagami_tables"], shapes, strict=True):
            fill_nakagami_table(table, float(shape))
        self._bind_kernels()

    @property
    def redraws_fields(self) -> bool:
        """Whether each window draws the line of sight and the shadowing again."""
        return self._redraws_fields

    def set_proposal(self, proposal: Proposal, draw_limit: int) -> None:
        """Draw from `proposal` in later windows. In each, the draws after about `draw_limit` are nominal."""
        arrays, memo_size = self._arrays, 2 << max(draw_limit, 1024).bit_length()
        bins = proposal.bins.reshape(-1, *proposal.bins.shape[2:])
        arrays |= {
            "component_cumulative": _compute_cumulative(proposal.weights),
            "bin_cumulative": _compute_cumulative(bins),
            "is_tilted": (bins != np.diff(arrays["edges"])).any(axis=-1),
            "extent_cumulative": _compute_cumulative(proposal.extents.reshape(len(bins), -1)),
        }
        if len(arrays["memo"]) < memo_size:
            arrays["memo"] = np.zeros(memo_size, tape.MEMO)
        self._table = build_array_table(LAYOUT, {name: array[None] for name, array in arrays.items()})
        fill_fields(self.record, arrays=self._table.ctypes.data, memo_mask=memo_size - 1)

    def set_ranking(self, ranked_vehicles: Records) -> None:
        """Use a result of `ranking.rank_vehicles`, for windows that start from the state in which it was made."""
        self._arrays["ranked_vehicles"][: len(ranked_vehicles)] = ranked_vehicles

    def start_window(self, key: np.uint64, earliest_time: float, spread: float) -> tuple[float, float]:
        """Redirect the engine's draws, until a snapshot is restored. See `window.start_window`.

        Returns:
            When the tagged task is due, and when `switch_blockage` must first be called, in seconds.
        """
        engine = self._engine
        arguments = engine.model, engine.replicas, engine.topology
        anchor_time = self._start_window(*arguments, self._address, key, earliest_time, spread)
        if self._redirect_cellular_links:
            self._redirect_cellular_links(engine.model, engine.replicas.state)
        if self._redraws_fields:
            self._redraw_fields(*arguments)
        return anchor_time, self._switch_blockage(*arguments, True) if self._scripts_blockage else math.inf

    def switch_blockage(self) -> float:
        """Apply the transitions of blockage that are due at the engine's time, and return the time of the next."""
        return self._switch_blockage(self._engine.model, self._engine.replicas, self._engine.topology, False)

    def insert_tagged_task(self) -> None:
        """See `window.insert_tagged_task`."""
        self._insert_tagged_task(self._engine.replicas.state, self._engine.topology)

    def finish_window(self, outcomes: Records, row: int) -> int:
        """See `window.finish_window`."""
        return self._finish_window(self._engine.model, self._engine.replicas, self._engine.topology, outcomes, row)

    def detach_tape(self) -> None:
        """End the redirection that a snapshot does not undo."""
        if cellular := self._engine.attachments.get("cellular"):
            cellular.shared["fading"]["tape"] = 0

    def _bind_kernels(self) -> None:
        engine, key = self._engine, np.uint64(0)
        replica_state, arguments = engine.replicas.state[0], (engine.model, engine.replicas, engine.topology)
        fill_fields(
            self.record,
            draw_stage=compile_stage(tape.draw_on_tape, key, key, 0),
            gain_stage=compile_stage(tape.draw_gain_on_tape, key, key, 0.0),
            candidate_stage=compile_stage(tape.draw_candidate, replica_state, 0, 0.0),
            arrival_stage=compile_stage(tape.announce_on_tape, replica_state, engine.replicas.flows[0], 0, 0, 0, 0.0),
        )
        if (engine.model.types["source"] == state.ON_OFF).any():
            source = engine.model.types[0], engine.replicas.sources[0, 0, 0]
            self.record["source_stage"] = compile_stage(advance_source_chain, *source, 0, 0, 0.0)
        if redraws_crowding(engine.scenario):
            rows = get_first_row(engine.replicas), get_first_row(engine.topology)
            self.record["crowding_stage"] = compile_stage(redraw_crowding, engine.model, *rows)
        self._start_window = compile_entry_point(start_window, *arguments, key, key, 0.0, 0.0)
        self._insert_tagged_task = compile_entry_point(insert_tagged_task, engine.replicas.state, engine.topology)
        self._finish_window = compile_entry_point(finish_window, *arguments, np.zeros(1, OUTCOME), 0)
        self._redirect_cellular_links: Callable[..., None] | None = None
        if "cellular" in engine.attachments:
            states = engine.replicas.state
            self._redirect_cellular_links = compile_entry_point(redirect_cellular_links, engine.model, states)
        if self._redraws_fields:
            engine.schedule_coverage_update()  # this binds the stages that a lost link needs
            self._redraw_fields: Callable[..., None] = compile_entry_point(redraw_fields, *arguments)
        if self._scripts_blockage:
            self._switch_blockage: Callable[..., float] = compile_entry_point(
                switch_scripted_blockage, *arguments, True
            )


def _compute_crowd_survivals(scenario: Scenario) -> Floats:
    if not redraws_crowding(scenario):
        return np.zeros((0, 0))
    other_count, counts = count_vehicles(scenario) - 1, scenario.layout.mean_vehicles
    return bdtrc(np.arange(other_count), other_count, (counts / counts.sum())[:, None])


def _compute_cumulative(probabilities: Floats) -> Floats:
    """Return the cumulative sums over the last axis, from 0 to exactly 1."""
    cumulative = np.cumulative_sum(probabilities, axis=-1, include_initial=True)
    return cumulative / np.maximum(cumulative[..., -1:], 1e-300)
