import base64
import json
import threading

import numpy as np
import pytest

from rlcourse.stills import FOLDER_VARIABLE, NOTE, WIDGET, keep_only_stills
from rlcourse.widgets import SampleBrowser, explore, explorer
from rlcourse.workspace import lay_out


def log_of(rewards):
    return "".join(
        f"step:{i} - critic/score/mean:{r} - actor/entropy:{i + 1}\n" for i, r in enumerate(rewards)
    )


def drawn(widget):
    return [list(line.get_ydata()) for line in widget.figure.axes[0].lines]


def test_search_and_pick_a_metric_by_the_trainers_name():
    widget = explore(log_of([3, 4]), metrics=["reward/mean"])
    assert drawn(widget) == [[3, 4]]
    widget.picker.search.value = "ACTOR ent"
    assert widget.picker.metrics.options == (("policy/entropy  (actor/entropy)", "policy/entropy"),)
    widget.picker.metrics.value = ["policy/entropy"]
    assert list(widget.figure.axes[1].lines[0].get_ydata()) == [1, 2]
    assert "in nats" in widget.glossary.value


def test_overlay_bands_range_and_scale():
    widget = explore(
        {"grpo": [log_of([1, 2, 3]), log_of([3, 4, 9])]}, metrics=["critic/score/mean"]
    )
    assert drawn(widget) == [[2, 3, 6]]
    with widget.changing():
        widget.bands.value, widget.chart.zoom, widget.log_scale.value = False, [1, 2], True
    assert drawn(widget) == [[2, 3], [4, 9]]
    assert widget.figure.axes[0].get_yscale() == "log"
    widget.runs.value = []
    assert drawn(widget) == []


def test_findings_are_shaded_on_their_steps():
    widget = explore(log_of([1, 2, "nan", "nan"]), metrics=["reward/mean"])
    [patch] = widget.figure.axes[0].patches
    assert (patch.get_x(), patch.get_width()) == (1.5, 2)
    assert "non-finite" in widget.report.value


def test_path_paste_and_upload_and_a_refusal_that_loses_nothing(tmp_path):
    (tmp_path / "a.log").write_text(log_of([1]), encoding="utf-8")
    widget = explore(metrics=["reward/mean"])
    widget.inputs.path.value = f'"{tmp_path / "a.log"}"'
    widget.inputs.open_path.click()
    widget.inputs.pasted.value = "step:70 - critic/score/mean:2"
    widget.inputs.read_pasted.click()
    file = {"name": "b.log", "size": 0}
    widget.inputs.upload.value = [file | {"content": memoryview(log_of([3]).encode())}]
    widget.inputs.path.value = "<i>nowhere"
    widget.inputs.open_path.click()
    assert "&lt;i&gt;nowhere" in widget.inputs.message.value
    assert drawn(widget) == [[1], [2], [3]]


def test_following_a_job_that_has_not_started_yet(tmp_path, monkeypatch):
    monkeypatch.setattr(explorer, "POLL_SECONDS", 0.01)
    widget, redrawn = explore(tmp_path / "job.log", follow=True), threading.Event()
    widget.chart.observe(lambda _: redrawn.set(), "data")
    try:
        for rewards in ([1, 2], [1, 2, 3]):
            redrawn.clear()
            (tmp_path / "next").write_text(log_of(rewards), encoding="utf-8")
            (tmp_path / "next").replace(tmp_path / "job.log")
            assert redrawn.wait(60)
            assert drawn(widget) == [rewards]
    finally:
        widget.close()


def charted(widget):
    return json.loads(widget.chart.data)


def panels(widget):
    return [panel["metric"] for panel in charted(widget)["panels"]]


def test_a_click_adds_a_chart_to_those_shown_and_a_closed_one_comes_back():
    widget = explore(log_of([3, 4]), "step,optim/entropy,grad_norm,mine\n1,2,3,4\n")
    main = panels(widget)
    assert {"reward/mean", "policy/entropy"} <= set(main)
    for words in ("mine", "optim/entropy", "grad_norm"):
        widget.picker.search.value = words
        widget.picker.metrics.value = [widget.picker.metrics.options[0][1]]
    assert panels(widget) == [*main, "mine", "optim/grad_norm"]
    widget.chart._handle_custom_msg({"close": "optim/grad_norm"}, [])
    assert (panels(widget), widget.picker.metrics.value) == ([*main, "mine"], ())
    widget.picker.metrics.value = ["optim/grad_norm"]
    assert panels(widget)[-1] == "optim/grad_norm"


def test_progress_lines_up_runs_and_smooths_the_same_share_of_each():
    short = "step,reward\n" + "".join(f"{i},{9 * (i == 5)}\n" for i in range(11))
    long = "step,reward\n" + "".join(f"{1000 + 100 * i},{9 * (i == 5)}\n" for i in range(11))
    widget = explore(short, long, progress=True)
    widget.smooth.value = 201
    data, expected = charted(widget), [0, 0, 0, 0, 3, 3, 3, 0, 0, 0, 0]
    for line in data["panels"][0]["lines"]:
        assert np.frombuffer(base64.b64decode(data["arrays"][line["y"]])).tolist() == expected
    _, first, _, second = widget.figure.axes[0].lines  # each after its faint raw line
    assert first.get_xydata().tolist() == second.get_xydata().tolist()
    assert list(first.get_ydata()) == expected


def test_a_click_on_the_progress_axis_finds_the_sampled_runs_own_step(folder):
    (folder / "metrics.jsonl").write_bytes(b'{"step": 0, "loss": 1}\n{"step": 4, "loss": 1}\n')
    widget = explore(folder, "step,loss\n0,1\n900,1\n", progress=True)
    widget.chart._handle_custom_msg({"click": 25}, [])
    assert widget.browser.step.value == 1


@pytest.mark.parametrize(
    ("logs", "scale", "note"),
    [
        ([[1, 2]], "log", ""),
        ([[0, -1, 2, "nan"]], "log", "(2 here)"),
        ([[0, 0]], "linear", "no value above 0"),
        ([[1, 2], [-12, -3]], "linear", "pasted text [2] has no value above 0"),
    ],
)
def test_a_log_scale_loses_no_line_and_says_what_it_leaves_out(logs, scale, note):
    widget = explore(list(map(log_of, logs)), metrics=["reward/mean"])
    widget.log_scale.value = True
    [panel] = charted(widget)["panels"]
    assert panel["log"] == (scale == "log") and widget.figure.axes[0].get_yscale() == scale
    assert note in panel["note"] and bool(note) == bool(panel["note"])


@pytest.mark.parametrize(
    ("path", "reason"),
    [("runs", "holds no log"), ("empty.log", "is empty"), ("runs/new", "No such file or folder")],
)
def test_the_path_box_says_why_there_is_no_log_and_can_wait(tmp_path, monkeypatch, path, reason):
    (tmp_path / "exercises").mkdir()
    (tmp_path / "runs").mkdir()
    (tmp_path / "exercises/ex01_any.py").touch()
    (tmp_path / "empty.log").touch()
    monkeypatch.chdir(tmp_path / "exercises")
    widget = explore()
    try:
        widget.inputs.path.value = path
        assert reason in widget.inputs.message.value
        assert "follow live" in widget.inputs.message.value
        widget.follow.value = True
        assert str(tmp_path / path) in widget.status.value and not widget.inputs.message.value
        widget.follow.value = False
        widget.follow.value = True
        assert widget.status.value == ""
    finally:
        widget.close()


@pytest.mark.parametrize(("model_id", "saved"), [("a1", "new"), ("b2", "old"), ("../a1", "old")])
def test_a_widgets_latest_picture_is_saved(tmp_path, monkeypatch, model_id, saved):
    (tmp_path / "stills").mkdir()
    for place in (tmp_path, tmp_path / "stills"):
        (place / "a1.json").write_bytes(b'{"image/png": "new"}')
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "stills"))
    data = {WIDGET: {"model_id": model_id}, "text/plain": NOTE, "image/png": "old"}
    keep_only_stills({"type": "notebook", "content": {"cells": [{"outputs": [{"data": data}]}]}})
    assert data == {"text/plain": NOTE, "image/png": saved}


def test_a_new_log_opens_on_its_own_metrics_and_findings():
    widget = explore(log_of([3, 4, 5]), metrics=["policy/entropy"])
    widget.chart.zoom = [1, 2]
    widget.add(["step,loss,grad_norm\n70,1,1\n71,1,nan\n"])
    assert panels(widget) == ["policy/entropy", "loss/total", "optim/grad_norm"]
    assert widget.chart.zoom is None


def test_runs_are_named_by_folder_keep_their_colours_and_can_be_removed(tmp_path):
    logs = [tmp_path / name / "logs" / "train.log" for name in "abc"]
    for log in logs:
        log.parent.mkdir(parents=True)
        log.write_text(log_of([1, 2]), encoding="utf-8")
    widget = explore(logs, tmp_path / "missing.log")
    assert "missing.log" in widget.inputs.message.value
    colours = dict(charted(widget)["legend"])
    assert list(colours) == [f"{name}/logs/train.log" for name in "abc"]
    widget.remove("a/logs/train.log")
    widget.runs.value = ["c/logs/train.log"]
    assert charted(widget)["legend"] == [["c/logs/train.log", colours["c/logs/train.log"]]]
    assert len(widget.library.runs) == 2 and len(set(colours.values())) == 3


def test_a_live_run_is_found_from_a_lesson_and_followed_through_its_warm_up(tmp_path, monkeypatch):
    lay_out(tmp_path)
    monkeypatch.chdir(tmp_path / "notebooks")
    widget, run = explore("runs/live", follow=True), tmp_path / "runs" / "live"
    try:
        assert "Waiting" in widget.status.value and str(run) in widget.status.value
        (run / "stages/warmup").mkdir(parents=True)
        (run / "metrics.jsonl").touch()
        for folder, name, metric in [
            (run / "stages/warmup", "live, stage warmup", "loss/total"),
            (run, "live", "reward/mean"),
        ]:
            (folder / "metrics.jsonl").write_text(
                json.dumps({"step": 1, metric: 1}), encoding="utf-8"
            )
            widget.refresh()
            assert (widget.runs.value, panels(widget)) == ((name,), [metric])
            assert f"Following {folder}." in widget.status.value
            assert widget.chart.zoom is None  # the warm-up's does not pass to its run
            widget.chart.zoom = [0, 5]
    finally:
        widget.close()


def test_filtering_and_following_samples(tmp_path):
    def write(step, *groups):
        rows = [
            {"step": step, "group": g, "prompt": "p", "completion": f"said {r}", "reward": r}
            for g, rewards in enumerate(groups)
            for r in rewards
        ]
        with (tmp_path / "samples.jsonl").open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    write(10, [0, 0], [0, 7])
    browser = SampleBrowser(tmp_path)
    assert browser.group.value == 1
    write(20, [1242007, 1242007])
    browser.reload()
    assert browser.step.value == 20 and "<b>1242007</b>" in browser.view.value
    browser.go_to(13)
    write(30, [2, 3])
    browser.reload()
    assert browser.step.value == 10
    browser.signal.value = True
    assert (browser.step.options, browser.group.options) == ((10, 30), (1,))
    browser.reward.label, browser.threshold.value = "above", 3
    assert browser.step.options == (10,) and "said 0" not in browser.view.value
    browser.text.value = "SAID 2"
    assert "No sample passes" in browser.view.value


@pytest.fixture
def folder(tmp_path):
    sample = {
        "prompt": "<p>",
        "completion": "<script>a",
        "tokens": ["<script>", "a"],
        "mask": [1, 1],
    }
    sample |= {"truncated": False, "logp": [-4, -2], "advantage": [1, 1], "kl": None}
    rows = [sample | {"step": s, "group": g, "reward": 10 * s + g} for s in (1, 2) for g in (0, s)]
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    (tmp_path / "samples.jsonl").write_text(lines + '{"step": 3, "gro', encoding="utf-8")
    (tmp_path / "metrics.jsonl").write_bytes(b'{"step": 1, "reward/mean": 0.5}\n')
    return tmp_path


def test_the_sample_browser(folder):
    browser = explore(folder).browser
    assert "<b>20</b>" in browser.view.value
    browser.group.value = 2
    assert "<b>22</b>" in browser.view.value
    browser.step.value = 1
    assert browser.group.options == (0, 1)
    assert "could not be read: 1" in browser.view.value
    browser.colour.value = "logp"
    assert 'title="log-prob -4"' in browser.view.value


@pytest.mark.parametrize("colour", ["advantage", "logp", "kl"])
def test_completions_stay_text(folder, colour):
    browser = SampleBrowser(folder)
    browser.colour.value = colour
    assert "&lt;script&gt;" in browser.view.value
    assert "<script" not in browser.view.value
