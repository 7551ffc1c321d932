"""The commands. Their imports are lazy, which keeps `--help` quick."""

import functools
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from vecsim.cli.options import (
    Controller,
    Duration,
    Engine,
    Jobs,
    Json,
    Out,
    PluginFiles,
    RareEventBudget,
    RareEvents,
    Replications,
    Resume,
    ScenarioPath,
    Scheduler,
    Seed,
    Settings,
    read_axes,
    read_changes,
    read_setup,
    redirect_user_output,
)
from vecsim.cli.runner import run_resumable_study, run_study
from vecsim.version import __version__
lazy from vecsim.cli.printing import print_summary
lazy from vecsim.scenario.files import copy_example
lazy from vecsim.studies import sweeping
lazy from vecsim.studies.bound import bound_setup
lazy from vecsim.studies.check import check_setup
lazy from vecsim.studies.compare import choose_ranking_metric, compare_setups, create_compared_setups
lazy from vecsim.studies.controller_specs import split_controllers
lazy from vecsim.studies.estimate_tail import estimate_setup_tail
lazy from vecsim.studies.planning import load_for_planning, plan_scenario
lazy from vecsim.studies.result import rebuild_report
lazy from vecsim.studies.run import run_setup
lazy from vecsim.studies.tail_sampling import parse_rare_event_budget
lazy from vecsim.studies.train import train as train_controller
lazy from vecsim.studies.validate import validate_setup

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"vecsim {__version__}")
        raise Exit


@app.callback()
def _handle_global_options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Simulate vehicular edge computing, and check the delays against network calculus.

    Exit status: 0 done; 1 a rigorous bound was violated, or the run failed; 2 bad input.
    """


@app.command()
def init(name: Annotated[str, Argument(help="An example, such as urban.")]) -> None:
    """Copy an example scenario into the current directory."""
    path = copy_example(name, Path())
    print(f"Wrote {path}. Next: vecsim run {path}", file=sys.stderr)


@app.command()
def check(
    scenario: ScenarioPath,
    controller: Controller = None,
    duration: Duration = None,
    seed: Seed = None,
    settings: Settings = None,
    plugins: PluginFiles = None,
    json: Json = False,
) -> None:
    """Check a scenario file, and show each resource's load."""
    setup = read_setup(scenario, controller, read_changes(settings, duration, seed), plugins)
    with redirect_user_output():
        summary = check_setup(setup)
    print_summary(summary, json=json)


@app.command()
def run(
    scenario: ScenarioPath,
    controller: Controller = None,
    duration: Duration = None,
    seed: Seed = None,
    settings: Settings = None,
    plugins: PluginFiles = None,
    engine: Engine = "compiled",
    replications: Replications = None,
    jobs: Jobs = None,
    log_tasks: Annotated[bool, Option("--log-tasks", help="Also write every task to tasks.parquet.")] = False,
    log_vehicles: Annotated[
        bool, Option("--log-vehicles", help="Also write each vehicle's metrics to vehicles.parquet.")
    ] = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Simulate, check the delays against the bounds, and write an output directory."""
    setup = read_setup(scenario, controller, read_changes(settings, duration, seed, replications), plugins, engine)
    study = functools.partial(run_setup, setup, jobs=jobs, log_tasks=log_tasks, log_vehicles=log_vehicles)
    run_study(study, setup.scenario.name, out, json)


@app.command()
def bound(
    scenario: ScenarioPath,
    controller: Controller = None,
    settings: Settings = None,
    plugins: PluginFiles = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Show the bounds, in total and by stage, without simulating. Writes an output directory only with --out."""
    setup = read_setup(scenario, controller, read_changes(settings), plugins)
    if out:
        run_study(lambda progress: bound_setup(setup), "", out, json)
        return
    with redirect_user_output():
        summary = bound_setup(setup).summary
    print_summary(summary, json=json)


@app.command()
def validate(
    scenario: ScenarioPath,
    budget: Annotated[str, Option(metavar="TIME", help="Real time after which the rest stays undecided.")] = "100 s",
    controller: Controller = None,
    duration: Duration = None,
    seed: Seed = None,
    settings: Settings = None,
    plugins: PluginFiles = None,
    engine: Engine = "compiled",
    replications: Replications = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Simulate until each bound and each deadline target has a verdict."""
    setup = read_setup(scenario, controller, read_changes(settings, duration, seed, replications), plugins, engine)
    study = functools.partial(validate_setup, setup, budget=budget, jobs=jobs)
    run_study(study, f"{setup.scenario.name}-validate", out, json, scheduler)


@app.command()
def estimate_tail(
    scenario: ScenarioPath,
    budget: Annotated[str, Option(metavar="TIME", help="Real time after which the estimation stops.")] = "60 s",
    precision: Annotated[
        float, Option(metavar="X", help="Stop once each estimate's sampling error is this fraction of it.")
    ] = 0.1,
    controller: Controller = None,
    duration: Duration = None,
    seed: Seed = None,
    settings: Settings = None,
    plugins: PluginFiles = None,
    engine: Engine = "compiled",
    replications: Replications = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Estimate each type's miss rate and delay tail down to 1e-9 and below, and explain the misses."""
    setup = read_setup(scenario, controller, read_changes(settings, duration, seed, replications), plugins, engine)
    study = functools.partial(estimate_setup_tail, setup, budget=budget, precision=precision, jobs=jobs)
    run_study(study, f"{setup.scenario.name}-tail", out, json, scheduler)


@app.command()
def plan(
    scenario: ScenarioPath,
    by: Annotated[str, Option(metavar="simulation|bound", help="What shows that the targets are met.")] = "simulation",
    minimise: Annotated[str | None, Option("--min", metavar="server.cores", help="Find the fewest cores.")] = None,
    maximise: Annotated[str | None, Option("--max", metavar="vehicles.count", help="Find the most vehicles.")] = None,
    core_price: Annotated[float | None, Option(metavar="X", help="With --min, a core's cost per second.")] = None,
    duration: Duration = None,
    seed: Seed = None,
    settings: Settings = None,
    plugins: PluginFiles = None,
    jobs: Jobs = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Find the cheapest fixed allocation that meets every target. If there is none, the exit status is 1."""
    with redirect_user_output():
        loaded = load_for_planning(scenario, read_changes(settings, duration, seed), plugins=plugins or ())
    study = functools.partial(
        plan_scenario, loaded, by=by, minimise=minimise, maximise=maximise, core_price=core_price, jobs=jobs
    )
    run_study(study, f"{loaded.name}-plan", out, json)


@app.command()
def train(
    scenario: ScenarioPath,
    controller: Controller = None,
    train_seeds: Annotated[int, Option(metavar="N", help="Train from this many seeds, and keep the best.")] = 1,
    budget: Annotated[str | None, Option(metavar="TIME", help="Stop each seed after this much real time.")] = None,
    device: Annotated[str, Option(help="The torch device, such as cuda.")] = "cpu",
    resume: Resume = False,
    duration: Duration = None,
    seed: Seed = None,
    settings: Settings = None,
    plugins: PluginFiles = None,
    jobs: Jobs = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Train a controller. Its output directory is a valid --controller value."""
    study = functools.partial(
        train_controller,
        scenario,
        controller,
        train_seeds=train_seeds,
        budget=budget,
        device=device,
        changes=read_changes(settings, duration, seed),
        plugins=plugins or (),
        jobs=jobs,
        out=out,
        resume=resume,
    )
    run_resumable_study(study, json)


@app.command()
def compare(
    scenario: ScenarioPath,
    controllers: Annotated[list[str], Argument(metavar="NAME...", help="Each may be written label=name,option=value.")],
    rank_by: Annotated[
        str | None,
        Option(metavar="METRIC", help="Rank by cost, mean_s, or a metric such as aoi_mean_s or aoi_mean_s:TYPE."),
    ] = None,
    rare_events: RareEvents = False,
    budget: RareEventBudget = None,
    duration: Duration = None,
    seed: Seed = None,
    settings: Settings = None,
    plugins: PluginFiles = None,
    engine: Engine = "compiled",
    replications: Replications = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Run controllers on the same workloads, by default 10 times or more, and rank them."""
    changes = read_changes(settings, duration, seed, replications)
    with redirect_user_output():
        setups = create_compared_setups(scenario, controllers, changes, plugins or (), engine)
    study = functools.partial(
        compare_setups,
        setups,
        jobs=jobs,
        ranking_metric=choose_ranking_metric(setups, rank_by),
        rare_event_budget=parse_rare_event_budget(rare_events, budget),
    )
    run_study(study, f"{scenario.stem}-compare", out, json, scheduler)


@app.command()
def sweep(
    scenario: Annotated[Path, Argument(metavar="SCENARIO|STUDY", help="A scenario, or a study file.")],
    vary: Annotated[list[str] | None, Option(metavar="KEY=A,B,C", help="A scenario key, and its values.")] = None,
    controller: Annotated[
        list[str] | None, Option(metavar="NAME,...", help="The controllers, as compare takes them.")
    ] = None,
    train: Annotated[bool, Option("--train", help="Train each controller that learns, at each point.")] = False,
    bounds: Annotated[bool, Option("--bounds", help="Add each type's bounds, where the allocation is fixed.")] = False,
    rare_events: RareEvents = False,
    budget: RareEventBudget = None,
    resume: Resume = False,
    duration: Duration = None,
    seed: Seed = None,
    settings: Settings = None,
    plugins: PluginFiles = None,
    engine: Engine = "compiled",
    replications: Replications = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Run a grid of settings, controllers and replications. If a point fails, the exit status is 1."""
    with redirect_user_output():
        axes, controllers = read_axes(vary), split_controllers(controller or [])
    study = functools.partial(
        sweeping.sweep,
        scenario,
        axes,
        controllers,
        train=train,
        bounds=bounds,
        rare_events=rare_events,
        budget=budget,
        changes=read_changes(settings, duration, seed, replications),
        plugins=plugins or (),
        engine=engine,
        jobs=jobs,
        scheduler=scheduler,
        out=out,
        resume=resume,
    )
    run_resumable_study(study, json)


@app.command()
def report(directory: Annotated[Path, Argument(help="An output directory.")]) -> None:
    """Rebuild the HTML report of an output directory."""
    print(f"Wrote {rebuild_report(directory)}", file=sys.stderr)
