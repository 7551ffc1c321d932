"""The names of failure modes."""

from collections.abc import Sequence

from vecsim.engine.redirection import labels
from vecsim.engine.redirection.channels import Channel
from vecsim.engine.redirection.labels import OWN_TASK, OWN_VEHICLE
from vecsim.scenario import Scenario
from vecsim.studies.rare_events.mixture import Component

ORDINARY_LOAD, HANDOVER, NO_COVERAGE = "ordinary load", "a handover", "no available link"
_SMALLEST_DIVERGENCE = 1.0  # of a cause that names a mode
BURST, CROWDED_SITE = "an arrival burst", "a crowded site"
_NAMES = {
    labels.GAP: BURST,
    labels.TYPE: BURST,
    labels.ROUTE: BURST,
    labels.TIMING: BURST,
    labels.VEHICLE: "an arrival burst of one vehicle",
    labels.CROWDING: CROWDED_SITE,
    labels.TAGGED_SITE: CROWDED_SITE,
    labels.TAGGED_TIME: HANDOVER,
    labels.TAGGED_VEHICLE: "a weak position",
    labels.LINE_OF_SIGHT: "no line of sight",
    labels.SIZE: "large tasks",
    labels.CYCLES: "long computations",
    labels.RESULT: "large results",
    labels.DUPLICATION: "no duplicate",
    labels.PHASE: "aligned phases",
    labels.CYCLE_POSITION: "the large tasks of cycles",
    **dict.fromkeys((labels.SOURCE_STATE, labels.ON_TIME, labels.OFF_TIME), "bursts of on-off sources"),
}
_LINK_NAMES = {
    **dict.fromkeys((labels.BLOCKAGE_STATE, labels.BLOCKED_TIME, labels.CLEAR_TIME), "blockage"),
    **dict.fromkeys((labels.SHADOWING, labels.BLOCKER), "deep shadowing"),
    labels.ACCESS: "a long access delay",
    labels.FADING: "a deep fade",
    labels.RATE: "a low rate",
    labels.BACKOFF: "contention",
    labels.BLOCK_ERROR: "block errors",
}


def name_cause(scenario: Scenario, channel: Channel) -> str | None:
    """Return what a change of `channel` stands for, or None if it only selects the tagged task."""
    if channel.kind in _LINK_NAMES:
        return f"{_LINK_NAMES[channel.kind]} on {scenario.link_names[channel.owner]}"
    is_own_state = (channel.kind, channel.relation) in ((labels.ROUTE, OWN_TASK), (labels.SOURCE_STATE, OWN_VEHICLE))
    return None if is_own_state else _NAMES.get(channel.kind)


def name_mode(scenario: Scenario, channels: Sequence[Channel], component: Component) -> str:
    """Return the least likely of the causes that `component` makes frequent."""
    totals: dict[str | None, float] = {ORDINARY_LOAD: _SMALLEST_DIVERGENCE}
    for channel, divergence in zip(channels, component.divergences.sum(axis=0).tolist(), strict=False):
        cause = name_cause(scenario, channel)
        totals[cause] = totals.get(cause, 0.0) + divergence
    return max((cause for cause in totals if cause), key=totals.__getitem__)
