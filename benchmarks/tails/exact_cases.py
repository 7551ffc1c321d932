"""Cases whose tails are exact. Each scenario's first task type is the one to estimate.

Where a link is the bottleneck, the server has so many cores that a task's run is a constant. A function with the
parameter `is_amplified` can make its deep cause frequent, so that a short plain run checks that part of the formula.
"""

import inspect
import math

import numpy as np
from scipy.special import ndtri

from benchmarks.rare_causes import INSTANT_LINK, compute_periodic_tail, make_empirical
from benchmarks.tails import formulas
from benchmarks.tails.case import (
    Case,
    CauseChange,
    make_exponential,
    make_lognormal,
    make_pareto,
    make_scenario,
    make_server,
    replace_target,
)
from benchmarks.tails.controllers import SpeedScaling
from benchmarks.tails.formulas import add_stages, make_exponential_tail, make_mm1_sojourn
from vecsim.engine.topology.state import WAVES
from vecsim.models.channel import path_loss

_LINK = {"dsrc": {"rate": "20 Mbit/s"}}
_AMPLE_SERVER = make_server(8, 3)
_RUN_S = 1e-4  # of `_make_upload`'s task on the whole of `_AMPLE_SERVER`
_BACKGROUND_TARGET = {"deadline": "1 s", "epsilon": 0.01}


def make_exact_case(scenario, deadline_ms, tail, cause_change=None, controller=None) -> Case:
    """Return the case of the first type, whose truth is `tail` at `deadline_ms`."""
    type_name, truth = next(iter(scenario["tasks"])), tail(deadline_ms / 1e3)
    scenario = replace_target(scenario, type_name, deadline_ms, truth)
    return Case(scenario, type_name, truth, controller=controller, tail=tail, cause_change=cause_change)


def _make_upload(rate, size, **keys):
    return {"rate": f"{rate}/s", "size": size, "cycles": 3e5} | keys


def _make_computation(rate, mean_cycles, **keys):
    return {"rate": f"{rate}/s", "size": "2 kbit", "cycles": make_exponential(mean_cycles)} | keys


def _make_tandem_results():
    """Three M/M/1 queues in series have independent sojourns. All four stages have similar decay rates."""
    task = _make_computation(40, 3e6, size=make_exponential("5 kbit"), result_size=make_exponential("12 kbit"))
    links = {"dsrc": {"rate": "20 Mbit/s", "access_delay": make_exponential("0.5 ms")}}
    server = make_server(4, 2.5, execution="pooled")
    scenario = make_scenario(50, {"map": task}, links, server, downlink={"rate": "40 Mbit/s"})
    queues = (make_mm1_sojourn(2000, mean_service) for mean_service in (2.5e-4, 3e-4, 3e-4))
    return make_exact_case(scenario, 18, add_stages(make_exponential_tail(5e-4), *queues))


def _make_pareto_access(is_amplified=False):
    """A Pareto access delay, M/M/1 and M/M/4 in series."""
    shape = 2.5 if is_amplified else 4
    links = {"dsrc": {"rate": "20 Mbit/s", "access_delay": make_pareto("0.3 ms", shape)}}
    task = _make_computation(50, 3e6, size=make_exponential("4 kbit"))
    queues = make_mm1_sojourn(2500, 2e-4), *formulas.make_mmc_stages(2500, 1e-3, 4)
    return make_exact_case(
        make_scenario(50, {"sensor": task}, links, make_server(4, 3)),
        30,
        add_stages(formulas.make_pareto_service(3e-4, shape).tail, *queues),
        CauseChange("server queue", "access delay", add_stages(*queues, constant=4e-4)),
    )


def _make_rare_route(is_amplified=False):
    """A small part of the tasks takes a link that video congests. Both links are M/M/1."""
    fraction, size = 0.1 if is_amplified else 0.001, make_exponential("8 kbit")
    tasks = {"sensor": _make_upload(20, size), "video": _make_upload(40, size, **_BACKGROUND_TARGET)}
    links = _LINK | {"cv2i": {"rate": "40 Mbit/s", "access_delay": make_exponential("1 ms")}}
    split = {"sensor": {"dsrc": fraction, "cv2i": 1 - fraction}, "video": {"dsrc": 1}}
    controller = {"name": "fixed", "cpu": {"sensor": 0.5, "video": 0.5}, "split": split}
    usual_sojourn = make_mm1_sojourn(1000 * (1 - fraction), 2e-4)
    usual = add_stages(make_exponential_tail(1e-3), usual_sojourn, constant=2 * _RUN_S)
    congested = add_stages(make_mm1_sojourn(2000 + 1000 * fraction, 4e-4), constant=2 * _RUN_S)
    return make_exact_case(
        make_scenario(50, tasks, links, _AMPLE_SERVER, controller),
        22,
        lambda delay: (1 - fraction) * usual(delay) + fraction * congested(delay),
        CauseChange("access delay", "the queue of a rarely used link", usual),
    )


def _make_mg1_tail(rate, service):
    return add_stages(formulas.make_mg1_wait(rate, service), service.tail, constant=_RUN_S)


def _make_rare_large_task(is_amplified=False):
    """M/G/1 with empirical sizes."""
    kilobits, weights = [2, 4, 12, 400], [6e7, 3e7, 1e7, 1e4 if is_amplified else 1]
    size = make_empirical([f"{each} kbit" for each in kilobits], weights)
    tail, shallow_tail = (
        _make_mg1_tail(3000, formulas.make_discrete_service(np.array(kilobits[:count]) / 2e4, weights[:count]))
        for count in (4, 3)
    )
    scenario = make_scenario(60, {"sensor": _make_upload(50, size)}, _LINK, _AMPLE_SERVER)
    return make_exact_case(scenario, 15, tail, CauseChange("arrival burst", "one large task", shallow_tail))


def _make_pareto_sizes(is_amplified=False):
    """M/G/1 with Pareto sizes. The shallow tail is that of constant sizes."""
    service = formulas.make_pareto_service(2e-4, shape := 2.8 if is_amplified else 5)
    shallow_tail = add_stages(formulas.make_md1_wait(3000, service.mean), constant=service.mean + _RUN_S)
    scenario = make_scenario(60, {"camera": _make_upload(50, make_pareto("4 kbit", shape))}, _LINK, _AMPLE_SERVER)
    cause_change = CauseChange("arrival burst", "one large task", shallow_tail)
    return make_exact_case(scenario, 20, _make_mg1_tail(3000, service), cause_change)


def _make_lognormal_cycles():
    """M/M/1, whose departures are Poisson, and then M/G/1 with lognormal cycles."""
    task = _make_upload(30, make_exponential("6 kbit"), cycles=make_lognormal(4e6, 0.7))
    scenario = make_scenario(50, {"detection": task}, _LINK, make_server(4, 2.5, execution="pooled"))
    service = formulas.make_lognormal_service(4e-4, 0.7)
    stages = make_mm1_sojourn(1500, 3e-4), formulas.make_mg1_wait(1500, service), service.tail
    return make_exact_case(scenario, 25, add_stages(*stages))


def _make_low_priority():
    """The low class of a preemptive M/M/1 link, which later arrivals overtake."""
    size = make_exponential("5 kbit")
    tasks = {"map": _make_upload(20, size, priority=1), "brake": _make_upload(30, size, priority=0)}
    tasks["brake"] |= _BACKGROUND_TARGET
    links = {"dsrc": _LINK["dsrc"] | {"discipline": "priority", "preemptive": True}}
    tail = formulas.make_low_priority_tail(1500, 1000, 2.5e-4, 2 * _RUN_S)
    return make_exact_case(make_scenario(50, tasks, links, _AMPLE_SERVER), 26, tail)


def _make_high_priority(is_amplified=False):
    """The high class of M/G/1 without preemption: its own M/D/1 wait, plus at times a residual low-class upload."""
    map_rate, map_service = 0.5 if is_amplified else 0.002, formulas.make_lognormal_service(2e-3, 0.5)
    tasks = {
        "brake": _make_upload(50, "4 kbit", priority=0),
        "map": _make_upload(map_rate, make_lognormal("40 kbit", 0.5), priority=1, **_BACKGROUND_TARGET),
    }
    own_wait, constant = formulas.make_md1_wait(2500, 2e-4), 2e-4 + 2 * _RUN_S
    blocked_fraction = 50 * map_rate * map_service.mean / (1 - 2500 * 2e-4)
    return make_exact_case(
        make_scenario(50, tasks, {"dsrc": _LINK["dsrc"] | {"discipline": "priority"}}, _AMPLE_SERVER),
        10,
        add_stages(own_wait, lambda x: blocked_fraction * map_service.residual_tail(x), constant=constant),
        CauseChange("arrival burst", "a low-priority upload in service", add_stages(own_wait, constant=constant)),
    )


def _make_processor_sharing():
    server = make_server(4, 3, discipline="processor_sharing")
    scenario = make_scenario(60, {"inference": _make_computation(40, 3e6)}, INSTANT_LINK, server)
    return make_exact_case(scenario, 40, formulas.make_processor_sharing_tail(2400, 1e-3, 4))


def _make_queue_limit():
    """M/M/4/K, where drops and late tasks both count."""
    server = make_server(4, 3, queue_limit=36)
    scenario = make_scenario(60, {"inference": _make_computation(40, 3e6)}, INSTANT_LINK, server)
    return make_exact_case(scenario, 19, formulas.make_mmck_tail(2400, 1e-3, 4, 36))


def _make_drop_late():
    tasks, server = {"video": _make_computation(30, 6e6, drop_late=True)}, make_server(4, 3, execution="pooled")
    scenario = make_scenario(50, tasks, INSTANT_LINK, server)
    return make_exact_case(scenario, 35, formulas.make_drop_late_tail(1500, 5e-4))


def _make_renewal():
    """GI/M/1: one vehicle, with lognormal gaps whose squared coefficient of variation is 3.2."""
    task = {"source": "renewal", "interarrival": make_lognormal("1 ms", 1.2), "size": make_exponential("10 kbit")}
    scenario = make_scenario(1, {"lidar": task | {"cycles": 3e5}}, _LINK, _AMPLE_SERVER)
    sojourn = formulas.make_gim1_sojourn(formulas.make_lognormal_service(1e-3, 1.2).tail, 5e-4)
    return make_exact_case(scenario, 25, add_stages(sojourn, constant=_RUN_S))


def _make_periodic():
    """nD/D/1, whose phases are drawn once per replication."""
    tasks = {"awareness": _make_upload(20, "8 kbit", source="periodic")}
    scenario = make_scenario(80, tasks, _LINK, _AMPLE_SERVER, duration="2 s", warmup="0.2 s")
    return make_exact_case(
        scenario, 7, lambda delay: float(compute_periodic_tail(80, 0.05 / 4e-4, max((delay - _RUN_S) / 4e-4 - 1, 0)))
    )


def _make_bursty():
    """MMPP/M/1. The link is overloaded while more than 20 of the 40 sources are on."""
    task = _make_upload(40, make_exponential("5 kbit"), source="bursty", bursts={"on": "50 ms", "off": "200 ms"})
    tail = formulas.make_on_off_tail(40, (0.05, 0.2), 200, 0, 2.5e-4, _RUN_S)
    return make_exact_case(make_scenario(40, {"video": task}, _LINK, _AMPLE_SERVER), 15, tail)


def _make_rare_burst(is_amplified=False):
    """A Poisson type beside rare bursts of 800 tasks a second. Three at once overload the link."""
    off_s, size = 0.15 if is_amplified else 20, make_exponential("5 kbit")
    bursts = {"source": "bursty", "bursts": {"on": "20 ms", "off": f"{off_s} s"}} | _BACKGROUND_TARGET
    tasks = {"sensor": _make_upload(200, size), "report": _make_upload(800 * 0.02 / (off_s + 0.02), size, **bursts)}
    shallow_tail = add_stages(make_mm1_sojourn(2000, 2.5e-4), constant=2 * _RUN_S)
    return make_exact_case(
        make_scenario(10, tasks, _LINK, _AMPLE_SERVER),
        15,
        formulas.make_on_off_tail(10, (0.02, off_s), 800, 2000, 2.5e-4, 2 * _RUN_S),
        CauseChange("Poisson arrivals", "overlapping bursts of another type", shallow_tail),
    )


def _make_slotted():
    tasks = {"pose": _make_upload(50, "4 kbit")}
    scenario = make_scenario(70, tasks, _LINK, _AMPLE_SERVER, arrivals="slotted", slot="2 ms")
    return make_exact_case(scenario, 7, formulas.make_slotted_tail(7, 10, 2e-4, _RUN_S))


def _make_duplication(is_amplified=False):
    """The minimum of two access delays, and then M/M/2. The links send a copy in 2 us."""
    sigma, shape = (1.5, 1.2) if is_amplified else (1, 2)
    links = {
        "dsrc": {"rate": "1 Gbit/s", "access_delay": make_pareto("0.4 ms", shape)},
        "cv2i": {"rate": "1 Gbit/s", "access_delay": make_lognormal("1 ms", sigma)},
    }
    tasks = {"brake": _make_computation(40, 1.5e6, duplicate=["dsrc", "cv2i"])}
    controller = {"name": "fixed", "cpu": {"brake": 1}, "split": {"dsrc": 1}}
    first, second = formulas.make_pareto_service(4e-4, shape), formulas.make_lognormal_service(1e-3, sigma)
    server_stages = formulas.make_mmc_stages(2000, 5e-4, 2)
    return make_exact_case(
        make_scenario(50, tasks, links, make_server(2, 3), controller),
        20,
        add_stages(lambda x: first.tail(x) * second.tail(x), *server_stages, constant=2e-6),
        CauseChange("server queue", "long access delays of both copies", add_stages(*server_stages, constant=5e-4)),
    )


def _make_double_blockage(is_amplified=False):
    """A task waits while both links are blocked. The M/D/1 wait after that is approximate, by 0.2% of the truth."""
    share = 0.02 if is_amplified else 0.001
    links = {
        name: {"rate": "20 Mbit/s", "blockage": {"share": share, "duration": duration}}
        for name, duration in (("dsrc", "100 ms"), ("cv2i", "50 ms"))
    }
    controller = {"name": "fixed", "cpu": {"sensor": 1}, "split": {"dsrc": 1}}
    wait, constant = formulas.make_md1_wait(2500 * (1 - share), 2e-4), 2e-4 + _RUN_S
    return make_exact_case(
        make_scenario(50, {"sensor": _make_upload(50, "4 kbit")}, links, _AMPLE_SERVER, controller),
        20,
        add_stages(lambda x: share**2 * np.exp(-x / 0.1 - x / 0.05), wait, constant=constant),
        CauseChange("arrival burst", "blockage of both links", add_stages(wait, constant=constant)),
    )


def _make_block_errors(is_amplified=False):
    """An `ofdma` link loses a task or sends it in about 15 us, and then comes M/M/2."""
    loss = 1e-3 if is_amplified else 1e-8
    link = {"model": "ofdma", "bandwidth": "20 MHz", "sinr": "20 dB", "fading": "none", "error_probability": loss}
    late = add_stages(*formulas.make_mmc_stages(2000, 5e-4, 2), constant=1.5e-5)
    return make_exact_case(
        make_scenario(50, {"brake": _make_computation(40, 1.5e6)}, {"cv2i": link}, make_server(2, 3)),
        12,
        lambda delay: loss + (1 - loss) * late(delay),
        CauseChange("server queue", "block error", late),
    )


def _make_shadowing(is_amplified=False):
    """One parked vehicle, whose line of sight and shadowing are drawn once per replication.

    Its tasks are so far apart that one waits only where the upload alone exceeds the deadline.
    """
    gain_db, field_cdf = -15 if is_amplified else 15, formulas.make_field_cdf(WAVES)
    links = {
        "mmwave": {"bandwidth": "20 MHz", "sinr": "55 dB", "distance": "100 m", "path_loss_exponent": 2.45},
        "cv2i": {"rate": "20 Mbit/s", "path_loss": "umi", "antenna_gain": f"{gain_db} dB"}
        | {"access_delay": make_exponential("0.8 ms")},
    }
    tasks = {"status": _make_upload(10, "20 kbit", source="periodic")}
    controller = {"name": "fixed", "cpu": {"status": 1}, "split": {"cv2i": 1}}
    los_probability = field_cdf(ndtri(path_loss.compute_los_probability(path_loss.UMI, 100)))
    budget_db = 23 + gain_db + 174 - 10 * math.log10(20e6) - 7

    def compute_slowdown_tail(x):
        """Return P(upload time > 1 ms + x). Under an SINR of 10, the rate is proportional to log(1 + SINR)."""
        required_db = 10 * np.log10(11 ** (1e-3 / (1e-3 + x)) - 1)
        los_tail, nlos_tail = (
            field_cdf((required_db - budget_db + loss_db) / deviation_db)
            for has_los, deviation_db in ((True, 4), (False, 7.82))
            for loss_db in [path_loss.compute_path_loss(path_loss.UMI, has_los, 100, 3.5, 10, 1.5)]
        )
        return los_probability * los_tail + (1 - los_probability) * nlos_tail

    access, constant = make_exponential_tail(8e-4), 1e-3 + _RUN_S
    return make_exact_case(
        make_scenario(1, tasks, links, _AMPLE_SERVER, controller, duration="5 s"),
        20,
        add_stages(access, compute_slowdown_tail, constant=constant),
        CauseChange("access delay", "shadowing", add_stages(access, constant=constant)),
    )


def _make_deep_fade(is_amplified=False):
    """One vehicle's periodic uploads over block fading, and then a lognormal run. No task meets another."""
    sinr_db, run = 0 if is_amplified else 15, formulas.make_lognormal_service(2e-3, 0.25)
    link = {"bandwidth": "40 MHz", "sinr": f"{sinr_db + 40} dB", "distance": "100 m", "path_loss_exponent": 2}
    links = {"mmwave": link | {"nakagami_m": 3, "coherence": "15 ms"}}
    tasks = {"camera": _make_upload(10, "20 kbit", source="periodic", cycles=make_lognormal(6e6, 0.25))}
    upload = formulas.make_fading_upload(2e4, 4e7, 10 ** (sinr_db / 10), 3, 0.015)
    return make_exact_case(
        make_scenario(1, tasks, links, _AMPLE_SERVER, duration="600 s"),
        12,
        add_stages(upload, run.tail),
        CauseChange("cycles", "fading", add_stages(run.tail, constant=1e-4)),
    )


def _make_speed_scaling():
    """M/M/1 under a user's per-slot controller, where later arrivals speed a task up."""
    tasks, server = {"inference": _make_computation(30, 4e6)}, make_server(4, 3, execution="pooled")
    scenario = make_scenario(50, tasks, INSTANT_LINK, server, slot="2 ms")
    service_rates = tuple(3000 * share for share in SpeedScaling.SHARES)
    tail = formulas.make_speed_scaling_tail(1500, service_rates, SpeedScaling.THRESHOLD, 2e-3)
    return make_exact_case(scenario, 15, tail, controller=SpeedScaling)


FACTORIES = {
    "tandem-results": _make_tandem_results,
    "pareto-access": _make_pareto_access,
    "rare-route": _make_rare_route,
    "rare-large-task": _make_rare_large_task,
    "pareto-sizes": _make_pareto_sizes,
    "lognormal-cycles": _make_lognormal_cycles,
    "low-priority": _make_low_priority,
    "high-priority": _make_high_priority,
    "processor-sharing": _make_processor_sharing,
    "queue-limit": _make_queue_limit,
    "drop-late": _make_drop_late,
    "renewal": _make_renewal,
    "periodic": _make_periodic,
    "bursty": _make_bursty,
    "rare-burst": _make_rare_burst,
    "slotted": _make_slotted,
    "duplication": _make_duplication,
    "double-blockage": _make_double_blockage,
    "block-errors": _make_block_errors,
    "shadowing": _make_shadowing,
    "deep-fade": _make_deep_fade,
    "speed-scaling": _make_speed_scaling,
}


def make_amplified_case(name: str) -> Case | None:
    """Return the case `name` with its deep cause made frequent, or None if it has no such cause."""
    factory = FACTORIES.get(name)
    return factory(is_amplified=True) if factory and inspect.signature(factory).parameters else None
