"""The `mgf` bound: Chernoff's inequality and a union over time, at the link and then at the server.

Each theta gives one exponential bound on a tail. docs/bounds.md has the proof.
"""

import math
from typing import NamedTuple

import numpy as np

from vecsim.bounds.exponents import compute_service_decay, make_exponent_grid
from vecsim.bounds.work import Charge, list_charges
from vecsim.core.arrays import Floats
from vecsim.core.jit import inlined, kernel
from vecsim.scenario import Scenario

RATIO = 1.06  # between one theta and the next
_INFINITE_MGF = 1e200  # finite, so that its product with a zero rate is zero
_MAX_LINK_THETAS, _MAX_SERVER_THETAS = 24, 48


class MgfModel(NamedTuple):
    """The inputs of the bound that do not depend on the allocation."""

    thetas: Floats
    task_rates: Floats  # [type]
    size_excess: Floats  # [type, theta]: E exp(theta x) - 1
    work_excess: Floats  # [type, charge, theta]: the same for the work charged at the server
    offsets: Floats  # [type, charge]
    decays: Floats  # [type, link, theta]: see compute_service_decay
    shared: Floats  # [link]: 1 if the types share one queue
    cpu_rates: Floats  # [type]: bit/s at a share of 1
    parallelism: int  # the tasks of one type that can run at once


def make_mgf_model(scenario: Scenario, extra_theta_count: int = 0) -> tuple[MgfModel, list[list[Charge]]]:
    """Return the model, and each type's charges. `extra_theta_count` extends the exponents downwards."""
    thetas, sizes = (
        make_exponent_grid(scenario, RATIO, extra_theta_count),
        [task.size for task in scenario.tasks.values()],
    )
    by_size = {size: list_charges(size, scenario.server.lanes) if size.mgf_limit else [] for size in set(sizes)}
    type_charges = [by_size[size] for size in sizes]
    work_excess = np.full((len(sizes), max(1, *map(len, type_charges)), len(thetas)), _INFINITE_MGF)
    offsets = np.zeros(work_excess.shape[:2])
    excess_of = {charge: charge.mgf_excess(thetas) for size_charges in by_size.values() for charge in size_charges}
    for type_index, size_charges in enumerate(type_charges):
        for charge_index, charge in enumerate(size_charges):
            work_excess[type_index, charge_index], offsets[type_index, charge_index] = (
                np.fmin(excess_of[charge], _INFINITE_MGF),
                charge.offset,
            )
    decays = np.zeros((len(sizes), len(scenario.link_names), len(thetas)))
    for link_index, link in enumerate(scenario.links.values()):
        type_names = scenario.type_names if link.has_queue_per_type else scenario.type_names[:1]
        decays[:, link_index] = [compute_service_decay(link, type_name, thetas) for type_name in type_names]
    model = MgfModel(
        thetas,
        scenario.task_rates,
        np.fmin([size.mgf_excess(thetas) for size in sizes], _INFINITE_MGF),
        work_excess,
        offsets,
        decays,
        np.array([float(not link.has_queue_per_type) for link in scenario.links.values()]),
        scenario.server.total_frequency / scenario.per_type("cycles_per_bit"),
        scenario.server.lanes,
    )
    return model, type_charges


@kernel
def compute_link_scales(model: MgfModel, split: Floats, type_index: int, link_index: int, log_scales: Floats) -> None:
    """Fill `log_scales`, such that P(upload > t | x) <= exp(log_scale + theta x - decay t). Infinite if unstable."""
    log_scales[:] = np.inf
    for index in range(len(model.thetas)):
        growth = 0.0
        for other_index in range(len(split)):
            if other_index == type_index or model.shared[link_index]:
                growth += (
                    split[other_index, link_index]
                    * model.task_rates[other_index]
                    * model.size_excess[other_index, index]
                )
        if (
            not growth < model.decays[type_index, link_index, index]
            or model.size_excess[type_index, index] >= _INFINITE_MGF
        ):
            return
        log_scales[index] = compute_union_log_factor(growth, model.decays[type_index, link_index, index])


@kernel
def compute_upload_and_run_scales(
    model: MgfModel, upload: Floats, cpu_share: float, type_index: int, link_index: int, log_scales: Floats
) -> None:
    """Fill `log_scales`, such that P(upload + run > t) <= exp(log_scale - decay t). Both grow with the same size."""
    seconds_per_bit = model.parallelism / (cpu_share * model.cpu_rates[type_index])
    for index in range(len(upload)):
        log_scales[index] = upload[index]
        if upload[index] < np.inf:
            theta = model.thetas[index] + model.decays[type_index, link_index, index] * seconds_per_bit
            log_scales[index] += _interpolate_log_mgf(model.thetas, model.size_excess[type_index], theta)


@kernel
def compute_wait_scales(
    model: MgfModel,
    uploads: Floats,
    cpu_share: float,
    split: Floats,
    type_index: int,
    charge_index: int,
    log_scales: Floats,
) -> None:
    """Fill `log_scales`, such that P(more than y bits of work are ahead) <= exp(log_scale - theta y).

    `uploads[link]` comes from `link_scales`.
    """
    log_scales[:] = np.inf
    tried_count, excess = 0, model.work_excess[type_index, charge_index]
    for index in range(len(model.thetas) - 1, -1, -1):
        theta = model.thetas[index]
        growth, decay = model.task_rates[type_index] * excess[index], theta * cpu_share * model.cpu_rates[type_index]
        if growth < decay and tried_count < _MAX_SERVER_THETAS:
            log_scale = compute_union_log_factor(growth, decay) + theta * model.offsets[type_index, charge_index]
            for link_index in range(len(uploads)):
                if split[type_index, link_index] > 0 and log_scale < np.inf:
                    decays, flow_growth = model.decays[type_index, link_index], split[type_index, link_index] * growth
                    log_scale += _bound_link_work_log_mgf(
                        model.thetas, uploads[link_index], decays, excess, index, flow_growth
                    )
            log_scales[index] = log_scale
            tried_count += log_scale < np.inf


@kernel
def compute_link_work_scales(
    model: MgfModel,
    upload: Floats,
    task_rate: float,
    type_index: int,
    link_index: int,
    charge_index: int,
    log_scales: Floats,
) -> None:
    """Fill `log_scales`, such that P(the type has more than y bits of work on the link) <= exp(log_scale - theta y).

    `upload` comes from `link_scales`, and `task_rate` is the type's tasks per second on this link.
    """
    log_scales[:] = np.inf
    tried_count, excess, decays = 0, model.work_excess[type_index, charge_index], model.decays[type_index, link_index]
    for index in range(len(model.thetas) - 1, -1, -1):
        if excess[index] < _INFINITE_MGF and tried_count < _MAX_SERVER_THETAS:
            log_scales[index] = _bound_link_work_log_mgf(
                model.thetas, upload, decays, excess, index, task_rate * excess[index]
            )
            tried_count += log_scales[index] < np.inf


@inlined
def _bound_link_work_log_mgf(
    thetas: Floats, upload: Floats, decays: Floats, excess: Floats, index: int, growth: float
) -> float:
    """ln E exp(theta Q), for the type's work Q that is still on one link."""
    best, tried_count = np.inf, 0
    for other_index in range(len(thetas) - 1, -1, -1):
        if decays[other_index] <= growth or tried_count == _MAX_LINK_THETAS:
            break
        if upload[other_index] < np.inf:
            tried_count += 1
            ratio = growth / decays[other_index]
            size_factor = (
                math.expm1(_interpolate_log_mgf(thetas, excess, thetas[index] + ratio * thetas[other_index]))
                / excess[index]
            )
            best = min(best, ratio * upload[other_index] + math.log(size_factor / (1 - ratio)))
    return best


@inlined
def compute_union_log_factor(growth: float, decay: float) -> float:
    """The minimum, over the step h of the time grid, of ln[exp(growth h) / (1 - exp((growth - decay) h))]."""
    load = growth / decay
    return -math.log1p(-load) - load * math.log(load) / (1 - load) if load > 0 else 0.0


@inlined
def _interpolate_log_mgf(thetas: Floats, excess: Floats, theta: float) -> float:
    """Between two exponents of the grid, the chord lies above this convex function."""
    below = int(math.log(theta / thetas[0]) / math.log(RATIO))
    if below + 1 >= len(thetas) or excess[below + 1] >= _INFINITE_MGF:
        return np.inf
    weight = (theta - thetas[below]) / (thetas[below + 1] - thetas[below])
    return (1 - weight) * math.log1p(excess[below]) + weight * math.log1p(excess[below + 1])
