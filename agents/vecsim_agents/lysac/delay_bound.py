"""The delay bound in LySAC's reward."""

import math
from typing import NamedTuple

import numpy as np

from vecsim import InputError, Scenario
from vecsim.bounds.mgf import (
    MgfModel,
    compute_link_scales,
    compute_upload_and_run_scales,
    compute_wait_scales,
    make_mgf_model,
)
from vecsim.bounds.paper import PaperModel, approximate_paper_bound
from vecsim.core.arrays import Floats
from vecsim.core.jit import inlined


class MgfBound(NamedTuple):
    """For `bound: mgf`. Epsilon is cut into fixed parts, which is quicker and a little looser than `vecsim bound`."""

    model: MgfModel
    fixed_delays: Floats  # [type, link]: access, slots and the return
    uploads: Floats  # scratch, [link, theta]
    scales: Floats  # scratch, [theta]


_ACCESS_PART, _STAGE_PART = 0.1, 0.45


def build_mgf_bound(scenario: Scenario) -> MgfBound:
    """Precompute the bound for a one-site `scenario`. Raises InputError if it has a plug-in link."""
    for name, link in scenario.links.items():
        if link.has_kernel:
            problem = f"`mgf` has no service curve for `links.{name}.model`, which is a plug-in. Use `bound: paper`."
            raise InputError(scenario.source.format_error(("controller", "bound"), problem))
    model, _ = make_mgf_model(scenario)
    accesses = [link.access_delay for link in scenario.links.values()]
    slots = 2 * scenario.slot * (scenario.arrivals == "slotted")
    fixed = [
        [access.quantile(_ACCESS_PART * task.epsilon) + slots + task.return_delay for access in accesses]
        for task in scenario.tasks.values()
    ]
    return MgfBound(model, np.array(fixed), np.empty(model.decays.shape[1:]), np.empty(len(model.thetas)))


@inlined
def compute_worst_bound(
    paper: PaperModel, mgf: MgfBound | None, share: float, split: Floats, type_index: int, epsilon: float
) -> float:
    """The largest delay bound in seconds over the links that a type uses (Eq. 18), at CPU `share` and no backlog."""
    if share <= 0:
        return math.inf
    if mgf is not None:
        return _compute_worst_mgf_bound(mgf, share, split, type_index, epsilon)
    worst = 0.0
    for link in range(split.shape[1]):
        if split[type_index, link] > 0:
            worst = max(worst, approximate_paper_bound(paper, share, split, type_index, link, epsilon))
    return worst


@inlined
def _compute_worst_mgf_bound(mgf: MgfBound, share: float, split: Floats, type_index: int, epsilon: float) -> float:
    model, log_tail, worst, work_ahead = mgf.model, math.log(_STAGE_PART * epsilon), 0.0, math.inf
    for link in range(split.shape[1]):
        if split[type_index, link] > 0:
            compute_link_scales(model, split, type_index, link, mgf.uploads[link])
            compute_upload_and_run_scales(model, mgf.uploads[link], share, type_index, link, mgf.scales)
            worst = max(
                worst,
                _compute_quantile(mgf.scales, model.decays[type_index, link], log_tail)
                + mgf.fixed_delays[type_index, link],
            )
    for charge in range(model.offsets.shape[1]):
        compute_wait_scales(model, mgf.uploads, share, split, type_index, charge, mgf.scales)
        work_ahead = min(work_ahead, _compute_quantile(mgf.scales, model.thetas, log_tail))
    return worst + work_ahead / (share * model.cpu_rates[type_index])


@inlined
def _compute_quantile(log_scales: Floats, decays: Floats, log_tail: float) -> float:
    minimum = math.inf
    for index in range(len(decays)):
        minimum = min(minimum, (log_scales[index] - log_tail) / decays[index])
    return minimum
