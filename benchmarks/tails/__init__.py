"""Scenarios with known tail probabilities, and the benchmark of rare-event estimation on them."""

from benchmarks.tails.case import Case
from benchmarks.tails.exact_cases import FACTORIES
from benchmarks.tails.reference_cases import make_reference_cases
from benchmarks.tails.simulated_cases import make_simulated_cases

__all__ = ["Case", "make_mode_cases", "make_reference_cases"]


def make_mode_cases() -> dict[str, Case]:
    """Return the cases that span the models by name: first the exact ones, and then the simulated ones."""
    return {name: make_case() for name, make_case in FACTORIES.items()} | make_simulated_cases()
