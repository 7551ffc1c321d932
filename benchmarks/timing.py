"""Timing on a noisy machine, and printing the result."""

import statistics
import subprocess
import sys
import tempfile
import time

# A process inherits its parent's peak memory, so a small one stands between the benchmark and the command.
_METER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""


def measure_seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def measure_rate(job):
    start = time.perf_counter()
    return job() / (time.perf_counter() - start)


def time_in_turns(ours, peer, rounds=5):
    """The median rates, and their median ratio. Each job returns how many units it did, and they take turns."""
    ours()  # compiles
    pairs = [(measure_rate(ours), measure_rate(peer)) for _ in range(rounds)]
    return *map(statistics.median, zip(*pairs, strict=True)), statistics.median(a / b for a, b in pairs)


def measure_process(*arguments, **options):
    """The seconds and the peak megabytes of one vecsim command, in an empty directory."""
    command = [sys.executable, "-S", "-c", _METER, sys.executable, "-m", "vecsim", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        megabytes = float(subprocess.check_output(command, cwd=directory, **options))
        return time.perf_counter() - start, megabytes


def print_heading(*columns):
    print()
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells):
    """Of a Markdown table, with numbers to three digits."""
    texts = [cell if isinstance(cell, str) else f"{float(f'{cell:.3g}'):,.10g}" for cell in cells]
    print("|", " | ".join(texts), "|", flush=True)
