"""Both rigorous bounds of one task type, for Poisson arrivals and FIFO queues."""

import math

from vecsim.bounds.curves import Bound, add_stages
from vecsim.bounds.exponents import get_block_durations
from vecsim.bounds.stages import StageFinder
from vecsim.scenario import Allocation, Scenario


def compute_rigorous_bounds(
    finder: StageFinder, allocation: Allocation, type_index: int
) -> dict[str, dict[int, Bound]]:
    """Return one type's bounds, by name and link index. `find_failed_precondition` must have returned None."""
    scenario = finder.scenario
    task, links = scenario.tasks[scenario.type_names[type_index]], list(scenario.links.values())
    bounds: dict[str, dict[int, Bound]] = {}
    for bound_name, stages_by_link in finder.find_stages(allocation, type_index).items():
        fixed_delays = {"slot": count_added_slots(scenario, bound_name) * scenario.slot, "return": task.return_delay}
        bounds[bound_name] = {
            link_index: add_stages(stages, links[link_index].access_delay, fixed_delays, task.epsilon)
            for link_index, stages in stages_by_link.items()
        }
    for link_index, martingale_bound in bounds.get("martingale", {}).items():
        if (bounds["mgf"][link_index].delay_s or math.inf) < (martingale_bound.delay_s or math.inf):
            bounds["martingale"][link_index] = bounds["mgf"][link_index]
    return bounds


def count_added_slots(scenario: Scenario, bound_name: str) -> int:
    """Slotted arrivals add one slot at the link and one at the server. A third makes the fading's phase uniform."""
    if scenario.arrivals == "continuous":
        return 0
    block_durations = get_block_durations(scenario)
    return 3 if bound_name == "martingale" and block_durations.any() and len(block_durations) > 1 else 2
