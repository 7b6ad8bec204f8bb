"""Learning a table of values from experience alone: Monte Carlo, TD(0) and Q-learning."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from rlcourse import core
from rlcourse.mdp.episodes import Episode, episode_batch
from rlcourse.mdp.finite import FiniteMDP

Step = tuple[int, int, float, int, bool]  # state, action, reward, next state, terminated
STEP_LIMIT = 200


def monte_carlo(
    mdp: FiniteMDP, policy: Float[Tensor, "S A"], *, gamma: float, episodes: int, seed: int = 0
) -> Float[Tensor, " S"]:
    """V^π as the mean of the returns that followed each state."""
    rng = _start(mdp, seed)
    played = []
    for _ in range(episodes):
        played.append(Episode([mdp.start]))
        for _, action, reward, following, _ in _play(mdp, policy.__getitem__, rng):
            played[-1].add(action, 0.0, reward, following)
    batch = episode_batch(played, dtype=torch.float64)
    returns = core.reward_to_go(batch.rewards, batch.mask, gamma=gamma)
    states = batch.inputs["observations"]
    return core.monte_carlo_values(states, returns, batch.mask, n_states=mdp.n_states)


def td_zero(
    mdp: FiniteMDP,
    policy: Float[Tensor, "S A"],
    *,
    gamma: float,
    episodes: int,
    lr: float = 0.05,
    seed: int = 0,
    update: Callable[..., Tensor] = core.td_update,
) -> Float[Tensor, " S"]:
    """V^π by one TD update after each step."""
    rng = _start(mdp, seed)
    values = torch.zeros(mdp.n_states, dtype=torch.float64)
    for _ in range(episodes):
        for state, _, reward, following, ended in _play(mdp, policy.__getitem__, rng):
            values = update(values, state, reward, following, ended, gamma=gamma, lr=lr)
    return values


def q_learning(
    mdp: FiniteMDP,
    *,
    gamma: float,
    episodes: int,
    lr: float = 0.1,
    epsilon: float = 0.3,
    seed: int = 0,
    update: Callable[..., Tensor] = core.q_learning_update,
) -> Float[Tensor, "S A"]:
    """Q*, learned while acting ε-greedily."""
    rng = _start(mdp, seed)
    q = torch.zeros_like(mdp.expected_rewards)

    def explore(state: int) -> Tensor:
        return core.epsilon_greedy(q[state], epsilon=epsilon)

    for _ in range(episodes):
        for step in _play(mdp, explore, rng):
            q = update(q, *step, gamma=gamma, lr=lr)
    return q


def _start(mdp: FiniteMDP, seed: int) -> np.random.Generator:
    mdp.reset(seed=seed)
    return np.random.default_rng([seed, 1])  # not the stream that the MDP draws from


def _play(
    mdp: FiniteMDP, policy: Callable[[int], Tensor], rng: np.random.Generator
) -> Iterator[Step]:
    """The steps of one episode, cut off after STEP_LIMIT."""
    state, _ = mdp.reset()
    for _ in range(STEP_LIMIT):
        cumulative = policy(state).detach().numpy().cumsum()
        action = int(cumulative.searchsorted((1 - rng.random()) * cumulative[-1]))
        following, reward, terminated, _, _ = mdp.step(action)
        yield state, action, reward, following, terminated
        if terminated:
            return
        state = following
