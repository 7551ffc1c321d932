"""Converting distributions to the records that `draw_from_distribution` takes."""

from collections.abc import Sequence

import numpy as np

from vecsim.core import rng
from vecsim.core.arrays import Floats, Records
from vecsim.core.distributions import (
    Constant,
    Cycle,
    Distribution,
    Empirical,
    Exponential,
    Lognormal,
    Pareto,
    Shifted,
    TruncatedNormal,
    Uniform,
)
from vecsim.engine.state import ALIAS_COLUMN, define_record

DISTRIBUTION = define_record(
    family="i8",
    scale="f8",
    shape="f8",
    offset="f8",
    cap="f8",
    first="i8",  # the columns of its alias table
    count="i8",
    lowest_probability="f8",  # the range of the normal distribution function that a truncated normal retains
    probability_span="f8",
)


def build_distribution_records(distributions: Sequence[Distribution], alias_tables: list[Records]) -> Records:
    """Return a record for each of `distributions`. An empirical one or a cycle appends its table to `alias_tables`."""
    return np.array([_build_row(distribution, alias_tables) for distribution in distributions], DISTRIBUTION)


def build_table_record(values: Floats, weights: Floats, alias_tables: list[Records]) -> Records:
    """Return one record, as an array, for `values` with these `weights`. Its table keeps their order."""
    columns = _append_table(values, weights, alias_tables)
    return np.array([(rng.EMPIRICAL, 0.0, 0.0, 0.0, np.inf, *columns, 0.0, 0.0)], DISTRIBUTION)


def _build_row(distribution: Distribution, alias_tables: list[Records]) -> tuple[float, ...]:
    cap, offset, columns, probabilities = distribution.cap, 0.0, (0, 0), (0.0, 0.0)
    if isinstance(distribution, Shifted):
        offset, distribution = distribution.offset, distribution.base
    match distribution:
        case Constant():
            parameters = rng.CONSTANT, distribution.largest, 0.0
        case Exponential(mean):
            parameters = rng.EXPONENTIAL, mean, 0.0
        case Uniform(minimum, maximum):
            parameters = rng.UNIFORM, minimum, maximum - minimum
        case Lognormal():
            parameters = rng.LOGNORMAL, distribution.median, distribution.sigma
        case Pareto(minimum, shape):
            parameters = rng.PARETO, minimum, shape
        case TruncatedNormal(mean, std, minimum):  # measured from the minimum, so that rounding cannot cross a limit
            parameters, offset, cap = (rng.TRUNCATED_NORMAL, mean - minimum, std), minimum, distribution.largest
            probabilities = distribution.probability_limits[0], distribution.retained_probability
        case Empirical():
            parameters, columns = (rng.EMPIRICAL, 0.0, 0.0), _append_table(*distribution.atoms, alias_tables)
        case Cycle():
            values = distribution.capped_values
            parameters, columns = (rng.CYCLE, 0.0, 0.0), _append_table(values, np.ones(len(values)), alias_tables)
    return *parameters, offset, cap, *columns, *probabilities


def _append_table(values: Floats, weights: Floats, alias_tables: list[Records]) -> tuple[int, int]:
    """Return the index of the new table's first column, and its length."""
    alias_tables.append(build_alias_table(values, weights))
    return sum(map(len, alias_tables[:-1])), len(values)


def build_alias_table(values: Floats, weights: Floats) -> Records:
    """Return Walker's table: each column gives its own outcome with probability `keep`, and otherwise its alias."""
    heights = (weights * len(weights) / weights.sum() if weights.any() else np.ones(len(weights))).tolist()
    table = np.zeros(len(weights), ALIAS_COLUMN)
    table["value"], table["keep"], table["alias"] = values, weights > 0, weights.argmax()
    table["survival"] = np.cumsum(heights[::-1])[::-1] / len(heights)
    underfull = [column for column, height in enumerate(heights) if height < 1]
    overfull = [column for column, height in enumerate(heights) if height >= 1]
    while underfull and overfull:
        column, donor = underfull.pop(), overfull.pop()
        table["keep"][column], table["alias"][column] = heights[column], donor
        heights[donor] -= 1 - heights[column]
        (underfull if heights[donor] < 1 else overfull).append(donor)
    return table
