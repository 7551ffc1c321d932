"""Asking the per-slot and radio controllers for a decision at the start of each slot."""

from collections.abc import Callable

import numpy as np

from vecsim.control.decisions import read_decision
from vecsim.control.flat import find_link_readings
from vecsim.control.interface import Controller, Observation, get_observation_layout
from vecsim.control.radio import RadioController, RadioValues, read_radio_decision
from vecsim.control.setup import StartedControllers
from vecsim.core.clock import to_nanoseconds
from vecsim.engine.core import Engine
from vecsim.scenario import Scenario
lazy from vecsim.engine.cellular.decisions import RadioPort

type SlotDecider = Callable[[float], None]


def make_deciders(
    engine: Engine, controllers: StartedControllers, radio_name: str | None, *, decides_per_slot: bool
) -> list[SlotDecider]:
    """Return the deciders of every slot, in order: the allocation's if it `decides_per_slot`, then the radio's."""
    deciders = [make_slot_decider(engine, controllers.slot_controllers)] if decides_per_slot else []
    if controllers.radio_controller is not None:
        deciders.append(make_radio_decider(engine, controllers.radio_controller, str(radio_name)))
    return deciders


def make_slot_decider(engine: Engine, controllers: list[Controller]) -> SlotDecider:
    """Return a function that advances `engine` to a time, and applies the decision of each site's controller."""
    scenario, link_count = engine.scenario, len(engine.scenario.links)
    label = f"the controller {scenario.controller.name!r}"
    layout, _ = get_observation_layout(len(scenario.tasks), link_count)
    splits, deciders = engine.link_split[0, ..., :link_count], [controller.decide for controller in controllers]
    duplications = engine.duplication[0] if scenario.duplicate_links.any() else [None] * len(splits)
    # Any cloud comes last, and has no controller.
    sites = list(zip(deciders, engine.observation.values[0], engine.cpu_share[0], splits, duplications, strict=False))
    cpu_shape, split_shapes = engine.cpu_share.shape[2:], (splits.shape[1:], splits.shape[2:])
    observe, allocate, array_type = engine.observe, engine.allocate, np.ndarray
    positions = find_link_readings(scenario) if len(scenario.flow_names) > link_count else None

    def decide_slot(now: float) -> None:
        observe(now)
        for decide, readings, cpu_share, link_split, duplication in sites:
            decision = decide(Observation(readings.copy() if positions is None else readings[positions], layout))
            try:
                shares, split = decision
                if type(shares) is not array_type or type(split) is not array_type:
                    raise TypeError
                if shares.shape != cpu_shape or split.shape not in split_shapes:
                    raise ValueError
                cpu_share[...], link_split[...] = shares, split
                probabilities = None if type(decision) is tuple else decision.duplication
                if probabilities is not None and (
                    duplication is None
                    or type(probabilities) is not array_type
                    or probabilities.shape != cpu_shape
                    or probabilities.dtype.kind not in "bif"
                ):
                    raise TypeError
            except TypeError, ValueError, AttributeError:  # not arrays of the expected shapes: convert, or report
                try:
                    cpu_share[...], link_split[...] = allocation = read_decision(decision, scenario)
                except ValueError as error:
                    raise engine.create_decision_error(label, str(error)) from None
                probabilities = allocation.duplication
            if duplication is not None:
                duplication[...] = 1.0 if probabilities is None else probabilities
        allocate(label)

    return decide_slot


def make_radio_decider(engine: Engine, controller: RadioController, name: str) -> SlotDecider:
    """Return a function that advances `engine` to a time, and applies the decision for each cellular link."""
    link_count = sum(link.is_cellular for link in engine.scenario.links.values())
    links = [RadioPort(engine, cellular_index) for cellular_index in range(link_count)]

    def decide_radio(now: float) -> None:
        engine.advance(now)
        has_changed = False
        for link in links:
            values = RadioValues()
            if len((observation := link.observe(now)).vehicle):
                decision = controller.decide_radio(observation)
                try:
                    values = read_radio_decision(decision, observation)
                except ValueError as error:
                    raise engine.create_decision_error(f"the controller {name!r}", str(error)) from None
            has_changed |= link.write_decision(values)
        if has_changed:
            engine.update_cellular_links()

    return decide_radio


def count_slots(scenario: Scenario) -> int:
    """Return the number of slots that start within the scenario's duration."""
    return -(-to_nanoseconds(scenario.duration) // to_nanoseconds(scenario.slot))
