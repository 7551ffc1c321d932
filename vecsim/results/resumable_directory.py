"""Output directories of long jobs, which keep their unfinished work so that the job can resume."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vecsim.core.errors import InputError
from vecsim.core.files import write_atomically
from vecsim.results.output_directory import SUMMARY, PathLike, release_directory, reserve_output_directory
from vecsim.results.result_data import FORMAT
from vecsim.scenario.document import list_differences

WORK_DIRECTORY = "unfinished"


@contextmanager
def reserve_resumable_directory(
    out: PathLike | None, label: str, job: dict[str, Any], *, resume: bool
) -> Iterator[Path]:
    """Reserve and lock an output directory, whose subdirectory WORK_DIRECTORY is kept if the block fails.

    Args:
        out: The directory. By default, a new one under runs/ that is named after `label`.
        label: The stem of that name.
        job: JSON data on everything that the results depend on.
        resume: Whether to continue the unfinished work in `out`.

    Raises:
        InputError: The directory is in use or finished, or its unfinished work is that of a different `job`.
    """
    job = json.loads(json.dumps({"format": FORMAT, **job}))
    if resume and out is None:
        raise InputError("--resume needs `--out FOLDER`, naming the directory to resume.")
    if resume and out is not None and Path(out).is_dir() and any(Path(out).iterdir()):
        directory = _check_resumable(Path(out), job)
    else:
        if out is not None and (Path(out) / WORK_DIRECTORY / "job.json").exists():
            raise InputError(f"{out} holds unfinished work. Add `--resume` to continue it, or give another `--out`.")
        with reserve_output_directory(out, label) as directory:
            (directory / WORK_DIRECTORY).mkdir()
            try:
                write_atomically(directory / WORK_DIRECTORY / "job.json", json.dumps(job).encode())
            except BaseException:
                shutil.rmtree(directory / WORK_DIRECTORY)
                raise
    try:
        lock = FileLock(directory / WORK_DIRECTORY / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"{directory} is in use by another run.") from None
    try:
        with lock:
            yield directory
    except BaseException as error:
        if any(
            path.is_file() and path.name not in ("job.json", "lock") for path in (directory / WORK_DIRECTORY).rglob("*")
        ):
            error.add_note(
                f"The work so far is kept. To continue, repeat the command with `--out {directory} --resume`."
            )
        else:
            shutil.rmtree(directory / WORK_DIRECTORY)
            release_directory(directory, remove_if_empty=True)
        raise
    if (directory / SUMMARY).exists():
        shutil.rmtree(directory / WORK_DIRECTORY)


def _check_resumable(directory: Path, job: dict[str, Any]) -> Path:
    if (directory / SUMMARY).exists():
        raise InputError(f"{directory} is finished, and is never overwritten. Give another `--out`.")
    try:
        saved_job = json.loads((directory / WORK_DIRECTORY / "job.json").read_bytes())
    except OSError, ValueError:
        raise InputError(f"{directory} holds no work to resume. Give another `--out`.") from None
    if differences := list_differences(saved_job, job):
        raise InputError(f"cannot resume {directory}, as the job has changed: {'; '.join(differences[:10])}.")
    return directory
