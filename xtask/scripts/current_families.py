"""Prints small models of the current families, with what transformers itself makes of them: `current_families.py SEED`.

Each line has a config of random dimensions, its parameters, and the bytes of the cache after a real pass in bf16.
"""

import json
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers

Config = dict[str, Any]
BATCH, LENGTH = 2, 100


def configs(rng: random.Random) -> Iterator[tuple[str, str, Config]]:
    """The model type, the class and the settings."""

    def either() -> bool:
        return rng.random() < 0.5

    def size(unit: int = 32) -> int:
        return unit * rng.randint(2, 6)

    def text(**more: Any) -> Config:
        heads = {"num_attention_heads": 8, "num_key_value_heads": rng.choice([1, 2, 4, 8])}
        sizes = {"vocab_size": size(250), "hidden_size": size(64), "intermediate_size": size(128)}
        tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
        return {
            **heads,
            **sizes,
            **tokens,
            "num_hidden_layers": rng.randint(5, 8),
            "tie_word_embeddings": either(),
            **more,
        }

    def delta(**more: Any) -> Config:
        heads = {"linear_num_key_heads": 2, "linear_num_value_heads": size(2), "linear_conv_kernel_dim": size(1)}
        return text(**heads, linear_key_head_dim=size(16), linear_value_head_dim=size(16), head_dim=size(16), **more)

    def experts(count: str = "num_experts") -> Config:
        return {count: size(2), "num_experts_per_tok": rng.randint(1, 3), "moe_intermediate_size": size()}

    def tower(depth: str = "depth", heads: str = "num_heads", /, **more: Any) -> Config:
        return {depth: rng.randint(1, 3), heads: 4, "hidden_size": size(), "intermediate_size": size(), **more}

    def beside(language: Config, vision: Config | None, **more: Any) -> Config:
        return {"text_config": language, "vision_config": vision, "tie_word_embeddings": either(), **more}

    def qwen_vl(language: Config, **more: Any) -> Config:
        vision = tower(
            out_hidden_size=language["hidden_size"], patch_size=size(2), spatial_merge_size=rng.randint(1, 2)
        )
        return beside(language, vision | more)

    whole, causal, layers = "ForConditionalGeneration", "ForCausalLM", ("num_hidden_layers", "num_attention_heads")
    shared = {"shared_expert_intermediate_size": size()}
    yield "qwen3_5", f"Qwen3_5{whole}", qwen_vl(delta(attention_bias=either()))
    yield "qwen3_5_moe", f"Qwen3_5Moe{whole}", qwen_vl(delta(**experts(), **shared))
    yield "qwen3_next", f"Qwen3Next{causal}", delta(**experts(), **shared, decoder_sparse_step=rng.randint(1, 2))
    yield "qwen3_vl", f"Qwen3VL{whole}", qwen_vl(text(head_dim=128), deepstack_visual_indexes=[0] * rng.randint(0, 2))
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [4, 6, 6]}
    window = {"use_sliding_window": either(), "sliding_window": size(8), "max_window_layers": 3}
    yield "qwen2_5_vl", f"Qwen2_5_VL{whole}", qwen_vl(text(hidden_size=256, rope_parameters=rope, **window))
    language = text(model_type=rng.choice(["mistral", "ministral3"]), head_dim=size(16))
    yield "mistral3", f"Mistral3{whole}", beside(language, tower(*layers), multimodal_projector_bias=either())
    language = text(
        **{"num_hidden_layers": 9, "sliding_window": size(8), "head_dim": size(16), "global_head_dim": size()},
        **{"num_kv_shared_layers": rng.randint(0, 3), "use_double_wide_mlp": either(), "attention_k_eq_v": either()},
        **{"hidden_size_per_layer_input": rng.choice([0, 32]), "vocab_size_per_layer_input": 1500},
        **{"enable_moe_block": either(), "top_k_experts": 2, "num_global_key_value_heads": 1, **experts()},
        final_logit_softcapping=rng.choice([None, 30.0]),
    )
    vision, audio = tower(*layers, num_key_value_heads=2, head_dim=16), tower(*layers, output_proj_dims=size())
    yield "gemma4", f"Gemma4{whole}", beside(language, vision, audio_config=audio if either() else None)
    steps = {"interleave_moe_layer_step": rng.randint(1, 2), "attention_chunk_size": size(8)}
    language = text(**experts("num_local_experts"), **steps, intermediate_size_mlp=size(128), head_dim=size(16))
    projector = dict.fromkeys(["projector_input_dim", "projector_output_dim", "vision_output_dim"], size())
    yield "llama4", f"Llama4{whole}", beside(language, tower(*layers, **projector))
    switches: Config = {"attention_bias": either(), "use_qk_norm": either(), "n_shared_experts": rng.randint(1, 2)}
    yield "glm4_moe", f"Glm4Moe{causal}", text(**experts("n_routed_experts"), **switches, head_dim=size(16))
    yield "granite", f"Granite{causal}", text(attention_bias=either(), mlp_bias=either())
    yield "olmo3", f"Olmo3{causal}", text(sliding_window=size(8), attention_bias=either())
    yield "smollm3", f"SmolLM3{causal}", text(sliding_window=size(8), use_sliding_window=either(), mlp_bias=either())
    switches = {"conv_bias": either(), "block_auto_adjust_ff_dim": either(), "block_ffn_dim_multiplier": 1.5}
    yield "lfm2", f"Lfm2{causal}", text(full_attn_idxs=[1, 4], conv_L_cache=size(1), **switches)
    mamba = {"mamba_num_heads": size(2), "mamba_head_dim": size(8), "n_groups": 2, "ssm_state_size": size(16)}
    pattern = {"hybrid_override_pattern": "M-M*EM", "num_hidden_layers": 6, "chunk_size": size(16)}
    widths = {"moe_shared_expert_intermediate_size": size(), "moe_latent_size": rng.choice([None, 64])}
    yield (
        "nemotron_h",
        f"NemotronH{causal}",
        text(**mamba, **pattern, **widths, **experts("n_routed_experts"), head_dim=32),
    )
    head = rng.choice(["ForMaskedLM", "ForSequenceClassification", "ForTokenClassification", "Model"])
    biases = {f"{part}_bias": either() for part in ("attention", "mlp", "norm", "classifier", "decoder")}
    yield "modernbert", f"ModernBert{head}", text(**biases, cls_token_id=0, sep_token_id=0)


def cache_bytes(model: Any) -> int:
    with torch.no_grad():
        output = model(input_ids=torch.ones(BATCH, LENGTH, dtype=torch.long))
    caches = [each for each in output.values() if isinstance(each, transformers.Cache)]
    held = [each for cache in caches for layer in cache.layers for each in vars(layer).values()]
    held += [each for table in held if isinstance(table, dict) for each in table.values()]
    return sum(each.nbytes for each in held if isinstance(each, torch.Tensor) and each.dim() > 1)


def main() -> None:
    transformers.logging.set_verbosity_error()
    for model_type, name, settings in configs(random.Random(int(sys.argv[1]))):
        fields = {"model_type": model_type, "architectures": [name], **settings}
        config = transformers.AutoConfig.for_model(**json.loads(json.dumps(fields)))
        model = getattr(transformers, name)._from_config(config, dtype=torch.bfloat16).eval()
        facts = {
            "parameters": model.num_parameters(),
            "batch": BATCH,
            "seq_len": LENGTH,
            "kv_cache_bytes": cache_bytes(model),
        }
        print(json.dumps({"config": fields, **facts}), flush=True)


if __name__ == "__main__":
    main()
