"""What a step logs. Every figure is over the whole batch, on however many processes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from rlcourse import core
from rlcourse.core import Batch, Scores, masked_mean
from rlcourse.train.config import RecipeConfig
from rlcourse.train.recipe_parts import RecipeParts
from rlcourse.train.reporting.clipping import clipped_tokens

Metrics = dict[str, float]


def sample_metrics(sampled: Sequence[Batch]) -> Metrics:
    """About all that was collected, before a recipe dropped or shaped any of it."""
    if not sampled:  # a user's `gather` may use an earlier batch again
        return {}
    batch = sampled[0] if len(sampled) == 1 else Batch.concat(sampled)
    if batch.sampler_logp is None:
        return {"length/mean": float((batch.size - batch.shared).float().mean())}
    info = {name: values[~values.isnan()] for name, values in batch.info.items()}
    rewards, lengths = info.pop("reward", torch.empty(0)), info.pop("length")
    metrics = {name: float(values.mean()) for name, values in info.items() if len(values)}
    # E[−log π(a)] is the entropy, and the sampled actions estimate it at no cost.
    metrics["policy/entropy"] = -float(masked_mean(batch.sampler_logp, batch.mask))
    if len(rewards):
        metrics |= _spread("reward", rewards)
    if not batch.scored.all():
        metrics["reward/unscored"] = float((~batch.scored).float().mean())
    if len(lengths):  # a batch of fragments may hold no episode's end
        ended = ~batch.info["length"].isnan()
        metrics["length/mean"], metrics["length/max"] = float(lengths.mean()), float(lengths.max())
        metrics["length/truncated"] = float(batch.truncated[ended].float().mean())
    if "reward" in batch.info and (groups := batch.groups()).shape[1] > 1:
        signal = core.has_signal(batch.rewards_by_group())
        metrics |= {
            "groups/with_signal": float(signal.float().mean()),
            "groups/sampled": len(groups),
        }
    return metrics


class Updates:
    """Watches a step's updates, and sums them up."""

    def __init__(self, batch: Batch, parts: RecipeParts, epochs: int) -> None:
        self.batch, self.parts, self.settings = batch, parts, parts.settings
        # For each epoch: which rows the updates saw, and their log-probs and values.
        self.seen = torch.zeros(epochs, len(batch))
        self.logp, self.values = torch.zeros(2, epochs, *batch.mask.shape)
        self.terms: list[dict[str, Tensor]] = []
        self.steps: defaultdict[str, list[float]] = defaultdict(list)

    def record_pass(
        self, epoch: int, rows: list[int], scores: Scores, terms: dict[str, Tensor]
    ) -> None:
        """Record a micro-batch."""
        self.terms.append(terms)
        if rows:
            index = torch.tensor(rows)
            self.seen[epoch, index] = 1
            self.logp[epoch, index] = scores.logp.detach().float().cpu()
            if scores.values is not None:
                self.values[epoch, index] = scores.values.detach().float().cpu()

    def record_step(self, report: Metrics) -> None:
        """Record an optimiser step."""
        for name, value in report.items():
            self.steps[name].append(value)

    def summary(self, total: Callable[[Tensor], Tensor]) -> Metrics:
        """The metrics. `total` adds a tensor up over the processes."""
        batch, count = self.batch, len(self.steps["optim/skipped"])
        self.seen, self.logp = total(self.seen), total(self.logp)
        if self.parts.needs_critic or self.parts.trains_reward_model:
            self.values = total(self.values)
        self.counted = self.seen.bool()[..., None] & batch.loss_mask
        sums = total(torch.stack([torch.stack(list(t.values())) for t in self.terms]).sum(0))
        metrics = dict(zip(self.terms[0], (sums / count).tolist(), strict=True))
        metrics |= {name: fmean(values) for name, values in self.steps.items()}
        metrics["optim/skipped"] = sum(self.steps["optim/skipped"])
        if self.parts.paired:
            margins = pair_margins(batch, self.logp[0], self.values[0], self.settings)
            return metrics | pair_metrics(margins)
        if batch.advantages is None:
            return metrics
        metrics |= _spread("advantage", batch.advantages[batch.mask])
        metrics["reward/shaped"] = float(masked_mean(batch.total_rewards, batch.scored))
        return metrics | self._distances() | self._ratios() | self._critic()

    def _distances(self) -> Metrics:
        """From the policy, before it moved, to the sampler, a teacher and the reference."""
        batch = self.batch
        metrics: Metrics = {}
        assert batch.sampler_logp is not None
        old, known = batch.old_logp, batch.mask
        if old is None or old is batch.sampler_logp:  # then by the first epoch's own passes
            old, known = self.logp[0], known & self.seen[0, :, None].bool()
        if known.any():
            gaps = (old - batch.sampler_logp)[known].abs()
            metrics |= {"sampler/gap": float(gaps.mean()), "sampler/gap_max": float(gaps.max())}
        if batch.teacher_logp is not None:
            k1 = core.kl_estimate(batch.sampler_logp, batch.teacher_logp, "k1")
            metrics["policy/kl_teacher"] = float(masked_mean(k1, batch.mask))
        if batch.ref_logp is not None:
            k1 = core.kl_estimate(torch.where(known, old, batch.sampler_logp), batch.ref_logp, "k1")
            metrics["policy/kl_ref"] = float(masked_mean(k1, batch.mask))
            metrics["policy/kl_ref_sequence"] = float(k1[batch.mask].sum() / len(batch))
        return metrics

    def _ratios(self) -> Metrics:
        """How far the updates took the policy from the one that sampled, by epoch and overall."""
        batch, counted = self.batch, self.counted
        if batch.old_logp is None or not counted.flatten(1).any(1).all():
            return {}
        old = batch.old_logp.expand_as(self.logp)
        seen, all_tokens = counted.sum((1, 2)), batch.loss_mask.sum()
        # These two are known only for the rows that had a pass.
        means = {
            "ratio": (core.log_ratio(self.logp, old).exp(), seen),
            "approx_kl": (core.kl_estimate(old, self.logp, "k3"), seen),
        }
        for name, clipped in clipped_tokens(self.logp, batch, self.settings).items():
            means[name] = (clipped, all_tokens)  # a skipped row has nothing to clip
        metrics = {"policy/kl_coverage": float(seen[0] / all_tokens)}
        for name, (values, tokens) in means.items():
            by_epoch = (torch.where(counted, values, 0).sum((1, 2)) / tokens).tolist()
            metrics[f"policy/{name}"] = fmean(by_epoch)
            if len(by_epoch) > 1 and name in ("ratio", "approx_kl", "clipped"):
                metrics |= {f"epoch/{i}/{name}": value for i, value in enumerate(by_epoch)}
        return metrics

    def _critic(self) -> Metrics:
        batch = self.batch
        if batch.values is None or batch.returns is None:
            return {}
        values, returns = batch.values[batch.mask], batch.returns[batch.mask]
        unexplained = (returns - values).var(correction=0) / (returns.var(correction=0) + 1e-8)
        metrics = {
            "value/mean": float(values.mean()),
            "value/explained_variance": 1 - float(unexplained),
        }
        if clip := self.settings.value_clip:
            new, counted = self.values, self.counted
            loss = core.value_loss(new, batch.returns, old_values=batch.values, clip=clip)
            clipped = loss > core.value_loss(new, batch.returns)
            metrics["value/clipped"] = float(masked_mean(clipped.float(), counted))
        return metrics


def pair_margins(batch: Batch, logp: Tensor, values: Any, settings: RecipeConfig) -> Tensor:
    """Chosen less rejected reward: a reward model's, or the one that a DPO policy implies."""
    if batch.ref_logp is None:
        rewards = core.last_token_scores(values, batch.mask)
    else:
        sums = (core.sequence_log_probs(x, batch.mask) for x in (logp, batch.ref_logp))
        rewards = core.dpo_rewards(*sums, beta=settings.dpo_beta)
    return rewards[0::2] - rewards[1::2]


def pair_metrics(margins: Tensor) -> Metrics:
    """The share of pairs in the right order, where a tie is half right, and the mean margin."""
    accuracy = (margins.sign().mean() + 1) / 2
    return {"pairs/accuracy": float(accuracy), "pairs/margin": float(margins.mean())}


def sample_rows(batch: Batch, rewards: Tensor, texts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Lines for samples.jsonl: the first rows' texts, with their numbers token by token."""
    assert batch.sampler_logp is not None and batch.advantages is not None
    kl = None if batch.ref_logp is None else (batch.sampler_logp - batch.ref_logp) * batch.mask
    tables = {"logp": batch.sampler_logp, "advantage": batch.advantages, "kl": kl}
    rows = []
    for i, text in enumerate(texts):
        n = len(text["tokens"])
        row = {"group": int(batch.group[i]), "reward": round(float(rewards[i]), 6)} | text
        row |= {"truncated": bool(batch.truncated[i]), "mask": batch.mask[i, :n].int().tolist()}
        for name, table in tables.items():
            row[name] = None if table is None else [round(x, 4) for x in table[i, :n].tolist()]
        if batch.versions is not None:
            row["version"] = batch.versions[i, :n].tolist()
        rows.append(row)
    return rows


def _spread(name: str, values: Tensor) -> Metrics:
    figures = values.mean(), values.std(correction=0), values.min(), values.max()
    return {
        f"{name}/{k}": float(v) for k, v in zip(("mean", "std", "min", "max"), figures, strict=True)
    }
