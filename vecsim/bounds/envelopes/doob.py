"""Bounds for all starts of a busy period at once, by Doob's inequality or by an integral over time."""

import math

import numpy as np

from vecsim.bounds.envelopes.windows import INTERCEPT, PALM_INTERCEPT, SLOPE, QueueArrays
from vecsim.bounds.mgf import RATIO
from vecsim.core.arrays import Floats

_FLOORS = np.array([0.03, 0.08, 0.2, 0.35, 0.55, 0.8])  # of the factor that makes the fading a supermartingale
_ITERATIONS, _THETA_COUNT = 4, 40
_BURST_STEPS = np.unique(np.geomspace(1, 200, 30).round().astype(int))  # from theta up to the burst's exponent


def compute_fading_drifts(decays: Floats, thetas: Floats, coherence: float, capacities: Floats) -> Floats:
    """Return by [floor b, theta] a drift g per second, with E max(b, exp((g - theta c) * coherence)) <= 1.

    Args:
        decays: Of the capacity c, as in `QueueArrays`.
        thetas: Exponents, per bit.
        coherence: The seconds of a block.
        capacities: Equally likely values in bit/s, which are stochastically at least c.
    """
    floors, shortfalls = _FLOORS[:, None], np.outer(_FLOORS, np.ones(len(thetas)))
    for _ in range(_ITERATIONS):  # each drift is valid, and a higher one lowers E max(b - exp(...), 0)
        drifts = decays + np.log1p(-shortfalls) / coherence
        exponents = np.minimum((drifts[..., None] - np.outer(thetas, capacities)) * coherence, 0)
        shortfalls = np.maximum(floors[..., None] - np.exp(exponents), 0).mean(axis=-1)
    return drifts


def add_doob_lines(
    queue: QueueArrays, constant: Floats, drifts: Floats | None, intercepts: Floats, *, is_age: bool
) -> QueueArrays:
    """Return `queue` with its `doob_lines` and `doob_scales`.

    Args:
        queue: Its `growth` must be set.
        constant: By [theta], theta times a limit on the work of the queue's own `constant`.
        drifts: From `compute_fading_drifts`, or None at a constant rate.
        intercepts: By [stream, theta, stationary or Palm], those of each stream's martingale.
        is_age: Whether the tagged task may lie outside the windows.
    """
    floor_scales = np.zeros(1) if drifts is None else np.log1p(1 / _FLOORS)
    spare = np.atleast_2d(queue.decays if drifts is None else drifts)  # [floor, theta]
    slopes = queue.growth * queue.streams["source_count"] @ queue.lines[..., SLOPE]
    lines = np.concatenate([queue.lines[..., [SLOPE]], intercepts], axis=-1)
    variants = [(lines, np.where(slopes <= spare, floor_scales[:, None], math.inf).min(axis=0))]
    if not queue.streams["is_poisson"].all():
        if drifts is not None or queue.streams["is_poisson"].any():
            variants.append(_separate_bursts(queue, spare, floor_scales, is_age))
        if drifts is None:
            with np.errstate(divide="ignore", invalid="ignore"):
                variants.append((queue.lines, np.where(slopes < spare[0], -np.log1p(-slopes / spare[0]), math.inf)))
    all_lines, scales = map(np.array, zip(*variants, strict=True))
    return queue._replace(doob_lines=all_lines, doob_scales=scales + constant)


def _separate_bursts(queue: QueueArrays, drifts: Floats, floor_scales: Floats, is_age: bool) -> tuple[Floats, Floats]:
    """Return lines and scales in which each stream that is not Poisson is a constant rate and a burst."""
    counts, is_poisson, lines = queue.streams["source_count"], queue.streams["is_poisson"], queue.lines.copy()
    # Outside the window, the tagged task's work pays for the s that the Palm bound lacks, and so joins the burst.
    burst_work = np.where(is_age & ~queue.streams["is_cox"][:, None], queue.own_work, 0)
    lines[..., PALM_INTERCEPT] += burst_work
    poisson_slopes, slopes = (queue.growth * counts[each] @ lines[each, :, SLOPE] for each in (is_poisson, ~is_poisson))
    spare = drifts - poisson_slopes
    indices = np.flatnonzero((slopes < spare).any(axis=0))[-_THETA_COUNT:]
    burst_indices = np.minimum(indices[:, None] + _BURST_STEPS, len(slopes) - 1)  # [theta, step]
    ratios = RATIO ** (indices[:, None] - burst_indices)
    others = lines[~is_poisson]
    with np.errstate(divide="ignore", invalid="ignore"):
        intercepts = counts[~is_poisson] @ others[..., INTERCEPT]
        intercepts += np.maximum(others[..., PALM_INTERCEPT] - others[..., INTERCEPT], 0).max(axis=0)
        loads = slopes[burst_indices] * ratios / np.maximum(spare[:, indices, None], 0)
        # The integral over time has K = 1 / (1 - load). A tail of K exp(-theta' b)
        # gives an MGF of K^ratio / (1 - ratio).
        factors = -ratios * np.log1p(-loads) - np.log1p(-ratios)
        factors = np.where(loads < 1, factors + floor_scales[:, None, None], math.inf).min(axis=0)
        steps = np.nan_to_num(factors + ratios * intercepts[burst_indices], nan=math.inf).argmin(axis=1)
    selected, scales = (np.arange(len(indices)), steps), np.full(len(slopes), math.inf)
    scales[indices] = factors[selected]
    lines[np.ix_(~is_poisson, indices)] = others[:, burst_indices[selected]] * ratios[selected][:, None]
    lines[..., PALM_INTERCEPT] -= np.where(burst_work < math.inf, burst_work, 0)  # the kernel adds `own_work`
    return lines, scales
