"""The cache of compiled kernels: its key and its checksums."""

import importlib
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from vecsim.core.jit.key import compute_cache_key
from vecsim.engine import driver
from vecsim.engine.topology import mobility

SOURCES = {
    "cached_constants": "SCALE = 2.0\nOFFSET = 1.0\nUNUSED = 0\n",
    "cached_types": "from typing import NamedTuple\nclass Pair(NamedTuple):\n    a: float\n    b: float\n",
    "cached_callee": """
import cached_constants
from cached_constants import SCALE
from vecsim.core.jit import inlined

@inlined
def transform(value):
    return SCALE * value + cached_constants.OFFSET
""",
    "cached_kernel": """
from cached_callee import transform
from vecsim.core.jit import kernel

@kernel
def compute(pair):
    return transform(pair.a)
""",
}


@pytest.fixture
def run_kernel(monkeypatch):
    """A function that imports the modules anew, and returns the kernel's result and whether it was compiled."""
    monkeypatch.setenv("VECSIM_CACHE", "cache")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(Path.cwd())
    for name, source in SOURCES.items():
        Path(f"{name}.py").write_text(source)

    def run():
        try:
            compute = importlib.import_module("cached_kernel").compute
            return compute(importlib.import_module("cached_types").Pair(a=3.0, b=5.0)), bool(compute.stats.cache_misses)
        finally:
            for name in SOURCES:
                del sys.modules[name]

    assert run() == (7, True)
    return run


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("cached_constants", "SCALE = 2.0", "SCALE = 4.0", (13, True)),
        ("cached_constants", "OFFSET = 1.0", "OFFSET = 2.0", (8, True)),
        ("cached_callee", "value + ", "value - ", (5, True)),
        ("cached_types", "a: float\n    b: float", "b: float\n    a: float", (7, True)),
        ("cached_constants", "UNUSED = 0", "UNUSED = 1", (7, False)),
        ("cached_callee", "@inlined", "# A comment.\n@inlined", (7, False)),
    ],
)
def test_only_a_change_to_compiled_code_causes_a_compilation(run_kernel, module, old, new, expected):
    Path(f"{module}.py").write_text(SOURCES[module].replace(old, new))
    assert run_kernel() == expected


@pytest.mark.parametrize("page_index", [0, 1])
def test_a_zeroed_page_causes_one_compilation(run_kernel, page_index):
    (path,) = Path("cache/kernels").iterdir()
    assert path.stat().st_size >= 2 * 4096
    with path.open("r+b") as file:
        file.seek(4096 * page_index)
        file.write(bytes(4096))
    assert [run_kernel(), run_kernel()] == [(7, True), (7, False)]


def test_a_scenario_constant_changes_only_the_keys_of_kernels_that_use_it(monkeypatch):
    kernels = mobility.start_driving, driver.advance_and_observe
    original_keys = [compute_cache_key(kernel, ()) for kernel in kernels]
    monkeypatch.setattr(mobility, "TOP_SPEED", mobility.TOP_SPEED + 1)
    mobility_key, driver_key = (compute_cache_key(kernel, ()) for kernel in kernels)
    assert mobility_key != original_keys[0] and driver_key == original_keys[1]


def test_the_key_covers_the_layout_of_records():
    layouts = [("a", "f8"), ("b", "f8")], [("b", "f8"), ("a", "f8")], [("a", "f8"), ("b", "i8")]
    signatures = [(numba.typeof(np.zeros(1, layout)),) for layout in layouts]
    assert len({compute_cache_key(driver.advance_and_observe, signature) for signature in signatures}) == 3
