"""A Llama small enough to train from nothing in seconds, with no download."""

from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from rlcourse.lm.saving import save_model
from rlcourse.outputs import whole_folder

WHOLE_TOKENS = ["####", "<calculator>", "</calculator>", "<result>", "</result>"]


def tiny_tokenizer() -> PreTrainedTokenizerFast:
    """One token a byte, so it reads any text, and one for each tag that the tasks use."""
    tokens = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges=[]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    backend.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )
    tokenizer.add_tokens(WHOLE_TOKENS)
    return tokenizer


def tiny_architecture(hidden: int = 64, layers: int = 2) -> LlamaConfig:
    """The tiny model's config."""
    tokenizer = tiny_tokenizer()
    return LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=hidden,
        intermediate_size=2 * hidden,
        num_hidden_layers=layers,
        num_attention_heads=4,
        max_position_embeddings=2048,
        # The usual 0.02 and 10,000 suit models and texts a hundred times larger. With them, this
        # one is slower to learn addition, and on some seeds stalls.
        initializer_range=hidden**-0.5,
        rope_parameters={"rope_type": "default", "rope_theta": 30.0},
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )


def make_tiny_model(
    folder: str | Path, *, hidden: int = 64, layers: int = 2, seed: int = 0
) -> Path:
    """Save a Llama with random weights, and its tokenizer, as an ordinary Hugging Face folder."""
    config = tiny_architecture(hidden, layers)
    tokenizer = tiny_tokenizer()
    with torch.random.fork_rng(devices=[]), whole_folder(Path(folder)) as partial:
        torch.default_generator.manual_seed(seed)
        save_model(LlamaForCausalLM(config), tokenizer, partial)
    return Path(folder)
