"""Whether the rigorous bounds ever fail, and how tight they are. `python -m benchmarks.bounds -h` lists the modes."""

from benchmarks.bounds.urban import make_urban_variant

__all__ = ["make_urban_variant"]
