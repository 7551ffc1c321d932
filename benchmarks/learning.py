"""Our SAC beside Stable-Baselines3's, on one environment and reward. Run as `python -m benchmarks.learning [MINUTES]`.

Each gets one core, the same discount and the same learning rate. Time is CPU time, less that of evaluation.
"""

import sys
import time

import gymnasium
import joblib
import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env

import vecsim
from tests.scenarios import URBAN
from vecsim_agents.sac.actor import MeanActor
from vecsim_agents.sac.settings import Settings
from vecsim_agents.sac.trainer import Trainer

SETTINGS = Settings(updates=50_000, snapshots=50)
OPTIONS = {"scenario": URBAN, "episode_slots": SETTINGS.episode_slots}


def measure_mean_return(act):
    envs = gymnasium.make_vec("vecsim/Allocation-v0", 64, **OPTIONS)
    features, total = envs.reset(seed=12345)[0], 0.0
    for _ in range(SETTINGS.episode_slots):
        features, rewards, *_ = envs.step(act(features))
        total += rewards.mean()
    return total


def train_vecsim_sac():
    envs = gymnasium.make_vec("vecsim/Allocation-v0", SETTINGS.environments, **OPTIONS)
    for snapshot in Trainer(envs, SETTINGS, vecsim.Training(vecsim.load(URBAN), seed=1)).generate_snapshots():
        yield MeanActor(snapshot.weights)


def train_baselines3_sac():
    torch.set_num_threads(1)
    envs = make_vec_env(vecsim.envs.AllocationEnv, 8, seed=1, env_kwargs=OPTIONS)
    model = SAC("MlpPolicy", envs, gamma=SETTINGS.discount, learning_rate=SETTINGS.actor_rate, seed=1)
    while True:
        model.learn(16_000, reset_num_timesteps=False)
        yield lambda features: model.predict(features, deterministic=True)[0]


def measure_learning_curve(learner, seconds):
    points, elapsed, start = [], 0.0, time.process_time()
    for act in learner():
        elapsed += time.process_time() - start
        points.append((elapsed, measure_mean_return(act)))
        if elapsed > seconds:
            break
        start = time.process_time()
    return np.array(points)


def main(minutes):
    vecsim_curve, baselines3_curve = joblib.Parallel(2)(
        joblib.delayed(measure_learning_curve)(learner, 60 * minutes)
        for learner in (train_vecsim_sac, train_baselines3_sac)
    )
    best_time, best = baselines3_curve[baselines3_curve[:, 1].argmax()]
    print(f"Stable-Baselines3's best return in {minutes:g} minutes: {best:.0f}, after {best_time:.0f} s")
    reached = vecsim_curve[vecsim_curve[:, 1] >= best]
    print(f"ours passes it after {reached[0, 0]:.0f} s" if len(reached) else "ours never reaches it", end="")
    print(f"; our best is {vecsim_curve[:, 1].max():.0f}, within {vecsim_curve[-1, 0]:.0f} s")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 20)
