"""What `sampler=vllm-server` does that needs no vLLM. tests/scale/test_overlap.py has the rest."""

import json
import math
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from rlcourse.core import Scores
from rlcourse.errors import ServerFailed, UserError
from rlcourse.lm import SHAPES, Completion, completion_batch
from rlcourse.lm.server import keeper
from rlcourse.lm.server.client import Client
from rlcourse.lm.server.process import ServerOptions
from rlcourse.lm.threads import RowThreads
from rlcourse.runs import diagnose, load
from rlcourse.train import load_config, train
from rlcourse.train.experiments.evaluation import config_for
from rlcourse.train.export import export
from rlcourse.train.hardware.split import server_gpus
from rlcourse.train.planning import plan
from rlcourse.train.runtime.sampler_gap import check_reload
from tests.scale.harness import SCALE, free_port, run, small_run

SERVER = ["addition-grpo", "sampler=vllm-server"]
OVERLAP = SCALE / "gsm8k-overlap.yaml"


@pytest.mark.parametrize(
    ("overrides", "cap"),
    [
        (["sampler.lag=4"], 2),
        (["sampler.lag=0"], None),
        (["sampler.lag=4", "recipe=ppo"], 2),
        (["sampler.lag=4", "recipe.importance_cap=5"], 5),
        (["sampler.lag=4", "recipe.importance_cap=null"], None),
        (["sampler.lag=4", "recipe.importance_mask=[0.5, 5]"], None),
        (["sampler.lag=4", "recipe=cispo"], None),  # its loss has the weight already
        (["sampler.lag=4", "sampler=torch"], None),
    ],
)
def test_stale_tokens_are_corrected_unless_the_user_chooses(overrides, cap):
    config = load_config(*SERVER, *overrides)
    assert config.recipe.importance_cap == cap
    assert load_config(config) == config
    from_a_run = load_config(load_config("addition-grpo"), SERVER[1], *overrides)
    assert from_a_run.recipe.importance_cap == cap
    assert from_a_run.sampler.memory_share == (0.9 if config.sampler.is_server else 0.5)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "LOCALHOST", "[::1]", "127.0.0.9"])
def test_a_loopback_address_needs_no_permission(host):
    assert load_config(*SERVER, f"sampler.url=http://{host}:8000/").sampler.url


@pytest.mark.parametrize("host", ["node7.invalid", "192.0.2.1", "0.0.0.0", "localhost.invalid"])
def test_any_other_host_must_be_allowed_by_its_name(host):
    settings = [*SERVER, f"sampler.url=http://{host}:8000"]
    for allowed in ([], ["sampler.allow_host=other.invalid"], ["sampler.allow_host=*"]):
        with pytest.raises(UserError, match=f"no password.*sampler.allow_host={host}"):
            load_config(*settings, *allowed)
    assert load_config(*settings, f"sampler.allow_host={host.upper()}").sampler.url


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sampler.url=localhost:8000"], "must have the form"),
        (["sampler.url=http://127.0.0.1:8000/v1"], "must have the form"),
        (["sampler.url=http://127.0.0.1:80@node7.invalid:80"], "must have the form"),
        (["sampler.url=http://127.0.0.1:port"], "must have the form"),
        (["sampler=torch", "sampler.url=http://127.0.0.1:8000"], "needs sampler.name=vllm-server"),
        (["recipe=sft"], "is for RL on a language model"),
        (["sampler.gpus=3", "sampler.tensor_parallel=2"], "must divide sampler.gpus"),
    ],
)
def test_settings_that_cannot_work_are_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        load_config(*SERVER, *overrides)


def test_an_evaluation_leaves_a_runs_server_alone():
    source = load_config(*SERVER, "sampler.url=http://127.0.0.1:8000", "sampler.lag=2")
    sampler = config_for("model", None, source, [], {}).sampler
    assert (sampler.name, sampler.url) == ("vllm", None)


def test_export_says_how_to_get_an_on_policy_script():
    with pytest.raises(UserError, match=r"sampler=vllm sampler.lag=0"):
        export(OVERLAP, to="trl")


def test_the_plan_overlaps_the_phases_and_keeps_the_server_off_the_trainers_gpus():
    shape = SHAPES["Qwen/Qwen2.5-1.5B-Instruct"]
    turns, overlapped = (plan(OVERLAP, f"sampler.lag={lag}", shape=shape) for lag in (0, 4))
    training = turns.seconds["score"] + turns.seconds["update"]
    assert sum(overlapped.seconds.values()) == pytest.approx(max(turns.seconds["gather"], training))
    assert list(overlapped.memory) == ["update"] and not overlapped.problems


def test_the_server_gets_the_gpus_after_the_trainers(monkeypatch, tiny):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 6)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,5,3,2,1,0")
    monkeypatch.setenv("LOCAL_RANK", "0")
    sampler = load_config(*SERVER, "sampler.gpus=4", "sampler.tensor_parallel=2").sampler
    options = ServerOptions(str(tiny), torch.bfloat16, 99, server_gpus(sampler, trainers=2), 2)
    assert options.environment()["CUDA_VISIBLE_DEVICES"] == "3,2,1,0"
    assert "LOCAL_RANK" not in options.environment()
    assert "--data-parallel-size=2" in options.command("127.0.0.1", 1)
    with pytest.raises(UserError, match=r"needs 4 GPU.* beside 3 for training"):
        server_gpus(sampler, trainers=3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], "processes=8 strategy=fsdp2 sampler.gpus=4"),
        (["sampler.gpus=6"], "processes=4 strategy=fsdp2 sampler.gpus=6"),
        (["sampler.url=http://127.0.0.1:8000"], "processes=16 strategy=fsdp2 sampler.url"),
    ],
)
def test_the_launch_script_splits_each_nodes_gpus(tmp_path, overrides, expected):
    python = tmp_path / "python"  # it does all but launch
    script = f'case $2 in accelerate*) echo "$@";; *) exec {sys.executable} "$@";; esac'
    python.write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
    python.chmod(0o755)
    nodes = {"GPUS": 8, "NODES": 2, "MAIN_ADDR": "127.0.0.1", "PYTHON": python}
    assert expected in run([SCALE / "launch.sh", OVERLAP, *overrides], tmp_path / "log", **nodes)


def test_a_server_that_is_not_there_is_named(tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(UserError, match=f"server at {url} cannot be reached.*refused"):
        train(small_run(tmp_path), SERVER[1], f"sampler.url={url}", out=tmp_path / "run")


@pytest.mark.parametrize(
    ("status", "message"),
    [(404, "rlcourse serve"), (200, "not JSON"), (302, "status 302"), (500, "status 500")],
)
def test_another_program_at_the_address_gets_a_clear_error(status, message):
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(b"<html>")

    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(ServerFailed, match=message):
            Client(f"http://127.0.0.1:{server.server_port}", timeout=60).check_health()


@pytest.mark.skipif(sys.platform == "win32", reason="vLLM does not run on Windows")
def test_the_keeper_ends_what_the_server_started_when_its_pipe_closes(tmp_path):
    (scratch := tmp_path / "weights").mkdir()
    server = ["sh", "-c", "sleep 1000 & echo $!; wait"]
    command = [sys.executable, "-P", Path(keeper.__file__), scratch, *server]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        engine = psutil.Process(int(process.stdout.readline()))
        process.communicate(timeout=60)  # it would not return while the engine held the output
    assert not scratch.exists() and engine not in psutil.Process().children(recursive=True)


@pytest.mark.parametrize("spoiled", ["one token", "every token", "every token, with NaN"])
def test_only_a_gap_that_a_larger_probe_confirms_stops_a_run(spoiled):
    """The trainer gives every token a log-prob of −1."""

    def probe(count):
        logp = [-1.0] * 4 if spoiled == "one token" else [math.nan if "NaN" in spoiled else -2] * 4
        rows = [Completion([1], [1] * 4, [True] * 4, list(logp)) for _ in range(count)]
        rows[0].logp[0] -= 5
        return completion_batch(rows)

    learner = SimpleNamespace(
        config=load_config(*SERVER),
        world=SimpleNamespace(policy=SimpleNamespace(dtype=torch.bfloat16)),
        processes=SimpleNamespace(gather=list),
        score_with=lambda _, rows: Scores(-torch.ones(rows.mask.shape)),
    )
    if spoiled == "one token":
        assert check_reload(SimpleNamespace(probe=probe), learner) == pytest.approx(5 / 512)
    else:
        with pytest.raises(ServerFailed, match="took the new weights wrongly"):
            check_reload(SimpleNamespace(probe=probe), learner)


def test_waiting_behind_other_episodes_is_not_a_timeout():
    threads, release = RowThreads(1), threading.Event()
    queued = [threads.submit(row, lambda: time.sleep(0.05)) for row in range(30)]
    assert threads.answers_within(1, 29, queued[-1])
    threads.submit(0, release.wait)
    assert not threads.answers_within(0.1, 1, threads.submit(1, lambda: None))
    release.set()


def test_a_gather_may_collect_nothing_in_a_step(tmp_path):
    kept = []

    def once(collector):
        kept.append(kept[0] if kept else collector.collect())
        return kept[0]

    recipe = {"name": "grpo", "gather": once}
    result = train(small_run(tmp_path, recipe=recipe, steps=2), out=tmp_path / "run")
    assert ["reward/mean" in row for row in result.metrics[1:]] == [True, False]


@pytest.mark.parametrize(
    ("changes", "codes"),
    [
        ({}, set()),
        ({"sampler/trainer_wait": 6}, {"trainer-waits"}),
        ({"sampler/server_wait": 6}, {"server-waits"}),
        ({"sampler/stale_gap": 0.5}, {"stale-tokens"}),
        ({"sampler/dropped_groups": 8}, {"dropped-groups"}),
    ],
)
def test_the_doctor_explains_waits_staleness_and_drops(tmp_path, changes, codes):
    usual = {"time/step": 10, "sampler/trainer_wait": 1, "sampler/server_wait": 1}
    usual |= {"sampler/lag": 4, "sampler/stale_gap": 0.02, "sampler/dropped_groups": 0}
    rows = [{"step": step, "reward/mean": step / 40} | usual | changes for step in range(20)]
    (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    findings = diagnose(load(tmp_path / "metrics.jsonl")[0]).findings
    assert {each.code for each in findings if each.kind.lesson.startswith("20")} == codes
