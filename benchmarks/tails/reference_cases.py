"""The rows of expected.csv, which come from a separate implementation of the one-site model, and textbook queues."""

import csv
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.rare_causes import INSTANT_LINK
from benchmarks.tails import formulas
from benchmarks.tails.case import Case, make_exponential, make_scenario, make_server, replace_target
from benchmarks.tails.controllers import BacklogRule
from benchmarks.tails.exact_cases import make_exact_case

_DIRECTORY = Path(__file__).parent
_EXAMPLES = _DIRECTORY.parents[1] / "scenarios"
_MEAN_SERVICE_S = 1e-3
_LOAD = 0.7


def read_scenario(name: str) -> dict:
    """Return the keys of the scenario file `name`, from this package or else from the examples."""
    path = _DIRECTORY / f"{name}.yaml"
    return YAML(typ="safe").load(path if path.exists() else _EXAMPLES / path.name)


def _make_row_cases() -> dict[str, Case]:
    """Neither the controllers nor the queues of these scenarios read a deadline, so setting one changes no delay."""
    with (_DIRECTORY / "expected.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    cases = {}
    for row in rows:
        name, type_name, probability = row["scenario"], row["type"], float(row["probability"])
        cases[f"{name}-{type_name}-{row['delay_ms']}ms"] = Case(
            replace_target(read_scenario(name), type_name, float(row["delay_ms"]), probability),
            type_name,
            probability,
            float(row["standard_error"]),
            BacklogRule if name == "feedback" else None,
        )
    return cases


def _make_queue_cases() -> dict[str, Case]:
    rate, exponential = _LOAD / _MEAN_SERVICE_S, make_exponential("1 kbit")
    md1_tail = formulas.add_stages(formulas.make_md1_wait(rate, _MEAN_SERVICE_S), constant=_MEAN_SERVICE_S)
    queues = {
        "mm1": (1, exponential, formulas.add_stages(formulas.make_mm1_sojourn(rate, _MEAN_SERVICE_S))),
        "md1": (1, "1 kbit", md1_tail),
        "mm10": (10, exponential, formulas.add_stages(*formulas.make_mmc_stages(10 * rate, _MEAN_SERVICE_S, 10))),
    }
    cases = {}
    for name, (cores, size, tail) in queues.items():
        task = {"rate": f"{cores * rate / 10:g}/s", "size": size, "cycles_per_bit": 1000}
        scenario = make_scenario(10, {"a": task}, INSTANT_LINK, make_server(cores, 1))
        for exponent in (6, 9, 12):
            deadline_ms = round(1e3 * formulas.find_delay(tail, 10.0**-exponent, 0.1), 2)
            cases[f"{name}-1e-{exponent}"] = make_exact_case(scenario, deadline_ms, tail)
    return cases


def make_reference_cases() -> dict[str, Case]:
    """Return the cases by name, such as `urban-vr-60ms` and `md1-1e-9`."""
    return _make_row_cases() | _make_queue_cases()
