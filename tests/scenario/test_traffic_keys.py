"""Loading, saving and analysing the traffic keys of a task type."""

import math

import pytest

import vecsim
from tests.scenarios import make_distribution, make_exponential, make_one_queue
from vecsim.control import create_setup
from vecsim.models import Capability
from vecsim.scenario.dependence import analyse_dependence
from vecsim.scenario.task_presets import TASK_PRESETS

WORK = {"size": "1 kbit", "cycles_per_bit": 1000, "deadline": "10 ms"}
PERIODIC = WORK | {"source": "periodic", "rate": "10/s"}
RENEWAL = WORK | {"source": "renewal", "interarrival": make_exponential("100 ms")}
DRAWN_CYCLES = {"rate": "10/s", "size": "1 kbit", "cycles": make_exponential(2e6), "deadline": "10 ms"}
LONG_CYCLE = {"distribution": "cycle", "values": ["1.9 kbit"] * 50 + ["0.1 kbit"] * 50}
TASKS = {
    "plain_jitter": PERIODIC | {"jitter": "3 ms"},
    "skewed_jitter": PERIODIC | {"jitter": make_exponential("2 ms") | {"offset": "-2 ms", "cap": "30 ms"}},
    "renewal": RENEWAL | {"interarrival": make_distribution("cycle", 100, "ms")},
    "drawn_cycles": DRAWN_CYCLES,
    "cycle_of_sizes": WORK | {"rate": "10/s", "size": LONG_CYCLE},
    **{name: {"preset": name, "cycles_per_bit": 1, "deadline": "50 ms"} for name in TASK_PRESETS},
}


def load_task(task):
    return vecsim.load(make_one_queue(0.5, vehicles={"count": 50}, tasks={"a": task}))


def list_sources(task):
    scenario = load_task(task)
    return analyse_dependence(scenario, create_setup(scenario).loads, 300, 1).sources


@pytest.mark.parametrize("name", TASKS)
def test_scenario_round_trips_and_reduces_to_its_mean_traffic(name):
    scenario = load_task(TASKS[name])
    assert vecsim.load(scenario.written()) == scenario == scenario.replace({"seed": 1})
    site = scenario.at_site(0)
    assert not site.find_keys(Capability.NEEDS_VEHICLE_STATE)
    assert (*site.bit_rates, *site.cpu_needs) == pytest.approx((*scenario.bit_rates, *scenario.cpu_needs))
    for factor in 0, 1.5:
        scaled = scenario.replace(scenario.write_scaled_rates(factor))
        assert scaled.task_rates == pytest.approx(factor * scenario.task_rates)


@pytest.mark.parametrize(
    ("preset", "rate", "bit_rate", "deadline", "epsilon"),
    [
        ("tr37885_periodic_1", 10, 10 * 212 * 8, None, 0.01),
        ("tr37885_aperiodic_1", 10, 10 * 1100 * 8, None, 0.01),
        ("tr38838_video", 60, 10e6, 0.03, 0.01),
        ("tr38838_pose", 250, 200e3, 0.01, 0.01),
        ("ts22186_platooning", 30, 30 * 1200 * 8, 0.01, 1e-4),
        ("ts22186_collision_avoidance", 100, 1.6e6, 0.01, 1e-4),
        ("ts22186_trajectory_alignment", 1875, 30e6, 0.003, 1e-5),
        ("ts22186_sensor_sharing", 3125, 50e6, 0.003, 1e-5),
        ("ts22186_remote_driving", 1562.5, 25e6, 0.005, 1e-5),
    ],
)
def test_preset_has_the_published_figures(preset, rate, bit_rate, deadline, epsilon):
    task = load_task({"preset": preset, "cycles_per_bit": 1} | ({} if deadline else {"deadline": "1 s"})).tasks["a"]
    actual = task.rate, task.rate * task.size.average, task.deadline, task.epsilon
    assert actual == pytest.approx((rate, bit_rate, deadline or 1, epsilon))


def test_own_keys_override_a_preset():
    video = {"Preset": "TR38838_Video", "cycles": 1e6}
    assert load_task(video | {"jitter": "0 ms", "deadline": "5 ms"}).written()["tasks"]["a"].get("jitter") is None
    assert load_task(video | {"source": "poisson"}).tasks["a"].rate == 60
    assert load_task(video | {"source": "renewal", "interarrival": "50 ms"}).tasks["a"].rate == 20
    assert load_task(TASKS["tr37885_aperiodic_1"] | {"source": "poisson"}).tasks["a"].rate == 10


def test_cycles_give_the_work_and_the_cycles_per_bit():
    task = load_task(DRAWN_CYCLES).tasks["a"]
    assert (task.work.average, task.cycles_per_bit) == (2e6, 2000)
    assert load_task(PERIODIC).tasks["a"].work.average == 1e6


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (WORK, r"rate: this key is missing"),
        (DRAWN_CYCLES | {"cycles": None}, r"cycles_per_bit: this key is missing. Add it, or `cycles`"),
        (DRAWN_CYCLES | {"cycles_per_bit": 1}, r"cycles: .* exclude each other"),
        (WORK | {"rate": "1/s", "jitter": "1 ms"}, r"jitter: this needs `source: periodic`"),
        (PERIODIC | {"jitter": "5.1 s"}, r"jitter: it spans 102 periods"),
        (PERIODIC | {"jitter": make_distribution("cycle", 1, "ms")}, r"jitter.distribution: a `cycle` is only for"),
        (PERIODIC | {"interarrival": "1 ms"}, r"interarrival: this needs `source: renewal`"),
        (WORK | {"source": "renewal"}, r"interarrival: this key is missing"),
        (RENEWAL | {"rate": "1/s"}, r"rate: this key has no effect, because `interarrival` gives the rate"),
        (RENEWAL | {"interarrival": "0 s"}, r"interarrival: the mean is out of range"),
        (WORK | {"source": "trace"}, r"trace: this key is missing"),
        ({"preset": "tr38838_vido"}, r"preset: .* Did you mean 'tr38838_video'"),
        ({"preset": "tr37885_periodic_1", "cycles": 1}, r"deadline: this key is missing"),
        ({"preset": "tr38838_video", "source": "trace", "trace": "a.csv"}, r"preset: .* exclude each other"),
    ],
)
def test_invalid_traffic_is_refused(task, message):
    with pytest.raises(vecsim.InputError, match=rf"tasks\.a\.{message}"):
        load_task(task)


def test_cycle_of_gaps_has_no_bound():
    assert load_task(TASKS["renewal"]).find_keys(Capability.HAS_NO_BOUND) == ["tasks.a.interarrival"]


@pytest.mark.parametrize("task", [TASKS["plain_jitter"], RENEWAL, DRAWN_CYCLES, TASKS["cycle_of_sizes"]])
def test_traffic_outside_the_basic_model_has_only_the_mgf_bound(task):
    scenario = load_task(task)
    assert scenario.find_keys(Capability.HAS_ONLY_MGF_BOUND) and not scenario.find_keys(Capability.HAS_NO_BOUND)


@pytest.mark.parametrize(
    ("interarrival", "memory_s"),
    [
        ("100 ms", math.inf),
        ({"distribution": "empirical", "values": ["10 ms", "190 ms"]}, math.inf),
        ({"distribution": "uniform", "minimum": "99 ms", "maximum": "101 ms"}, 0.1 * 100**2 / (2**2 / 12)),
        (make_exponential("1 ms") | {"offset": "99 ms"}, 0.1 * 100**2),
        ({"distribution": "lognormal", "mean": "100 ms", "sigma": 0.001}, 0.1 * 1000**2),
        (make_exponential("100 ms"), 0),
    ],
)
def test_phase_memory_is_the_mean_gap_over_its_squared_variation(interarrival, memory_s):
    task = load_task(RENEWAL | {"interarrival": interarrival}).tasks["a"]
    assert task.arrival_model.get_phase_memory(task.rate) == pytest.approx(memory_s, rel=0.01)


def test_renewal_disturbance_has_the_excess_variance_over_poisson():
    assert not list(load_task(RENEWAL).tasks["a"].arrival_model.list_disturbances(10, 0.5, 50))
    # Batches of 10 on average, 1 s apart: the index of dispersion is 9.
    task = load_task(RENEWAL | {"interarrival": {"distribution": "empirical", "values": ["0 s"] * 9 + ["1 s"]}}).tasks[
        "a"
    ]
    (disturbance,) = task.arrival_model.list_disturbances(10, 0.5, 50)
    assert disturbance.variance == pytest.approx((9 - 1) * 500 * 1e-3**2)


def test_slow_traffic_needs_replications():
    def get_longest_correlation(task):
        return max(source.correlation_s for source in list_sources(task))

    assert get_longest_correlation(RENEWAL) < 0.1
    assert get_longest_correlation(TASKS["cycle_of_sizes"]) > 5
    for interarrival in {"distribution": "pareto", "mean": "100 ms", "shape": 1.2}, "100 ms":
        assert get_longest_correlation(RENEWAL | {"interarrival": interarrival}) == math.inf
