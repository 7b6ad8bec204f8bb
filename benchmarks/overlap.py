"""Sampling beside training, against the same set-up taking turns.

    python -m benchmarks.overlap --json [--seeds 5] [--timeline FILE]

A real vLLM server is held to one core and the trainer to another. Each seed trains the task of
`overlap_task` twice on that server, with sampler.lag=0 and with a lag. `speedup` is the overlapped
runs' steps a second over the others'. The times leave out starting the server and loading the
model. It needs Linux, and vLLM's CPU build, which it installs with tools/vllm_env.sh.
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


def measure(folder: Path, seeds: range, steps: int, lag: int) -> dict[str, list[dict[str, Any]]]:
    """Each arm's runs. The arms alternate, so that a drift in the machine's speed hits both."""
    settings = overlap_task.prepare(folder)
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[-1:])
    runs: dict[str, list[dict[str, Any]]] = {arm: [] for arm in ARMS}
    with closing(start_server(settings, folder)) as server:
        os.sched_setaffinity(0, cores[:1])
        for seed in seeds:
            for arm, its_lag in zip(ARMS, (0, lag), strict=True):
                sampler = {"name": "vllm-server", "url": server.url, "lag": its_lag}
                changes = {"seed": seed, "steps": steps, "sampler": settings["sampler"] | sampler}
                with tempfile.TemporaryDirectory() as out:
                    runs[arm].append(timed_run(settings | changes, Path(out)))
                print(f"Seed {seed}, {arm}: {runs[arm][-1]['seconds']:.1f} s", file=sys.stderr)
    return runs


def summary(runs: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    """The speed-up, and each figure for each seed. Intervals are 95%, over seeds."""
    turns, overlapped = (runs[arm] for arm in ARMS)
    found: dict[str, Any] = {
        "speedup": sum(run["seconds"] for run in turns) / sum(run["seconds"] for run in overlapped)
    }
    for arm in ARMS:
        names = [name for name in runs[arm][0] if name != "steps"]
        found[arm] = {name: [round(run[name], 4) for run in runs[arm]] for name in names}
    if len(turns) > 1:
        for name in ("accuracy", "reward/mean"):
            for arm in ARMS:
                interval = mean_interval([run[name] for run in runs[arm]])
                found[arm][f"{name}, mean and interval"] = [round(float(x), 4) for x in interval]
            leads = [
                ours[name] - other[name] for ours, other in zip(overlapped, turns, strict=True)
            ]
            found[f"lead in {name}"] = [round(float(x), 4) for x in mean_interval(leads)]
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
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--lag", type=int, default=4)
    parser.add_argument("--timeline", type=Path, help="a CSV file for the first seed's timeline")
    parser.add_argument("--folder", type=Path, help="keeps the warmed-up model for the next time")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.here:
        sys.exit(rerun_with_vllm())

    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    with tempfile.TemporaryDirectory() as scratch:
        runs = measure(arguments.folder or Path(scratch), seeds, arguments.steps, arguments.lag)
    if arguments.timeline:
        lines = ["run,step,what,start,end"]
        for arm, lag in zip(ARMS, (0, arguments.lag), strict=True):
            for *labels, start, end in timeline(arm, runs[arm][0]["steps"], lag):
                lines.append(",".join([*map(str, labels), f"{start:.3f}", f"{end:.3f}"]))
        arguments.timeline.write_text("\n".join(lines) + "\n", encoding="utf-8")
    found = summary(runs)
    if arguments.json:
        print(json.dumps(found))
        return
    print(f"Overlap makes {found['speedup']:.2f} times as many steps a second.")
    for arm in ARMS:
        print(f"{arm}:", *(f"  {name}: {values}" for name, values in found[arm].items()), sep="\n")


if __name__ == "__main__":
    main()
