"""The conditions under which a bound exists, and the reason given when one fails."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from vecsim.models import Capability
from vecsim.scenario import Allocation, Scenario
from vecsim.scenario.allocation import SHARE_TOLERANCE
from vecsim.scenario.loads import Load
lazy from vecsim.bounds.envelopes.blockage.preconditions import find_keys_excluded_by_blockage
lazy from vecsim.bounds.envelopes.nr.preconditions import find_uncovered_keys
lazy from vecsim.scenario.roads.positions import find_fixed_positions, has_zero_speed

VARIES = "the controller's allocation varies"
NO_VEHICLES = "a site serves no vehicle"
ILLEGAL = "the allocation is illegal: shares must be non-negative, CPU shares total at most 1, and each split total 1"

_MAX_LISTED_KEYS = 6
# The assumption of the proofs that each key violates. The first matching pattern applies.
_ASSUMPTIONS = {
    "tasks.*.interarrival": "independent gaps, not a `cycle`",
    "tasks.*.graph": "tasks without subtasks",
    "tasks.*.result_size": "tasks without a download",
    "tasks.*": "a `poisson`, `periodic`, `bursty` or `renewal` source",
    "*.discipline": "`fifo`, `priority` or `edf` queues",
    "*links.*.model": "`shannon`, `queue`, `dedicated` or `nr` links",
    "*links.*.fading": "`fading: shared`",
    "*links.*.path_loss": "a built-in path loss without `shadowing` or a random `line_of_sight`",
    "*links.*": "`shannon`, `queue`, `dedicated` or `nr` links",
    "vehicles.cpu": "every task to run on the server",
    "vehicles.*": "stationary vehicles",
    "*server.*": "`per_core`, `pooled` or `shared` execution",
    "handover.*": "each vehicle to use the nearest site that reaches it",
    "events": "a system that does not change over time",
    "downlink*": "tasks without a download",
    "*": "independent sites",
}


def explain_unsupported_models(scenario: Scenario) -> str | None:
    """Return a clause that names the keys outside all proofs and the assumptions that they violate, or None."""
    keys, mobility_key = scenario.find_keys(Capability.HAS_NO_BOUND), f"vehicles.{scenario.vehicles.mobility_key}"
    if keys == [mobility_key]:
        if find_fixed_positions(scenario) is not None:
            keys = list(_list_unsupported_site_keys(scenario))
        elif has_zero_speed(scenario):
            return f"`environment_seed` is not set, so each replication draws other positions on `{mobility_key}`"
    elif mobility_key in keys and has_zero_speed(scenario):
        keys.remove(mobility_key)
    assumptions = {key: next(text for each, text in _ASSUMPTIONS.items() if fnmatchcase(key, each)) for key in keys}
    if any(link.is_cellular for link in scenario.links.values()):
        assumptions |= find_uncovered_keys(scenario)
    if not assumptions and (scenario.sites or any(link.blockage for link in scenario.links.values())):
        assumptions = find_keys_excluded_by_blockage(scenario)
    if not assumptions:
        return None
    texts = list(dict.fromkeys(assumptions.values()))
    requirements = " and ".join(texts) if len(texts) <= 2 else f"{'; '.join(texts[:-1])}; and {texts[-1]}"
    return f"{_describe_keys(list(assumptions))}, and the bounds require {requirements}"


def explain_mgf_only(keys: list[str]) -> str:
    """Return the reason why the `paper` or `martingale` bound is absent, given the `keys` that only `mgf` covers."""
    return f"{_describe_keys(keys)}, which only `mgf` covers"


def list_queue_limit_keys(loads: list[Load], type_name: str) -> list[str]:
    """Return the `queue_limit` keys of those of `loads` that the task type of this name joins."""
    stages = [load.stage for load in loads if load.queue_limit and type_name in load.types]
    return ["server.queue_limit" if stage == "cpu" else f"links.{stage}.queue_limit" for stage in stages]


def explain_missing_traffic(scenario: Scenario, type_name: str) -> str | None:
    """Return the reason why the traffic of a task type is absent or only approximated in `scenario`, or None."""
    if not scenario.task_rates[scenario.type_names.index(type_name)]:
        return f"{type_name} has no tasks"
    if reduction := scenario.reduced_from:
        dropped_keys = ", ".join(f"`{key}`" for key in reduction.dropped_keys)
        return f"`reduced_from` is set: the scenario is the site {reduction.site!r} of a network without {dropped_keys}"
    return None


def is_legal_allocation(allocation: Allocation) -> bool:
    """Whether a server and links can provide these shares. NaN is illegal."""
    cpu_share, split = allocation
    is_cpu_legal = (cpu_share >= 0).all() and cpu_share.sum() <= 1 + SHARE_TOLERANCE
    return bool(is_cpu_legal and (split >= 0).all() and (abs(split.sum(axis=-1) - 1) <= SHARE_TOLERANCE).all())


def find_failed_precondition(
    scenario: Scenario, loads: list[Load], type_name: str, link_name: str | None
) -> str | None:
    """Return the reason why a task type has no bound under these loads, or None.

    Args:
        scenario: One with Poisson arrivals and FIFO queues, which all three bounds cover.
        loads: Of every queue, under the allocation.
        type_name: The task type.
        link_name: For the `paper` bound, the flow's link. None for the rigorous bounds, which depend on every link
            that the type uses.
    """
    has_tasks = scenario.task_rates[scenario.type_names.index(type_name)]
    if not (has_tasks and link_name) and (reason := explain_missing_traffic(scenario, type_name)):
        return reason
    has_given_envelope = link_name and scenario.paper_bound and scenario.paper_bound.rho
    for load in loads:
        if type_name not in load.types or (link_name and load.stage not in (link_name, "cpu")):
            continue
        if load.overloaded:
            return f"{load.resource} is overloaded"
        if load.drops and not link_name:
            return explain_mgf_only(list_queue_limit_keys(loads, type_name))
        for other_name in load.types:
            if not scenario.tasks[other_name].size.mgf_limit and not has_given_envelope:
                suffix = "" if other_name == type_name else f", and it shares {load.resource}"
                return f"the size of {other_name} has a heavy tail (a `cap` would end it){suffix}"
    return None


def _list_unsupported_site_keys(scenario: Scenario) -> Iterator[str]:
    layout = scenario.layout
    if len(layout.names) > 1 and scenario.selects_strongest_site:
        yield "handover.association"
    for site_name, config in zip(layout.names, layout.site_configs, strict=True):
        links = {f"links.{name}": link for name, link in config.links.items() if name not in config.absent}
        for path, section in (links | {"server": config.server}).items():
            keys = dict.fromkeys(key for key, flags in section.list_capabilities() if Capability.HAS_NO_BOUND in flags)
            yield from (f"sites.{site_name}.{path}.{key}" for key in keys)


def _describe_keys(keys: list[str]) -> str:
    labels = [f"`{key}`" for key in keys]
    if len(labels) > _MAX_LISTED_KEYS:
        labels[_MAX_LISTED_KEYS - 1 :] = [f"{len(labels) - _MAX_LISTED_KEYS + 1} more keys"]
    return f"{_join_words(labels)} {'is' if len(keys) == 1 else 'are'} set"


def _join_words(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
