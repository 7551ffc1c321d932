"""joblib's backend for a Dask cluster. Each file that a scenario names is sent along, so no disk need be shared."""

import dataclasses
import hashlib
import pickle
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Client, Future, KilledWorker, get_worker
from joblib.parallel import BatchedCalls, ParallelBackendBase

from vecsim.control import Setup
from vecsim.core.errors import InputError, VecsimError
from vecsim.core.files import write_atomically
from vecsim.scenario import Scenario
from vecsim.scenario.files import list_input_files
from vecsim.scenario.readers import sumo
from vecsim.version import __version__

_CONNECT_TIMEOUT_S = 10
_write_lock = threading.Lock()


class DaskBackend(ParallelBackendBase):
    """Runs each call, whose first argument is a Setup, as one Dask task. The client listens on no port.

    Dask's own joblib backend scatters large arguments, which are then lost with their worker, and sends no files.

    Raises:
        InputError: No scheduler answers at the address `scheduler`.
    """

    supports_retrieve_callback = True

    def __init__(self, scheduler: str) -> None:
        super().__init__(nesting_level=0)
        try:
            self.client = Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"--scheduler {scheduler}: no Dask scheduler answers there ({error}).") from None
        self._uploads: dict[Path, Future] = {}
        self._running_calls: dict[Future, Any] = {}

    def effective_n_jobs(self, n_jobs: int) -> int:
        """Return 2, as joblib would run 1 job in this process. The scheduler decides the real parallelism."""
        return 2

    def submit(self, batch: BatchedCalls, callback: Callable[[Future], None]) -> Future:
        """Send the one call in `batch` to the cluster, and pass its future to `callback` when it is done."""
        ((call, _, _),) = batch.items
        files = {key: self._upload_file(path) for key, path in _list_required_files(call.arguments[0].scenario).items()}
        future = self.client.submit(_run_remote_call, __version__, cloudpickle.dumps(call), files, pure=False)
        self._running_calls[future] = call
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future) -> list[object]:
        """Return the results of a batch. Dask has already repeated a call whose worker died, so that is its error."""
        call = self._running_calls.pop(future)
        try:
            return [future.result()]
        except (KilledWorker, VecsimError) as error:
            return [call.handle_error(error)]

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """Cancel the calls that have not finished."""
        self.client.cancel(list(self._running_calls))

    def _upload_file(self, path: Path) -> Future:
        # As a task and not as scattered data, so that it outlives the worker that held it.
        if path not in self._uploads:
            self._uploads[path] = self.client.submit(_name_by_checksum, path.suffix, path.read_bytes(), pure=False)
        return self._uploads[path]


def _list_required_files(scenario: Scenario) -> dict[str, Path]:
    """By dotted key. Weights and plug-ins are pickled with the Setup."""
    files = {key: path for key, path in list_input_files(scenario).items() if not key.endswith(".weights")}
    if (trace := files.get("vehicles.trace")) and trace.suffix.lower() == ".sumocfg":
        for network in sumo.list_input_files(trace).get("net-file", [])[:1]:
            files.setdefault("vehicles.network", network)
        files["vehicles.trace"] = sumo.generate_trace(trace)
    return files


def _name_by_checksum(suffix: str, content: bytes) -> tuple[str, bytes]:
    return hashlib.sha256(content).hexdigest() + suffix, content


def _run_remote_call(version: str, pickled_call: bytes, files: dict[str, tuple[str, bytes]]) -> object:
    if version != __version__:
        raise VecsimError(f"a worker has vecsim {__version__}, and not {version}. Install the same everywhere.")
    call = pickle.loads(pickled_call)
    setup: Setup = call.arguments[0]
    paths = {key: Path(get_worker().local_directory) / name for key, (name, _) in files.items()}
    with _write_lock:
        for key, path in paths.items():
            if not path.exists():
                write_atomically(path, files[key][1])
    if paths:
        setup = setup.replace({key: str(path) for key, path in paths.items()})
    return dataclasses.replace(call, arguments=(setup, *call.arguments[1:]))()
