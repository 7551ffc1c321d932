"""Plotly figures of results. Reports are made of these same functions."""

from vecsim.plots.controllers import (
    cost_against_misses,
    learning_curve,
    mean_delays,
    metric_by_controller,
    miss_rates_by_type,
)
from vecsim.plots.delays import bound_by_stage, delay_by_stage, delay_tail, tightness
from vecsim.plots.maps import (
    backhaul_loads,
    causes_by_site,
    causes_over_time,
    destinations,
    miss_map,
    miss_rates_by_site,
)
from vecsim.plots.paper import paper_figures
from vecsim.plots.radio import delay_by_radio_stage, harq_attempts, resource_use_by_site, sinr_distribution
from vecsim.plots.sections import show
from vecsim.plots.style import for_paper
from vecsim.plots.sweeps import sweep_lines
from vecsim.plots.tails import failure_modes, typical_miss
from vecsim.plots.timelines import cost_over_time, cpu_shares, link_backlogs, miss_rates, server_backlogs

__all__ = [
    "backhaul_loads",
    "bound_by_stage",
    "causes_by_site",
    "causes_over_time",
    "cost_against_misses",
    "cost_over_time",
    "cpu_shares",
    "delay_by_radio_stage",
    "delay_by_stage",
    "delay_tail",
    "destinations",
    "failure_modes",
    "for_paper",
    "harq_attempts",
    "learning_curve",
    "link_backlogs",
    "mean_delays",
    "metric_by_controller",
    "miss_map",
    "miss_rates",
    "miss_rates_by_site",
    "miss_rates_by_type",
    "paper_figures",
    "resource_use_by_site",
    "server_backlogs",
    "show",
    "sinr_distribution",
    "sweep_lines",
    "tightness",
    "typical_miss",
]
