"""`environment_seed` fixes the draws that are made once per replication, and no others."""

import numpy as np
import pytest

import vecsim
from tests.scenarios import URBAN
from vecsim.engine.core import Engine

TASK = {"rate": "10/s", "size": "1 kbit", "cycles_per_bit": 10, "deadline": "1 s"}
GRID = {
    "duration": "30 s",
    "vehicles": {"count": 5, "grid": {"blocks": 3, "block": "50 m"}},
    "tasks": {"periodic": TASK | {"source": "periodic"}, "bursty": TASK | {"source": "bursty"}},
    "links": {"cv2i": {"rate": "10 Mbit/s", "path_loss": "umi"}},
    "server": {"cores": 1, "core_frequency": "1 GHz"},
    "controller": "eaeo",
}


def count_distinct_draws(*change_sets):
    """The number of distinct outcomes of each kind of draw, over two replications of each variant of GRID."""
    outcomes = {"positions": set(), "sinr": set(), "periodic": set(), "bursty": set()}
    for changes in change_sets:
        engine = Engine(vecsim.load(GRID, changes), [0, 1], log_tasks=True)
        engine.cpu_share[...], engine.link_split[...] = 0.5, 1
        engine.advance(0.0)
        engine.allocate("test")
        engine.advance(20.0)
        for replica_index, vehicles in enumerate(engine.topology.vehicles):
            log = np.concatenate([*engine.get_task_log(replica_index).read_batches()])
            outcomes["positions"].add((*vehicles["x"], *vehicles["y"]))
            outcomes["sinr"].add(tuple(engine.topology.stations["sinr"][replica_index, :, 0]))
            for type_index, name in enumerate(GRID["tasks"]):
                outcomes[name].add(tuple(np.sort(log["born"][log["type"] == type_index])[:20]))
    return {name: len(values) for name, values in outcomes.items()}


def test_replications_and_seeds_share_the_environment():
    counts = count_distinct_draws({"environment_seed": 0}, {"environment_seed": 0, "seed": 2})
    assert counts == {"positions": 1, "sinr": 1, "periodic": 1, "bursty": 4}


def test_each_environment_seed_has_its_own_draws():
    counts = count_distinct_draws({"environment_seed": 0}, {"environment_seed": 1})
    assert (counts["positions"], counts["sinr"], counts["periodic"]) == (2, 2, 2)


def test_by_default_each_replication_has_its_own_draws():
    assert set(count_distinct_draws({}).values()) == {2}


def test_the_key_is_refused_without_such_draws():
    with pytest.raises(vecsim.InputError, match=r"environment_seed.*no effect"):
        vecsim.load(URBAN, {"environment_seed": 1})
