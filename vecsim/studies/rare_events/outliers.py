"""The misses with the largest weights in a search. They are the most typical ones that its components cover worst."""

import numpy as np

from vecsim.core.arrays import Floats, Records
from vecsim.simulation.tagged_windows import Sample, Window
from vecsim.studies.rare_events.members import Iteration
from vecsim.studies.rare_events.mixture import Component, Mixture, clip_weights
from vecsim.studies.rare_events.sampler import Sampler

_CAPACITY, _NEW_COUNT, _FIT_COUNT, _PASS_COUNT = 24, 6, 10, 4


class Outliers:
    """The largest weights so far. One iteration has too few of them for a fit."""

    def __init__(self) -> None:
        self._windows: list[tuple[float, Records, np.ndarray]] = []

    def add_misses(self, iteration: Iteration, level: float) -> None:
        """Keep the largest weights among the windows whose delay exceeds `level`, and the earlier ones."""
        indices = np.flatnonzero(iteration.find_hits(level))
        for index in indices[np.argsort(-iteration.log_weights[indices])[:_NEW_COUNT]].tolist():
            outcome = iteration.outcomes[index : index + 1].copy()
            entries = iteration.sample.log[outcome["log_start"][0] : outcome["log_stop"][0]].copy()
            self._windows.append((iteration.log_weights[index], outcome, entries))
        windows = [window for window in self._windows if window[1]["delay"][0] > level]
        self._windows = sorted(windows, key=lambda window: -window[0])[:_CAPACITY]

    def fit_component(self, sampler: Sampler, mixture: Mixture, window: Window) -> Component | None:
        """Return a component for these misses, from the one of `mixture` that suits them best; or None if too few."""
        if len(self._windows) < _FIT_COUNT:
            return None
        log_weights: Floats = np.array([each[0] for each in self._windows])
        outcomes = np.concatenate([each[1] for each in self._windows], dtype=self._windows[0][1].dtype)
        lengths = [len(each[2]) for each in self._windows]
        outcomes["log_stop"] = np.cumsum(lengths)
        outcomes["log_start"] = outcomes["log_stop"] - lengths
        sample = Sample(outcomes, np.concatenate([each[2] for each in self._windows]), np.zeros(0, np.int64))
        weights = clip_weights(np.ones(len(outcomes)), log_weights)[0]
        component = mixture.components[int((weights @ mixture.weigh_windows(outcomes, sample)[1][:, :-1]).argmax())]
        for _ in range(_PASS_COUNT):
            single = Mixture(sampler.windows.channels, [component], np.ones(1), window)
            (component,) = single.refit_components(outcomes, sample, weights[:, None])
        return component
