"""The training loop. There is only this one: for a gridworld or a language model, for REINFORCE
or DAPO, for SFT or a reward model, on one CPU or many GPUs.

Every process holds the whole batch and works out the same advantages. They share out only what is
expensive: sampling, and the forward and backward passes.
"""

from rlcourse.core import Batch
from rlcourse.train.batching import mini_batches
from rlcourse.train.config import BatchConfig
from rlcourse.train.learner import Learner
from rlcourse.train.recipe import Recipe
from rlcourse.train.reporting.metrics import Updates
from rlcourse.train.runtime.run import ActiveRun

__all__ = ["update"]


def training_loop(run: ActiveRun) -> None:
    """Gather, score, find advantages, update, and hand the new weights to the sampler."""
    recipe, learner, collector = run.recipe, run.learner, run.collector
    for _ in run.steps():
        with run.phase("gather"):
            # Act, and be rewarded: episodes (lesson 02), or groups of completions (lesson 10).
            batch = recipe.gather(collector)
            # A server has sampled it while we trained. With another sampler, sampler.lag
            # imitates that: an older batch takes the place of this one (lesson 20).
            batch = run.delay(batch)
            # The sampler gives up its memory while the policy trains (lesson 22).
            collector.sleep()

        with run.phase("score"):
            # With no gradients: the critic's values (lesson 04), the old log-probs (lesson 05),
            # and those of the reference (lesson 08) or a teacher (lesson 21).
            batch = learner.score(batch)
            # Add the KL penalty (lesson 08) and the length penalty (lesson 14) to the rewards.
            batch = recipe.shape(batch, learner.kl_coef)
            # How much better was each action than a baseline (lessons 03, 04 and 10)?
            batch = recipe.advantages(batch)

        with run.phase("update"):
            # Make the better actions likelier, in several small steps (lesson 05).
            updates = update(learner, recipe, batch, run.config.batch)

        with run.phase("sync"):
            # From here on, tokens are sampled with the new weights (lesson 22).
            collector.sync(run.world.policy)

        # Log (lesson 18), adapt the KL coefficient (lesson 08), evaluate (lesson 12) and save.
        run.finish_step(batch, updates)


def update(learner: Learner, recipe: Recipe, batch: Batch, sizes: BatchConfig) -> Updates:
    """Learn from one batch: an optimiser step for each mini-batch of each epoch."""
    updates = Updates(batch, recipe.parts, sizes.epochs)  # keeps the figures for the log
    needed = recipe.has_gradient(batch)  # a row with no advantage may need no pass (lesson 14)
    for epoch in range(sizes.epochs):
        for rows in mini_batches(batch, sizes.mini_batches, learner.generator):
            # Count the tokens first and split second. Then the gradient is the same
            # for any number of micro-batches and processes (lesson 22).
            totals = recipe.totals(batch.loss_mask[rows], batch.group[rows])
            for micro in learner.micro_batches(batch, rows[needed[rows]]):
                # The log-probs of the batch's actions, now with gradients (lessons 02 and 06).
                scores = learner.policy(micro.batch, entropy=recipe.parts.needs_entropy)
                # The objective, such as the clipped loss, and any other terms (lesson 05).
                loss, terms = recipe.loss(scores, micro.batch, totals)
                learner.backward(loss)
                updates.record_pass(epoch, micro.rows, scores, terms)
            # Clip the gradient's norm and take one step of AdamW (lesson 19).
            updates.record_step(learner.step())
    return updates
