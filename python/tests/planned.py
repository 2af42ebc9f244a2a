"""Tiny real models, data for them, and a device that holds only so many tokens."""

import random
from pathlib import Path

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

torch.set_num_threads(1)
PROFILE = Path(__file__).parents[2] / "crates/plan/tests/plan/profile-v1.json"


def t5():
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_heads": 2, "num_layers": 1, "vocab_size": 50}
    config = transformers.T5Config(**sizes, dropout_rate=0.0, decoder_start_token_id=0)
    return transformers.T5ForConditionalGeneration(config)


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, vocab_size=50, initializer_range=0.5))


def examples(model, count=40):
    rng = random.Random(0)

    def tokens(longest):
        return [rng.randrange(3, 50) for _ in range(rng.randint(2, longest))]

    sources = [tokens(24) for _ in range(count)]
    return [{"input_ids": ids, "labels": tokens(12) if model.config.is_encoder_decoder else ids} for ids in sources]


def pad(batch):
    def field(name, value):
        return pad_sequence([torch.tensor(example[name]) for example in batch], True, value)

    return {
        "input_ids": field("input_ids", 0),
        "attention_mask": field("input_ids", 0).ne(0),
        "labels": field("labels", -100),
    }


def hold_only(model, tokens, in_backward=True):
    """Above `tokens`, the real allocator refuses: by default late in backward, when most gradients are written."""

    def exhaust(*_):
        torch.empty(2**60, dtype=torch.uint8)

    def watch(module, inputs, output):
        if inputs[0].numel() > tokens:
            output.register_hook(exhaust) if in_backward else exhaust()

    stack = model.get_encoder() if model.config.is_encoder_decoder else model
    stack.get_input_embeddings().register_forward_hook(watch)
    return model


def gradients(model):
    return {name: weight.grad for name, weight in model.named_parameters()}
