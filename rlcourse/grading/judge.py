"""Judge one answer: run it on every case, and if it is wrong, work out why."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from rlcourse.grading import guard
from rlcourse.grading.behaviour import Behaviour, Fault, form_fault, gradient_fault, observe, same
from rlcourse.grading.results import CheckResult, Status
from rlcourse.grading.source import is_stub, statements
from rlcourse.grading.spec import Call, Case, Caught, Exercise, Function, Mistake
from rlcourse.usercode.calls import TimeUp

PARTIAL_CREDIT = 0.75  # the most that an answer can earn without passing


@dataclass
class Trial:
    """One case, with what the solution and the answer did."""

    exercise: Exercise
    case: Case
    expected: Behaviour
    actual: Behaviour

    @cached_property
    def value_is_right(self) -> bool:
        if self.actual.error or form_fault(self.actual.value, self.expected.value):
            return False
        if self.exercise.accept:
            call = Call(self.exercise, **self.case)
            return bool(self.exercise.accept(call, self.actual.value))
        return same(self.actual.value, self.expected.value)

    @cached_property
    def fault(self) -> Fault | None:
        if isinstance(self.actual.error, Caught):
            return Fault(self.actual.error.name, self.actual.error.message)
        if self.actual.error:
            return Fault(None, "")
        if self.actual.changed:
            advice = "The caller still needs it: work on a copy, and avoid `+=` and `x[i] = …`."
            return Fault("changed-input", f"You change `{self.actual.changed[0]}`. {advice}")
        if not self.value_is_right:
            wrong = Fault(None, "That is not the answer.")
            return form_fault(self.actual.value, self.expected.value) or wrong
        return gradient_fault(self.actual, self.expected)


def blank(exercise: Exercise) -> CheckResult:
    """The result of an exercise that has not been tried."""
    e = exercise
    return CheckResult(e.name, e.title, e.kind, e.lesson, e.file, e.difficulty, e.minutes, e.points)


@contextmanager
def _in_float32() -> Iterator[None]:
    """The cases must not depend on a default that a notebook or another answer has changed."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(default)


@_in_float32()
def judge(
    exercise: Exercise, answer: Function, *, seed: str = "0", seconds: float = guard.SECONDS
) -> CheckResult:
    """Check an answer. Whatever the answer does, this returns a result."""
    result = blank(exercise)
    seconds = max(seconds, exercise.seconds)
    if (exercise.from_scratch or exercise.goal) and is_stub(answer):  # spare the costly setting up
        return replace(result, message=_todo_message(exercise, exercise.name, answer))
    if exercise.goal:
        return _judge_by_goal(exercise, exercise.goal, answer, seed, seconds)
    cases = exercise.cases(seed)
    banned = [f.__code__ for f in (exercise.solution, *exercise.forbidden)]
    try:
        with guard.noting_calls(banned) as called:
            seen = guard.within(seconds, lambda: [observe(exercise, answer, c) for c in cases])
    except TimeUp as error:
        return replace(result, status="timeout", message=guard.explain(error, _filename(answer)))
    if called:
        message = f"You call the library's own {called[0]}, which is what you are asked to write."
        return replace(result, status="failed", mistake="calls-library", message=message)
    return verdict(exercise, answer, cases, seen)


def _judge_by_goal(
    exercise: Exercise, goal: Callable[..., Any], answer: Function, seed: str, seconds: float
) -> CheckResult:
    result, filename = blank(exercise), _filename(answer)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # idle threads would use the time up
    try:
        with guard.unattended(), torch.enable_grad():
            reached, message = guard.within(seconds, lambda: goal(answer, seed))
    except TimeUp as error:
        return replace(result, status="timeout", message=guard.explain(error, filename))
    except Caught as mistake:
        return replace(result, status="failed", mistake=mistake.name, message=mistake.message)
    except (Exception, SystemExit) as error:
        if unwritten := _unwritten([Behaviour(error=error)], filename):
            return replace(result, message=_todo_message(exercise, unwritten, answer))
        return replace(result, status="error", message=guard.explain(error, filename))
    finally:
        torch.set_num_threads(threads)
    status: Status = "passed" if reached else "failed"
    return replace(result, status=status, credit=float(reached), message=message)


def verdict(
    exercise: Exercise, answer: Function, cases: list[Case], seen: list[Behaviour]
) -> CheckResult:
    """The result of an answer that behaved like this on the cases."""
    result, filename = blank(exercise), _filename(answer)
    if unwritten := _unwritten(seen, filename):
        return replace(result, message=_todo_message(exercise, unwritten, answer))
    trials = [
        Trial(exercise, case, observe(exercise, exercise.solution, case), actual)
        for case, actual in zip(cases, seen, strict=True)
    ]
    if not any(trial.fault for trial in trials):
        return replace(result, status="passed", credit=1.0)
    if exercise.planted and statements(answer) == statements(exercise.planted):
        detail = _evidence(next(trial for trial in trials if trial.fault))
        return replace(result, message="The bug is still there.", detail=detail)
    return _failure(exercise, trials, filename)


def _filename(answer: Function) -> str:
    return getattr(getattr(inspect.unwrap(answer), "__code__", None), "co_filename", "")


def _unwritten(seen: list[Behaviour], filename: str) -> str | None:
    """The function whose `raise NotImplementedError` stopped every case, if one did."""
    error = seen[0].error
    if not error or not all(isinstance(one.error, NotImplementedError) for one in seen):
        return None
    frame = guard.last_frame(error, filename)
    # torch raises the same error for an operation that a dtype lacks
    return frame.name if frame and "raise" in (frame.line or "raise") else None


def _todo_message(exercise: Exercise, unwritten: str, answer: Function) -> str:
    if unwritten in (exercise.name, getattr(answer, "__name__", "")):
        return f"Not written yet. It is in exercises/{exercise.file}."
    other_way = "" if exercise.from_scratch else " The library's are in `core`."
    return f"It calls your {unwritten}, which is not written yet.{other_way}"


def _failure(exercise: Exercise, trials: list[Trial], filename: str) -> CheckResult:
    result = replace(blank(exercise), status="failed", credit=_credit(exercise, trials))
    if recognised := _recognise(exercise, trials):
        mistake, trial = recognised
        result = replace(result, mistake=mistake.name, message=mistake.message)
    else:
        trial, fault = next((trial, fault) for trial in trials if (fault := trial.fault))
        result = replace(result, mistake=fault.name, message=fault.message)
    if trial.actual.error and not isinstance(trial.actual.error, Caught):
        message = guard.explain(trial.actual.error, filename)
        result = replace(result, status="error", message=message)
    return result if exercise.exhibit else replace(result, detail=_evidence(trial))


def _recognise(exercise: Exercise, trials: list[Trial]) -> tuple[Mistake, Trial] | None:
    """The known mistake that the answer behaves most like, and the smallest case that shows it.

    An answer may hold a second slip, so the mistake need explain only half of the cases where
    either goes wrong. One that matches on a degenerate case alone explains too little.
    """
    best, best_rank = None, (0, 0.0)
    probes = [trial for trial in trials if trial.fault and not trial.actual.error]
    if exercise.from_scratch:  # its cases run a model, so most mistakes are ruled out on a few
        probes = probes[-3:]
    for mistake in exercise.known_mistakes:
        function = exercise.acting_out(mistake)
        if not any(_wrong_alike(t, _acted(t, function)) for t in probes):
            continue
        acted = [_acted(t, function) for t in trials]
        pairs = zip(trials, acted, strict=True)
        telling = [(t, act) for t, act in pairs if act.fault or not t.value_is_right]
        shared = [t for t, act in telling if act.fault and _wrong_alike(t, act)]
        rank = (len(shared), len(shared) / max(len(telling), 1))
        if rank[1] >= 0.5 and rank > best_rank:
            best, best_rank = (mistake, shared[0]), rank
    return best


def _acted(trial: Trial, mistaken: Function) -> Trial:
    return replace(trial, actual=observe(trial.exercise, mistaken, trial.case))


def _wrong_alike(trial: Trial, acted: Trial) -> bool:
    actual, mistaken = trial.actual, acted.actual
    if actual.error or mistaken.error or not same(actual.value, mistaken.value):
        return False
    if acted.value_is_right:  # the mistake shows only in the gradient
        return bool(trial.fault) and same(actual.gradients, mistaken.gradients)
    return not trial.value_is_right


def _credit(exercise: Exercise, trials: list[Trial]) -> float:
    """By the share of cases with right values, leaving out those that a plain 0 or 1 gets right."""
    telling = [trial for trial in trials if not _is_plain(trial.expected.value)]
    if exercise.kind != "implement" or not telling:
        return 0.0
    return PARTIAL_CREDIT * sum(trial.value_is_right for trial in telling) / len(telling)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    if not isinstance(value, torch.Tensor | int | float):
        return False
    return any(bool(torch.as_tensor(value == plain).all()) for plain in (0, 1))


def _evidence(trial: Trial) -> str:
    """The failing input, with what was expected and what came."""
    actual, expected, fault = trial.actual, trial.expected, trial.fault
    inputs = [_labelled(f"  {name} = ", value) for name, value in trial.case.items()]
    lines = ["The smallest input that shows it:", *inputs]
    if fault and fault.argument:
        name = fault.argument
        lines.append(f"The gradient for {name}, of the outputs summed with weights 1, 2, 3, …:")
        lines.append(_labelled("Expected: ", expected.gradients[name]))
        lines.append(_labelled("Yours:    ", actual.gradients[name]))
    else:
        lines.append(_labelled("Expected: ", expected.value))
        if not actual.error:
            lines.append(_labelled("Yours:    ", actual.value))
    if actual.printed:
        lines.append(f"You printed:\n{actual.printed.rstrip()}")
    return "\n".join(lines)


def _labelled(label: str, value: Any) -> str:
    return label + _shown(value)[:1500].replace("\n", "\n" + " " * len(label))


def _shown(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return repr(value.detach())
    if isinstance(value, tuple) and any(isinstance(x, torch.Tensor) for x in value):
        return ",\n".join(map(_shown, value))
    if callable(value):
        return getattr(value, "__name__", f"a {type(value).__name__}")
    return repr(value)
