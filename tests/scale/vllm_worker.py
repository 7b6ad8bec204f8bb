"""All that test_vllm.py checks on two processes, with one engine: starting it is slow."""

import gc
import json
import os
import sys
import weakref
from pathlib import Path

import torch

from rlcourse import lm
from rlcourse.errors import UserError
from rlcourse.lm.vllm import VllmSampler
from rlcourse.train import load_config, train
from rlcourse.train.hardware.processes import Processes, leave
from rlcourse.train.worlds.samplers import PREFILL_ROOM
from tests.scale.harness import game_run, small_run

folder, model, strategy, parallel = Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4])
rank = int(os.environ["RANK"])
sampler = {"name": "vllm", "max_tokens": 16, "temperature": 0.7, "tensor_parallel": parallel}


def settings(name, **changes):
    base = small_run(folder, model=model, processes=2, strategy=strategy, sampler=sampler, steps=3)
    data = {"path": str(folder / "long.jsonl"), "held_out": 0, "max_prompt_tokens": 400}
    return (
        base
        | {"out": folder / name, "data": data, "log_groups": 4, "tools": "calculator"}
        | changes
    )


def trained(name, **changes):
    train(settings(name, **changes), progress=False)


sync, policies = VllmSampler.sync, []
VllmSampler.sync = lambda self, policy: policies.append(weakref.ref(policy)) or sync(self, policy)
# The game has no stop texts, and so would ask for an engine of its own if the engine is shared.
start = VllmSampler.__init__
VllmSampler.__init__ = lambda *args, **options: start(*args, **options | {"stop_texts": True})

# One prompt, longer than a block of vLLM's prefix cache, which every step would find there.
line = json.dumps({"prompt": "The same long prompt. " * 14 + "7?"})
Processes(load_config(settings("launch"))).on_main(
    lambda: (folder / "long.jsonl").write_text(f"{line}\n" * 4, encoding="utf-8")
)
trained("full", **{"optimizer.lr": 0.002})
trained("lora", **{"model.lora.rank": 4, "optimizer.lr": 0.002})
trained("other-seed", seed=1, steps=1)
game = game_run(folder, out=folder / "game", model=model, processes=2, strategy=strategy)
game["optimizer"] = {"lr": 5e-4}  # at the usual rate one step finds the best play, and signal ends
train(game | {"sampler": sampler, "data": {"max_prompt_tokens": 400}}, progress=False)

load, loads = VllmSampler._load, []  # the control: a sampler that keeps its first weights
VllmSampler._load = lambda *args: loads or loads.append(load(*args))
for name, changes in {"stale": {}, "stale-lora": {"model.lora.rank": 4}}.items():
    loads.clear()
    try:
        trained(name, **{"optimizer.lr": 0.002} | changes)
    except UserError as error:
        (folder / f"{name}-{rank}.txt").write_text(str(error), encoding="utf-8")
VllmSampler._load = load

# The sampler alone, with other requests on each process.
chat, policy = lm.Chat.load(model), lm.LMPolicy(lm.load_causal_lm(model))
engine = VllmSampler(chat, model, max_length=400 + PREFILL_ROOM + 16, tensor_parallel=parallel)
engine.sync(policy)
torch.manual_seed(rank)
prompts = [chat.prompt_ids(f"{n}?") for n in range(10 * rank, 10 * rank + 3 + rank)]
many = prompts[:1] * 40, [12] * 40
found = {
    "prompts": prompts,
    "greedy": engine.sample(prompts, [2 + i for i in range(len(prompts))], temperature=0),
    "alone": engine.sample(prompts[:rank], [4] * rank, temperature=0),
    "free": engine.sample(*many, temperature=1),
    "stopped": engine.sample(*many, temperature=1, stop=["1</calculator>", "####2"]),
}
chat.stop_ids = [*chat.stop_ids, *chat.encode("####")]
found["second end"] = engine.sample(*many, temperature=1)
# Nothing of a finished run may outlive it, and the engine must be awake when it ends.
gc.collect()
found["policies alive"] = sum(ref() is not None for ref in policies[:-1])
config = engine.llm.llm_engine.vllm_config
found["prefix caching"] = config.cache_config.enable_prefix_caching
engine.sleep()
core = engine.llm.llm_engine.engine_core
shutdown = core.shutdown
core.shutdown = lambda: (found.update({"asleep at the end": core.is_sleeping()}), shutdown())
leave()
(folder / f"samples-{rank}.json").write_text(json.dumps(found), encoding="utf-8")
