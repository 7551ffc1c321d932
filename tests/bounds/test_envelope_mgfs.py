"""Each source's envelope against Monte Carlo estimates of ln E exp(s N). Every source makes one task a second."""

import numpy as np
import pytest

import vecsim
from tests.scenarios import make_one_queue
from vecsim.bounds.envelopes.queues import Queue, Service, Stream
from vecsim.bounds.envelopes.sites import list_sites
from vecsim.bounds.envelopes.traffic import SiteTraffic, Source
from vecsim.bounds.envelopes.windows import WINDOW
from vecsim.core.distributions import Constant, Empirical, Exponential, Uniform
from vecsim.models.arrivals.bursty import Bursts, Bursty
from vecsim.models.arrivals.envelope import EntryOffset
from vecsim.models.arrivals.periodic import Periodic
from vecsim.models.arrivals.periodic_envelope import compute_pinned_envelope
from vecsim.models.arrivals.renewal import Renewal

TASK_COUNT, STANDARD_ERRORS, BATCH_COUNT = 64_000, 5, 32
LENGTHS = (0.01, 0.4, 1.3, 3.5, 12.0)  # seconds
LOG_WEIGHTS = np.array([0.01, 0.05, 0.1])
ON, OFF = 1.0, 3.0


def draw_bursty_gaps(rng):
    """A gap is its time in the on state, and an off period for each switch within that time."""
    on_times = rng.exponential(ON / (ON + OFF), TASK_COUNT)
    return on_times + rng.gamma(rng.poisson(on_times / ON), OFF)


SOURCES = {
    "periodic": (Periodic(model="periodic"), lambda rng: np.ones(TASK_COUNT)),
    "bursty": (Bursty(model="bursty").copy_with_bursts(Bursts(on=f"{ON} s", off=f"{OFF} s")), draw_bursty_gaps),
    "uniform": (
        Renewal(model="renewal").copy_with_interarrival(Uniform(0.5, 1.5)),
        lambda rng: rng.uniform(0.5, 1.5, TASK_COUNT),
    ),
    "batches": (
        Renewal(model="renewal").copy_with_interarrival(Empirical((0.0, 4.0), (3.0, 1.0))),
        lambda rng: 4.0 * (rng.random(TASK_COUNT) < 0.25),
    ),
}
ACCESS_DELAYS = {
    "none": (Constant(0.0), lambda rng, shape: np.zeros(shape)),
    "short": (Exponential(1e-3), lambda rng, shape: rng.exponential(1e-3, shape)),
    "bounded": (Uniform(0.0, 0.7), lambda rng, shape: rng.uniform(0, 0.7, shape)),
    "long": (Exponential(2.0), lambda rng, shape: rng.exponential(2.0, shape)),
}


def evaluate_envelope(envelope, length, log_weights, *, is_palm):
    """Return the kernel's bound for each of `log_weights`, in a window of `length` seconds."""
    zeros = np.zeros(len(log_weights))
    stream = Stream(envelope, 1, np.expm1(log_weights), zeros if is_palm else None)
    return Queue(Service(zeros), [stream], zeros, {}).compute_log_arrivals(np.array([(length, length, 0)], WINDOW))


def estimate_lower_limit(counts, log_weights):
    """Return a lower confidence limit on ln E exp(s N) for each s in `log_weights`, from batch means of `counts`."""
    means = np.array([np.exp(np.outer(log_weights, each)).mean(axis=1) for each in np.array_split(counts, BATCH_COUNT)])
    lower = means.mean(axis=0) - STANDARD_ERRORS * means.std(axis=0) / np.sqrt(BATCH_COUNT)
    return np.log(np.maximum(lower, 1)) - 1e-12


def count_entries(entries, starts, length):
    return np.searchsorted(entries, starts + length, side="right") - np.searchsorted(entries, starts)


@pytest.mark.parametrize("access_name", ACCESS_DELAYS)
@pytest.mark.parametrize("source_name", SOURCES)
def test_envelope_bounds_stationary_and_palm_counts(source_name, access_name):
    (model, draw_gaps), (access, draw_access) = SOURCES[source_name], ACCESS_DELAYS[access_name]
    rng, envelope = np.random.default_rng(1), model.compute_envelope(1.0, EntryOffset(None, (access,)))
    entries = np.sort(np.cumsum(draw_gaps(rng)) + draw_access(rng, TASK_COUNT))
    tagged, starts = entries[200:-200], np.sort(rng.uniform(entries[200], entries[-200], TASK_COUNT))
    for length in LENGTHS:
        stationary, palm = (evaluate_envelope(envelope, length, LOG_WEIGHTS, is_palm=each) for each in (False, True))
        assert (estimate_lower_limit(count_entries(entries, starts, length), LOG_WEIGHTS) <= stationary).all()
        for position in 0.001, 0.5, 0.999:  # of the tagged task within the window
            counts = count_entries(entries, tagged - position * length, length) - 1
            assert (estimate_lower_limit(counts, LOG_WEIGHTS) <= palm).all()
        counts = count_entries(entries, tagged + 0.9, length)
        assert (estimate_lower_limit(counts, LOG_WEIGHTS) <= palm + LOG_WEIGHTS).all()
    assert stationary[0] < 1.3 * LOG_WEIGHTS[0] * LENGTHS[-1]


@pytest.mark.parametrize("jitter", [None, Uniform(-0.1, 0.1), Uniform(-2.0, 2.0)])
@pytest.mark.parametrize("access_name", ACCESS_DELAYS)
def test_pinned_envelope_bounds_counts_at_every_position(access_name, jitter):
    (access, draw_access), rng = ACCESS_DELAYS[access_name], np.random.default_rng(2)
    phases, log_weights, periods = np.array([0.02, 0.03, 0.1, 0.5, 0.98]), np.array([0.05, 0.5]), np.arange(3200.0)
    envelope = compute_pinned_envelope(1.0, EntryOffset(jitter, (access,)), phases)
    points = np.add.outer(periods, phases)
    points += draw_access(rng, points.shape) + (jitter.largest if jitter else 0) * rng.uniform(-1, 1, points.shape)
    entries = np.sort(points.ravel())
    for length in LENGTHS:
        bounds = evaluate_envelope(envelope, length, log_weights, is_palm=False)
        for position in np.linspace(0.015, 0.975, 13):
            counts = count_entries(entries, periods[30:-30] + position, length)
            assert (estimate_lower_limit(counts, log_weights) <= bounds).all()


def test_pinned_envelope_bounds_the_first_of_several_copies():
    access_delay = {"distribution": "uniform", "minimum": "0 s", "maximum": "1 s"}
    links = {name: {"model": "queue", "rate": "1 Mbit/s", "access_delay": access_delay} for name in "wxyz"}
    controller = {"name": "fixed", "cpu": {"a": 1}, "split": {"w": 1}}
    document = make_one_queue(0.001, links=links, controller=controller, environment_seed=1)
    scenario = vecsim.load(document, {"tasks.a.source": "periodic", "tasks.a.duplicate": list(links)})
    traffic, source = SiteTraffic(scenario, list_sites(scenario)[0]), Source(0, 0)
    envelope = traffic.make_stream(source, traffic.get_offset(source, (0, 1, 2, 3)), LOG_WEIGHTS).envelope
    probability = 1 - 0.9**4  # that a task's first copy enters within 0.1 s
    exact = np.log1p(probability * np.expm1(LOG_WEIGHTS))
    assert (exact <= evaluate_envelope(envelope, 0.1, LOG_WEIGHTS, is_palm=False)).all()
