"""Launching real processes on CPUs, and reading what they leave behind."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path

import psutil
import torch
from safetensors.torch import load_file

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SCALE = ROOT / "scale"
REWARDS = HERE / "rewards.py"
PATIENCE = 1800  # seconds; only a hang comes near it


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def started(command, log, **variables):
    """A running command with the CPU patches, whose processes never outlive the block."""
    environment = os.environ | {
        "PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join(map(str, [HERE / "patches", ROOT])),
        "ACCELERATE_USE_CPU": "true",
        "OMP_NUM_THREADS": "1",
        "MAIN_PORT": free_port(),
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_RPC_BASE_PATH": "/tmp",  # under a test's own TMPDIR, a socket's path may be too long
        "HF_HUB_OFFLINE": "1",
        "DO_NOT_TRACK": "1",
    }
    environment = {name: str(value) for name, value in (environment | variables).items()}
    with log.open("w", encoding="utf-8") as file:
        process = psutil.Popen(
            list(map(str, command)),
            env=environment,
            cwd=log.parent,
            stdout=file,
            stderr=subprocess.STDOUT,
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def run(command, log, *, succeeds=True, **variables):
    """Run a command to its end, and return what it printed."""
    with started(command, log, **variables) as process:
        status = process.wait(PATIENCE)
    output = log.read_text(encoding="utf-8")
    assert (status == 0) == succeeds, output[-6000:]
    return output


def on_two_processes(script, layout, folder, *arguments, **variables):
    """Run a script under one of scale/'s accelerate configs."""
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes", 2]
    launcher += ["--config_file", SCALE / "accelerate" / f"{layout}.yaml"]
    launcher += ["--main_process_port", free_port()]
    return run([*launcher, HERE / script, folder, *arguments], folder / "log", **variables)


def rows(out, name="metrics.jsonl"):
    lines = (Path(out) / name).read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def untimed(out):
    """A run's metrics, less those that depend on the clock and the machine."""
    return [{k: v for k, v in r.items() if not k.startswith(("time/", "perf/"))} for r in rows(out)]


def weights(model):
    return load_file(Path(model) / "model.safetensors")


def assert_same_run(out, expected):
    assert untimed(out) == untimed(expected)
    assert rows(out, "samples.jsonl") == rows(expected, "samples.jsonl")
    torch.testing.assert_close(weights(out / "model"), weights(expected / "model"), rtol=0, atol=0)


def small_run(folder, **changes):
    """Settings for a run with signal at every step, whose 12 prompts last three steps."""
    data = folder / f"prompts-{os.getpid()}.jsonl"
    lines = [json.dumps({"prompt": f"{i}+{i * i}="}) for i in range(14)]
    data.write_text("\n".join(lines), encoding="utf-8")
    return {
        "model": {"path": "tiny", "hidden": 32},
        "data": {"path": str(data), "held_out": 2},
        "reward": f"{REWARDS}:checksum",
        "device": "cpu",  # a GPU adds up gradients in any order, so its runs are not bit for bit
        "recipe": "grpo",
        "steps": 6,
        "batch": {"prompts": 4, "group_size": 4},
        "sampler": {"max_tokens": 6, "temperature": 0.7},
        "optimizer": {"lr": 0.01, "schedule": "cosine"},
        "eval": {"every": 2},
        "checkpoint_every": 2,
    } | changes


def assert_each_turn_was_paid(out):
    """A run of the game Checksum: what the model said adds up to its reward, turn by turn."""
    samples = rows(out, "samples.jsonl")
    for row in samples:
        pieces = groupby(zip(row["tokens"], row["mask"], strict=True), key=lambda pair: pair[1])
        turns = ["".join(token for token, _ in pairs) for own, pairs in pieces if own]
        if all(turn.isascii() and "<" not in turn.removesuffix("</s>") for turn in turns):
            paid = [sum(turn.removesuffix("</s>").encode()) % 5 for turn in turns]
            assert row["reward"] == sum(paid)
    assert rows(out)[1]["environment/turns"] > 2
    assert all(
        row["sampler/gap_max"] < 1e-4 and row["optim/grad_norm"] > 0 for row in rows(out)[1:]
    )


def game_run(folder, **changes):
    """Settings for two steps of a game of three turns."""
    game = {"factory": f"{ROOT / 'tests/train/games.py'}:Checksum", "seeds": 9, "held_out": 3}
    settings = small_run(folder, environment=game, steps=2, log_groups=4, **changes)
    return {key: value for key, value in settings.items() if key not in ("data", "reward")}


# With every kind of state: a critic, a reference, an adaptive KL coefficient and shuffled updates.
PPO = {
    "recipe": {"name": "ppo", "kl_reward": 0.05, "kl_target": 0.5, "kl_horizon": 100},
    "batch": {"prompts": 4, "group_size": 2, "epochs": 2, "mini_batches": 2},
}
