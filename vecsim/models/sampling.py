"""Calling a plug-in's kernel, to estimate the statistics that its class does not declare."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, Concatenate

import numpy as np

from vecsim.core.arrays import Floats, Record
from vecsim.core.errors import InputError
from vecsim.models.base import Model
from vecsim.models.streams import create_stream

_CACHE_SIZE = 4096


class KernelSampler:
    """Calls the kernels of one model, and reports their errors with the model's name."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @functools.cached_property
    def _stream(self) -> Record:
        return create_stream(0)

    def reset_stream(self, index: int) -> Record:
        """Return the sampler's stream, at the start of the sequence number `index`."""
        # Hashed, because the streams of keys that differ by the generator's increment overlap.
        self._stream["key"], self._stream["index"] = hash((index, 1)) % 2**64, 0
        return self._stream

    def call(self, kernel: Callable[..., float], *arguments: Any, minimum: float = 0.0) -> float:
        """Return the kernel's result. Raises InputError unless it is a finite number of at least `minimum`."""
        try:
            result = float(kernel(*arguments))
        except Exception as error:
            raise self._create_failure(kernel, error) from error
        self._check_result(kernel, result, minimum)
        return result

    def call_repeatedly(self, kernel: Callable[..., float], sample: Callable[[], Floats]) -> Floats:
        """Return `sample()`, which runs the compiled `kernel`. Raises InputError as `call` does."""
        try:
            results = sample()
        except InputError:
            raise
        except Exception as error:
            raise self._create_failure(kernel, error) from error
        for extreme in results.min(), results.max():  # either is NaN if any result is
            self._check_result(kernel, extreme, 0.0)
        return results

    def _check_result(self, kernel: Callable[..., float], result: float, minimum: float) -> None:
        if not (result >= minimum and math.isfinite(result)):
            expected = "a finite number" + f" of at least {minimum:g}" * math.isfinite(minimum)
            raise InputError(f"{self._describe_kernel(kernel)} returned {result}. It must return {expected}.")

    def _create_failure(self, kernel: Callable[..., float], error: Exception) -> InputError:
        return InputError(f"{self._describe_kernel(kernel)} raised {type(error).__name__}: {error}")

    def _describe_kernel(self, kernel: Callable[..., float]) -> str:
        return f"`{kernel.__name__}` of the {self._model.kind} {self._model.model!r}"


def cache_by_parameters[Kind: Model, **Arguments, Result](
    function: Callable[Concatenate[Kind, Arguments], Result],
) -> Callable[Concatenate[Kind, Arguments], Result]:
    """Memoize a function of a model and hashable arguments. Copies of a scenario then share their samples."""
    results: dict[Hashable, Result] = {}

    @functools.wraps(function)
    def get_result(model: Kind, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        key = type(model), repr(model.model_dump()), arguments, tuple(keywords.items())
        if key not in results:
            if len(results) >= _CACHE_SIZE:
                results.clear()
            results[key] = function(model, *arguments, **keywords)
        return results[key]

    return get_result


def estimate_correlation_length(series: Floats) -> float:
    """Return 1 + twice the sum of the autocorrelations of a non-constant series, up to the first that is negative."""
    spectrum = np.fft.rfft(series - series.mean(), 2 * len(series))
    covariances = np.fft.irfft(np.abs(spectrum) ** 2)[: len(series)]
    return float(2 * covariances[: np.argmax(np.append(covariances, 0) <= 0)].sum() / covariances[0] - 1)
