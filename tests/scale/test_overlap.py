"""Training beside a real vLLM server: one that these tests share, and ones that runs start."""

import json
import shutil
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from rlcourse.errors import ServerFailed
from rlcourse.lm import make_tiny_model
from rlcourse.lm.server.client import Client
from rlcourse.train import load_config, save_trained, train
from tests.scale.harness import (
    PATIENCE,
    ROOT,
    SCALE,
    free_port,
    game_run,
    rows,
    run,
    small_run,
    started,
)

pytestmark = pytest.mark.vllm
RLCOURSE = [sys.executable, "-m", "rlcourse"]
GAMES = ROOT / "tests/train/games.py"


def wait_until(condition, process=None):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Untrained, so that its answers are of any length. It has the guesser's shape."""
    folder = tmp_path_factory.mktemp("model")
    make_tiny_model(folder, hidden=128, layers=1, seed=0)
    return {"path": str(folder), "precision": "fp32"}


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    """`rlcourse serve`, with its address as `url`."""
    folder, url = tmp_path_factory.mktemp("server"), f"http://127.0.0.1:{free_port()}"
    config = written(small_run(folder, model=model), folder)

    def answers():
        with suppress(ServerFailed):
            return not Client(url, timeout=60).is_paused()

    command = [*RLCOURSE, "serve", config, f"sampler.url={url}", "sampler.max_tokens=200"]
    with started(command, folder / "log", TMPDIR=folder) as process:
        wait_until(answers, process)
        process.url = url
        yield process


@pytest.fixture
def overlapped(server, model, tmp_path):
    """Trains on the shared server, and gives the result with the batch of each step."""

    def overlapped(*overrides, make=small_run, out="run", callback=None, **changes):
        batches = []

        def keep(batch, metrics):
            batches.append(batch)
            return callback and callback(metrics["step"])

        settings = make(tmp_path, model=model) | changes
        usual = ["sampler=vllm-server", f"sampler.url={server.url}", "sampler.lag=2"]
        arguments = {"out": tmp_path / out, "callbacks": [keep], "progress": False}
        return train(settings, *usual, *overrides, **arguments), batches

    return overlapped


def written(settings, folder):
    (folder / "config.json").write_text(json.dumps(settings), encoding="utf-8")
    return folder / "config.json"


def plain_logp(folder, batch, temperature):
    """Each token's log-prob by plain transformers, a row at a time."""
    plain, table = AutoModelForCausalLM.from_pretrained(folder), torch.zeros(batch.mask.shape)
    for i in range(len(batch)):
        prompt = batch.inputs["prompt_ids"][i, : batch.inputs["prompt_length"][i]]
        ids = batch.inputs["response_ids"][i, : batch.inputs["response_length"][i]]
        with torch.no_grad():
            logits = plain(torch.cat([prompt, ids])[None]).logits[0, len(prompt) - 1 : -1]
        table[i, : len(ids)] = (logits / temperature).log_softmax(-1).gather(1, ids[:, None])[:, 0]
    return table


def prompts_by_step(out):
    found = {}
    for row in rows(out, "samples.jsonl"):
        found.setdefault(row["step"], set()).add(row["prompt"])
    return found


def on_policy_prompts(folder, steps):
    """Those of a run with the torch sampler, which has no queue to skip any in."""
    out = folder / "on-policy"
    train(small_run(folder, steps=steps, log_groups=4), out=out, progress=False)
    return prompts_by_step(out)


def servers_of(process):
    return [each for each in process.children(recursive=True) if _is_server(each)]


def _is_server(process):
    with suppress(psutil.NoSuchProcess):
        words = " ".join(process.cmdline())
        return "api_server" in words or "EngineCore" in words


def have_ended(processes):
    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(has_ended, processes))


@pytest.mark.parametrize("method", [[], ["model.lora.rank=4"]], ids=["all weights", "LoRA"])
def test_each_part_of_an_answer_has_the_log_probs_of_its_version(
    overlapped, model, method, tmp_path
):
    sizes = ["sampler.max_tokens=200", "batch.group_size=2", "eval.every=null", "eval.problems=1"]
    every_version = ["steps=8", "checkpoint_every=1", "keep_checkpoints=9", "eval.max_tokens=1"]
    result, batches = overlapped(*sizes, *every_version, *method)
    folders = [model["path"]]
    for step in range(1, 8):
        folders.append(tmp_path / f"version-{step}")
        save_trained(result.out / f"checkpoints/step-{step}", folders[-1])

    spanning = 0
    for done, (batch, logged) in enumerate(zip(batches, result.metrics[1:], strict=True)):
        versions = batch.versions[batch.mask]
        assert done - 2 <= versions.min() and versions.max() <= done
        assert logged["sampler/lag"] == done - versions.min()
        for version in versions.unique().tolist():
            gaps = (plain_logp(folders[version], batch, 0.7) - batch.sampler_logp).abs()
            assert gaps[batch.mask & (batch.versions == version)].max() < 1e-4
            if (others := batch.mask & (batch.versions != version)).any():
                assert gaps[others].max() > 1e-3  # so the check above can tell versions apart
        pairs = zip(batch.versions, batch.mask, strict=True)
        mixed = sum(len(row[mask].unique()) > 1 for row, mask in pairs)
        assert logged["sampler/mixed_versions"] == mixed / len(batch)
        spanning += mixed
    assert spanning > 0
    assert max(row["sampler/lag"] for row in result.metrics[1:]) == 2
    assert load_config(result.out).recipe.importance_cap == 2


def test_with_lora_only_the_adapter_is_written_again(overlapped, tmp_path):
    folder, seen = tmp_path / "run/server-weights", []

    def look(step):
        seen.append({f: (f.stat().st_mtime_ns, f.stat().st_size) for f in folder.glob("*/*")})

    overlapped("model.lora.rank=2", "steps=2", callback=look)
    first, second = seen
    changed = sum(size for file, (_, size) in second.items() if second[file] != first[file])
    # Rank 2 of the seven layers of a Llama with 128 dimensions is a few thousand numbers.
    assert 0 < changed < 0.05 * sum(size for _, size in second.values())
    assert not folder.exists()


def test_a_lag_of_0_is_on_policy(overlapped, tmp_path):
    result, batches = overlapped("sampler.lag=0", "steps=3", "log_groups=4")
    for done, (batch, row) in enumerate(zip(batches, result.metrics[1:], strict=True)):
        assert batch.versions[batch.mask].unique().tolist() == [done]
        assert row["sampler/gap_max"] < 1e-4 and row["sampler/trainer_wait"] > 0
    assert result.metrics[-1]["sampler/server_wait"] > result.metrics[-1]["time/update"]
    assert load_config(result.out).recipe.importance_cap is None
    assert prompts_by_step(result.out) == on_policy_prompts(tmp_path, 3)


def test_a_slow_episode_holds_up_no_other_and_is_trained_on(overlapped):
    """It waits for the 47 other episodes of three batches to play all their turns."""
    game = {"factory": f"{GAMES}:Straggler", "options": {"others": 47}, "seeds": 12, "held_out": 3}
    result, batches = overlapped(
        "steps=3", "sampler.max_tokens=60", make=game_run, environment=game
    )
    assert sum(int(batch.info["environment/straggled"].sum()) for batch in batches) == 1
    assert [len(batch) for batch in batches] == [16] * 3
    assert [row["sampler/dropped_groups"] for row in result.metrics[1:]] == [0] * 3


def test_instances_in_trls_form_are_not_reset_before_their_reward(overlapped, tmp_path):
    """Each pays the number of its resets. There is one for each row of the three batches."""
    game = {"factory": f"{GAMES}:Dealer", "seeds": 12, "held_out": 3}

    def resets(environments, **_):
        return [environment.dealt for environment in environments]

    _, batches = overlapped("steps=7", make=game_run, environment=game, reward=resets)
    found = [batch.info["reward/by/resets"].unique().tolist() for batch in batches]
    assert found == [[1], [1], [1], [2], [2], [2], [3]]


def test_tools_pause_the_answer_and_dynamic_sampling_keeps_the_bound(overlapped, guesser, data):
    result, batches = overlapped(
        *["recipe=dapo", "tools=calculator", "sampler.max_tokens=16", "batch.group_size=2"],
        *["sampler.temperature=1", "optimizer.lr=1e-4", "log_groups=4"],
        model={"path": str(guesser), "precision": "fp32"},
        data={"path": str(data / "own.jsonl")},
        reward="correct",
    )
    assert max(row["groups/sampled"] for row in result.metrics[1:]) > 4
    for done, batch in enumerate(batches):
        assert batch.versions[batch.mask].min() >= done - 2
    used = [row for row in rows(result.out, "samples.jsonl") if "<result>" in row["tokens"]]
    assert used
    for row in used:
        start = row["tokens"].index("<result>")
        assert row["tokens"][start - 1] == "</calculator>"
        assert row["mask"][start - 1 : start + 1] == [1, 0]


def test_a_queue_that_grows_too_old_is_counted_and_sampled_again(overlapped, tmp_path):
    kept = []

    def every_third_step(collector):
        kept.append(collector.collect() if len(kept) % 3 == 0 else kept[-1])
        return kept[-1]

    recipe = {"name": "grpo", "gather": every_third_step}
    result, batches = overlapped("steps=4", "log_groups=4", recipe=recipe)
    assert [row["sampler/dropped_groups"] for row in result.metrics[1:]] == [0, 0, 0, 8]
    assert batches[3].versions[batches[3].mask].unique().tolist() == [3]
    assert prompts_by_step(result.out)[4] == on_policy_prompts(tmp_path, 2)[2]


def test_another_runs_weights_are_noticed(overlapped, server):
    def take_over(step):
        with Client(server.url, timeout=60).changing_weights(0):
            pass

    result, _ = overlapped("sampler.lag=0", callback=take_over)
    assert result.failed and "another run's weights" in result.stopped
    assert len(result.metrics) == 2


@pytest.mark.parametrize("during", ["gather", "sync"])
def test_when_the_server_hangs_the_run_saves_and_later_goes_on(
    overlapped, server, during, tmp_path
):
    (engine,) = [each for each in servers_of(server) if "EngineCore" in each.cmdline()[0]]

    def freeze_before_step_4(step):
        if step == 3 and during == "gather":
            engine.suspend()

    def checksum(completion_ids, trainer_state, **_):
        if trainer_state.global_step == 3 and during == "sync" and not (tmp_path / "on").exists():
            engine.suspend()
        return [sum(ids) % 11 / 10 for ids in completion_ids]

    lag = "sampler.lag=0" if during == "gather" else "sampler.lag=2"
    settings = [lag, "log_groups=4", "checkpoint_every=100"]
    try:
        stopped, _ = overlapped(
            *settings, "sampler.timeout=10", callback=freeze_before_step_4, reward=checksum
        )
    finally:
        engine.resume()
    last = 3 if during == "gather" else 4
    assert stopped.failed and "hangs" in stopped.stopped
    assert stopped.metrics[-1]["step"] == last and "eval/reward" not in stopped.metrics[-1]
    assert (stopped.out / f"checkpoints/step-{last}").is_dir()

    (tmp_path / "on").touch()
    result, batches = overlapped(*settings, reward=checksum)
    assert [row["step"] for row in result.metrics if "eval/reward" in row] == [0, 2, 4, 6]
    assert batches[0].versions[batches[0].mask].unique().tolist() == [last]
    assert prompts_by_step(result.out) == on_policy_prompts(tmp_path, 6)


def test_the_server_listens_only_on_loopback(server):
    sockets = [each for process in servers_of(server) for each in process.net_connections()]
    listening = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
    assert listening == {"127.0.0.1"}


def test_a_reload_that_succeeds_with_wrong_weights_stops_the_run(model, tmp_path):
    """Without the tests' patch, the CPU build answers 200 and keeps its old tied head."""
    folder = shutil.copytree(model["path"], tmp_path / "tied")
    architecture = AutoConfig.from_pretrained(folder, tie_word_embeddings=True)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(architecture).save_pretrained(folder)
    settings = small_run(tmp_path, model=model | {"path": str(folder)}, steps=20)
    command = [*RLCOURSE, "train", written(settings, tmp_path), "sampler=vllm-server"]
    command += ["sampler.lag=2", "out=run"]
    printed = run(command, tmp_path / "log", succeeds=False, PYTHONPATH=ROOT, TMPDIR=tmp_path)
    assert "took the new weights wrongly" in printed and "Traceback" not in printed
    assert not (tmp_path / "run/done.json").exists()
    assert not list(tmp_path.glob("rlcourse-server-*"))


def test_a_launched_run_survives_a_kill_and_then_its_servers_death(model, tmp_path):
    """The node's config, on two FSDP2 processes. First they are killed, and then the server."""
    settings = small_run(tmp_path, model=model, steps=10_000, log_groups=4, checkpoint_every=3)
    settings |= {"base": str(SCALE / "gsm8k-overlap.yaml"), "trackers": []}
    settings["data"] |= {"task": None}
    command = [SCALE / "launch.sh", written(settings, tmp_path), "out=run", "eval.every=null"]
    out, log = tmp_path / "run", tmp_path / "run/metrics.jsonl"

    def has_logged(steps):
        return lambda: log.exists() and log.read_bytes().count(b"\n") > steps

    with started(command, tmp_path / "first.log", GPUS=4, TMPDIR=tmp_path) as launcher:
        wait_until(has_logged(4), launcher)
        left_behind = servers_of(launcher)
        assert len(left_behind) == 3  # the keeper, the HTTP server and its engine
        for process in [*launcher.children(), launcher]:
            process.kill()
        wait_until(lambda: have_ended(left_behind))
    assert not list(tmp_path.glob("rlcourse-server-*"))
    assert (load_config(out).processes, load_config(out).sampler.gpus) == (2, 2)

    before = len(rows(out))
    with started(command, tmp_path / "second.log", GPUS=4, TMPDIR=tmp_path) as launcher:
        wait_until(has_logged(before + 2), launcher)
        left_behind = servers_of(launcher)
        next(p for p in left_behind if "EngineCore" in p.cmdline()[0]).send_signal(signal.SIGKILL)
        assert launcher.wait(PATIENCE) != 0
    assert have_ended(left_behind)
    printed = (tmp_path / "second.log").read_text(encoding="utf-8")
    assert "Stopped early: The vLLM server at" in printed
    last = rows(out)[-1]["step"]
    assert (out / f"checkpoints/step-{last}").is_dir()
    assert [row["step"] for row in rows(out)] == list(range(last + 1))
    assert prompts_by_step(out) == on_policy_prompts(tmp_path, last)
    assert all(row["sampler/reload_gap"] < 1e-4 for row in rows(out)[1:-1])
