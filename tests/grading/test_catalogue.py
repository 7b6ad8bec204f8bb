"""What must hold of every exercise."""

from collections import Counter
from dataclasses import fields
from pathlib import Path
from statistics import NormalDist

import pytest
import torch

from rlcourse import core
from rlcourse.errors import UserError
from rlcourse.grading.answers import Answers
from rlcourse.grading.behaviour import observe
from rlcourse.grading.catalogue import catalogue, select
from rlcourse.grading.draw import Draw
from rlcourse.grading.generate import PAGE, definition, with_current_table
from rlcourse.grading.judge import Trial, verdict
from rlcourse.grading.spec import Call, Mistake

ROOT = Path(__file__).parents[2]
EXERCISES = list(catalogue().values())
WITH_CASES = [e for e in EXERCISES if not e.goal]  # the others have test files of their own
every_exercise = pytest.mark.parametrize("exercise", WITH_CASES, ids=lambda e: e.name)


def result_of(exercise, function, seed="0"):
    """Judged by behaviour alone, since these functions are built on the solution."""
    cases = exercise.cases(seed)
    return verdict(exercise, function, cases, [observe(exercise, function, c) for c in cases])


def test_the_syllabus_is_covered():
    assert len(EXERCISES) >= 50
    assert len({m.name for e in EXERCISES for m in e.known_mistakes}) >= 100
    per_lesson = Counter(e.lesson for e in EXERCISES)
    assert sorted(per_lesson) == [n for n in range(24) if n != 13]
    assert min(per_lesson.values()) >= 2
    assert all(len(e.hints) >= 2 and e.known_mistakes for e in WITH_CASES)


def test_every_function_of_a_run_is_an_exercise():
    for field in fields(core.Functions):
        assert catalogue()[field.name].solution is field.default


def test_generated_files_are_current(generated):
    advice = "is stale: run python -m rlcourse.grading.generate"
    for name, text in generated.items():
        assert (ROOT / name).read_text(encoding="utf-8") == text, f"{name} {advice}"
    present = [*ROOT.glob("exercises/*.py"), *ROOT.glob("solutions/*.py")]
    assert {path.relative_to(ROOT).as_posix() for path in present} == set(generated)
    page = (ROOT / PAGE).read_text(encoding="utf-8")
    assert with_current_table(page) == page, f"{PAGE} {advice}"


def test_every_stub_is_todo(workspace):
    answers = Answers(workspace / "exercises")
    results = [answers.check(exercise) for exercise in EXERCISES]
    assert [r.name for r in results if r.status != "todo" or r.score] == []


@pytest.mark.parametrize("seed", ["0", "private"])
def test_every_solution_passes(workspace, seed):
    answers = Answers(workspace / "solutions", seed=seed)
    assert [r for r in map(answers.check, EXERCISES) if not r.passed] == []


@pytest.mark.parametrize(
    "exercise", [e for e in EXERCISES if not e.from_scratch], ids=lambda e: e.name
)
def test_no_exercise_needs_another(exercise, generated, tmp_path):
    """The solution still passes when every other function of its file is broken."""
    others = [e.name for e in EXERCISES if e.file == exercise.file and e is not exercise]
    text = generated[f"solutions/{exercise.file}"] + "".join(f"{name} = None\n" for name in others)
    (tmp_path / exercise.file).write_text(text, encoding="utf-8")
    assert Answers(tmp_path).check(exercise).passed


def test_answers_in_another_style_pass(solved_with_loops):
    answers = Answers(solved_with_loops / "exercises")
    results = [answers.check(e) for e in EXERCISES if answers.function(e)]
    assert len(results) == 22
    assert [r for r in results if not r.passed] == []


def assert_each_is_named(exercise, seed):
    for mistake in exercise.known_mistakes:
        result = result_of(exercise, exercise.acting_out(mistake), seed)
        assert (result.status, result.mistake) == ("failed", mistake.name), seed
        assert result.message == mistake.message
        assert result.credit < 1


@pytest.mark.parametrize(
    "exercise",  # the slow ones run a model for each of their many mistakes
    [
        pytest.param(e, marks=[pytest.mark.slow] if e.name in ("generate", "score_tokens") else [])
        for e in WITH_CASES
    ],
    ids=lambda e: e.name,
)
def test_every_mistake_fails_under_its_own_name(exercise):
    assert_each_is_named(exercise, "0")


@pytest.mark.verify
@every_exercise
def test_any_seed_gives_the_same_verdicts(exercise, solved_with_loops):
    for seed in map(str, range(1, 6)):
        assert_each_is_named(exercise, seed)
        answers = Answers(solved_with_loops / "exercises", seed=seed)
        assert not answers.function(exercise) or answers.check(exercise).passed


def transformed(value, change):
    if isinstance(value, tuple | list):
        parts = [transformed(x, change) for x in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    return change(value)


LAZY_ANSWERS = {
    "zeros": lambda x: torch.zeros_like(x) if torch.is_tensor(x) else 0,
    "ones": lambda x: torch.ones_like(x) if torch.is_tensor(x) else 1,
    "negated": lambda x: ~x if torch.is_tensor(x) and x.dtype == torch.bool else -x,
    "one per cent off": lambda x: x * 1.01,
}


@pytest.mark.parametrize("exercise", [e for e in WITH_CASES if not e.exhibit], ids=lambda e: e.name)
def test_lazy_answers_fail(exercise):
    cases = exercise.cases("0")
    expected = [observe(exercise, exercise.solution, case) for case in cases]
    for name, change in LAZY_ANSWERS.items():

        def lazy(*args, change=change, **kwargs):
            return transformed(exercise.solution(*args, **kwargs), change)

        trials = (
            Trial(exercise, case, right, observe(exercise, lazy, case))
            for case, right in zip(cases, expected, strict=True)
        )
        assert not all(trial.value_is_right for trial in trials), name


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("masked_mean", "clamp(min=1)", "clamp(min=2)"),
        ("whiten", "clamp(min=1)", "clamp(min=2)"),
        ("log_probs", "temperature != 1", "temperature != 2"),
        ("group_advantages", "shape[-1] == 1", "shape[-1] == 2"),
        ("aggregate", "else tokens, 1)", "else tokens, 2)"),
        ("aggregate", "if tokens is None", "if sequences is None"),
        ("aggregate", "if sequences is None", "if max_length is None"),
        ("pass_at_k", "c <= n", "c < n"),
        ("mean_interval", "n < 2", "n <= 2"),
        ("process_loss", "clamp(min=1)", "clamp(min=2)"),
        ("whiten_across_processes", "variance + 1e-8", "variance"),
        ("nim_reset", "randint(5, 20)", "randint(5, 21)"),
    ],
)
def test_an_answer_that_is_wrong_only_at_an_edge_fails(name, right, wrong):
    exercise = catalogue()[name]
    mistake = Mistake("edge", "", lambda call: call.written_as(right, wrong))
    result = result_of(exercise, exercise.acting_out(mistake))
    assert not result.passed and result.credit > 0


def test_an_accuracys_interval_that_goes_past_one_fails():
    def unbounded(values, confidence=0.95):
        mean, low, _ = core.accuracy_interval(values, confidence=confidence)
        z = NormalDist().inv_cdf((1 + confidence) / 2)
        n = len(values) + z * z
        p = (sum(values) + z * z / 2) / n
        return core.Interval(mean, low, p + z * (p * (1 - p) / n) ** 0.5)

    result = result_of(catalogue()["accuracy_interval"], unbounded)
    assert not result.passed and result.credit > 0.5


def test_no_letter_answers_most_diagnoses():
    letters = Counter(e.solution() for e in EXERCISES if e.exhibit)
    assert max(letters.values()) <= letters.total() / 2


def test_random_cases_have_distinct_sizes_gaps_and_junk():
    draws = [Draw("seed", index) for index in range(12)]
    assert all(len({d.B, d.T, d.V}) == 3 and d.mask.any(-1).all() for d in draws)
    assert any((~d.mask[:, :-1] & d.mask[:, 1:]).any() for d in draws)
    assert all((d.padded()[~d.mask] > 4).all() for d in draws)


def test_a_seed_decides_the_cases():
    def last_rewards(seed):
        return catalogue()["gae"].cases(seed)[-1]["rewards"].tolist()

    assert last_rewards("a") == last_rewards("a") != last_rewards("b")


def test_selection_by_name_lesson_range_and_file():
    assert [e.name for e in select(["GAE", "masked-mean"])] == ["masked_mean", "gae"]
    assert {e.lesson for e in select(["1-3, 10"])} == {1, 2, 3, 10}
    assert select(["exercises/ex04_gae.py"]) == select(["04"]) == select(["ex04"])
    with pytest.raises(UserError, match='Did you mean "gae"'):
        select(["gea"])
    with pytest.raises(UserError, match="from 0 to 23"):
        select(["24"])


def test_acting_out_an_edit_of_the_solution_leaves_the_planted_bug_as_it_was():
    exercise = catalogue()["debug_grouping"]
    stub = definition(exercise, solved=False)
    Call(exercise, torch.zeros(4), group=2).written_as("flatten()", "ravel()")
    assert definition(exercise, solved=False) == stub
