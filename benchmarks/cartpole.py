"""Seconds until PPO returns 475 on CartPole, ours beside Stable-Baselines3's tuned settings.

`python -m benchmarks.cartpole [--json]`. Both use one thread. Every 1,024 environment steps the
greedy policy plays the same 20 episodes; that time, and imports, count for neither side.
"""

import argparse
import json
import math
import tempfile
import time
from statistics import fmean, median
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from benchmarks.hardware import describe_hardware
from rlcourse.mdp.collect import EVAL_SEED
from rlcourse.train import load_config, train

GOAL, EPISODES, EVERY, SEEDS = 475, 20, 1024, range(5)


def ours(seed: int) -> float:
    """The preset `cartpole-ppo`, as it is."""
    sizes = load_config("cartpole-ppo").batch
    checks = {"every": max(EVERY // (sizes.prompts * (sizes.fragment or 1)), 1), "stop_at": GOAL}
    with tempfile.TemporaryDirectory() as out:
        result = train("cartpole-ppo", seed=seed, eval=checks, out=out, progress=False)
    seconds = sum(row.get("time/step", 0) for row in result.metrics)
    return seconds if result.after["eval/return"] >= GOAL else math.inf


def stable_baselines(seed: int) -> float:
    """The settings of the RL Baselines3 Zoo for CartPole-v1."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env

    class Clock(BaseCallback):
        seconds, reached = 0.0, False

        def _on_training_start(self) -> None:
            self.since = time.perf_counter()

        def _on_rollout_start(self) -> None:
            if self.model.num_timesteps % EVERY == 0:
                self.seconds += time.perf_counter() - self.since
                self.reached = greedy_return(self.model) >= GOAL
                self.since = time.perf_counter()

        def _on_step(self) -> bool:
            return not self.reached

    clock = Clock()
    PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 8, seed=seed),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=lambda left: 1e-3 * left,
        clip_range=lambda left: 0.2 * left,
        seed=seed,
        device="cpu",
    ).learn(100_000, callback=clock)
    return clock.seconds if clock.reached else math.inf


def greedy_return(model: Any) -> float:
    """A Stable-Baselines3 model's mean return on the episodes that our runs are evaluated on."""
    envs = gym.make_vec("CartPole-v1", EPISODES, vectorization_mode="sync")
    observations, _ = envs.reset(seed=EVAL_SEED)
    returns, playing = np.zeros(EPISODES), np.ones(EPISODES, bool)
    while playing.any():
        actions, _ = model.predict(observations, deterministic=True)
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        returns += rewards * playing
        playing &= ~(terminated | truncated)
    return fmean(returns)


def main() -> None:
    """Run both on five seeds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    mine, peer = zip(*((ours(seed), stable_baselines(seed)) for seed in SEEDS), strict=True)
    report = {
        "time_ratio": median(mine) / median(peer),
        "ours_s": mine,
        "stable_baselines3_s": peer,
    }
    print(json.dumps(report | {"hardware": describe_hardware()}, indent=None if args.json else 2))


if __name__ == "__main__":
    main()
