"""What rare-event estimation cannot cover."""

from vecsim.control import Setup
from vecsim.models import Capability


def find_unsupported_cause(setup: Setup) -> str | None:
    """Return why `setup` has no rare-event estimate, as a clause that names the key; or None if it has one."""
    scenario = setup.scenario
    if setup.engine != "compiled":
        return f"the engine {setup.engine!r} has no snapshots"
    if keys := scenario.find_keys(Capability.NEEDS_TASK_DECISIONS):
        return f"`{keys[0]}` needs a decision for each task, which may send a disturbance to any site"
    for name, link in scenario.links.items():
        if link.replays_trace:
            return f"`links.{name}` replays a trace, whose rare episodes are measured and not drawn"
    has_cells = any(link.is_cellular for link in scenario.links.values())
    shortest_deadline = scenario.per_type("deadline").min()
    for name, task in scenario.tasks.items():
        if task.trace:
            return f"`tasks.{name}.trace` replays a workload, whose rare bursts are measured and not drawn"
        if task.arrival_model.has_kernel and scenario.vehicles.count != 1 and task.rate * shortest_deadline < 1:
            return (
                f"`tasks.{name}.source` is a plug-in whose mean gap exceeds a deadline, so that no draw in a window "
                "decides which of its tasks coincide"
            )
        is_on_grid = task.source == "periodic" and not scenario.vehicles.trace
        is_on_grid &= not task.jitter or (task.jitter.largest - task.jitter.smallest) * task.rate < 1
        if has_cells and not (task.source in ("poisson", "bursty") or is_on_grid):
            return (
                f"with the source of `tasks.{name}`, a task's vehicle is not known in advance, which the fading of a "
                "cellular link requires"
            )
    return None
