"""The three KL estimators, and what a KL penalty buys."""

from collections.abc import Mapping, Sequence
from typing import get_args

import ipywidgets as w
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from rlcourse.core import kl_estimate, kl_optimal_policy
from rlcourse.core.distributions import KLKind
from rlcourse.runs import Run
from rlcourse.runs.curves import PALETTE, new_figure, seed_band
from rlcourse.widgets.figure import InteractiveFigure, interactive_figure
from rlcourse.widgets.panels import fixed_panels, legend_below

__all__ = ["kl_estimators", "optimum_by_beta", "reward_against_kl"]


def kl_estimators() -> InteractiveFigure:
    """Each estimator's exact mean, spread and mean gradient, for a choice between two tokens."""
    chance = torch.linspace(0.02, 0.98, 97, dtype=torch.float64)

    def draw(reference: float) -> Figure:
        logit = chance.logit().requires_grad_()
        logp = torch.stack([logit, torch.zeros_like(logit)], -1).log_softmax(-1)
        ref = torch.tensor([reference, 1 - reference], dtype=torch.float64).log()
        figure, (means, spreads, slopes) = fixed_panels(3, size=(9.6, 3.3))

        def slope(values: Tensor) -> Tensor:
            return torch.autograd.grad(values.sum(), logit, retain_graph=True)[0]

        for kind, colour in zip(get_args(KLKind), PALETTE, strict=False):
            estimates, sampled = kl_estimate(logp, ref, kind), logp.detach().exp()
            mean = (sampled * estimates).sum(-1)
            spread = (sampled * (estimates - mean[:, None]).square()).sum(-1).sqrt()
            style = {"color": colour, "label": kind, "linewidth": 6 if kind == "k1" else 3}
            for ax, curve in [(means, mean), (spreads, spread), (slopes, slope(mean))]:
                ax.plot(chance, curve.detach(), **style)
        for name, p, q, dashes in [
            ("KL(π ‖ ref)", logp, ref, "--"),
            ("KL(ref ‖ π)", ref, logp, ":"),
        ]:
            exact = exact_kl(p, q)
            for ax, curve in [(means, exact.detach()), (slopes, slope(exact))]:
                ax.plot(chance, curve, dashes, color="black", linewidth=1.3, label=name)
        titles = {
            "Mean of the estimate": "Is it right on average?",
            "Standard deviation": "How noisy is it?",
            "Mean gradient": "Is it right as a loss?",
        }
        for ax, (label, title) in zip(figure.axes, titles.items(), strict=True):
            ax.set(xlabel="Probability of the first token", ylabel=label)
            ax.set(xlim=(0, 1), xticks=[0, 0.5, 1])
            ax.set_title(title, size=11)
        figure.subplots_adjust(wspace=0.35)
        means.set_ylim(-0.1, 2.5)
        spreads.set_ylim(-0.1, 2.5)
        legend_below(figure, means)
        return figure

    return interactive_figure(draw, reference=(0.05, 0.95, 0.05, 0.3))


def optimum_by_beta(
    learned: Float[Tensor, " samples"], true: Float[Tensor, " samples"]
) -> InteractiveFigure:
    """The KL-regularised optimum for the learned reward, over samples from the reference."""
    learned, true = learned.double(), true.double()
    ref = torch.zeros_like(learned).log_softmax(-1)
    levels, level = true.unique(return_inverse=True)

    def optimum(beta: float) -> tuple[Tensor, list[float]]:
        policy = kl_optimal_policy(ref, learned, beta=beta)
        figures = exact_kl(policy.log(), ref), *((policy - ref.exp()) @ r for r in (learned, true))
        return policy, [float(figure) for figure in figures]

    path = torch.tensor([optimum(float(beta))[1] for beta in torch.logspace(-1.3, 1, 47)])

    def draw(beta: float) -> Figure:
        policy, (kl, *gains) = optimum(beta)
        figure, (left, right) = fixed_panels(2, size=(8.4, 3.4))
        for i, (name, colour) in enumerate([("learned", PALETTE[1]), ("true", PALETTE[0])]):
            left.plot(path[:, 0], path[:, i + 1], color=colour, label=name)
            left.plot(kl, gains[i], "o", color=colour, label=f"_{name} here")
        left.set(xlabel="KL from the reference (nats)", ylabel="Gain over the reference")
        left.set_title(f"β = {beta:.2g}: KL {kl:.2f}, true gain {gains[1]:+.2f}", size=11)
        for name, chances, shift, colour in [
            ("reference", ref.exp(), -0.2, "#999999"),
            ("π*", policy, 0.2, PALETTE[0]),
        ]:
            heights = level.bincount(chances).numpy()
            right.bar(levels.numpy() + shift, heights, 0.4, color=colour, label=name)
        right.set(xlabel="True reward", ylabel="Probability", ylim=(0, 1))
        right.set_title("Where the optimum puts its probability", size=11)
        legend_below(figure, left)
        legend_below(figure, right)
        return figure

    return interactive_figure(draw, beta=w.FloatLogSlider(0.5, min=-1.3, max=1, step=0.05))


def reward_against_kl(arms: Mapping[str, Sequence[Run]]) -> Figure:
    """Each arm's mean path through training, with 95% intervals over its seeds at the end."""
    figure, axes = new_figure(1, 2, size=(8.4, 3.4), sharex=True)
    panels = {"Learned reward": "eval/reward", "True reward": "eval/judge"}
    for ax, (name, metric) in zip(axes, panels.items(), strict=True):
        for (arm, runs), colour in zip(arms.items(), PALETTE, strict=False):
            if all(len(run.series("policy/kl_ref_sequence")) for run in runs):
                _path(ax, runs, metric, color=colour, label=arm)
        ax.set(xlabel="KL from the reference (nats a completion)", ylabel=name)
    axes[0].legend(loc="lower right", fontsize=9)
    return figure


def _path(ax: Axes, runs: Sequence[Run], metric: str, *, color: str, label: str) -> None:
    rewards = [run.series(metric) for run in runs]
    kls = [run.series("policy/kl_ref_sequence").reindex(rewards[0].index) for run in runs]
    # Nothing is sampled for training at step 0, where the policy is the reference.
    x, x_error = seed_band(torch.tensor([kl.fillna(0).tolist() for kl in kls]).numpy())
    y, y_error = seed_band(torch.tensor([each.tolist() for each in rewards]).numpy())
    ax.plot(x, y, ".-", color=color, label=label)
    ax.errorbar(x[-1], y[-1], y_error[-1], x_error[-1], "o", color=color, linewidth=1)


def exact_kl(logp: Tensor, logq: Tensor) -> Tensor:
    """The exact KL(p ‖ q), over the last axis."""
    return torch.where(logp.isneginf(), 0, logp.exp() * (logp - logq)).sum(-1)
