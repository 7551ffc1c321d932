import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as check_for_sb3

import vecsim
from tests.networks import load_urban_with, make_sites, write_trace
from tests.scenarios import MULTIHOP, ROOT, URBAN, make_one_queue, make_random_scenario
from vecsim.control import create_setup
from vecsim.engine import pool_growth
from vecsim.envs import Actions, Features, Policy, allocation

ID = "vecsim/Allocation-v0"
OFFLOADING_ID = "vecsim/Offloading-v0"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "scenario", [URBAN, make_one_queue(0.5), make_random_scenario(3)], ids=["urban", "one queue", "random"]
)
def test_both_checkers_pass(scenario):
    check_env(gymnasium.make(ID, scenario=scenario).unwrapped, skip_render_check=True)
    check_for_sb3(gymnasium.make(ID, scenario=scenario))


def test_an_episode_is_the_run_of_the_same_policy_and_ends_in_a_truncation():
    def act(features):
        return np.tanh(features[:13] - 0.5) / 3

    changes = {"duration": "3 s", "warmup": "0 s", "seed": 5}
    env = gymnasium.make(ID, scenario=URBAN, changes=changes)
    features, steps = env.reset(seed=5)[0], []
    for _ in range(600):
        features, *step = env.step(act(features))
        steps.append(step)
    rewards, terminated, truncated, infos = zip(*steps, strict=True)
    assert not any(terminated) and truncated == (False,) * 599 + (True,)
    result = vecsim.run(URBAN, Policy(act), changes=changes, log_tasks=True)
    missed = result.tasks.query("missed and born_s < 3 - 0.03").groupby("type").size()  # deadline within the episode
    assert sum(info["cost"] for info in infos) == pytest.approx(3 * result.summary["cost"]["total"])
    assert sum(info["missed"] for info in infos).tolist() == missed.tolist()
    misses_over_allowed = missed / (np.array([1800, 600, 1080]) * 3 * 0.01)
    assert -np.mean(rewards) == pytest.approx(
        result.summary["cost"]["total"] / 101.79 + 0.3 * misses_over_allowed.mean(), rel=1e-3
    )


def test_a_replica_does_not_depend_on_its_neighbours_and_resets_on_the_next_step():
    single, vector = gymnasium.make(ID, scenario=URBAN), gymnasium.make_vec(ID, 4, scenario=URBAN, episode_slots=50)
    assert isinstance(vector, vecsim.envs.AllocationVectorEnv)
    single.reset(seed=3), vector.reset(seed=3), vector.action_space.seed(0)
    for _ in range(50):
        actions = vector.action_space.sample()
        one, many = single.step(actions[0]), vector.step(actions)
        assert (one[0] == many[0][0]).all() and one[1] == pytest.approx(many[1][0])
    assert many[3].all() and len(np.unique(many[0], axis=0)) == 4
    features, rewards, _, truncated, _ = vector.step(actions)
    assert (features[0] == single.reset()[0]).all() and not rewards.any() and not truncated.any()


@pytest.mark.parametrize("count", [None, 3])
def test_a_user_supplies_the_reward_and_the_observation(count):
    options = {
        "scenario": URBAN,
        "reward": lambda observation: observation.completed.sum(axis=-1),
        "observation": lambda observation: observation.slack,
    }
    env = gymnasium.make_vec(ID, count, **options) if count else gymnasium.make(ID, **options)
    env.reset(seed=1)
    steps = [env.step(np.zeros(env.action_space.shape)) for _ in range(400)]
    assert steps[-1][0] in env.observation_space and env.observation_space.shape[-1] == 3
    assert np.mean([step[1] for step in steps]) == pytest.approx(3480 * 0.005, rel=0.05)


def test_actions_reach_the_corners_and_bad_ones_are_refused():
    actions = Actions(vecsim.load(URBAN))
    cpu_share, split = actions([1, 1, -1, -1] + [1, -1, -1] * 3)
    assert cpu_share[0] > 0.999 and (split[:, 0] > 0.999).all() and not actions(-np.ones(13)).cpu_share.any()
    env = gymnasium.make(ID, scenario=URBAN).unwrapped
    env.reset()
    for action, message in (np.full(13, np.nan), "is nan"), (np.zeros(5), "must hold 13"):
        with pytest.raises(vecsim.ControllerError, match=message):
            env.step(action)


def test_an_overloading_agent_is_truncated_before_the_memory_limit(monkeypatch):
    for module in pool_growth, allocation:
        monkeypatch.setattr(module, "MAX_TASKS_IN_FLIGHT", 2**13)
    env = gymnasium.make(ID, scenario=URBAN)
    env.reset(seed=1)
    assert any(env.step(-np.ones(13, np.float32))[3] for _ in range(400))


def make_env(name, count):
    identifier, scenario = (OFFLOADING_ID, MULTIHOP) if name == "multihop" else (ID, ROOT / f"scenarios/{name}.yaml")
    options = {"scenario": scenario}
    if name == "highway":
        options["changes"] = {"sites": [{"x": "0 m", "y": "0 m"}], "events": []}
    return gymnasium.make_vec(identifier, count, **options) if count else gymnasium.make(identifier, **options)


def collect_rewards(env, step_count=40):
    env.action_space.seed(0)
    return np.array([env.step(env.action_space.sample())[1] for _ in range(step_count)])


def assert_copies_match(env):
    env.reset(seed=2)
    collect_rewards(env)
    copies = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    for _ in range(2):  # the rest of the episode, and then the next one
        expected = collect_rewards(env)
        assert len(np.unique(expected)) > 20
        for duplicate in copies:
            assert np.array_equal(collect_rewards(duplicate), expected)
            duplicate.reset()
        env.reset()


@pytest.mark.parametrize("count", [None, 2])
@pytest.mark.parametrize("name", ["urban", "highway", "multihop"])
def test_a_copied_or_pickled_environment_gives_the_original_rewards(name, count):
    assert_copies_match(make_env(name, count))


def test_an_environment_on_a_trace_can_be_copied():
    vehicles = write_trace({name: [(10 * step, 5) for step in range(10)] for name in "abcdefgh"}, step=0.1)
    assert_copies_match(gymnasium.make(ID, scenario=load_urban_with(vehicles, make_sites((0, 0)))))


@pytest.mark.parametrize("count", [None, 2])
@pytest.mark.parametrize("name", ["urban", "multihop"])
def test_an_unseeded_reset_draws_its_seed_from_the_environments_generator(name, count):
    def run_episode(generator_seed):
        env = make_env(name, count)
        if generator_seed is not None:
            env.np_random = np.random.default_rng(generator_seed)
        env.reset()
        return collect_rewards(env, 20).tobytes()

    assert len({run_episode(seed) for seed in (None, None, 1, 1)}) == 3


@pytest.mark.parametrize(
    ("name", "count", "action", "message"),
    [
        ("urban", None, [[0, 0], [0]], "not an array of numbers"),
        ("urban", None, np.zeros((1, 13)), r"must be \(13,\)"),
        ("urban", 2, np.zeros(13), r"must be \(2, 13\)"),
        ("multihop", None, {"target": 0, "ratios": np.ones(3)}, r"'ratios' \(3,\)"),
        ("multihop", None, {"target": [0, 1], "ratios": np.ones(2)}, r"'target' has the shape \(2,\)"),
        ("multihop", 3, {"target": 0, "ratios": np.ones(2)}, "each of 3"),
        ("multihop", 3, {"target": np.zeros(3), "ratios": np.ones((2, 3))}, "each of 3"),
        ("multihop", None, np.zeros(3), "keys 'target' and 'ratios'"),
    ],
)
def test_a_malformed_action_is_a_controller_error(name, count, action, message):
    env = make_env(name, count).unwrapped
    env.reset(seed=1)
    with pytest.raises(vecsim.ControllerError, match=message):
        env.step(action)


@pytest.mark.parametrize("name", ["features", "sac", "lysac", "lyapunov", "pso", "hgra"])
def test_an_observation_of_another_scenario_is_refused(name):
    read = Features(vecsim.load(URBAN)) if name == "features" else create_setup(URBAN, name).start_controller(0).decide
    with pytest.raises(vecsim.InputError, match=r"\(task types, links\) = \(1, 1\).*scenario with \(3, 3\)"):
        read(vecsim.Simulation(make_one_queue(0.5)).observe())
