"""Random numbers for the kernels of models. These functions work in compiled kernels and in plain Python."""

import math

import numpy as np

from vecsim.core.arrays import Record
lazy from vecsim.core.rng import draw_next_uniform

STREAM = np.dtype([("key", "u8"), ("index", "i8"), ("tape", "u8")], align=True)


def create_stream(key: int) -> Record:
    """Return a new stream, to call a kernel from Python. Equal values of `key` give equal draws."""
    return np.rec.array(np.array([(key, 0, 0)], STREAM))[0]


def draw_uniform(stream: Record) -> float:
    """Return the next draw of `stream`, uniform and strictly between 0 and 1."""
    return draw_next_uniform(stream)


def draw_exponential(stream: Record, mean: float) -> float:
    """Return an exponential draw with the given `mean`."""
    return -mean * math.log(draw_uniform(stream))


def draw_normal(stream: Record) -> float:
    """Return a standard normal draw."""
    return math.sqrt(-2 * math.log(draw_uniform(stream))) * math.cos(2 * math.pi * draw_uniform(stream))
