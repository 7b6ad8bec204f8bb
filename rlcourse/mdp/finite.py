"""Finite MDPs as Gymnasium environments whose tables can be read, so that answers are exact."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

MOVES = {"↑": (-1, 0), "→": (0, 1), "↓": (1, 0), "←": (0, -1)}
LAYOUT = ("...G", ".#.X", "S...")


class FiniteMDP(gym.Env):
    """P(s' | s, a), a reward for each transition, a start state and the states that end it all."""

    def __init__(
        self,
        transitions: Float[Tensor, "S A S"],
        rewards: Float[Tensor, "S A S"],
        start: int,
        terminal: Sequence[int],
    ) -> None:
        self.n_states, self.n_actions, _ = transitions.shape
        self.start = self.state = start
        self.terminal = torch.zeros(self.n_states, dtype=torch.bool)
        self.terminal[list(terminal)] = True
        # Nothing follows a terminal state, so its row is empty and its value is 0.
        self.transitions = transitions.double().masked_fill(self.terminal[:, None, None], 0)
        totals = self.transitions.sum(-1)[~self.terminal]
        if (self.transitions < 0).any() or not torch.allclose(totals, torch.ones_like(totals)):
            raise ValueError("Transition probabilities must be at least 0 and add up to 1.")
        self.rewards = rewards.double().expand_as(transitions).clone()
        self.expected_rewards = (self.transitions * self.rewards).sum(-1)
        self.observation_space = gym.spaces.Discrete(self.n_states)
        self.action_space = gym.spaces.Discrete(self.n_actions)
        self._tables = self.transitions.cumsum(-1).numpy(), self.rewards.numpy(), set(terminal)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.state = self.start
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        cumulative, rewards, terminal = self._tables
        before, row = self.state, cumulative[self.state, action]
        if before in terminal:
            return before, 0.0, True, False, {}
        self.state = int(np.searchsorted(row, (1 - self.np_random.random()) * row[-1]))
        reward = float(rewards[before, action, self.state])
        return self.state, reward, self.state in terminal, False, {}


class Bandit(FiniteMDP):
    """One choice: arm a pays 1 with probability `chances[a]`. States: start, lost, won."""

    def __init__(self, chances: Sequence[float] = (0.2, 0.5, 0.8)) -> None:
        win = torch.tensor(chances, dtype=torch.float64)
        transitions = torch.zeros(3, len(win), 3, dtype=torch.float64)
        transitions[0, :, 1], transitions[0, :, 2] = 1 - win, win
        super().__init__(transitions, torch.tensor([0.0, 0.0, 1.0]), start=0, terminal=[1, 2])


class Chain(FiniteMDP):
    """Delayed reward. Action 0 takes `bribe` and quits; action 1 walks on, to 1 at the far end.

    States 0 to length − 1 are the chain, then come "arrived" and "quit".
    """

    def __init__(self, length: int = 5, bribe: float = 0.1) -> None:
        transitions = torch.zeros(length + 2, 2, length + 2)
        for state in range(length):
            transitions[state, 0, length + 1] = transitions[state, 1, state + 1] = 1
        rewards = torch.tensor([0.0] * length + [1.0, bribe], dtype=torch.float64)
        super().__init__(transitions, rewards, start=0, terminal=[length, length + 1])


class Gridworld(FiniteMDP):
    """Walk from S to G (+1), around walls (#) and not into X (−1); each step costs a little.

    With probability `slip` a move goes to one side instead. A state is row × width + column, and
    the actions are up, right, down and left.
    """

    def __init__(
        self, layout: Sequence[str] = LAYOUT, slip: float = 0.1, step_cost: float = 0.02
    ) -> None:
        self.layout = tuple(layout)
        cells = "".join(layout)
        if len(set(map(len, layout))) != 1 or cells.count("S") != 1 or set(cells) - set("SGX#."):
            raise ValueError("A layout has rows of equal length, made of one S and of G X # and .")
        transitions = torch.zeros(len(cells), 4, len(cells), dtype=torch.float64)
        for state in range(len(cells)):
            for action in range(4):
                for turn, chance in [(0, 1 - slip), (1, slip / 2), (-1, slip / 2)]:
                    transitions[state, action, self._move(state, (action + turn) % 4)] += chance
        prizes = torch.tensor([{"G": 1, "X": -1}.get(c, 0) for c in cells], dtype=torch.float64)
        terminal = [state for state, cell in enumerate(cells) if cell in "GX#"]
        super().__init__(transitions, prizes - step_cost, cells.index("S"), terminal)

    def _move(self, state: int, action: int) -> int:
        height, width = len(self.layout), len(self.layout[0])
        down, right = list(MOVES.values())[action]
        row, column = state // width + down, state % width + right
        free = 0 <= row < height and 0 <= column < width and self.layout[row][column] != "#"
        return row * width + column if free else state


ENV_IDS = {
    "bandit": "rlcourse/Bandit-v0",
    "chain": "rlcourse/Chain-v0",
    "gridworld": "rlcourse/Gridworld-v0",
}
gym.register(ENV_IDS["bandit"], f"{__name__}:Bandit")
gym.register(ENV_IDS["chain"], f"{__name__}:Chain")
gym.register(ENV_IDS["gridworld"], f"{__name__}:Gridworld", max_episode_steps=40)
