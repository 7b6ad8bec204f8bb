"""Batches from any Gymnasium vector environment, in any of its autoreset modes."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv

from rlcourse.core import Batch
from rlcourse.errors import UserError, first_line
from rlcourse.mdp.episodes import Episode, episode_batch
from rlcourse.mdp.finite import ENV_IDS
from rlcourse.mdp.policies import GymPolicy, is_state_index

STEP_LIMIT = 100_000
EVAL_SEED = 2**31 - 2**20  # training draws its seeds from below this, and evaluation from above


def make_envs(name: str, count: int, **options: Any) -> VectorEnv:
    """`count` copies of `bandit`, `chain`, `gridworld` or any Gymnasium id."""
    try:
        return gym.make_vec(
            ENV_IDS.get(name, name),
            count,
            vectorization_mode="sync",
            vector_kwargs={"autoreset_mode": AutoresetMode.SAME_STEP},
            wrappers=[_Copying],
            disable_env_checker=True,
            **options,
        )
    except (gym.error.Error, TypeError, ValueError, ImportError) as error:
        raise UserError(f'Cannot make the environment "{name}". {first_line(error)}') from error


class _Copying(gym.ObservationWrapper):
    """An environment may reuse one array, and its reset would then overwrite the last state."""

    def observation(self, observation: Any) -> Any:
        return observation.copy() if hasattr(observation, "dtype") else copy.deepcopy(observation)


class GymCollector:
    """Collects one whole episode from each environment, or `fragment` steps from each.

    The episodes of a group start from the same seed. Fragments end where an episode does, so no
    row crosses episodes; one that is cut short is marked truncated, and the critic bootstraps it.
    """

    def __init__(
        self, envs: VectorEnv, *, group_size: int = 1, fragment: int | None = None
    ) -> None:
        self.envs, self.group_size, self.fragment = envs, group_size, fragment
        self.mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.playing: list[Episode | None] = []  # None while an environment spends a step to reset
        self.seeds: list[int] = []

    def sync(self, policy: GymPolicy) -> None:
        self.policy = policy

    def sleep(self) -> None:
        """Holds nothing worth freeing."""

    def collect(self) -> Batch:
        if self.fragment is None or not self.playing:
            seeds = torch.randint(EVAL_SEED, (self.envs.num_envs // self.group_size,))
            self.seeds = seeds.repeat_interleave(self.group_size).tolist()
        if self.fragment is None:
            return episode_batch(self.play(self.seeds), group_size=self.group_size)
        return episode_batch(self._fragments(self.fragment))

    def replay_greedily(self) -> Batch:
        return episode_batch(self.play(self.seeds, greedy=True)[:: self.group_size])

    def play(self, seeds: list[int], *, greedy: bool = False) -> list[Episode]:
        """The first episode of each environment after a reset with these seeds."""
        self._reset(seeds)
        first: dict[int, Episode] = {}
        for _ in range(STEP_LIMIT):
            first = self._step(greedy) | first
            if len(first) == self.envs.num_envs:
                return [first[i] for i in sorted(first)]
        raise UserError(
            f"An episode did not end in {STEP_LIMIT:,} steps. Set data.options.max_episode_steps."
        )

    def state_dict(self) -> dict[str, int]:
        """Empty: an environment cannot be saved, so a resumed run starts fresh episodes."""
        return {}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.playing = []

    def _fragments(self, steps: int) -> list[Episode]:
        if not self.playing:
            self._reset(self.seeds)
        rows = [episode for _ in range(steps) for episode in self._step(False).values()]
        for i, episode in enumerate(self.playing):
            if episode is not None and episode.actions:
                episode.truncated = episode.unfinished = True
                rows.append(episode)
                self.playing[i] = Episode(episode.observations[-1:], earlier=episode.so_far())
        return rows

    def _reset(self, seeds: list[int]) -> None:
        each: Any = seeds if hasattr(self.envs.unwrapped, "env_fns") else seeds[0]
        self.observations = self._flatten(self.envs.reset(seed=each)[0])
        self.playing = [Episode([observation]) for observation in self.observations]

    def _step(self, greedy: bool) -> dict[int, Episode]:
        """Step every environment once, and return the episodes that ended, by environment."""
        chosen, logp = self.policy.act(self.observations, greedy=greedy)
        actions = chosen.numpy()
        raw, rewards, terminated, truncated, info = self.envs.step(self._legal(actions))
        done = terminated | truncated
        self.observations = reached = self._flatten(raw)
        if self.mode is AutoresetMode.DISABLED and done.any():
            self.observations = self._flatten(self.envs.reset(options={"reset_mask": done})[0])
        ended, logps = {}, logp.tolist()
        for i, episode in enumerate(self.playing):
            if episode is None:  # this step only reset the environment: it is no transition
                self.playing[i] = Episode([self.observations[i]])
                continue
            replaced = done[i] and self.mode is AutoresetMode.SAME_STEP
            last = self._flatten_one(info["final_obs"][i]) if replaced else reached[i]
            episode.add(actions[i], logps[i], float(rewards[i]), last)
            if done[i]:
                episode.truncated = not terminated[i]
                ended[i] = episode
                waits = self.mode is AutoresetMode.NEXT_STEP
                self.playing[i] = None if waits else Episode([self.observations[i]])
        return ended

    def _legal(self, actions: np.ndarray) -> np.ndarray:
        """The environment gets an action of its range and type; the policy learns from its draw."""
        space = self.envs.single_action_space
        if isinstance(space, gym.spaces.Box):
            actions = actions.reshape(-1, *space.shape).clip(space.low, space.high)
            whole = not np.issubdtype(space.dtype, np.floating)
            return (actions.round() if whole else actions).astype(space.dtype)
        return actions + getattr(space, "start", 0)

    def _flatten(self, observations: Any) -> np.ndarray:
        space = self.envs.single_observation_space
        if is_state_index(space):
            return np.array(observations)
        if isinstance(space, gym.spaces.Box):
            return np.array(observations, dtype=np.float32).reshape(self.envs.num_envs, -1)
        each = gym.vector.utils.iterate(self.envs.observation_space, observations)
        return np.array([self._flatten_one(observation) for observation in each])

    def _flatten_one(self, observation: Any) -> Any:
        space = self.envs.single_observation_space
        if is_state_index(space):
            return observation
        return np.array(gym.spaces.flatten(space, observation), dtype=np.float32)
