"""A user's own function as a part of a recipe. Only here are arguments matched by name.

    def gather(collector) -> Batch
    def advantage(batch) -> a number for each token or for each row
    def objective(scores, batch) -> a loss for each token

Each also gets whatever else it names: a key of `recipe.options`; `settings` (or `s`), the recipe's
section of the config; `functions` (or `fn`), the table of `core`'s functions; and `log`.
"""

import ast
import inspect
import textwrap
import traceback
from collections.abc import Callable, Collection
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from torch import Tensor

from rlcourse.core import Batch, Collector, Functions, Scores
from rlcourse.errors import UserError
from rlcourse.train.config import RecipeConfig
from rlcourse.train.parts import NEEDS
from rlcourse.train.reporting.notes import Notes

GIVEN = ("settings", "s", "functions", "fn", "log")


class OwnPart:
    """Gives a user's function the signature of a built-in part. `notes` has what it logs."""

    def __init__(
        self, key: str, function: Callable[..., Any], positional: int, notes: Notes
    ) -> None:
        self.key, self.function, self.notes = key, function, notes
        self.positional = positional  # how many arguments it gets by position

    @cached_property
    def keywords(self) -> dict[str, inspect.Parameter]:
        """The parameters that it names, after those that it gets by position."""
        every = inspect.signature(self.function).parameters.values()
        named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return {p.name: p for p in named[self.positional :]}

    def gather(self, collector: Collector, settings: RecipeConfig, functions: Functions) -> Batch:
        batch = self._call([collector], settings, functions, mask=None)
        if not (isinstance(batch, Batch) and len(batch)):
            raise UserError(f"{self.key} must return a batch with at least one row.")
        return batch

    def advantage(self, batch: Batch, settings: RecipeConfig, functions: Functions) -> Batch:
        found = self._call([batch], settings, functions, mask=batch.mask)
        return found if isinstance(found, Batch) else batch.replace(advantages=found)

    def objective(
        self, scores: Scores, batch: Batch, settings: RecipeConfig, functions: Functions
    ) -> Tensor:
        return self._call([scores, batch], settings, functions, mask=batch.loss_mask)

    def check(self, options: Collection[str]) -> None:
        """Refuse a function that cannot be called with these keys of `recipe.options`."""
        for name, parameter in self.keywords.items():
            if parameter.default is parameter.empty and name not in (*GIVEN, *options):
                raise UserError(f'{self.key} needs "{name}". Set recipe.options.{name}.')
        try:
            inspect.signature(self.function).bind_partial(*[None] * self.positional)
        except TypeError:
            raise UserError(f"{self.key} must take {self.positional} argument(s).") from None

    def _call(
        self, args: list[Any], settings: RecipeConfig, functions: Functions, mask: Tensor | None
    ) -> Any:
        available = settings.options | {
            "settings": settings,
            "s": settings,
            "functions": functions,
            "fn": functions,
            "log": partial(self.notes.log, mask),
        }
        keywords = {name: available[name] for name in self.keywords if name in available}
        try:
            return self.function(*args, **keywords)
        except (TypeError, AttributeError) as error:
            found = _unasked_need(error) if "NoneType" in str(error) else None
            if found is None:
                raise
            need, place = found
            raise UserError(
                f"{place}: {self.key} uses {NEEDS[need]}, which is None unless a part asks for it. "
                f'Put @part(needs="{need}") above it, with part from rlcourse.train.'
            ) from error


def _unasked_need(error: Exception) -> tuple[str, str] | None:
    """The need whose None led to an error, with the file and line; None if the cause is another.

    A line is to blame if it uses a field such as `batch.ref_logp` while that is None, or a variable
    that was set from the field.
    """
    by_field = {gives.partition(".")[2]: need for need, gives in NEEDS.items() if "." in gives}
    for frame, line in list(traceback.walk_tb(error.__traceback__))[1:]:
        try:
            source, start = inspect.getsourcelines(frame)
            nodes = list(ast.walk(ast.parse(textwrap.dedent("".join(source)))))
        except (OSError, SyntaxError):
            continue
        at = line - max(start, 1) + 1
        around = [n for n in nodes if isinstance(n, ast.stmt) and n.lineno <= at <= _last_line(n)]
        if not around:
            continue
        used = list(ast.walk(around[-1]))  # the innermost statement
        empty = {
            n.id for n in used if isinstance(n, ast.Name) and frame.f_locals.get(n.id, 0) is None
        }
        for assignment in (n for n in nodes if isinstance(n, ast.Assign)):
            targets = [n for target in assignment.targets for n in ast.walk(target)]
            if any(isinstance(n, ast.Name) and n.id in empty for n in targets):
                used += ast.walk(assignment.value)
        for node in used:
            if isinstance(node, ast.Attribute) and node.attr in by_field:
                owner = frame.f_locals.get(ast.unparse(node.value))
                if isinstance(owner, Batch | Scores) and getattr(owner, node.attr, 0) is None:
                    place = f"{Path(frame.f_code.co_filename).name}, line {line}"
                    return by_field[node.attr], place
    return None


def _last_line(statement: ast.stmt) -> int:
    return statement.end_lineno or statement.lineno
