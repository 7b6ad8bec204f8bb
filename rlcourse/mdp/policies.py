"""Small policies for Gymnasium environments: a table of logits, or an MLP."""

import json
import shutil
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from jaxtyping import Float
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from rlcourse.core import Batch, Functions, Scores
from rlcourse.core.masked import unmask
from rlcourse.core.table import LIBRARY
from rlcourse.errors import UserError
from rlcourse.outputs import whole_folder


class GymPolicy(nn.Module):
    """An actor, and a separate critic if asked for. With no hidden layers, both are tables.

    The actor gives logits for discrete actions, and a Gaussian's mean for continuous ones.
    """

    shares_prompts = False

    def __init__(
        self,
        *,
        inputs: int,
        outputs: int,
        hidden: tuple[int, ...] = (64, 64),
        discrete_states: bool,
        continuous: bool = False,
        critic: bool = False,
        functions: Functions = LIBRARY,
    ) -> None:
        super().__init__()
        self.shape: dict[str, Any] = {
            "inputs": inputs,
            "outputs": outputs,
            "hidden": hidden,
            "discrete_states": discrete_states,
            "continuous": continuous,
            "critic": critic,
        }
        self.functions = functions
        self.actor = _network(inputs, hidden, outputs, discrete_states, gain=0.01)
        self.critic = _network(inputs, hidden, 1, discrete_states, gain=1.0) if critic else None
        self.log_std = nn.Parameter(torch.zeros(outputs)) if continuous else None

    def forward(self, batch: Batch, *, entropy: bool = False) -> Scores:
        mask = batch.mask  # most of a batch of episodes can be padding, so score only the rest
        observations = self._prepare(batch.inputs["observations"][mask])
        out = self.actor(observations)
        scores = Scores(unmask(self._log_probs(out, batch.inputs["actions"][mask]), mask))
        if entropy:
            scores = scores._replace(entropy=unmask(self._entropy(out), mask))
        if self.critic is None:
            return scores
        with torch.no_grad():
            last_value = self.critic(self._prepare(batch.inputs["final_observation"]))[..., 0]
        values = unmask(self.critic(observations)[..., 0], mask)
        return scores._replace(values=values, last_value=last_value)

    @torch.no_grad()
    def act(self, observations: Any, *, greedy: bool = False) -> tuple[Tensor, Tensor]:
        """An action for each observation, and its log-probability."""
        out = self.actor(self._prepare(torch.as_tensor(observations)))
        if self.log_std is not None:
            actions = out if greedy else out + self.log_std.exp() * torch.randn_like(out)
        else:
            actions = out.argmax(-1) if greedy else out.softmax(-1).multinomial(1)[:, 0]
        return actions.cpu(), self._log_probs(out, actions).cpu()

    def logits(self) -> Float[Tensor, "S A"]:
        """The logits of every state of a finite MDP; their softmax is the policy's table."""
        return self.actor(self._prepare(torch.arange(self.shape["inputs"])))

    def save(self, folder: Path) -> None:
        """Write the weights and the shape, for `load_policy`."""
        with whole_folder(folder) as partial:
            weights, shape = partial / "model.safetensors", partial / "policy.json"
            save_file(self.state_dict(), weights)
            shape.write_text(json.dumps(self.shape), encoding="utf-8")
            shutil.copymode(shape, weights)  # safetensors makes its file private

    def _prepare(self, observations: Tensor) -> Tensor:
        weight: Any = self.actor[0].weight
        dtype = torch.long if self.shape["discrete_states"] else weight.dtype
        return observations.to(weight.device, dtype)

    def _log_probs(self, out: Tensor, actions: Tensor) -> Tensor:
        if self.log_std is None:
            return self.functions.log_probs(out, actions)
        return self.functions.gaussian_log_probs(out, self.log_std, actions)

    def _entropy(self, out: Tensor) -> Tensor:
        if self.log_std is None:
            return self.functions.entropy(out)
        return self.functions.gaussian_entropy(self.log_std.expand_as(out))


def tabular_policy(env: Any, **options: Any) -> GymPolicy:
    """A softmax over a table of logits, all 0 at first. `options` are `GymPolicy`'s."""
    policy = mlp_policy(env, hidden=(), **options)
    if not policy.shape["discrete_states"]:
        raise UserError("A tabular policy needs discrete observations. Set model=mlp.")
    return policy


def mlp_policy(env: Any, **options: Any) -> GymPolicy:
    """An MLP that fits the spaces of an environment or a vector environment."""
    states = getattr(env, "single_observation_space", env.observation_space)
    actions = getattr(env, "single_action_space", env.action_space)
    if not isinstance(actions, gym.spaces.Discrete | gym.spaces.Box):
        raise UserError(f"Actions must be Discrete or Box, and this environment's are {actions}.")
    return GymPolicy(
        inputs=gym.spaces.flatdim(states),
        outputs=gym.spaces.flatdim(actions),
        discrete_states=is_state_index(states),
        continuous=isinstance(actions, gym.spaces.Box),
        **options,
    )


def load_policy(folder: str | Path) -> GymPolicy:
    """The policy in a run's `model` folder."""
    shape = json.loads(Path(folder, "policy.json").read_text(encoding="utf-8"))
    policy = GymPolicy(**shape)
    policy.load_state_dict(load_file(Path(folder, "model.safetensors")))
    return policy


def is_state_index(space: gym.Space) -> bool:
    """Whether observations index a table as they are. Any others are flattened to vectors."""
    return isinstance(space, gym.spaces.Discrete) and bool(space.start == 0)


def _network(
    inputs: int, hidden: tuple[int, ...], outputs: int, discrete: bool, *, gain: float
) -> nn.Sequential:
    """Orthogonal weights; a small `gain` on the last layer starts a policy near uniform."""
    widths = [inputs, *hidden, outputs]
    layers: list[nn.Module] = []
    for i in range(len(widths) - 1):
        kind = nn.Embedding if discrete and i == 0 else nn.Linear
        layer = kind(widths[i], widths[i + 1])
        nn.init.orthogonal_(layer.weight, gain if i == len(hidden) else 2**0.5)
        if isinstance(layer, nn.Linear):
            nn.init.zeros_(layer.bias)
        elif not hidden:
            nn.init.zeros_(layer.weight)
        layers += [layer, nn.Tanh()]
    return nn.Sequential(*layers[:-1])
