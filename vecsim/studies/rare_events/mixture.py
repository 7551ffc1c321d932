"""A mixture of proposal components: its weights by the balance heuristic, and one step of its fit."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from vecsim.core.arrays import Floats, Records
from vecsim.engine.redirection.channels import Channel
from vecsim.engine.redirection.labels import OWN_TASK
from vecsim.engine.redirection.redirector import Proposal
from vecsim.engine.redirection.tape import BEFORE, BIN_COUNT, LAG_BIN_COUNT, LAG_EDGES, NEAR, ZONE_COUNT
from vecsim.simulation.tagged_windows import Sample, Window
from vecsim.studies.rare_events.fitting import SCRATCH_ROWS, fit_bins, get_features
from vecsim.studies.rare_events.likelihood import LikelihoodArrays, compute_log_ratios, count_draws

# These fractions of the extents are spread over the whole window, and over its far end, so that the fit can move.
_UNIFORM_FRACTION, _FAR_FRACTION, _FAR_BINS = 0.08, 0.04, 12
_FIT_FRACTION, _FIT_COUNTS = 0.2, (12, 60)  # a fit keeps this part of its windows effective, within these numbers
_NOMINAL_FRACTIONS = (0.01, 0.1)  # of a fitted channel with many draws, and with one
_SMALLEST_PART = 0.03
_SOFTENING_EXPONENT = 0.8
_SMALLEST_WEIGHT = 1e-4  # relative to a component's largest, of a window that counts in its fit


@dataclass(frozen=True)
class Component:
    """One proposal distribution.

    Attributes:
        origin: The failure mode from which its search started.
        bins: Probabilities by [zone, channel, bin].
        extents: Probabilities by [zone, lag bin]. If all are 0, the extents are spread over the window.
        divergences: By [zone, channel]: the expected log ratio of those draws in one window, as of its last fit.
    """

    origin: str
    bins: Floats
    extents: Floats = field(default_factory=lambda: np.zeros((ZONE_COUNT, LAG_BIN_COUNT)))
    divergences: Floats = field(default_factory=lambda: np.zeros((ZONE_COUNT, 1)))


def get_nominal_bins(channels: Sequence[Channel]) -> Floats:
    """Return the engine's own probabilities, by [channel, bin]."""
    return np.diff([channel.edges for channel in channels])


def create_nominal_component(channels: Sequence[Channel]) -> Component:
    """Return the component that changes no draw."""
    return Component("nominal draws", np.stack([get_nominal_bins(channels)] * ZONE_COUNT))


def soften_component(
    channels: Sequence[Channel], component: Component, exponent: float = _SOFTENING_EXPONENT
) -> Component:
    """Return `component` with the density ratios of all draws but the tagged task's raised to `exponent`."""
    nominal, is_shared = get_nominal_bins(channels), np.array([channel.relation != OWN_TASK for channel in channels])
    bins = component.bins**exponent * nominal ** (1 - exponent)
    is_softened = is_shared[:, None] & (component.bins != nominal).any(axis=-1, keepdims=True)
    return dataclasses.replace(
        component, bins=np.where(is_softened, bins / bins.sum(axis=-1, keepdims=True), component.bins)
    )


class Mixture:
    """`components` with the probabilities `weights`, for windows of the size `window`."""

    def __init__(
        self, channels: Sequence[Channel], components: Sequence[Component], weights: Floats, window: Window
    ) -> None:
        self.components, self._nominal = components, get_nominal_bins(channels)
        self._features = np.array([get_features(channel) for channel in channels])
        lags = np.array([window.lead, window.horizon, min(window.lead, window.horizon * 0.75)]) / window.lag_unit
        lag_counts = np.minimum(np.searchsorted(LAG_EDGES, lags), LAG_BIN_COUNT)
        bins = np.array([component.bins for component in components])
        extents = np.array([component.extents for component in components])
        for zone in range(ZONE_COUNT):
            extents[:, zone] = _spread_extents(extents[:, zone], lag_counts[zone])
        assert np.allclose(bins.sum(axis=-1), 1), "a fit gave probabilities that do not add up to 1"
        self.proposal = Proposal(weights / weights.sum(), bins, extents)
        log_bin_ratios = np.log(np.divide(bins, self._nominal, np.ones_like(bins), where=self._nominal > 0))
        # Rounding the log ratios to 7 digits changes a weight by under 1e-4.
        table = np.ascontiguousarray(log_bin_ratios.reshape(len(bins), -1).T, np.float32)
        used = extents[..., : lag_counts.max()]
        with np.errstate(divide="ignore"):
            log_extents, log_survivals = np.log(used), np.log(used[:, NEAR, ::-1].cumsum(axis=1)[:, ::-1].copy())
        sums = np.zeros((*used.shape[1:], len(bins)), np.float32)
        self._arrays = LikelihoodArrays(table, log_extents, log_survivals, sums, *np.zeros((2, *used.shape[1:])))

    def weigh_windows(self, outcomes: Records, sample: Sample) -> tuple[Floats, Floats]:
        """Return the log of the nominal density over the mixture's, and each component's responsibility.

        Args:
            outcomes: Those of `sample` that kept their log.
            sample: Windows from any mixture.

        Returns:
            Arrays by [outcome], and by [outcome, component].
        """
        log_ratios = np.zeros((len(outcomes), len(self.components)))
        compute_log_ratios(outcomes, sample.log, self._arrays, log_ratios)
        log_ratios += np.log(self.proposal.weights)
        largest = log_ratios.max(axis=1, keepdims=True)
        ratios = np.exp(log_ratios - largest)
        totals = ratios.sum(axis=1, keepdims=True)
        return -(largest + np.log(totals))[:, 0], ratios / totals

    def refit_components(self, outcomes: Records, sample: Sample, weights: Floats) -> list[Component]:
        """Return each component fitted to the windows under its `weights[outcome, component]`, unless all are 0."""
        count, totals = len(self.components), weights.sum(axis=0)
        weights = np.where(weights > _SMALLEST_WEIGHT * weights.max(axis=0, initial=0), weights, 0)
        weights /= np.maximum(weights.sum(axis=0), 1e-300)
        is_used = weights.any(axis=1)
        bin_counts, extent_counts = np.zeros(self.proposal.bins.shape), np.zeros(self.proposal.extents.shape)
        arguments = np.ascontiguousarray(weights[is_used]), bin_counts.reshape(count, -1), extent_counts
        count_draws(outcomes[is_used], sample.log, self._arrays, *arguments)
        effective_counts = bin_counts / np.maximum((weights**2).sum(axis=0), 1e-300)[:, None, None, None]
        bins, scratch = np.zeros_like(bin_counts), np.zeros((SCRATCH_ROWS, BIN_COUNT))
        fit_bins(effective_counts, self._nominal, self._features, scratch, bins)
        # The nominal part bounds the weight of a draw. It costs little in a channel with few draws.
        draw_counts = bin_counts.sum(axis=-1, keepdims=True)
        draw_counts[:, [BEFORE, NEAR]] = draw_counts[:, [BEFORE]] + draw_counts[:, [NEAR]]
        smallest, largest = _NOMINAL_FRACTIONS
        bins += np.maximum(largest / np.maximum(draw_counts, 1), smallest) * (self._nominal - bins)
        extent_counts /= np.maximum(extent_counts.sum(axis=-1, keepdims=True), 1e-300)
        ratios = np.divide(bins, self._nominal, np.ones_like(bins), where=self._nominal > 0)
        divergences = (bin_counts * np.log(ratios)).sum(axis=-1)
        return [
            dataclasses.replace(
                old, bins=bins[index], extents=_blur_extents(extent_counts[index]), divergences=divergences[index]
            )
            if totals[index]
            else old
            for index, old in enumerate(self.components)
        ]


def select_weights(contributions: Floats) -> Floats:
    """Return the probabilities of components, which favour the minor ones, as their contributions are less certain."""
    parts = np.sqrt(contributions / (contributions.sum() or 1)) + _SMALLEST_PART
    return parts / parts.sum()


def count_effective(weights: Floats) -> float:
    """Return the effective sample size of `weights`."""
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))


def clip_weights(responsibilities: Floats, log_weights: Floats) -> tuple[Floats, float]:
    """Clip the largest weights, so that enough effective windows remain for a fit.

    Far from its optimum, a component thus moves toward its likeliest misses.

    Args:
        responsibilities: Those of one component, by [window]. Some must be positive.
        log_weights: By [window].

    Returns:
        The products of `responsibilities` and the clipped weights, up to a factor; and the log of their true sum.
    """
    indices = np.flatnonzero(responsibilities > 1e-6 * responsibilities.max())
    indices = indices[np.argsort(-log_weights[indices])]
    parts, logs, rank = responsibilities[indices], log_weights[indices], 0
    available = count_effective(parts)
    required = min(max(_FIT_FRACTION * available, min(0.7 * available, _FIT_COUNTS[0])), _FIT_COUNTS[1])
    while count_effective(clipped := parts * np.exp(np.minimum(logs - logs[rank], 0))) < required:
        rank = min(rank + 1 + rank // 4, len(logs) - 1)
    weights = np.zeros(len(responsibilities))
    weights[indices] = clipped
    return weights, float(logs[rank] + np.log(clipped.sum()))


def _spread_extents(extents: Floats, lag_count: int) -> Floats:
    """Return `extents[component, lag bin]` within the first `lag_count` bins, and positive in each of those."""
    spread, far_count = np.zeros(LAG_BIN_COUNT), min(_FAR_BINS, lag_count)
    spread[:lag_count] = _UNIFORM_FRACTION / lag_count
    spread[lag_count - far_count : lag_count] += _FAR_FRACTION / far_count
    clipped = extents * (np.arange(LAG_BIN_COUNT) < lag_count)
    clipped[:, lag_count - 1] += extents[:, lag_count:].sum(axis=1)
    mixed = clipped * (1 - spread.sum()) + spread
    return mixed / mixed.sum(axis=1, keepdims=True)


def _blur_extents(extents: Floats) -> Floats:
    padded = np.pad(extents, ((0, 0), (1, 1)), mode="edge")
    return (padded[:, :-2] + 2 * extents + padded[:, 2:]) / 4
