"""What a replica has measured, as plain arrays that add up over replicas."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecsim.core.arrays import Floats, Integers, Records
from vecsim.engine.builder import view_as_bytes
from vecsim.engine.core import Engine
from vecsim.engine.metrics.sample import MetricSample, add_outcomes, measure_metrics, measure_visits
from vecsim.engine.miss_sample import MissSample, compute_moments, count_by_flow
from vecsim.engine.moments import Moments
from vecsim.engine.site_measurements import SiteMeasurements, measure_offloading_queues, measure_site_totals
from vecsim.engine.state import DONE, DOWNLOADING
from vecsim.engine.statistics import record_tasks
from vecsim.engine.task_log import TaskLog
from vecsim.engine.topology.site_statistics import record_site_tasks
lazy from vecsim.engine.cellular.measurements import RadioMeasurements, measure_cell_queues, measure_radio

STAGES = ("access", "upload", "wait", "run", "download")  # the last only if a type has a `result_size`
_STAGE_START_FIELDS = ("arrival_time", "enqueue_time", "upload_time", "start_time")


@dataclass
class Measurements:
    """Arrays are by [type, link].

    The four task counts are those at the end of the duration, warm-up included. The rest cover measured tasks. One that
    is unfinished after the follow-up period enters the delay statistics with its age.
    """

    simulated_s: float
    measured_s: float
    joules: float
    data_cost: float
    share_seconds: Floats  # [type]
    split_seconds: Floats
    generated: Integers
    completed: Integers
    dropped: Integers
    in_flight: Integers
    late: Integers
    measured_dropped: Integers
    unfinished: Integers
    histogram: Integers  # [..., bin]
    stage_seconds: Floats  # [..., stage]
    shortest: Floats
    longest: Floats
    misses: MissSample
    bound_exceedances: Moments  # [..., bound]. One further link holds the sum over the links
    level_exceedances: Moments  # [..., level]. One further link stands for the whole type
    timeline: Floats  # [sample, reading], of the first replica
    logs: list[TaskLog]  # one for each replica, if tasks are logged
    metrics: MetricSample
    visit_rows: list[Records]  # for each replica, if vehicles are logged
    sites: SiteMeasurements | None  # if a model needs vehicle state
    radio: RadioMeasurements | None  # with an `nr` or `ofdma` link

    def __add__(self, other: Measurements) -> Measurements:
        fields: dict[str, Any] = {
            name: value.merge(vars(other)[name])
            if isinstance(value, Moments | MissSample | MetricSample)
            else value + vars(other)[name]
            for name, value in vars(self).items()
            if name != "timeline" and value is not None
        }
        fields["shortest"] = np.minimum(self.shortest, other.shortest)
        fields["longest"] = np.maximum(self.longest, other.longest)
        return dataclasses.replace(self, **fields)


def measure_usage(engine: Engine, replica_index: int) -> dict[str, Any]:
    """Return what is measured at the end of the duration: fields of Measurements, `site_totals` and `queues`."""
    scenario, replicas = engine.scenario, engine.replicas
    flows, servers, sites = (
        replicas.flows[replica_index],
        replicas.servers[replica_index],
        replicas.sites[replica_index],
    )
    now, queues = float(replicas.state["now"][replica_index]), replicas.link_queues[replica_index]
    since_decision = np.maximum(now - np.maximum(sites["decision_time"], scenario.warmup), 0)
    by_site = {
        "joules": sites["measured_joules"] + sites["power"] * since_decision,
        "data_cost": (queues["measured_billed_bits"] * queues["price"]).sum(axis=1) + sites["measured_result_cost"],
    }
    roadside = slice(len(scenario.layout.names))  # without any cloud
    return {
        "simulated_s": now,
        "measured_s": now - scenario.warmup,
        **{name: float(values.sum()) for name, values in by_site.items()},
        "share_seconds": (servers["share_seconds"] + servers["share"] * since_decision[:, None])[roadside].mean(axis=0),
        "split_seconds": (flows["split_seconds"] + flows["split"] * since_decision[:, None, None])[roadside].mean(
            axis=0
        ),
        **{name: flows[name].sum(axis=0) for name in ("generated", "completed", "dropped")},
        "in_flight": count_by_flow(engine.get_tasks_in_flight(replica_index), replicas.statistics[replica_index]),
        "site_totals": by_site | measure_site_totals(engine, replica_index) if engine.reports_sites else None,
        "queues": _measure_queues(engine, replica_index),
    }


def measure_replica(engine: Engine, replica_index: int, usage: dict[str, Any], timeline: Floats) -> Measurements:
    """Measure a replica after its follow-up period, once. `usage` is its result from `measure_usage`."""
    scenario, model, replicas = engine.scenario, engine.model, engine.replicas
    statistics, metric_sums = (
        _copy_records(replicas.statistics[replica_index]),
        replicas.metric_sums[replica_index].copy(),
    )
    tasks, now = engine.get_tasks_in_flight(replica_index), replicas.state["now"][replica_index]
    unfinished = tasks[(scenario.warmup <= tasks["arrival_time"]) & (tasks["arrival_time"] < scenario.duration)]
    unfinished["finish_time"] = now  # which gives a lower bound on each delay
    if scenario.has_results:
        unfinished["download_seconds"][unfinished["stage"] == DOWNLOADING] += now
    sites = None
    if engine.topology and usage["site_totals"]:  # the totals end with the duration, but tasks are followed further
        records = [
            _copy_records(array[replica_index]) for array in (engine.topology.site_statistics, engine.topology.cells)
        ]
        if len(unfinished):
            record_site_tasks(model, records[0], records[1], unfinished)
        sites = SiteMeasurements.from_records(records[0], records[1], usage["site_totals"])
    if len(unfinished):
        stage_starts = np.maximum.accumulate(np.fmin([unfinished[field] for field in _STAGE_START_FIELDS], now))
        for field, times in zip(_STAGE_START_FIELDS, stage_starts, strict=True):
            unfinished[field] = times
        unfinished["stage"] = DONE
        with engine.report_kernel_errors():
            record_tasks(model, replicas.state[replica_index:], statistics, metric_sums, unfinished)
        add_outcomes(engine, replica_index, unfinished)
    types = model.types[unfinished["type"]]
    is_unresolved = (
        now - unfinished["arrival_time"] + types["return_delay"] <= unfinished["deadline"] + types["tolerance"]
    )
    log = engine.get_task_log(replica_index)
    return Measurements(
        **{name: value for name, value in usage.items() if name not in ("queues", "site_totals")},
        late=statistics["late"].sum(axis=-1),
        measured_dropped=statistics["dropped"].sum(axis=-1),
        unfinished=count_by_flow(unfinished, statistics),
        histogram=statistics["histogram"].copy(),
        stage_seconds=_list_stage_seconds(statistics, has_results=scenario.has_results),
        shortest=statistics["shortest"].copy(),
        longest=statistics["longest"].copy(),
        **compute_moments(engine, statistics, sites, unfinished, is_unresolved, usage, replica_index),
        timeline=timeline,
        logs=[] if log is None else [log],
        metrics=measure_metrics(engine, range(replica_index, replica_index + 1), metric_sums[None]).select(0),
        visit_rows=[measure_visits(engine, replica_index)] if engine.options.log_vehicles else [],
        sites=sites,
        radio=measure_radio(engine, replica_index, usage["measured_s"]) if "cellular" in engine.attachments else None,
    )


def _measure_queues(engine: Engine, replica_index: int) -> tuple[Floats, ...]:
    """Return the utilisation and the mean service time, in seconds, of each queue with no known load."""
    queues = measure_offloading_queues(engine, replica_index)
    if "cellular" not in engine.attachments:
        return queues
    return tuple(map(np.append, queues, measure_cell_queues(engine, replica_index), strict=True))


def _list_stage_seconds(statistics: Records, *, has_results: bool) -> Floats:
    """Return the seconds by [type, link, stage]. The engine counts a download as a part of the run."""
    seconds, downloads = statistics["stage_seconds"].copy(), statistics["download_seconds"]
    seconds[..., -1] -= downloads
    return np.dstack([seconds, downloads]) if has_results else seconds


def _copy_records(records: Records) -> Records:
    return view_as_bytes(records).copy().view(records.dtype)
