"""Which figures the report of each kind of result holds."""

from html import escape

lazy from IPython.display import HTML, display
lazy from pandas import DataFrame

from vecsim.plots import controllers, delays, maps, paper, radio, sweeps, tails, timelines
from vecsim.plots.style import Figure, Properties
from vecsim.results.result_data import ResultData

type Sections = dict[str, list[Figure]]

_MAX_TAILS = 30
_PLOTTED_METRICS = (
    "aoi_mean_s",
    "throughput_tasks_per_s",
    "energy_per_task_j",
    "transmit_energy_per_task_j",
    "fairness_delay",
)


def make_sections(result: ResultData) -> Sections:
    """Return the figures of the report of `result`, by section title."""
    return _plot_rare_events(result) | _BY_KIND[result.summary["kind"]](result)


def show(result: ResultData) -> None:
    """In a notebook, all that the result's report holds."""
    display(result)
    for title, figures in make_sections(result).items():
        display(HTML(f"<h2>{escape(title)}</h2>"), *figures)


def _plot_rare_events(result: ResultData) -> Sections:
    if "rare_tails" not in result.table_names:
        return {}
    estimated, explained = (table["type"].unique()[:_MAX_TAILS] for table in (result.rare_tails, result.typical_misses))
    sections = {
        "Rare-event estimates": [delays.delay_tail(result, name) for name in estimated],
        "Failure modes": [tails.failure_modes(result)] if len(result.failure_modes) else [],
        "Typical misses": [tails.typical_miss(result, name) for name in explained],
    }
    return {title: figures for title, figures in sections.items() if figures}


def _plot_run(result: ResultData) -> Sections:
    over_time = [timelines.server_backlogs, timelines.link_backlogs, timelines.miss_rates]
    if "sites" in result.summary or result.summary["allocation"]["basis"] != "fixed":
        over_time += [timelines.cpu_shares, timelines.cost_over_time]
    stages = {"Where the time goes": [delays.delay_by_stage(result)]}
    return _plot_sites(result) | _plot_tails(result) | stages | {"Over time": [plot(result) for plot in over_time]}


def _plot_sites(result: ResultData) -> Sections:
    if "sites" not in result.table_names:
        return {}
    figures = {"Map": [maps.miss_map(result)]} if result.scenario.vehicles.moving else {}
    by_site = [maps.miss_rates_by_site, maps.causes_by_site] if len(result.sites) > 1 else []
    if result.summary["misses"]["missed"]:
        figures["Misses"] = [plot(result) for plot in (*by_site, maps.causes_over_time)]
    if "backhaul" in result.table_names:
        figures["Offloading"] = [maps.backhaul_loads(result), maps.destinations(result)]
    return figures | _plot_radio(result)


def _plot_radio(result: ResultData) -> Sections:
    plots = radio.sinr_distribution, radio.resource_use_by_site
    figures = [plot(result, link) for link in result.summary.get("radio", ()) for plot in plots]
    if "radio_types" in result.table_names:
        figures += [radio.harq_attempts(result), radio.delay_by_radio_stage(result)]
    return {"Radio": figures} if figures else {}


def _plot_tails(result: ResultData) -> Sections:
    flows, title = result.summary["flows"], "Delay tails"
    if len(flows) > _MAX_TAILS:
        title += f": the {_MAX_TAILS} of {len(flows)} flows that are nearest to their deadline or to a violation"

        def compute_rank_key(flow: Properties) -> tuple[bool, float]:
            delay = flow.get("p99_s") or flow["bounds_s"]["martingale"] or flow["bounds_s"]["mgf"] or 0
            return flow.get("verdict") == "violated", delay / result.summary["types"][flow["type"]]["deadline_s"]

        flows = sorted(flows, key=compute_rank_key, reverse=True)[:_MAX_TAILS]
    names = [name for name, entry in result.summary["types"].items() if "bound_verdict" in entry or "parts_s" in entry]
    figures = [delays.delay_tail(result, name) for name in names[:_MAX_TAILS]]
    return {title: figures + [delays.delay_tail(result, flow["type"], flow["link"]) for flow in flows]}


def _plot_validation(result: ResultData) -> Sections:
    figures = _plot_sites(result) | _plot_tails(result)
    if any(ratio for flow in result.summary["flows"] for ratio in flow["tightness"].values()):
        return figures | {"Tightness": [delays.tightness(result), delays.delay_by_stage(result)]}
    return figures | {"Where the time goes": [delays.delay_by_stage(result)]}


def _plot_bound(result: ResultData) -> Sections:
    has_martingale = any(flow["bounds_s"]["martingale"] for flow in result.summary["flows"])
    kinds = ("martingale", "mgf") if has_martingale else ("mgf",)
    return _plot_tails(result) | {"Stages": [delays.bound_by_stage(result, kind) for kind in kinds]}


def _plot_plan(result: ResultData) -> Sections:
    if result.scenario.vehicles.moving or not result.summary["feasible"]:
        return _plot_sites(result)
    tails = [delays.delay_tail(result, name) for name in result.scenario.type_names[:_MAX_TAILS]]
    stages = delays.bound_by_stage if result.summary["by"] == "bound" else delays.delay_by_stage
    return _plot_sites(result) | {"Delay tails under the plan": tails, "Where the time goes": [stages(result)]}


def _plot_comparison(result: ResultData) -> Sections:
    plots = [controllers.cost_against_misses, controllers.miss_rates_by_type, controllers.mean_delays]
    figures = {"Cost, misses and delay": [plot(result) for plot in plots]}
    if metrics := [*_list_plotted_metrics(result.results), *sweeps.list_metrics(result.results)]:
        figures["Metrics"] = [controllers.metric_by_controller(result, metric) for metric in metrics]
    return figures


def _list_plotted_metrics(table: DataFrame) -> list[str]:
    return [name for name in _PLOTTED_METRICS if name in table and table[name].notna().any()]


def _plot_training(result: ResultData) -> Sections:
    measures = [key for key in ("score", "cost", "worst_miss_ratio") if result.learning[key].notna().any()]
    return {"Learning": [controllers.learning_curve(result, measure) for measure in measures]}


def _plot_sweep(result: ResultData) -> Sections:
    if not len(result.points):
        return {}
    keys = [key for key in result.summary["varied"] if result.points[key].nunique() > 1] or ["controller"]
    measures = "worst_miss_ratio", "cost", "mean_s", *sweeps.list_metrics(result.points)
    figures = {f"Against {key}": [sweeps.sweep_lines(result, measure, key) for measure in measures] for key in keys[:3]}
    if metrics := _list_plotted_metrics(result.points):
        figures["Metrics"] = [sweeps.sweep_lines(result, metric, keys[0]) for metric in metrics]
    names = list(dict.fromkeys(result.types["type"]))[:6]
    return figures | {"By task type": [sweeps.sweep_lines(result, "quantile_s", keys[0], name) for name in names]}


_BY_KIND = {
    "sweep": _plot_sweep,
    "paper": paper.paper_figures,
    "compare": _plot_comparison,
    "train": _plot_training,
    "bound": _plot_bound,
    "plan": _plot_plan,
    "run": _plot_run,
    "estimate-tail": _plot_validation,
    "validate": _plot_validation,
}
