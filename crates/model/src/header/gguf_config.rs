//! Turns GGUF's metadata into the config that the model was converted from.

use serde_json::{Value, json};

use super::{Checkpoint, Problem};
use crate::error::excerpt;
use crate::json::Object;

/// llama.cpp's names for the families that transformers spells differently.
const FAMILIES: &[(&str, &str)] = &[
    ("qwen2vl", "qwen2"),
    ("qwen3vl", "qwen3"),
    ("qwen3vlmoe", "qwen3_moe"),
    ("qwen3next", "qwen3_next"),
    ("qwen35", "qwen3_5_text"),
    ("qwen35moe", "qwen3_5_moe_text"),
    ("gemma4", "gemma4_text"),
    ("glm4moe", "glm4_moe"),
    ("llama4", "llama4_text"),
    ("mistral3", "ministral3"),
    ("nemotron_h_moe", "nemotron_h"),
    ("qwen2moe", "qwen2_moe"),
    ("qwen3moe", "qwen3_moe"),
    ("gemma3", "gemma3_text"),
    ("deepseek2", "deepseek_v3"),
    ("gpt-oss", "gpt_oss"),
    ("gptneox", "gpt_neox"),
];

/// GGUF's keys, after the architecture's name, and the fields that take their values in any family.
const SIZES: [(&str, &str); 9] = [
    ("embedding_length", "hidden_size"),
    ("block_count", "num_hidden_layers"),
    ("feed_forward_length", "intermediate_size"),
    ("context_length", "max_position_embeddings"),
    ("attention.head_count", "num_attention_heads"),
    ("attention.key_length", "head_dim"),
    ("attention.sliding_window", "sliding_window"),
    ("expert_used_count", "num_experts_per_tok"),
    ("expert_feed_forward_length", "moe_intermediate_size"),
];
const REQUIRED: [&str; 3] = ["embedding_length", "block_count", "attention.head_count"];

pub(super) fn config(checkpoint: &Checkpoint) -> Result<Object, Problem> {
    let metadata = &checkpoint.metadata;
    let architecture = metadata.text("general.architecture").ok_or("does not say which architecture it holds")?;
    if architecture == "clip" || metadata.text("general.type").is_some_and(|kind| kind != "model") {
        return Err("only accompanies a model, as an adapter or a vision projector does".into());
    }
    let mut mapping = Mapping { checkpoint, architecture, config: Object::new() };
    if let Some(key) = REQUIRED.iter().find(|key| mapping.size(key).is_none()) {
        return Err(format!("does not give `{}.{key}` as a number above 0", excerpt(architecture)));
    }
    let family = mapping.family();
    mapping.add_common(family);
    mapping.add_own(family);
    Ok(mapping.config)
}

struct Mapping<'a> {
    checkpoint: &'a Checkpoint,
    architecture: &'a str,
    config: Object,
}

impl<'a> Mapping<'a> {
    fn family(&self) -> &'a str {
        match self.architecture {
            "llama" if self.size("expert_count").is_some() => "mixtral",
            "llama" if self.size("attention.sliding_window").is_some() => "mistral",
            name => FAMILIES.iter().find(|(gguf, _)| *gguf == name).map_or(name, |(_, family)| family),
        }
    }

    fn add_common(&mut self, family: &str) {
        self.set("model_type", excerpt(family));
        for (key, field) in SIZES {
            self.copy(key, field);
        }
        let embedded = self.rows("token_embd.weight");
        let listed = self.checkpoint.metadata.length("tokenizer.ggml.tokens");
        // The embedding is often padded past the list of tokens.
        if let Some(vocabulary) = embedded.or(self.size("vocab_size")).or(listed) {
            self.set("vocab_size", vocabulary);
        }
        self.set("num_key_value_heads", self.kv_heads());
        self.set("tie_word_embeddings", !self.has("output.weight"));
        self.set("attention_bias", self.has("blk.0.attn_q.bias") || self.has("blk.0.attn_qkv.bias"));
        let experts = match family {
            "mixtral" | "gpt_oss" | "llama4_text" => "num_local_experts",
            "deepseek_v3" | "glm4_moe" | "nemotron_h" => "n_routed_experts",
            _ => "num_experts",
        };
        self.copy("expert_count", experts);
        if let Some(theta) = self.checkpoint.metadata.real(&self.key("rope.freq_base")) {
            self.set("rope_theta", theta);
        }
    }

    fn add_own(&mut self, family: &str) {
        let head_dim = self.size("embedding_length").zip(self.size("attention.head_count")).map(|(all, n)| all / n);
        match family {
            "llama" | "granite" => self.set("mlp_bias", self.has("blk.0.ffn_up.bias")),
            "qwen3" | "qwen3_moe" | "ministral3" => {
                self.set("head_dim", self.size("attention.key_length").or(head_dim))
            }
            // Every layer is described as attending, and those that are recurrent are then told by their tensors.
            "qwen3_next" | "qwen3_5_text" | "qwen3_5_moe_text" => {
                self.set("full_attention_interval", 1);
                self.copy("expert_shared_feed_forward_length", "shared_expert_intermediate_size");
            }
            "lfm2" => self.set("block_auto_adjust_ff_dim", false),
            "nemotron_h" => self.add_nemotron(),
            "gemma4_text" => self.add_gemma4(),
            "glm4_moe" => {
                self.add_shared_experts();
                self.set("use_qk_norm", self.has("blk.0.attn_q_norm.weight"));
            }
            "llama4_text" => {
                self.copy("feed_forward_length", "intermediate_size_mlp");
                self.copy("expert_feed_forward_length", "intermediate_size");
                self.copy("interleave_moe_layer_step", "interleave_moe_layer_step");
            }
            "qwen2_moe" => {
                // Early files give these two widths only through their tensors.
                self.set("moe_intermediate_size", self.rows("blk.0.ffn_up_exps.weight"));
                self.set("shared_expert_intermediate_size", self.rows("blk.0.ffn_up_shexp.weight"));
            }
            "gpt_oss" => self.copy("expert_feed_forward_length", "intermediate_size"),
            "deepseek_v3" => self.add_latent_attention(),
            "gpt2" => self.copy("feed_forward_length", "n_inner"),
            "gpt_neox" => {
                self.set("use_parallel_residual", self.whole("use_parallel_residual") != Some(0));
                if let Some((rotary, head_dim)) = self.size("rope.dimension_count").zip(head_dim) {
                    self.set("rotary_pct", rotary as f64 / head_dim as f64);
                }
            }
            "falcon" => {
                self.copy("feed_forward_length", "ffn_hidden_size");
                self.set("num_kv_heads", self.kv_heads());
                self.set("multi_query", self.kv_heads() == Some(1));
                self.set("new_decoder_architecture", self.has("blk.0.attn_norm_2.weight"));
            }
            "bert" => {
                self.set("architectures", json!(["BertModel"]));
                self.set("type_vocab_size", self.rows("token_types.weight").unwrap_or(1));
            }
            "t5" => {
                self.copy("feed_forward_length", "d_ff");
                self.copy("attention.key_length", "d_kv");
                self.copy("decoder_block_count", "num_decoder_layers");
                self.copy("attention.relative_buckets_count", "relative_attention_num_buckets");
                self.set(
                    "feed_forward_proj",
                    if self.has("enc.blk.0.ffn_gate.weight") { "gated-gelu" } else { "relu" },
                );
            }
            _ => {}
        }
    }

    /// Newer files describe the cache as one shared head, and keep the real lengths under `_mla`.
    fn add_latent_attention(&mut self) {
        let length = |of: &str| {
            self.size(&format!("attention.{of}_length_mla")).or(self.size(&format!("attention.{of}_length")))
        };
        let (key, value, rotary) = (length("key"), length("value"), self.size("rope.dimension_count"));
        self.config.shift_remove("head_dim");
        self.set("num_key_value_heads", self.size("attention.head_count"));
        self.set("qk_rope_head_dim", rotary);
        self.set("qk_nope_head_dim", key.zip(rotary).and_then(|(key, rotary)| key.checked_sub(rotary)));
        self.set("v_head_dim", value);
        self.set("q_lora_rank", self.size("attention.q_lora_rank"));
        self.copy("attention.kv_lora_rank", "kv_lora_rank");
        self.add_shared_experts();
    }

    fn add_shared_experts(&mut self) {
        self.set("first_k_dense_replace", self.whole("leading_dense_block_count").unwrap_or(0));
        self.set("n_shared_experts", self.whole("expert_shared_count").unwrap_or(0));
    }

    fn add_nemotron(&mut self) {
        let mlp = if self.size("expert_count").is_some() { "moe" } else { "mlp" };
        let kinds = self.by_layer("feed_forward_length", mlp, "full_attention");
        self.set("layers_block_type", kinds);
        self.copy("expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size");
        self.copy("moe_latent_size", "moe_latent_size");
    }

    fn add_gemma4(&mut self) {
        self.set(
            "layer_types",
            self.by_layer("attention.sliding_window_pattern", "sliding_attention", "full_attention"),
        );
        self.copy("attention.key_length", "global_head_dim");
        self.copy("attention.key_length_swa", "head_dim");
        self.copy("attention.shared_kv_layers", "num_kv_shared_layers");
        self.set("hidden_size_per_layer_input", self.whole("embedding_length_per_layer_input").unwrap_or(0));
        self.set("vocab_size_per_layer_input", self.rows("per_layer_token_embd.weight").unwrap_or(0));
        self.set("enable_moe_block", self.size("expert_count").is_some());
        self.copy("expert_used_count", "top_k_experts");
    }

    /// A name for each layer, by whether its entry in the list under `key` is above 0. `None` without a list.
    fn by_layer(&self, key: &str, if_set: &'static str, if_zero: &'static str) -> Option<Vec<&'static str>> {
        let entry = |layer| self.checkpoint.metadata.of_layer(&self.key(key), layer as usize);
        (0..self.size("block_count")?).map(|layer| Some(if entry(layer)? > 0 { if_set } else { if_zero })).collect()
    }

    fn kv_heads(&self) -> Option<u64> {
        self.size("attention.head_count_kv").or(self.size("attention.head_count"))
    }

    fn key(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }

    fn whole(&self, key: &str) -> Option<u64> {
        self.checkpoint.metadata.whole(&self.key(key))
    }

    /// GGUF writes 0 for "none".
    fn size(&self, key: &str) -> Option<u64> {
        self.whole(key).filter(|size| *size > 0)
    }

    fn has(&self, tensor: &str) -> bool {
        self.checkpoint.tensors.iter().any(|found| found.name == tensor)
    }

    fn rows(&self, tensor: &str) -> Option<u64> {
        self.checkpoint.tensors.iter().find(|found| found.name == tensor)?.shape.iter().rev().nth(1).copied()
    }

    fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.config.insert(field.into(), value.into());
    }

    fn copy(&mut self, key: &str, field: &str) {
        if let Some(size) = self.size(key) {
            self.set(field, size);
        }
    }
}
