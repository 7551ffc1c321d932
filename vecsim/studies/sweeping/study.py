"""The specification of a sweep, and its grid of points."""

import hashlib
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, StrictBool

from vecsim.control import Setup, create_setup
from vecsim.core.errors import InputError
from vecsim.core.fields import Name, Number, Section
from vecsim.core.units import TIME
from vecsim.models.registry import Plugins
from vecsim.results.result_data import list_plugin_checksums
from vecsim.scenario import ScenarioLike
from vecsim.scenario.declared_keys import is_name_key
from vecsim.scenario.document import CONTROLLER_SECTIONS, Document, to_yaml_types
from vecsim.scenario.files import list_input_files, open_document
from vecsim.studies.controller_specs import ControllerSpec, ControllerSpecs, parse_controller_specs
from vecsim.studies.options import Changes
from vecsim.studies.tail_sampling import check_rare_event_support, parse_rare_event_budget
from vecsim.version import __version__
lazy from vecsim.simulation.reference.support import check_support

MAX_POINTS, MAX_RUNS = 20_000, 1_000_000


class StudyFile(Section):
    """The keys of a study file. docs/sweeps.md describes them."""

    scenario: str
    vary: dict[Name, list[Any]] = Field(default_factory=dict)
    controllers: list[Name] = Field(default_factory=list)
    replications: Annotated[int, Number(minimum=1, integer=True)] | None = None
    set: dict[Name, Any] = Field(default_factory=dict)
    train: StrictBool = False
    bounds: StrictBool = False
    rare_events: StrictBool = False
    budget: Annotated[float, Number(TIME)] | None = None


class Point(NamedTuple):
    labels: dict[str, object]  # its varied values, and its controller's label
    setup: Setup | InputError


@dataclass
class Study:
    """A sweep's scenario with its plug-ins, and the arguments of `sweep` that its results depend on."""

    document: Document
    vary: dict[str, list[Any]]
    controllers: list[ControllerSpec]
    changes: Changes
    train: bool
    bounds: bool
    engine: str
    rare_event_budget: float | None  # seconds for each point, or None for plain simulation

    @classmethod
    def from_arguments(
        cls,
        source: ScenarioLike,
        vary: Mapping[str, Sequence[Any]] | None,
        controllers: ControllerSpecs | None,
        changes: Changes,
        train: bool,
        bounds: bool,
        plugins: Plugins = (),
        engine: str = "compiled",
        rare_events: bool = False,
        budget: float | str | None = None,
    ) -> Study:
        """Read the scenario or study file `source`. The other arguments, those of `sweep`, replace the file's.

        Raises:
            InputError: The file or an axis is invalid, or the grid has more than MAX_POINTS points.
        """
        document = open_document(source)
        axes = {key: to_yaml_types(list(values)) for key, values in (vary or {}).items()}
        controllers = controllers or axes.pop("controller", None)
        if any(key.lower() == "scenario" for key in document.data):
            file = document.validate_model(
                StudyFile, {key: value for key, value in document.data.items() if key != "name"}
            )
            controllers = controllers or _list_file_controllers(document, file)
            axes, train, bounds = file.vary | axes, train or file.train, bounds or file.bounds
            rare_events, budget = rare_events or file.rare_events, file.budget if budget is None else budget
            changes = file.set | ({"replications": file.replications} if file.replications else {}) | changes
            axes.pop("controller", None)
            document = open_document(document.directory / file.scenario)
        axes = {key: _convert_names_to_text(key, values) for key, values in axes.items()}
        for key, values in axes.items():
            if key.lower() == "metrics":
                raise InputError("`metrics` cannot vary. List every metric in the scenario: none affects another.")
            if not values or len({json.dumps(value) for value in values}) < len(values):
                raise InputError(f"{key} is to vary over {values}. Give at least one value, and each only once.")
        specs = parse_controller_specs(controllers) if controllers else [ControllerSpec("", None, {})]
        if (count := math.prod(map(len, axes.values())) * len(specs)) > MAX_POINTS:
            raise InputError(f"the grid has {count:,} points. Stay under the limit, {MAX_POINTS:,}.")
        budget = parse_rare_event_budget(rare_events, budget)
        return cls(open_document(document, plugins=plugins), axes, specs, changes, train, bounds, engine, budget)

    def create_points(self) -> list[Point]:
        """Return the grid. A point whose combination of values is invalid has its error in place of a setup.

        Raises:
            InputError: A value is invalid at every point that has it, or there are more than MAX_RUNS replications,
                or a point lacks the rare-event estimate that the sweep asks for.
        """
        points = [
            self._create_point(dict(zip(self.vary, values, strict=True)), spec)
            for *values, spec in itertools.product(*self.vary.values(), self.controllers)
        ]
        valid_labels = {item for point in points if isinstance(point.setup, Setup) for item in point.labels.items()}
        for labels, setup in points:
            if isinstance(setup, InputError) and (
                not valid_labels
                or any(value != "" and (key, value) not in valid_labels for key, value in labels.items())
            ):
                raise setup
        if sum(point.setup.scenario.replications for point in points if isinstance(point.setup, Setup)) > MAX_RUNS:
            raise InputError(f"the sweep is over the limit of {MAX_RUNS:,} runs. Split it.")
        for _, setup in points if self.rare_event_budget else ():
            if isinstance(setup, Setup):
                check_rare_event_support(setup, "Leave out `--rare-events`, or the points that have it.")
        return points

    def describe_job(self, points: list[Point]) -> dict[str, object]:
        """Return everything that the results of `points` depend on, so that resuming a changed sweep is refused."""
        scenarios = [point.setup.scenario for point in points if isinstance(point.setup, Setup)]
        paths = {path for scenario in scenarios for path in list_input_files(scenario).values()}
        paths |= {
            Path(spec.controller.rpartition(":")[0])
            for spec in self.controllers
            if isinstance(spec.controller, str) and ":" in spec.controller
        }
        serialised_points = json.dumps([scenario.written() for scenario in scenarios]).encode()
        return {
            "command": "sweep",
            "version": __version__,
            "engine": self.engine,
            "vary": self.vary,
            "train": self.train,
            "bounds": self.bounds,
            "rare-event budget": self.rare_event_budget,
            "controllers": [spec.label for spec in self.controllers],
            "scenario": scenarios[0].written(),
            "files": {
                f"{path.name} ({index})": _compute_digest(path)
                for index, path in enumerate(sorted(paths))
                if path.is_file()
            },
            **list_plugin_checksums(*scenarios),
            "points": hashlib.sha256(serialised_points).hexdigest()[:12],
        }

    def _create_point(self, settings: Changes, spec: ControllerSpec) -> Point:
        label, options = spec.label, _override_options(spec.options, settings)
        setup: Setup | InputError
        try:
            changes, trained = self.changes | settings, not self.train
            setup = create_setup(
                self.document, spec.controller, changes, trained=trained, engine=self.engine, options=options
            )
            label = label or setup.name
            if self.engine == "simpy":
                check_support(setup.scenario)
        except InputError as error:
            setup = error
        return Point({key: _format_label(value) for key, value in settings.items()} | {"controller": label}, setup)


def _override_options(options: Changes, settings: Changes) -> Changes:
    """Return a controller's `options`, with those of the varied `settings` that overlap one taking precedence."""
    overrides = {}
    for key, value in settings.items():
        section, _, option = key.partition(".")
        if section in CONTROLLER_SECTIONS and option.split(".")[0] in {name.split(".")[0] for name in options}:
            overrides[option] = value
    return {name: value for name, value in options.items() if name not in overrides} | overrides


def _list_file_controllers(document: Document, file: StudyFile) -> list[str]:
    texts = file.controllers or list(map(str, file.vary.get("controller", ())))
    for spec in parse_controller_specs(texts) if texts else ():
        if ":" in str(spec.controller):
            problem = f"{spec.controller} is your own code, which a study file never runs. Give it with `--controller`."
            raise InputError(document.format_error(("controllers",), problem))
    return [f"{text}={document.directory / text}" if "/" in text or "\\" in text else text for text in texts]


def _convert_names_to_text(key: str, values: list[Any]) -> list[Any]:
    """Return the values of an axis, with names such as `1.10` as text, so that the tables keep their spelling."""
    is_numeral = [isinstance(value, int | float) and not isinstance(value, bool) for value in values]
    if not (any(is_numeral) and is_name_key(key)):
        return values
    return [str(value) if convert else value for value, convert in zip(values, is_numeral, strict=True)]


def _format_label(value: object) -> object:
    return json.dumps(value) if value is None or isinstance(value, dict | list | bool) else value


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
