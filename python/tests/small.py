"""Tiny real models, tokenizers and data, which need no hub."""

import random

import tokenizers
import torch
import transformers

WORDS = [f"w{number}" for number in range(40)]
# The budget holds this process too.
QUICK = {"memory": "3GiB", "confirm": False, "headroom": 0, "progress": False}
QUIET = {"save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "report_to": []}
LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {**LAYERS, "vocab_size": 43, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}


def tokenizer():
    vocabulary = {word: number for number, word in enumerate(["<pad>", "</s>", "<unk>", *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special, model_max_length=64)


def llama(kind=transformers.LlamaForCausalLM, **fields):
    torch.manual_seed(0)
    return kind(transformers.LlamaConfig(**{**TEXT, **fields}))


def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    return transformers.T5ForConditionalGeneration(
        transformers.T5Config(vocab_size=43, **sizes, decoder_start_token_id=0)
    )


def triplets(count):
    """The longest of each column has 10 words, and is in a row of its own."""
    dice = random.Random(0)

    def text(is_longest):
        return " " + " ".join(dice.choices(WORDS, k=10 if is_longest else dice.randint(2, 5)))

    return [{"prompt": text(row == 3), "chosen": text(row == 7), "rejected": text(row == 11)} for row in range(count)]


def pad(rows):
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": ids.masked_fill(ids == 0, -100)}


def fail_above(amount, limit):
    """A real failure of the allocator, at a size that does not depend on the machine."""
    if amount > limit:
        torch.empty(1 << 50)


def limited(model, training, otherwise=1 << 30):
    """The model, which runs out of memory above so many tokens."""

    def check(layer, inputs):
        fail_above(inputs[0].numel(), training if torch.is_grad_enabled() else otherwise)

    model.get_input_embeddings().register_forward_pre_hook(check)
    return model
