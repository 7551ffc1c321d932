"""Type aliases for NumPy arrays and their records."""

from collections.abc import Callable
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[Any]  # of float64; NumPy's own types lose that through most arithmetic
type Integers = NDArray[np.int64]
type Booleans = NDArray[np.bool_]
type Records = np.ndarray[tuple[Any, ...], np.dtype[np.void]]
type RecordPerReplica = Any  # Records in Python; one Record in a kernel, after `select_row`

# Numba's `int` keeps a narrow or unsigned type, and a call by address needs exactly 64 bits.
to_int64 = cast(Callable[[Any], int], np.int64)


class Record(Protocol):
    """One element of a structured array. Its dtype lists its fields, which kernels access as attributes."""

    def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None: ...

    def __getitem__(self, name: str) -> Any: ...

    def __setitem__(self, name: str, value: Any) -> None: ...
