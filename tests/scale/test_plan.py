"""`plan` and `preflight`, against counts made by transformers, peft and hand."""

import shutil

import pytest
import torch
import transformers
from typer.testing import CliRunner

from rlcourse.cli import app
from rlcourse.errors import UserError
from rlcourse.lm import make_tiny_model
from rlcourse.lm.lora import add_lora
from rlcourse.lm.shapes import SHAPES, planned_shape
from rlcourse.train.hardware.gpus import gpu_name
from rlcourse.train.planning import plan, preflight
from tests.scale.harness import SCALE

LLAMA, SEVEN_B = SCALE / "gsm8k-grpo-llama.yaml", SCALE / "own-7b.yaml"


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def architecture(name):
    shape = SHAPES[name]
    kind = "qwen2" if "Qwen" in name else "gpt_neox" if "pythia" in name else "llama"
    return transformers.AutoConfig.for_model(
        kind,
        num_hidden_layers=shape.layers,
        hidden_size=shape.hidden,
        intermediate_size=shape.intermediate,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        vocab_size=shape.vocabulary,
        tie_word_embeddings=kind != "gpt_neox" and shape.parameters < 2e9,
    )


@pytest.mark.parametrize("name", SHAPES)
def test_published_sizes_give_the_published_number_of_parameters(name):
    assert planned_shape(architecture(name)) == SHAPES[name]


def test_lora_parameters_are_those_that_peft_makes():
    name = "Qwen/Qwen2.5-0.5B-Instruct"
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(architecture(name))
        add_lora(model, rank=8, alpha=8, targets="all-linear")
    assert model.num_parameters(only_trainable=True) == SHAPES[name].lora_parameters(8)


def test_the_batch_arithmetic_of_the_published_grpo_run():
    batch = plan(LLAMA).batch
    assert (batch["samples a step"], batch["samples a process"]) == (5120, 640)
    assert (batch["samples a mini-batch"], batch["optimiser steps in all"]) == (1280, 420)


@pytest.mark.parametrize("config", sorted(SCALE.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_config_fits_its_h100s(config):
    planned = plan(config, gpu="h100")
    assert planned.problems == [] and 0 < planned.peak_gb < 72 and planned.hours > 0
    trainers = {"1gpu": 1, "overlap": 4}.get(config.stem.rpartition("-")[2], 8)
    assert f"{trainers} × H100" in str(planned) and "estimate" in str(planned)


@pytest.mark.parametrize(("gpu", "width"), [("T4", 4), ("RTX A4000", 2)])
def test_the_one_gpu_config_fits_a_card_of_16_gb_with_its_weights_once(gpu, width):
    planned = plan(SCALE / "gsm8k-1gpu.yaml", gpu=gpu)
    assert planned.problems == [] and planned.peak_gb < 15
    assert planned.memory["gather"]["weights"] == pytest.approx(width * 1.711 + 0.072, abs=0.01)


def test_lora_saves_memory_where_the_planner_advises_it():
    full, lora = (plan(SEVEN_B, strategy="ddp", **s) for s in ({}, {"model.lora.rank": 16}))
    assert "model.lora.rank=16" in full.problems[0] and lora.problems == []


@pytest.mark.parametrize(
    ("compiled", "seconds", "allocated"),
    [(False, (4.9, 2.2, 3.8), 49), (True, (4.9, 1.6, 2.6), 60)],
)
def test_the_estimates_are_near_the_steps_measured_on_an_h100(compiled, seconds, allocated):
    """The rates were fitted to these rows, so this guards the fit and does not confirm it."""
    share = ["batch.prompts=128", "sampler=torch", "sampler.tensor_parallel=1", "processes=1"]
    share += ["strategy=ddp", "data.max_prompt_tokens=268", f"model.compile={compiled}"]
    planned = plan(LLAMA, *share, gpu="H100", prompt_tokens=107, completion_tokens=205)
    assert tuple(planned.seconds.values()) == pytest.approx(seconds, rel=0.1)
    tensors = max(sum(parts.values()) - parts["overhead"] for parts in planned.memory.values())
    assert allocated <= tensors <= 1.2 * allocated


def test_the_prompts_are_measured_if_they_can_be(tmp_path):
    """The tiny model has a token a letter, and one to begin."""
    data = tmp_path / "prompts.csv"
    data.write_text("prompt,answer\n" + "".join(f"{'x' * n},1\n" for n in range(1, 22)), "utf-8")
    config = {"model": "tiny", "data": {"path": data, "held_out": 0}, "recipe": "grpo"}
    assert "Measured: prompts of 12 tokens, the longest 22." in plan(config).notes
    assert plan(config, prompt_tokens=5).costs.prompt_tokens == 5
    data.unlink()
    assert "could not be measured" in plan(config).notes[0] and plan(config).memory


@pytest.mark.parametrize(
    ("name", "key"),
    [("NVIDIA L4", "L4"), ("NVIDIA L40", "L40"), ("Tesla T4", "T4"), ("NVIDIA T400", None)],
)
def test_a_gpu_is_known_by_whole_words(monkeypatch, name, key):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: name)
    assert gpu_name(torch.device("cuda")) == key


@pytest.mark.parametrize(("strategy", "shards"), [("ddp", 1), ("fsdp2", 8)])
def test_training_takes_sixteen_bytes_a_parameter(strategy, shards):
    parts = plan(SEVEN_B, strategy=strategy).memory["update"]
    total = parts["weights"] + parts["gradients"] + parts["optimiser"]
    assert total == pytest.approx(16 * 7.615616512 / shards)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("strategy=ddp", "update phase needs about"),
        ("sampler.memory_share=0.95", "smaller sampler.memory_share"),
        ("sampler.memory_share=0.1", "no room for one row"),
        ("sampler.tensor_parallel=8", "28 heads"),
        ("model.gradient_checkpointing=false", "model.gradient_checkpointing=true"),
        ("batch.prompts=100", "does not divide among 8"),
        ("batch.mini_batches=3", "no 3 equal mini-batches"),
        ("--gpu=H1000", 'Did you mean "H100"'),
        ("--prompt-tokens=-1", "above 0"),
    ],
)
def test_the_command_refuses_what_cannot_divide_or_fit(change, message):
    result = CliRunner().invoke(app, ["plan", str(SEVEN_B), change])
    assert isinstance(result.exception, UserError) and message in str(result.exception)


def test_an_unknown_model_gets_its_batch_arithmetic_and_no_estimate(tmp_path):
    planned = plan(LLAMA, model=tmp_path / "absent")
    assert planned.batch["samples a step"] == 5120 and planned.memory == {}
    assert "NOT estimated" in str(planned)
    given = plan(LLAMA, model=tmp_path / "absent", shape=SHAPES["Qwen/Qwen2.5-32B-Instruct"])
    assert given.problems


def test_a_stage_is_planned_and_lends_its_shape():
    planned = plan(SCALE / "tldr-rlhf.yaml")
    assert planned.stages["reward"].batch["samples a step"] == 2 * 64
    assert planned.memory["update"]["weights"] == pytest.approx(2 * 4 * 0.162322944)


@pytest.fixture
def rlhf(data, tmp_path):
    model = make_tiny_model(tmp_path / "model", hidden=32)
    (model / "model.safetensors").unlink()
    sizes = {"batch.prompts": 2, "sampler.max_tokens": 4, "processes": 1, "trackers": []}
    sources = {"stages.sft.model": model, "data": data / "tldr", "out": tmp_path / "runs" / "run"}
    sources["stages.reward.data"] = data / "pairs"
    return lambda: list(
        preflight.preflight(SCALE / "tldr-rlhf.yaml", device="cpu", **sizes, **sources)
    )


def test_the_preflight_stands_random_models_in_for_stages(rlhf, tmp_path):
    verdicts = {check.name: check.passed for check in rlhf()}
    assert verdicts["save and resume"] and verdicts["sampler gap"] and verdicts["gradient"]
    assert verdicts["sleep and wake"] is None and False not in verdicts.values()
    assert not list((tmp_path / "runs").iterdir())


def test_the_preflight_stops_at_a_disk_that_is_too_small(rlhf, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    verdicts = [(check.name, check.passed) for check in rlhf()]
    assert verdicts == [("plan", True), ("data", True), ("RAM", True), ("disk", False)]
