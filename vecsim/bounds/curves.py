"""A bound as a curve and a delay, and how a flow's stages add up to one."""

import math
from dataclasses import dataclass, field

import numpy as np

from vecsim.bounds.stages import Stages
from vecsim.bounds.tails import InvalidTailError, Tail, check_tail, find_quantile_cell
from vecsim.core.arrays import Floats
from vecsim.core.distributions import Distribution

_CELLS, _REFINEMENT_RATIO = 2048, 5


@dataclass(frozen=True)
class Bound:
    """P(delay > delay_s) <= epsilon. Where there is no such bound, `delay_s` is None and `reason` says why.

    The whole curve is P(delay > delays[k]) <= tails[k]. `parts` splits `delay_s` among the stages.
    """

    delay_s: float | None = None
    reason: str | None = None
    delays: Floats = field(default_factory=lambda: np.zeros(0), repr=False)
    tails: Floats = field(default_factory=lambda: np.zeros(0), repr=False)
    parts: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_tail(self.tails)
        if not np.isfinite(self.delays).all() or (self.delays < 0).any():
            raise InvalidTailError("has a delay that is negative or not finite")

    def tail(self, delays: Floats | float) -> Floats:
        """Return the bound on P(delay > d) for each d in `delays`, in seconds."""
        return np.append(1.0, self.tails)[np.searchsorted(self.delays, delays, side="right")]

    @classmethod
    def from_curve(cls, delays: Floats, tails: Floats, epsilon: float, parts: dict[str, float] | None = None) -> Bound:
        """Take the lower envelope of points that each satisfy P(delay > delays[k]) <= tails[k], in any order."""
        check_tail(tails, monotone=False)
        order = np.argsort(delays, kind="stable")
        delays, tails = delays[order], np.minimum.accumulate(tails[order])
        if tails[-1] > epsilon:
            return cls(reason="the bound does not fall to epsilon within the range that it is computed on")
        steps = np.diff(tails, prepend=np.inf) < 0
        return cls(float(delays[np.argmax(tails <= epsilon)]), None, delays[steps], tails[steps], parts or {})


def add_stages(stages: Stages, access: Distribution, fixed_delays: dict[str, float], epsilon: float) -> Bound:
    """Bound the sum of a flow's stages. The upload and the wait may depend on each other in any way.

    Args:
        stages: The tails of the upload, run and wait.
        access: The access delay in seconds, which is independent of the other stages.
        fixed_delays: Constant delays in seconds, by their name in `Bound.parts`.
        epsilon: The tail probability at which `Bound.delay_s` is read.
    """
    access_extent = access.largest
    if access_extent > stages.extent:
        access_extent = access.quantile(epsilon * 1e-3)
    # The last grid point is one step short of `extent`, and each of the three terms is rounded up by up to a step.
    extent, curves = (stages.extent + access_extent) / (1 - 4 / _CELLS), []
    while True:  # refine the grid until its step is small relative to the quantile
        step = extent / _CELLS
        upload_and_run, wait = (
            Tail.from_function(stages.upload_and_run, step, _CELLS),
            Tail.from_function(stages.wait, step, _CELLS),
        )
        queued = split = upload_and_run.add_dependent(wait)
        if stages.queued:
            queued = Tail(step, np.minimum(split.values, Tail.from_function(stages.queued, step, _CELLS).values))
        total = Tail.from_function(access.tail, step, _CELLS).add_independent(queued)
        curves.append(total)
        if not 0 < total.quantile(epsilon) < extent / _REFINEMENT_RATIO:
            break
        extent = 2 * total.quantile(epsilon)
    parts = {}
    if (delay := total.quantile(epsilon)) < math.inf:
        queued_cells = round(queued.quantile(epsilon) / step)
        if split.values[queued_cells] <= epsilon:
            wait_cells = int(np.argmin(upload_and_run.values[queued_cells::-1] + wait.values[: queued_cells + 1]))
            upload_epsilon = epsilon - wait.values[wait_cells]
        else:  # the wait is what remains after the quantile of upload and run
            wait_cells, upload_epsilon = int(np.count_nonzero(upload_and_run.values[:queued_cells] <= epsilon)), epsilon
        upload = step * find_quantile_cell(stages.upload, step, queued_cells - wait_cells, upload_epsilon)
        parts = {"access": max(delay - queued_cells * step, 0.0), "upload": upload, "wait": wait_cells * step}
        parts |= {"run": (queued_cells - wait_cells) * step - upload, **fixed_delays}
    delays = np.concatenate([curve.grid for curve in curves]) + sum(fixed_delays.values())
    return Bound.from_curve(delays, np.concatenate([curve.values for curve in curves]), epsilon, parts)


def mix_flow_bounds(flows: list[tuple[float, Bound]], epsilon: float) -> Bound:
    """Return a type's bound from each flow's weight in the split and its bound. It is absent if any flow's is."""
    if missing := [bound for _, bound in flows if bound.delay_s is None]:
        return missing[0]
    delays = np.unique(np.concatenate([bound.delays for _, bound in flows]))
    tails = np.sum([weight * bound.tail(delays) for weight, bound in flows], axis=0) / sum(
        weight for weight, _ in flows
    )
    return Bound.from_curve(delays, tails * (1 - 1e-15), epsilon)
