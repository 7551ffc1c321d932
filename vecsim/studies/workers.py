"""Parallel calls. joblib is the executor, with a backend of threads, of processes or of a Dask cluster."""

import importlib.util
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy import joblib
lazy from joblib.externals.loky.process_executor import TerminatedWorkerError

from vecsim.core.errors import InputError, VecsimError
from vecsim.core.scratch import get_scratch_directory, inherit_scratch_directory
lazy from vecsim.studies.cluster import DaskBackend

_PARENT_POLL_SECONDS = 0.25
_cluster_backend: ContextVar[DaskBackend | None] = ContextVar("cluster_backend", default=None)

type Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class Call[Output]:
    """One call for a worker. It gives its `index`, and its result or, if it `captures_errors`, its error."""

    index: int
    function: Callable[..., Output]
    arguments: Arguments
    captures_errors: bool

    def __call__(self, working_directory: Path | None = None, caller_pid: int = 0) -> tuple[int, Output | VecsimError]:
        # Local processes outlive a study, and a user's relative paths start from the caller's present directory.
        if working_directory and os.getpid() != caller_pid:
            os.chdir(working_directory)
        try:
            return self.index, self.function(*self.arguments)
        except Exception as error:
            return self.handle_error(error)

    def handle_error(self, error: Exception) -> tuple[int, VecsimError]:
        """Return `error` as this call's outcome if it `captures_errors`, and otherwise raise it."""
        if not self.captures_errors:
            raise error
        return self.index, wrap_error(error)


def wrap_error(error: Exception) -> VecsimError:
    """Return `error` as a VecsimError, which can be pickled and whose message names any other type of error."""
    return error if isinstance(error, VecsimError) else VecsimError(f"{type(error).__name__}: {error}")


def resolve_worker_count(jobs: int | None) -> int:
    """Return the number of local workers: `jobs`, or one for each core if it is None or -1.

    Raises:
        InputError: `jobs` is 0 or below -1.
    """
    if jobs is not None and (jobs == 0 or jobs < -1):
        raise InputError(f"jobs is {jobs}. Use 1 or more, or leave it out to use all cores.")
    return joblib.cpu_count() if jobs in (None, -1) else jobs


@contextmanager
def use_scheduler(address: str | None) -> Iterator[None]:
    """Within this block, send parallel calls to the Dask scheduler at `address`. With None, they stay local.

    Raises:
        InputError: Dask is not installed, or no scheduler answers.
    """
    if address is None:
        yield
        return
    if not importlib.util.find_spec("distributed"):
        raise InputError("--scheduler needs Dask. Install it with: pip install 'vecsim[dask]'")
    backend = DaskBackend(address)
    with backend.client, _cluster_backend.set(backend):
        yield


def run_in_parallel[Output](
    function: Callable[..., Output], calls: Sequence[Arguments], jobs: int | None, *, compiled: bool
) -> Iterator[Output]:
    """Call `function` with each tuple of arguments, and yield the results in order. The first error is raised.

    Args:
        function: The function. On a cluster, its first argument must be a Setup.
        calls: The arguments of each call.
        jobs: The number of local workers, or None for all cores. One worker is this process.
        compiled: Whether the calls spend their time in kernels that release the GIL, so that threads suffice.
    """
    worker_count = max(min(resolve_worker_count(jobs), len(calls)), 1)
    pending = [Call(index, function, arguments, False) for index, arguments in enumerate(calls)]
    options = _choose_backend(worker_count, uses_threads=compiled)
    return (result for _, result in _execute_calls(pending, return_as="generator", **options))


def run_unordered[Output](
    function: Callable[..., Output], calls: Sequence[Arguments], jobs: int | None
) -> Iterator[tuple[int, Output | VecsimError]]:
    """Yield each call's index with its result or error, as it completes. The calls of a lost worker are repeated.

    The arguments are those of `run_in_parallel`.
    """
    options = _choose_backend(worker_count := resolve_worker_count(jobs), uses_threads=False)
    options |= {"return_as": "generator_unordered", "batch_size": 1, "max_nbytes": None}
    pending = {index: Call(index, function, arguments, True) for index, arguments in enumerate(calls)}
    suspects: list[Call[Output]] = []
    while pending:
        is_isolated = bool(suspects)
        attempt = [suspects.pop(0)] if is_isolated else list(pending.values())
        try:
            for index, outcome in _execute_calls(attempt, **options):
                del pending[index]
                yield index, outcome
        except TerminatedWorkerError:
            if is_isolated:
                error = VecsimError("its worker process died twice. It may have run out of memory.")
                yield pending.pop(attempt[0].index).handle_error(error)
            else:  # any call that was dispatched may be the cause, so each of those is repeated in isolation
                suspects = list(pending.values())[: 2 * worker_count]


def _execute_calls(calls: Iterable[Call[Any]], **options: object) -> Iterator[tuple[int, Any]]:
    working_directory, caller_pid = Path.cwd(), os.getpid()
    return joblib.Parallel(**options)((call, (working_directory, caller_pid), {}) for call in calls)


def _choose_backend(worker_count: int, *, uses_threads: bool) -> dict[str, object]:
    """Return the options of joblib.Parallel that select and configure the backend."""
    if backend := _cluster_backend.get():
        return {"backend": backend, "pre_dispatch": "all"}
    if uses_threads or worker_count == 1:
        return {"n_jobs": worker_count, "prefer": "threads"}
    initargs = get_scratch_directory(), os.getpid()
    return {"n_jobs": worker_count, "initializer": _initialize_worker, "initargs": initargs}


def _initialize_worker(scratch_directory: Path, parent_pid: int) -> None:
    inherit_scratch_directory(scratch_directory)
    threading.Thread(target=_exit_with_parent, args=(scratch_directory, parent_pid), daemon=True).start()


def _exit_with_parent(scratch_directory: Path, parent_pid: int) -> None:
    """Exit once this worker is orphaned, whether busy or idle. A parent that got SIGKILL cannot stop it or clean up."""
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    shutil.rmtree(scratch_directory, ignore_errors=True)
    os._exit(1)
