"""Dividing each site's CPU among its types, also where it does not suffice for all."""

from dataclasses import dataclass

import numpy as np

from vecsim.core.arrays import Booleans, Floats

_MARGIN = 0.03  # of each share, for the noise of the search


@dataclass
class CpuDemand:
    """Arrays are by [site, type]."""

    required: Floats  # the share that each type needs; infinite if none suffices
    reference: Floats  # the input's shares. A site's add up to at most its budget
    is_savable: Booleans  # whether the type meets its target with the whole CPU
    is_protected: Booleans  # whether the input meets a target that depends on this share

    def divide_cpu(self, budgets: Floats) -> Floats:
        """The shares, which add up to at most `budgets[site]`.

        A savable or protected type gets its required share, or else at least its reference share. Savable types are
        served in order of what they lack. Any other type gives way to those that can be served.
        """
        required = np.minimum(self.required, 2.0)
        guaranteed, has_priority = np.minimum(required, self.reference), self.is_savable | self.is_protected
        shares, sites = guaranteed * has_priority, np.arange(len(budgets))

        def get_free_shares() -> Floats:
            return np.maximum(budgets - shares.sum(axis=1), 0)

        for type_indices in np.argsort(required - shares, axis=1).T:
            cell = sites, type_indices
            fits = self.is_savable[cell] & (required[cell] - shares[cell] <= get_free_shares() + 1e-12)
            shares[cell] = np.where(fits, required[cell], shares[cell])
        claims = (
            guaranteed,
            required * self.is_savable,
            required * (1 + _MARGIN) * self.is_savable,
            np.maximum(required, self.reference) * ~self.is_savable,
        )
        for claim in claims:
            shortfall = np.maximum(claim - shares, 0)
            shares += shortfall * np.minimum(get_free_shares() / np.maximum(shortfall.sum(axis=1), 1e-300), 1)[:, None]
        return shares

    def get_available_shares(self, shares: Floats, budgets: Floats, is_urgent: Booleans) -> Floats:
        """By [site], the part of the budget that no type with priority holds.

        Any other type that has its required share keeps it, except where `is_urgent[site]`: a margin for one target is
        not worth an overloaded queue for another, but a target that is shown to be missed is.
        """
        kept = np.where((shares >= self.required) & ~is_urgent[:, None], self.required, 0)
        return np.maximum(budgets - np.where(self.is_savable | self.is_protected, shares, kept).sum(axis=1), 0)

    def raise_shares(self, shares: Floats, increments: Floats, budgets: Floats, is_urgent: Booleans) -> None:
        """Require `increments` more than the current `shares`, as far as `get_available_shares` allows."""
        free = self.get_available_shares(shares, budgets, is_urgent)
        granted = increments * np.minimum(free / np.maximum(increments.sum(axis=1), 1e-300), 1)[:, None]
        self.required = np.where(granted > 0, shares + granted, self.required)
