"""What a learner is told."""

import builtins
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
import torch
from nbclient import NotebookClient

from rlcourse import core
from rlcourse.errors import UserError
from rlcourse.grading import check, hint, mine, progress
from rlcourse.grading.answers import Answers
from rlcourse.grading.catalogue import catalogue
from rlcourse.grading.reset import reset
from rlcourse.workspace import lay_out

MEAN = "def masked_mean(x, mask):\n"
RIGHT = MEAN + "    return x[mask].sum() / mask.sum().clamp(min=1)  # é\n"


@pytest.fixture
def checked(tmp_path):
    def checked(source, seconds=5):
        data = source if isinstance(source, bytes) else source.encode()
        (tmp_path / "ex00_start_here.py").write_bytes(data)
        return Answers(tmp_path, seconds=seconds).check(catalogue()["masked_mean"])

    gc.disable()  # one collection of pytest's heap can outlast the short limits below
    yield checked
    gc.enable()


def test_a_failure_shows_the_smallest_input_with_both_values(checked):
    result = checked(MEAN + "    print('seen', x.shape[1])\n    return (x * mask).mean()")
    assert (result.status, result.mistake) == ("failed", "padding-in-denominator")
    for line in ["x = tensor([[4., 2., 9.]])", "Expected: tensor(3.)", "Yours:    tensor(2.)"]:
        assert line in str(result)
    assert "You printed:\nseen 3" in result.detail


def test_a_mistake_is_named_in_the_learners_own_code_despite_a_second_slip():
    def my_gae(rewards, values, mask, *, gamma, lam, last_value=None):
        deltas = core.td_errors(rewards, values, mask, gamma=gamma, last_value=last_value)
        advantages = core.reward_to_go(deltas, mask, gamma=lam)
        return advantages, (advantages + values) * mask  # and no detach

    result = check(my_gae)
    assert result.mistake == "lambda-without-gamma"
    assert "You discount by λ but not by γ" in result.message


@pytest.mark.parametrize(
    ("body", "mistake"),
    [
        ("return (x[mask].sum() / mask.sum().clamp(min=1)).reshape(1)", "wrong-shape"),
        ("return float(x[mask].sum() / mask.sum().clamp(min=1))", "wrong-type"),
        ("x *= mask; return x.sum() / mask.sum().clamp(min=1)", "changed-input"),
        ("return x[mask].sum().detach() / mask.sum().clamp(min=1)", "no-gradient"),
        ("x.sum()", "returns-nothing"),
        ("return x.max() * 7", None),
    ],
)
def test_general_faults(checked, body, mistake):
    result = checked(f"{MEAN}    {body}")
    assert (result.status, result.mistake) == ("failed", mistake)


def test_a_missing_detach_is_noticed():
    def importance_weights(old_logp, sampler_logp, *, cap):
        return (old_logp.detach() - sampler_logp).exp().clamp(max=cap)

    result = check(importance_weights)
    assert result.mistake == "missing-detach"
    assert "`sampler_logp`" in result.message


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        (MEAN + "    return (x\n", 2, "SyntaxError"),
        (MEAN + "    y = 1\n    return x.reshape(99)", 3, "RuntimeError"),
        (MEAN + "    return (mask - mask).sum()", 2, "Error"),
        (MEAN + "    return masked_mean(x, mask)", 2, "RecursionError"),
        (MEAN + "    raise SystemExit", 2, "exits"),
        (MEAN + "    return input('x?')", 2, "input()"),
        ("import sys\nsys.exit(0)", 2, "exits"),
        ("import no_such_thing", 1, "no_such_thing"),
    ],
)
def test_an_error_points_at_the_learners_line(checked, source, line, words):
    before = sys.stdin, sys.stdout, builtins.input, list(sys.path)
    result = checked(source)
    assert result.status == "error"
    assert result.message.startswith(f"ex00_start_here.py, line {line}: ")
    assert words in result.message
    assert source.splitlines()[line - 1].strip() in result.message
    assert "Traceback" not in str(result)
    assert (sys.stdin, sys.stdout, builtins.input, sys.path) == before


@pytest.mark.parametrize(
    "source", [MEAN + "    while True: x = x + 1", "x = 0\nwhile True: x += 1"]
)
def test_an_endless_loop_is_stopped_at_its_line(checked, source):
    result = checked(source, seconds=0.2)
    assert result.status == "timeout"
    assert "line 2" in result.message


def test_an_endless_loop_is_stopped_outside_the_main_thread_too(checked):
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(checked, MEAN + "    while True: x = x + 1", seconds=0.2).result()
    assert result.status == "timeout"
    assert "line 2" in result.message


@pytest.mark.skipif(sys.platform == "win32", reason="only a signal ends a regular expression")
def test_a_runaway_regular_expression_is_stopped_at_its_line(checked):
    result = checked("import re\nre.match('(a+)+$', 'a' * 50 + 'b')", seconds=0.2)
    assert result.status == "timeout"
    assert "line 2" in result.message


def test_waiting_costs_an_answer_none_of_its_processor_time(checked):
    assert checked("import time\ntime.sleep(1)\n" + RIGHT, seconds=0.5).passed


def test_a_slow_import_is_not_an_endless_loop(checked, tmp_path):
    slow = "import time\nend = time.process_time() + 1\nwhile time.process_time() < end: pass"
    (tmp_path / "slow_to_import.py").write_text(slow, encoding="utf-8")
    assert checked("import slow_to_import\n" + RIGHT, seconds=0.5).passed


def test_a_flood_of_output_is_dropped(checked, capsys):
    result = checked(MEAN + "    print('x' * 10**6)")
    assert len(str(result)) < 2000
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_editors_save_them(checked, encoding):
    assert checked(RIGHT.replace("\n", "\r\n").encode(encoding)).passed


def test_a_huge_file_is_refused(checked):
    assert "over 2 MB" in checked(RIGHT + "#" * (3 << 20)).message


@pytest.mark.parametrize(
    "source",
    [
        "from rlcourse.core import masked_mean",
        f"from rlcourse.core import masked_mean as m\n{MEAN}    return m(x, mask)",
        f"from rlcourse import core\n{MEAN}    return getattr(core, 'masked' + '_mean')(x, mask)",
    ],
)
def test_the_librarys_version_earns_nothing(checked, source):
    result = checked(source)
    assert (result.status, result.mistake, result.score) == ("failed", "calls-library", 0)


def test_partial_credit_goes_to_real_work(checked):
    nearly = checked(MEAN + "    return x[mask].mean()")
    assert (nearly.mistake, nearly.credit) == ("nan-when-empty", 0.75)
    assert checked(MEAN + "    return 0 * x.sum()").credit == 0


def test_calling_an_unwritten_stub_says_which(checked):
    result = checked(f"def other():\n    raise NotImplementedError\n{MEAN}    return other()")
    assert result.status == "todo"
    assert "calls your other" in result.message


def test_a_bug_is_todo_until_touched_and_earns_nothing_until_mended(workspace):
    path = workspace / "exercises" / "ex04_gae.py"
    stub, bug = path.read_text(encoding="utf-8"), "done = terminated | truncated"
    seen = []
    for edit in [
        f"print(gamma)\n    {bug}  # hm",
        "done = truncated | terminated",
        "done = terminated",
    ]:
        path.write_text(stub.replace(bug, edit), encoding="utf-8")
        result = check("debug_td_targets", folder=workspace)
        seen.append((result.status, result.mistake, result.credit))
    assert seen == [
        ("todo", None, 0),
        ("failed", "truncation-as-termination", 0),
        ("passed", None, 1),
    ]


def test_a_diagnosis_takes_any_case_and_does_not_give_itself_away():
    assert check(lambda: " (C) ", "diagnose_last_step").passed
    wrong = check(lambda: "a", "diagnose_last_step")
    assert (wrong.mistake, wrong.detail) == ("rounded-lr-as-decay", "")


def test_a_learners_text_stays_text():
    def masked_mean(x, mask):
        raise ValueError("<script>\x1b[2J")

    result = check(masked_mean)
    assert "<script>" not in result._repr_html_()
    assert "\x1b" not in str(result)


def test_a_name_must_explain_the_ordinary_cases():
    assert check(lambda x, mask: (x - x.mean()) / x.std(), "whiten").mistake == "ignores-the-mask"
    assert check(lambda x, mask: x / x[mask].std(), "whiten").mistake is None


def test_progress_shows_an_errors_line(tmp_path):
    (tmp_path / "ex00_start_here.py").write_text(MEAN + "    return 1 / 0", encoding="utf-8")
    table = progress(0, folder=tmp_path)
    assert "line 2: ZeroDivisionError" in repr(table)
    assert "line 2: ZeroDivisionError" in table._repr_html_()


def test_a_hint_shows_its_code_as_code():
    html = hint("whiten", 3)._repr_html_()
    assert "<code>(mask.sum() - 1).clamp(min=1)</code>" in html and "`" not in html


def test_hints_come_one_at_a_time():
    hints = catalogue()["gae"].hints
    assert hints[0] in hint("gae") and hints[1] not in hint("gae")
    assert all(text in hint("gae", 9) for text in hints)
    with pytest.raises(UserError, match="Name one exercise"):
        hint("4")


def test_a_notebook_finds_its_workspace_and_remembers_what_passed(workspace, monkeypatch):
    def my_masked_mean(x, mask):
        return (x * mask).sum() / mask.sum().clamp(min=1)

    (workspace / "notebooks").mkdir()
    monkeypatch.chdir(workspace / "notebooks")
    assert [r.status for r in progress(lesson=0)] == ["todo", "todo"]
    assert check(my_masked_mean).passed
    table = progress(lesson=0)
    assert [r.status for r in table] == ["todo", "todo"]
    for shown in (repr(table), table._repr_html_()):
        assert shown.count("It passes in this notebook: copy it into ex00_start_here.py") == 1
    assert list(mine().yours) == ["masked_mean"]
    (workspace / "solutions" / "ex04_gae.py").replace(workspace / "exercises" / "ex04_gae.py")
    assert check("gae").passed


def test_mine_holds_only_what_passes_and_counts_calls(workspace):
    (workspace / "exercises" / "ex10_grpo.py").write_text(
        "def remax_advantages(rewards, greedy_rewards): return (rewards.T - greedy_rewards).T\n"
        "def group_advantages(rewards, *, scale_by_std=True): return rewards\n",
        encoding="utf-8",
    )
    functions = mine(folder=workspace)
    assert functions.group_advantages is core.group_advantages
    assert functions["bellman_backup"] is core.bellman_backup
    assert functions.used == []
    assert functions.remax_advantages(torch.tensor([[3.0]]), torch.tensor([1.0])).item() == 2
    assert functions.calls == {"remax_advantages": 1}


def test_reset_mends_one_function_and_keeps_every_version(workspace):
    folder = workspace / "exercises"
    solved = (workspace / "solutions" / "ex04_gae.py").read_text(encoding="utf-8")
    broken = solved.replace("    # A_t = Σ_l", "    oops((\n# A_t = Σ_l") + "\nMINE = 1\n"
    (folder / "ex04_gae.py").write_text(broken, encoding="utf-8")
    reset(folder, ["gae"])
    assert [r.status for r in progress(4, folder=folder)] == ["passed", "todo", "passed", "passed"]
    assert "MINE = 1" in (folder / "ex04_gae.py").read_text(encoding="utf-8")
    reset(folder, ["4"])
    assert {r.status for r in progress(4, folder=folder)} == {"todo"}
    first, second = sorted((folder / ".backups").iterdir())
    assert first.read_text(encoding="utf-8") == broken
    assert "MINE = 1" in second.read_text(encoding="utf-8")


def test_reset_adds_an_exercise_that_the_file_lacks(tmp_path):
    (tmp_path / "ex00_start_here.py").write_text(RIGHT, encoding="utf-8")
    assert "has no place_at_last" in check("place_at_last", folder=tmp_path).message
    reset(tmp_path, ["place_at_last"])
    assert [r.message[:15] for r in progress(0, folder=tmp_path)] == ["", "Not written yet"]


def test_a_changed_default_dtype_changes_no_verdict(workspace):
    torch.set_default_dtype(torch.float64)
    try:
        assert all(r.passed for r in progress("1,16", folder=workspace / "solutions"))
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.slow
def test_in_a_real_kernel(workspace):
    cells = [
        "from rlcourse.grading import check, progress\nprogress(lesson=0)",
        f"{MEAN}    return input()\ncheck(masked_mean)",
        f"{MEAN}    while True: x = x + 1\ncheck(masked_mean)",
        f"{RIGHT}check(masked_mean)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, resources={"metadata": {"path": workspace}}).execute()
    table, error, loop, right = (cell.outputs[-1].data["text/html"] for cell in notebook.cells)
    assert "<table>" in table and "place_at_last" in table
    assert "Your cell, line 2: EOFError" in error
    assert "Your cell, line 2: still running" in loop
    assert ">passed<" in right


def test_a_lesson_without_exercises_has_an_empty_table_but_cannot_be_set(tmp_path):
    lay_out(tmp_path)
    assert progress(13, folder=tmp_path) == progress("13", folder=tmp_path) == []
    with pytest.raises(UserError, match="Lesson 24 has no exercises"):
        progress(24, folder=tmp_path)
    with pytest.raises(UserError, match="Lesson 13 has no exercises"):
        check("13", folder=tmp_path)
