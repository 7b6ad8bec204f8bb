"""How an exercise is declared. Its stub, its solution and its checks all come from this."""

import inspect
import linecache
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache, cached_property
from typing import Any, Literal

import torch

from rlcourse.grading.draw import Draw

Function = Callable[..., Any]
Case = dict[str, Any]  # arguments by name
case = dict

RANDOM_CASES = 12
_DTYPES = {"Float": torch.float32, "Bool": torch.bool, "Int": torch.int64}


class Call:
    """One call of an exercise's function. Each argument is an attribute, defaults included."""

    def __init__(self, exercise: "Exercise", /, *args: Any, **kwargs: Any) -> None:
        bound = exercise.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        self._solution, self.arguments = exercise.solution, bound.arguments

    def __getattr__(self, name: str) -> Any:
        try:
            return self.arguments[name]
        except KeyError:
            raise AttributeError(f"{self._solution.__name__} has no argument {name}") from None

    def right(self, **changes: Any) -> Any:
        """What the solution returns, with some arguments changed."""
        return self._solution(**(self.arguments | changes))

    def written_as(self, right: str, wrong: str) -> Any:
        """What the solution returns, with the text `right` in it replaced by `wrong`."""
        return _edited(self._solution, right, wrong)(**self.arguments)


@dataclass(frozen=True)
class Later:
    """An argument that is costly to make, such as a model. It is made when it is needed."""

    make: Callable[[], Any]


@dataclass(frozen=True)
class Mistake:
    """A misconception: its name, what to tell the learner, and what their function then returns."""

    name: str
    message: str
    behaviour: Callable[[Call], Any]


class Caught(Exception):
    """A mistake that a `goal` finds, or that an argument notices while the answer is using it."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name, self.message = name, message


@dataclass(frozen=True)
class Bug:
    """A mistake to plant: the stub is the solution with the text `right` replaced by `wrong`."""

    name: str
    message: str
    right: str
    wrong: str


@dataclass(frozen=True)
class Exercise:
    """A function to write or to mend. It takes its name, signature and shapes from `solution`."""

    solution: Function
    title: str
    _: KW_ONLY
    task: str
    hints: Sequence[str]  # from a nudge to nearly the answer
    examples: Sequence[Case]  # small enough to work by hand; lists become tensors as annotated
    draw: Callable[[Draw], Case] | None = None  # makes one random case
    mistakes: Sequence[Mistake] = ()
    gradients: Sequence[str] = ()  # arguments whose gradient, or lack of one, must match
    accept: Callable[[Call, Any], bool] | None = None  # judges values where several are right
    difficulty: Literal[1, 2, 3] = 1
    minutes: int = 5
    points: float = 1
    bug: Bug | None = None  # makes it a find-the-bug exercise
    forbidden: Sequence[Function] = ()  # what an answer may not call, besides `solution`
    exhibit: Callable[[], str] | None = None  # the log and the options of a diagnosis
    file: str = ""  # set by the catalogue: the name of the file that declares it
    from_scratch: bool = False  # uses none of the library, and builds on its file's other answers
    # In place of cases: given the answer and a seed, whether it achieves something, and the figures
    goal: Callable[[Function, str], tuple[bool, str]] | None = None
    seconds: float = 0  # of processor time, where it needs more than the usual limit

    @property
    def name(self) -> str:
        return self.solution.__name__

    @property
    def lesson(self) -> int:
        return int(self.file[2:4] or 0)

    @property
    def kind(self) -> str:
        if self.exhibit:
            return "diagnose"
        return "find the bug" if self.bug else "implement"

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.solution)

    @cached_property
    def planted(self) -> Function | None:
        """The faulty function that a find-the-bug exercise hands out."""
        return _edited(self.solution, self.bug.right, self.bug.wrong) if self.bug else None

    @property
    def known_mistakes(self) -> list[Mistake]:
        """The named mistakes, with the planted bug as one of them."""
        bug, planted = self.bug, self.planted
        if not (bug and planted):
            return list(self.mistakes)
        kept = Mistake(bug.name, bug.message, lambda call: planted(**call.arguments))
        return [kept, *self.mistakes]

    def cases(self, seed: str) -> list[Case]:
        """The examples and the seeded random cases, smallest first."""
        cases = list(self.examples)
        if self.draw:
            cases += [self.draw(Draw(f"{seed}/{self.name}", i)) for i in range(RANDOM_CASES)]
        typed = [{name: self._typed(name, x) for name, x in c.items()} for c in cases]
        return sorted(typed, key=lambda c: sum(map(_size, c.values())))

    def call(self, function: Function, arguments: Case) -> Any:
        """Call as the trainer does: by position, and by keyword after the `*`."""
        bound = self.signature.bind(**arguments)
        return function(*bound.args, **bound.kwargs)

    def acting_out(self, mistake: Mistake) -> Function:
        """The function of a learner who makes this mistake."""

        def mistaken(*args: Any, **kwargs: Any) -> Any:
            return mistake.behaviour(Call(self, *args, **kwargs))

        return mistaken

    def _typed(self, name: str, value: Any) -> Any:
        if isinstance(value, Later):
            return value.make()
        shaped = re.search(r"(Float|Bool|Int)\[Tensor", str(self.signature.parameters[name]))
        if shaped and isinstance(value, list):
            return torch.tensor(value, dtype=_DTYPES[shaped[1]])
        return value


@cache
def _edited(function: Function, right: str, wrong: str) -> Function:
    source = textwrap.dedent(inspect.getsource(function))
    name = f"<{function.__name__} {hash((right, wrong))}>"  # each edit keeps its own source
    if source.count(right) != 1:
        raise ValueError(f"{function.__name__} must hold {right!r} exactly once.")
    source = source.replace(right, wrong)
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    namespace = dict(function.__globals__)
    exec(compile(source, name, "exec"), namespace)
    return namespace[function.__name__]


def _size(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return value.numel()
    return len(value) if isinstance(value, list) else 0
