"""The bounds with any number of named links, and the reasons given for models outside the proofs."""

import math

import numpy as np
import pytest

import vecsim
from tests.exact_queues import make_fading_link
from tests.scenarios import URBAN, make_exponential, make_one_queue
from vecsim.bounds import NAMES, RIGOROUS, delay_bounds
from vecsim.bounds.stages import compute_phase_offset
from vecsim.models import ArrivalModel, LinkModel, QueueDiscipline, draw_exponential, register_model

QUEUE_LINK = {"model": "queue", "rate": "0.6 Mbit/s", "access_delay": make_exponential("1 ms")}


def make_shannon_link(nakagami_m, coherence, mean_rate=6e5, **keys):
    return make_fading_link(nakagami_m, coherence, mean_rate)["mmwave"] | {"model": "shannon"} | keys


def make_dedicated_link(rate, **keys):
    return {"model": "dedicated", "rate": rate} | keys


def load_with_links(links, **keys):
    """An M/M/1 server at a load of 0.7, behind `links` in equal parts."""
    controller = {"name": "fixed", "cpu": {"a": 1}, "split": dict.fromkeys(links, 1 / len(links))}
    return vecsim.load(make_one_queue(0.7, make_exponential(), links=links, controller=controller, **keys))


@pytest.mark.parametrize(
    ("coherences", "other_links", "arrivals"),
    [
        (["20 ms", "20 ms"], {}, "continuous"),
        (["300 ms", "300 ms"], {"wifi": QUEUE_LINK}, "continuous"),
        (["5 ms", "40 ms", "10 ms"], {}, "slotted"),
        ([], {"north": make_dedicated_link("0.5 Mbit/s", price=1), "cv2i": {"rate": "0.8 Mbit/s"}}, "continuous"),
    ],
)
def test_rigorous_curves_lie_above_the_simulated_tails(coherences, other_links, arrivals):
    fading_links = {f"beam{index}": make_shannon_link(0.5, coherence) for index, coherence in enumerate(coherences)}
    result = vecsim.run(load_with_links(other_links | fading_links, arrivals=arrivals), duration=3000)
    flows = result.flows
    assert len(flows) == len(coherences) + len(other_links)
    assert (flows.quantile_s < flows.bounds_s_martingale).all()
    assert (flows.bounds_s_martingale <= flows.bounds_s_mgf).all()
    for (link_name, bound_name), curve in result.bound_curves.groupby(["link", "bound"]):
        measured = result.tails[result.tails.link == link_name][1:]
        bound = np.append(1, curve["tail"])[np.searchsorted(curve.delay_s, measured.delay_s, side="right")]
        assert bound_name == "paper" or (measured.low <= bound).all()


@pytest.mark.parametrize("arrivals", ["continuous", "slotted"])
def test_bounds_do_not_depend_on_link_names_or_order(arrivals):
    presets = {
        "mmwave": make_shannon_link(1, "30 ms"),
        "dsrc": QUEUE_LINK,
        "cv2i": make_dedicated_link("1 Mbit/s", access_delay="1 ms"),
    }
    renamed = {f"my_{name}": presets[name] for name in ("cv2i", "dsrc", "mmwave")}
    expected, actual = (delay_bounds(load_with_links(links, arrivals=arrivals)) for links in (presets, renamed))
    for link_name in presets:
        for bound_name in NAMES:
            delay_s = expected.flows["a", link_name][bound_name].delay_s
            assert delay_s and actual.flows["a", f"my_{link_name}"][bound_name].delay_s == pytest.approx(delay_s)


@pytest.mark.parametrize(
    ("block_durations", "expected_offsets"),
    [([0, 0], [0, 0]), ([0, 0.3], [0, 0]), ([0.1, 0.3], [0.3, 0.1]), ([0.1, 0, 0.3, 0.2], [0.3, 0.2, 0.2, 0.3])],
)
def test_all_fading_links_but_one_are_read_at_a_uniform_phase(block_durations, expected_offsets):
    offsets = [compute_phase_offset(np.array(block_durations), index) for index in range(len(block_durations))]
    assert offsets == expected_offsets


def test_shannon_link_with_negligible_fading_is_an_mm1_queue_after_its_access_delay():
    link = {"model": "shannon", "bandwidth": "1 MHz", "sinr": "0 dB", "distance": "1 m", "path_loss_exponent": 2}
    links = {"beam": link | {"nakagami_m": 1e9, "access_delay": "2 ms"}}
    bounds = delay_bounds(load_with_links(links, server={"cores": 1, "core_frequency": "1e18 Hz"})).types["a"]
    assert 1 < bounds["martingale"].delay_s / (0.002 + math.log(100) / 300) < 1.3


def test_paper_bound_charges_the_access_delay_at_each_types_own_rate():
    changes = {"links.cv2i.access_delay": "3 ms", "controller.split": {"cv2i": 1}}
    rates = [{"game": game_rate, "vr": "90 Mbit/s", "ar": "90 Mbit/s"} for game_rate in ("90 Mbit/s", "40 Mbit/s")]
    first, second = (delay_bounds(vecsim.load(URBAN, changes | {"links.cv2i.rate": rate})) for rate in rates)
    assert first.types["vr"]["paper"].delay_s == pytest.approx(second.types["vr"]["paper"].delay_s, rel=0.01)


@register_model("exponential_gaps")
class ExponentialGaps(ArrivalModel):
    def draw_interarrival(self, rate, state, stream):
        return draw_exponential(stream, 1 / rate)


@register_model("megabit")
class MegabitLink(LinkModel):
    def compute_rate(self, sinr, time, stream):
        return 1e6


@register_model("smallest_first")
class SmallestFirst(QueueDiscipline):
    def compute_priority(self, task):
        return task["bits"]


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"tasks.a.source": "exponential_gaps"}, "tasks.a.source"),
        ({"links.wifi": {"model": "megabit"}}, "links.wifi.model"),
        ({"links.wifi.discipline": "smallest_first"}, "links.wifi.discipline"),
        ({"server.discipline": "smallest_first"}, "server.discipline"),
        ({"server.discipline": "processor_sharing"}, "server.discipline"),
        ({"links.wifi": {"model": "csma", "rate": "6 Mbit/s"}}, "links.wifi.model"),
        ({"links.wifi.nakagami_m": 2, "links.wifi.fading": "per_vehicle"}, "links.wifi.fading"),
        ({"links.wifi.blockage": {"share": 0.1}, "links.wifi.queue_limit": 9}, "links.wifi.queue_limit"),
        ({"events": [{"at": "2 s", "demand": {"factor": 2}}]}, "events"),
    ],
)
def test_model_outside_the_proofs_has_no_bound_and_is_named(changes, key):
    document = make_one_queue(0.3, links={"wifi": {"model": "queue", "rate": "1 Mbit/s"}})
    scenario = vecsim.load(document, changes, plugins=[ExponentialGaps, MegabitLink, SmallestFirst])
    entry = vecsim.bound(scenario).summary["types"]["a"]
    assert not entry["certified"] and set(entry["bounds_s"].values()) == {None}
    assert all(entry["bound_reasons"][bound_name].startswith(f"`{key}` is set") for bound_name in RIGOROUS)
    with pytest.raises(vecsim.InputError, match=f"`--by bound`.*`{key}`"):
        vecsim.plan(scenario, by="bound")


@pytest.mark.parametrize(
    ("changes", "key"),
    [({"tasks.a.source": "periodic"}, "tasks.a.source"), ({"links.wifi.nakagami_m": 2}, "links.wifi.nakagami_m")],
)
def test_model_that_only_mgf_covers_is_named(changes, key):
    document = make_one_queue(0.3, links={"wifi": {"model": "queue", "rate": "1 Mbit/s"}})
    entry = vecsim.bound(document, changes=changes).summary["types"]["a"]
    reason = f"`{key}` is set, which only `mgf` covers"
    assert entry["bounds_s"]["mgf"] and entry["bound_reasons"] == {"paper": reason, "mgf": None, "martingale": reason}


def test_reason_states_the_violated_assumption():
    scenario = vecsim.load(make_one_queue(0.3, vehicles={"count": 1, "highway": {}}))
    reason = delay_bounds(scenario).types["a"]["mgf"].reason
    assert reason == "`vehicles.highway` is set, and the bounds require stationary vehicles"
