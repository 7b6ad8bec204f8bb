"""The three parts that a recipe's settings name, and what follows from them for the whole run."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rlcourse.errors import UserError, did_you_mean
from rlcourse.train.config import Config, RecipeConfig
from rlcourse.train.estimators import ESTIMATORS
from rlcourse.train.gathering import GATHERERS
from rlcourse.train.objectives import OBJECTIVES
from rlcourse.train.own_parts import GIVEN, OwnPart
from rlcourse.train.parts import Facts, facts_of
from rlcourse.train.reporting.notes import Notes
from rlcourse.usercode.modules import load_function


@dataclass(frozen=True)
class Part:
    """One part, as a config names it."""

    key: str  # such as "recipe.objective=ideas.py:my_loss"
    facts: Facts = field(default_factory=Facts)
    adapter: OwnPart | None = None  # if it is a user's function
    missing: UserError | None = None  # why that function could not be loaded

    @property
    def own(self) -> OwnPart:
        """The user's function, for a part that is not built in."""
        if self.adapter is None:
            raise UserError(f"{self.key}: {self.missing}") from self.missing
        return self.adapter


class RecipeParts:
    """Loads a recipe's parts. A stored run must open without them, so only `check` refuses."""

    def __init__(self, settings: RecipeConfig) -> None:
        self.settings = settings
        self.notes = Notes()  # the numbers that a user's parts log
        self.gather = self._find("gather", GATHERERS, positional=1)
        self.advantage = self._find("advantage", ESTIMATORS, positional=1)
        self.objective = self._find("objective", OBJECTIVES, positional=2)

    def __iter__(self) -> Iterator[Part]:
        return iter([self.gather, self.advantage, self.objective])

    def need(self, what: str) -> bool:
        """Whether any of them needs it."""
        return any(what in each.facts.needs for each in self)

    @property
    def supervised(self) -> bool:
        """Whether the recipe reads written examples, and samples nothing."""
        return bool(self.objective.facts.reads)

    @property
    def written_columns(self) -> tuple[str, ...]:
        """What a supervised recipe reads of a problem: one row for each."""
        return self.objective.facts.reads or ("completion",)

    @property
    def paired(self) -> bool:
        return len(self.written_columns) == 2

    @property
    def trains_reward_model(self) -> bool:
        return self.objective.facts.scalar

    @property
    def needs_critic(self) -> bool:
        return self.need("critic")

    @property
    def needs_reference(self) -> bool:
        return bool(self.settings.kl_loss or self.settings.kl_reward) or self.need("reference")

    @property
    def needs_entropy(self) -> bool:
        return bool(self.settings.entropy_bonus) or self.need("entropy")

    def check(self) -> None:
        """Refuse a part that cannot be had or called, and an option that none of them names."""
        options = self.settings.options
        known: set[str] = set()
        for each in self:
            known.update(each.facts.options)
            if each.adapter or each.missing:
                each.own.check(options)
                known.update(name for name in each.own.keywords if name not in GIVEN)
        for option in options:
            if option in GIVEN:
                raise UserError(f'Rename recipe.options.{option}: parts get their own "{option}".')
            if option not in known:
                hint = did_you_mean(option, known) if known else "They take none."
                raise UserError(f"No part of the recipe names recipe.options.{option}. {hint}")

    def _find(self, role: str, built_in: Mapping[str, Callable[..., Any]], positional: int) -> Part:
        name = getattr(self.settings, role)
        key = f"recipe.{role}={name}"
        if name in built_in:
            return Part(key, facts_of(built_in[name]))
        try:
            function = load_function(name, built_in)
        except UserError as error:
            return Part(key, missing=error)
        return Part(key, facts_of(function), OwnPart(key, function, positional, self.notes))


def scores_old_policy(config: Config, parts: RecipeParts) -> bool:
    """Whether a pass precedes the updates. With a single update, its own pass will do."""
    several = config.batch.epochs * config.batch.mini_batches > 1 and not parts.supervised
    wanted = several or bool(config.recipe.kl_reward) or parts.need("old_logp")
    return parts.needs_critic or (wanted and not config.old_policy_is_sampler)
