"""A summary as sentences and small tables, for the terminal and the report."""

from typing import NamedTuple

from vecsim.results.summary_types import TargetAssessment

POSITIVE_VERDICTS, NEGATIVE_VERDICTS = (
    ("yes", "holds"),
    ("no", "violated", "overloaded"),
)  # the cell values that are highlighted


class Table(NamedTuple):
    """Formatted cells. The first `labels` columns hold names, and the rest hold values."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    labels: int = 1


class Description(NamedTuple):
    """A formatted summary. `answer` has the conclusions, the main one first."""

    title: str
    answer: list[str]
    tables: list[Table]
    notes: list[str]
    warnings: list[str]


def explain_undecided(entry: TargetAssessment) -> str:
    """Return the end of a sentence on an undecided target: its reason, and the sample size that would decide it."""
    factor = entry["simulation_factor_to_decide"]
    return f"{entry['undecided_reason']}." + (
        f" About {factor:,.12g} times this simulation would decide it." if factor else ""
    )
