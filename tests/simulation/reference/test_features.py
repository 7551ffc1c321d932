"""Each one-site model gives the same tasks, observations and tables on both engines."""

import numpy as np
import pytest

from tests.models import examples
from tests.scenarios import URBAN, make_exponential
from tests.simulation.reference.comparison import (
    RandomController,
    add_queue_limits,
    assert_same_tables,
    compare_engines,
    load_short,
)
from vecsim import models


@models.register_model("earliest_start")
class EarliestStart(models.QueueDiscipline):
    """Many tasks tie, and the priority reads several fields of the task record."""

    def compute_priority(self, task):
        return np.floor((task.due_time - task.cycles / 1e9) * 20) + task.vehicle % 2 - task.link


@models.register_model("wait")
class Wait(models.MetricModel):
    """NaN for a task that is dropped before it starts."""

    def measure_task(self, task):
        return task.start_time - task.upload_time + task.delay * task.is_missed + task.is_dropped


def create_event(at, duration, **action):
    return {"at": f"{at} s", "duration": f"{duration} s", **action}


BLOCKAGE = {"share": 0.3, "duration": "30 ms"}
CSMA = {"model": "csma", "rate": "27 Mbit/s", "price": 3}
WIFI = {"model": "queue", "rate": "9 Mbit/s", "price": 2, "access_delay": make_exponential("1 ms")}
SATELLITE = {"model": "dedicated", "rate": "4 Mbit/s", "price": 30, "access_delay": "12 ms"}
SECOND_CARRIER = {"model": "shannon", "bandwidth": "5 MHz", "sinr": "10 dB", "path_loss_exponent": 0}
MANY_LINKS = {"links.satellite": SATELLITE, "links.wifi": WIFI, "links.carrier": SECOND_CARRIER}
FAILURES = [
    create_event(0.1012, 0.2, fail={"link": "dsrc"}),
    create_event(0.25, 0.12, fail={"site": "1"}),
    create_event(0.45, 0.1, fail={"link": "cv2i"}),
    create_event(0.5, 0.1, fail={"link": "mmwave"}),
]
PAUSES = [
    create_event(0.1012, 0.1, fail={"link": "dsrc", "reroute": False}),
    create_event(0.15, 0.1, fail={"link": "dsrc", "reroute": False}),
    create_event(0.3, 0.2, fail={"link": "cv2i", "reroute": False}),
    create_event(0.4, 0.05, fail={"link": "cv2i"}),
]
DEMANDS = [
    create_event(0.1012, 0.2, demand={"factor": 3, "type": "vr"}),
    create_event(0.2, 0.2, demand={"factor": 0.2, "site": "1"}),
    create_event(0.35, 0.2, demand={"factor": 2, "site": "1", "radius": "10 m"}),
]
DISCIPLINES = {
    "server.discipline": "earliest_start",
    "links.mmwave.discipline": "shortest",
    "links.cv2i.discipline": "earliest_start",
    "links.mmwave.bandwidth": "3 MHz",
    "links.cv2i.rate": "2 Mbit/s",
    "tasks.game.size": make_exponential("12 kbit"),
}
KERNEL_SOURCES = {"tasks.vr.source": "jittered", "tasks.game.source": "on_off"}
KERNEL_LINKS = {
    "links.lossy": {"model": "outage", "probability": 0.3, "period": "0.2 s", "downtime": "45 ms"},
    "links.faded": {"model": "capacity", "nakagami_m": 1, "coherence": "3 ms"},
}
CASES = {
    "many_links": MANY_LINKS,
    "timers_and_bursts": {"tasks.vr.source": "periodic", "tasks.game.source": "bursty", "environment_seed": 4},
    "demand": {"events": DEMANDS, "tasks.ar.source": "periodic", "tasks.game.source": "bursty"},
    "failures": {"events": FAILURES, "links.mmwave.blockage": BLOCKAGE},
    "failures_with_many_links": {"events": FAILURES, **MANY_LINKS},
    "pauses": {"events": PAUSES},
    "permanent_failure": {"events": [{"at": "0.5 s", "fail": {"link": "dsrc", "reroute": False}}]},
    "blockage_of_every_link": {
        "links.mmwave.blockage": {"share": 0.6, "duration": "50 ms"},
        "links.dsrc.blockage": {"share": 0.5, "duration": "80 ms"},
        "links.cv2i.blockage": {"share": 0.7, "duration": "40 ms"},
        "vehicles.step": "20 ms",
    },
    "fading": {
        "links.mmwave.fading": "per_vehicle",
        **{f"links.{link}.nakagami_m": 1 for link in ("dsrc", "cv2i")},
        **{f"links.{link}.sinr": "11 dB" for link in ("dsrc", "cv2i")},
        "links.cv2i.fading": "per_vehicle",
    },
    "3gpp_path_loss": {
        "links.mmwave": {"bandwidth": "20 MHz", "distance": "150 m", "path_loss": "umi"},
        **{"links.dsrc.path_loss": "v2v_urban", "links.dsrc.power": "1 mW", "links.dsrc.site_height": "1.5 m"},
        **{"links.cv2i.path_loss": "uma", "links.cv2i.power": "0.1 mW"},
    },
    "csma": {"links.dsrc": CSMA | {"nakagami_m": 1, "attempts": 2, "category": "voice"}},
    "csma_with_outages": {"links.dsrc": CSMA | {"blockage": BLOCKAGE}, "links.second": CSMA, "events": PAUSES},
    "kernel_sources": KERNEL_SOURCES,
    "kernel_links": KERNEL_LINKS,
    "disciplines_and_metrics": DISCIPLINES | {"metrics": ["bits", "wait"]},
    "kernels_with_vehicle_state": {
        **KERNEL_SOURCES,
        **KERNEL_LINKS,
        **DISCIPLINES,
        "links.lossy.fading": "per_vehicle",
        "links.lossy.nakagami_m": 2,
        "links.dsrc.path_loss": {"model": "table", "distances": ["0 m", "100 m"], "losses": [90, 140]},
        "links.mmwave.blockage": BLOCKAGE,
        "events": FAILURES,
        "metrics": ["wait"],
    },
    "disciplines_with_failures": DISCIPLINES | {"events": FAILURES, "metrics": ["wait"]},
}


def load_case(name, changes):
    base = {"duration": "0.7 s", "warmup": "0.1 s", "vehicles.count": 20, "tasks.vr.return_delay": "2 ms"}
    base |= {"server.cores": 4, "controller": "eaeo"}
    return load_short(URBAN, base | CASES[name] | changes, plugins=[examples, EarliestStart, Wait])


@pytest.mark.parametrize("name", CASES)
def test_continuous_arrivals(name):
    assert_same_tables(*compare_engines(load_case(name, {}), RandomController))


@pytest.mark.parametrize("name", CASES)
def test_slotted_arrivals_with_queue_limits(name):
    scenario = load_case(name, {"arrivals": "slotted", "server.execution": "pooled", "seed": 2})
    compare_engines(add_queue_limits(scenario), RandomController)


def test_submitted_tasks_and_scaled_links_with_vehicle_state():
    def submit_tasks(simulation):
        for index in range(30):
            yield simulation.env.timeout(0.00737)
            yield simulation.fleet.submit("vr", vehicle=index % 5, link=[None, "dsrc", "mmwave"][index % 3])

    def scale_links(simulation):
        for link, factor in ("dsrc", 0), ("mmwave", 0.3), ("dsrc", 0.5), ("dsrc", 1):
            yield simulation.env.timeout(0.07317)
            simulation.links[link].scale(factor)

    def add_processes(simulation):
        simulation.env.process(submit_tasks(simulation))
        simulation.env.process(scale_links(simulation))

    result, _ = compare_engines(load_case("csma", {"links.mmwave.blockage": BLOCKAGE}), RandomController, add_processes)
    assert (result.tasks.task >= 2**62).sum() > 5
