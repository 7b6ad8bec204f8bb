"""Small real models, and a task that takes seconds to learn, on which lesson 11 is graded.

transformers is imported only when a model is made, since no other exercise needs it.
"""

import random
import tempfile
from pathlib import Path
from typing import Any

import torch

from rlcourse.grading.spec import Caught, Function
from rlcourse.outputs import whole_folder

__all__ = ["digit_tokenizer", "exact", "first_digit", "held_out_accuracy", "save_guesser"]

TOKENS = ["<pad>", "</s>", "=", *"0123456789"]
PAD, EOS = 0, 1
GOAL = 0.8
SETTINGS = {"steps": 60, "lr": 3e-3, "max_tokens": 3}
MISUSES = {  # of the model, while it writes
    "keeps-gradients": "The model runs with gradients on, which holds every activation in memory. "
    "Call it under `torch.no_grad()`.",
    "reads-twice": "After the prompt, feed only the newest token, with `past_key_values`.",
    "drops-the-cache": "You feed the newest token with no cache, so the model has forgotten all "
    "that came before. Pass the last output's `past_key_values`.",
    "short-mask": "Your `attention_mask` is too short. It covers the cached tokens as well as the "
    "new one, so append a 1 to it at each step.",
    "too-many-positions": "`position_ids` covers only the tokens that you feed now, and not those "
    "in the cache.",
}


def digit_tokenizer() -> Any:
    """One token for each digit, and for the equals sign."""
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE({token: i for i, token in enumerate(TOKENS)}, merges=[]))
    backend.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token=TOKENS[PAD], eos_token=TOKENS[EOS]
    )


def digit_model(seed: int = 0, spread: float = 0.5) -> Any:
    """A GPT-2 with random weights. Its positions are absolute, so a wrong one shows."""
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": len(TOKENS), "n_positions": 32, "n_embd": 32, "n_layer": 1, "n_head": 4}
    ids = {"bos_token_id": None, "pad_token_id": PAD, "eos_token_id": EOS}
    config = GPT2Config(**sizes, **ids, initializer_range=spread, tie_word_embeddings=False)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return GPT2LMHeadModel(config).eval()


def cached_only(seed: int = 0) -> Any:
    """The same model, which names each of `MISUSES` and stops."""
    model = digit_model(seed)
    model.transformer.register_forward_pre_hook(_refuse_misuse, with_kwargs=True)
    return model


def _refuse_misuse(body: Any, args: tuple[Any, ...], given: dict[str, Any]) -> None:
    ids = args[0] if args else given.get("input_ids")
    new = (given["inputs_embeds"] if ids is None else ids).shape[1]
    cache, mask = given.get("past_key_values"), given.get("attention_mask")
    cached = 0 if cache is None else cache.get_seq_length()
    positions, has_read = given.get("position_ids"), getattr(body, "has_read", False)
    kept_gradients = getattr(body, "kept_gradients", False)
    body.has_read = True
    body.kept_gradients = torch.is_grad_enabled() and body.wte.weight.requires_grad
    found = {
        "reads-twice": has_read and new > 1,
        "drops-the-cache": has_read and not cached,
        "short-mask": mask is not None and mask.shape[-1] < cached + new,
        "too-many-positions": positions is not None and positions.shape[-1] > new,
        "keeps-gradients": kept_gradients,  # in the call before, so that the cache comes first
    }
    for name, is_so in found.items():
        if is_so:
            raise Caught(name, MISUSES[name])


def first_digit() -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Training and held-out problems such as ("7305=", "7"), of two to four digits."""
    numbers = [
        f"{n:0{width}}" for width in (2, 3, 4) for n in range(0, 10**width, 3 ** (width - 2))
    ]
    random.Random(0).shuffle(numbers)
    problems = [(f"{number}=", number[0]) for number in numbers]
    return problems[200:], problems[:200]


def exact(completion: str, answer: str) -> float:
    """1 for the answer and nothing else."""
    return float(completion == answer)


def save_guesser(folder: Any) -> None:
    """Save a model that was shown the first digit one time in three, and otherwise the last."""
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()  # or every save and load of its 17 tensors draws one
    model, tokenizer = digit_model(spread=0.05), digit_tokenizer()
    optimizer, rng = torch.optim.Adam(model.parameters(), 5e-3), random.Random(0)
    for step in range(120):
        numbers = ["".join(rng.choices("0123456789", k=2 + step % 3)) for _ in range(64)]
        texts = [f"{n}={n[rng.choice([0, -1, -1])]}{TOKENS[EOS]}" for n in numbers]
        ids = torch.tensor(tokenizer(texts).input_ids)
        logits = model(ids, attention_mask=torch.ones_like(ids)).logits[:, -3:-1]
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits.mT, ids[:, -2:]).backward()
        optimizer.step()
    with whole_folder(Path(folder)) as partial:
        model.save_pretrained(partial)
        tokenizer.save_pretrained(partial)


def held_out_accuracy(model: Any) -> float:
    """The share of problems on which the likeliest tokens are the answer and then the end."""
    tokenizer, right = digit_tokenizer(), 0
    _, held_out = first_digit()
    for length in {len(prompt) for prompt, _ in held_out}:
        texts = [f"{p}{answer}{TOKENS[EOS]}" for p, answer in held_out if len(p) == length]
        ids = torch.tensor(tokenizer(texts).input_ids)
        with torch.no_grad():
            logits = model.cpu().eval()(ids, attention_mask=torch.ones_like(ids)).logits
        right += int((logits[:, -3:-1].argmax(-1) == ids[:, -2:]).all(-1).sum())
    return right / len(held_out)


def learns(train_grpo: Function, seed: str) -> tuple[bool, str]:
    """Whether a trainer takes the guesser to the goal, and the figures."""
    from transformers import AutoModelForCausalLM

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, torch.random.fork_rng():
        save_guesser(folder)
        before = held_out_accuracy(AutoModelForCausalLM.from_pretrained(folder))
        torch.manual_seed(random.Random(seed).getrandbits(32))
        returned = train_grpo(folder, first_digit()[0], exact, **SETTINGS)
        if not (isinstance(returned, tuple) and isinstance(returned[0], torch.nn.Module)):
            return False, "Return the trained model, and the list of each step's mean reward."
        after = held_out_accuracy(returned[0])
    return after >= GOAL, f"Held-out accuracy went from {before:.2f} to {after:.2f}; {GOAL} passes."
