"""Sampling beside training, against the same set-up taking turns.

    python -m benchmarks.overlap --json [--seeds 5] [--timeline FILE]

A real vLLM server is held to one core and the trainer to another. They run the task of
`overlap_task` twice, with sampler.lag=0 and with a lag. `speedup` is the overlapped run's steps a
second over the other's. Both runs do all the work of training at a learning rate of 0, because
learning would change the answers' lengths, and differently in each.

`--seeds` adds pairs of runs that do learn, with their accuracies and times. All times leave out
starting the server and loading the model. It needs Linux, and installs vLLM's CPU build with
tools/vllm_env.sh.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
import torch

from benchmarks import overlap_task
from benchmarks.hardware import describe_hardware
from rlcourse.core import Batch, mean_interval
from rlcourse.errors import ServerFailed
from rlcourse.lm import Chat
from rlcourse.lm.server.client import Client
from rlcourse.lm.server.process import ServerProcess
from rlcourse.train import load_config, train
from rlcourse.train.worlds.samplers import server_options

ROOT = Path(__file__).parents[1]
PHASES = ("gather", "score", "update", "sync")
ARMS = ("taking turns", "overlapped")
TIMELINE_SECONDS = 8


def start_server(settings: dict[str, Any], folder: Path) -> ServerProcess:
    """The server that a run would start, once it answers. It inherits this process's cores."""
    config = load_config(settings, "sampler=vllm-server")
    options = server_options(config, Chat.load(config.model.path), torch.device("cpu"), gpus=())
    server = ServerProcess(options, folder / "server.log")
    while not server.has_ended:
        with suppress(ServerFailed):
            Client(server.url, timeout=60).check_health()
            return server
        time.sleep(1)
    raise ServerFailed(f"The server did not start. {server.last_error()}")


def timed_run(settings: dict[str, Any], out: Path) -> dict[str, Any]:
    """One run's figures, and under "steps" the moments of its phases and episodes."""
    steps: list[dict[str, Any]] = []

    def note(batch: Batch, metrics: dict[str, float]) -> None:
        moments = {"end": time.perf_counter() - metrics.get("time/eval", 0)}
        for phase, following in zip(PHASES[::-1], ["end", *PHASES[:0:-1]], strict=True):
            moments[phase] = moments[following] - metrics[f"time/{phase}"]
        steps.append(moments | {"episodes": batch.info["sampler/episode_seconds"].tolist()})

    result = train(settings, out=out, callbacks=[note], progress=False)
    if result.stopped:
        raise RuntimeError(result.stopped)
    rows = result.metrics[1:]
    means = ["reward/mean", "length/mean", "length/max", "sampler/lag_mean"]
    means += ["sampler/mixed_versions", "sampler/trainer_wait", "sampler/server_wait", "time/sync"]
    return {
        "seconds": steps[-1]["end"] - steps[0]["gather"],
        "accuracy": overlap_task.accuracy(result.model),
        "most lag": max(row["sampler/lag"] for row in rows),
        "dropped groups": sum(row["sampler/dropped_groups"] for row in rows),
        **{name: fmean(row[name] for row in rows) for name in means},
        "steps": steps,
    }


def timeline(arm: str, steps: list[dict[str, Any]], lag: int) -> list[tuple[Any, ...]]:
    """Rows of (run, step, what, start, end), in seconds from the run's first step."""
    zero, rows = steps[0]["gather"], []
    for number, step in enumerate(steps, 1):
        spans = [("wait", "gather", "score"), ("train", "score", "sync"), ("sync", "sync", "end")]
        for what, start, end in spans:
            rows.append((arm, number, what, step[start] - zero, step[end] - zero))
        entered = steps[max(number - 1 - lag, 0)]["gather"] - zero  # when its batch was started
        rows += [(arm, number, "episode", entered, entered + each) for each in step["episodes"]]
    return rows


def both_arms(settings: dict[str, Any], url: str, lag: int) -> dict[str, dict[str, Any]]:
    """One run of each arm, one straight after the other."""
    runs = {}
    for arm, its_lag in zip(ARMS, (0, lag), strict=True):
        sampler = settings["sampler"] | {"name": "vllm-server", "url": url, "lag": its_lag}
        with tempfile.TemporaryDirectory() as out:
            runs[arm] = timed_run(settings | {"sampler": sampler}, Path(out))
        print(f"Seed {settings['seed']}, {arm}: {runs[arm]['seconds']:.1f} s", file=sys.stderr)
    return runs


def measure(folder: Path, seeds: int, steps: int, lag: int) -> list[dict[str, dict[str, Any]]]:
    """The pair of runs that do not learn, and then a pair for each seed."""
    settings = overlap_task.prepare(folder) | {"steps": steps}
    changes: list[dict[str, Any]] = [{"seed": 0, "optimizer": {"lr": 0}}]
    changes += [{"seed": seed} for seed in range(seeds)]
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[-1:])
    with closing(start_server(settings, folder)) as server:
        os.sched_setaffinity(0, cores[:1])
        return [both_arms(settings | each, server.url, lag) for each in changes]


def summary(pairs: list[dict[str, dict[str, Any]]]) -> dict[str, Any]:
    """Each run's figures, with a list of them over the seeds that learn. Intervals are 95%."""
    fixed, *learning = pairs
    names = [name for name in fixed[ARMS[0]] if name != "steps"]
    found: dict[str, Any] = {"speedup": fixed[ARMS[0]]["seconds"] / fixed[ARMS[1]]["seconds"]}
    for arm in ARMS:
        found[arm] = {name: round(fixed[arm][name], 4) for name in names}
    for arm in ARMS if learning else ():
        figures = {name: [round(pair[arm][name], 4) for pair in learning] for name in names}
        if len(learning) > 1:
            figures["accuracy, mean and interval"] = list(mean_interval(figures["accuracy"]))
        found[f"{arm}, learning"] = figures
    return found | {"hardware": describe_hardware()}


def rerun_with_vllm() -> int:
    """Run this command again where vLLM's CPU build is, patched so that it takes new weights."""
    subprocess.run(["bash", ROOT / "tools/vllm_env.sh", sys.executable], check=True)
    paths = os.pathsep.join([str(ROOT / "tests/scale/patches"), str(ROOT)])
    variables = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
    variables["VLLM_CPU_OMP_THREADS_BIND"] = "nobind"  # it keeps to the core that we give it
    command = [f"{ROOT}/.venv-vllm/bin/python", "-m", "benchmarks.overlap", "--here", *sys.argv[1:]]
    return subprocess.run(command, env=variables).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--seeds", type=int, default=0)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--lag", type=int, default=4)
    parser.add_argument("--timeline", type=Path, help="a TSV file for the first pair's timeline")
    parser.add_argument("--folder", type=Path, help="keeps the warmed-up model for the next time")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.here:
        sys.exit(rerun_with_vllm())

    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        pairs = measure(folder, arguments.seeds, arguments.steps, arguments.lag)
    if arguments.timeline:
        rows = timeline(ARMS[0], pairs[0][ARMS[0]]["steps"], lag=0)
        rows += timeline(ARMS[1], pairs[0][ARMS[1]]["steps"], arguments.lag)
        table = pd.DataFrame(rows, columns=["run", "step", "what", "start", "end"])
        early = table[table.start < TIMELINE_SECONDS]
        early.to_csv(arguments.timeline, sep="\t", index=False, float_format="%.3f")
    print(json.dumps(summary(pairs), indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
