//! Guesses a config from the names and shapes of safetensors, which hold no settings.

use serde_json::{Value, json};

use super::tensor::Tensor;
use crate::json::Object;

const EMBEDDINGS: [&str; 6] = ["embed_tokens", "wte", "word_embeddings", "embed_in", "shared", "tok_embeddings"];
const TOWERS: [&str; 4] = ["vision", "visual", "audio_tower", "projector"];
const UP_PROJECTIONS: [&str; 7] = ["up_proj", "w3", "intermediate.dense", "dense_h_to_4h", "fc1", "lin1", "wi"];
/// Shapes do not show how a projection is cut into heads. Models from this width on mostly have heads of 128.
const WIDE: u64 = 2560;
const LATENT_VALUE_WIDTH: u64 = 128;

/// A part of a tensor's name that gives a family away. The first that occurs decides.
const MARKS: [(&str, &str); 13] = [
    ("attn.c_attn", "gpt2"),
    ("attention.self.query", "bert"),
    ("attention.q_lin", "distilbert"),
    ("EncDecAttention", "t5"),
    ("encoder_attn", "bart"),
    ("embed_in", "gpt_neox"),
    ("decoder.embed_positions", "opt"),
    ("pre_feedforward_layernorm", "gemma2"),
    ("kv_a_proj_with_mqa", "deepseek_v3"),
    (".experts.", "mixtral"),
    ("self_attn.qkv_proj", "phi3"),
    ("self_attn.q_norm", "qwen3"),
    ("self_attn.q_proj.bias", "qwen2"),
];

/// A text model's config, and the parameters of the towers beside it.
pub(super) fn guess(tensors: &[Tensor]) -> Option<(Object, u64)> {
    let (towers, text): (Vec<_>, Vec<_>) =
        tensors.iter().partition(|tensor| TOWERS.iter().any(|tower| tensor.name.contains(tower)));
    let shapes = Shapes(text);
    let (vocabulary, hidden) = EMBEDDINGS.iter().find_map(|module| shapes.matrix(module))?;
    let family = MARKS.iter().find(|(mark, _)| shapes.has(mark)).map_or("llama", |(_, family)| family);

    let query = shapes.outputs("q_proj").or(shapes.outputs("q")).unwrap_or(hidden);
    let fused_key = || Some(shapes.outputs("qkv_proj").or(shapes.outputs("query_key_value"))?.checked_sub(query)? / 2);
    let key = shapes.outputs("k_proj").or_else(fused_key).unwrap_or(query);
    let usual = if hidden >= WIDE { 128 } else { 64 };
    let normed = shapes.shape("q_norm").and_then(|shape| shape.first().copied()).filter(|width| *width < query);
    let head_dim = [query, key].into_iter().fold(normed.unwrap_or(usual), gcd).max(1);
    let inner = UP_PROJECTIONS.iter().find_map(|module| shapes.outputs(module));
    let inner = inner.or(shapes.outputs("gate_up_proj").map(|both| both / 2)).unwrap_or(4 * hidden);

    let mut config = Object::new();
    let mut set = |field: &str, value: Value| config.insert(field.into(), value);
    set("model_type", family.into());
    set("vocab_size", vocabulary.into());
    set("hidden_size", hidden.into());
    set("num_hidden_layers", shapes.count(|name| name)?.into());
    set("num_attention_heads", (query / head_dim).into());
    set("num_key_value_heads", (key / head_dim).into());
    set("head_dim", head_dim.into());
    for field in ["intermediate_size", "n_inner", "hidden_dim", "d_ff", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim"]
    {
        set(field, inner.into());
    }
    set("tie_word_embeddings", (shapes.matrix("lm_head").or(shapes.matrix("embed_out")).is_none()).into());
    if let Some((positions, _)) = shapes.matrix("wpe").or(shapes.matrix("position_embeddings")) {
        set("max_position_embeddings", positions.into());
    }
    match family {
        "mixtral" => {
            let router = shapes.matrix("gate").or(shapes.matrix("router"));
            let listed = shapes.count(|name| name.split_once(".experts.").map_or("", |(_, rest)| rest));
            set("num_local_experts", router.map(|(experts, _)| experts).or(listed)?.into());
        }
        "deepseek_v3" => {
            let rank = |norm| shapes.shape(norm).and_then(|shape| shape.first().copied());
            let heads = shapes.matrix("o_proj")?.1 / LATENT_VALUE_WIDTH;
            set("num_attention_heads", heads.into());
            set("num_key_value_heads", heads.into());
            set("kv_lora_rank", rank("kv_a_layernorm")?.into());
            set("q_lora_rank", rank("q_a_layernorm").into());
            set("n_routed_experts", shapes.outputs("gate")?.into());
            set("moe_intermediate_size", shapes.outputs("shared_experts.up_proj")?.into());
        }
        "bert" | "distilbert" if !shapes.has("predictions") && !shapes.has("lm_head") && !shapes.has("vocab_") => {
            set("architectures", json!([if family == "bert" { "BertModel" } else { "DistilBertModel" }]));
        }
        "bart" => {
            set(
                "decoder_layers",
                shapes.count(|name| name.split_once("decoder.").map_or("", |(_, rest)| rest))?.into(),
            );
            set("decoder_attention_heads", (query / head_dim).into());
        }
        _ => {}
    }
    Some((config, towers.iter().map(|tensor| tensor.parameters()).sum()))
}

struct Shapes<'a>(Vec<&'a Tensor>);

impl Shapes<'_> {
    fn has(&self, part: &str) -> bool {
        self.0.iter().any(|tensor| tensor.name.contains(part))
    }

    /// The shape of the weight of the first module whose path ends in `module`.
    fn shape(&self, module: &str) -> Option<&[u64]> {
        let is_wanted = |name: &str| {
            let parent = name.strip_suffix(".weight").and_then(|path| path.strip_suffix(module));
            parent.is_some_and(|parent| parent.is_empty() || parent.ends_with('.'))
        };
        // A packed weight's shape is not that of its layer.
        self.0.iter().find(|tensor| is_wanted(&tensor.name) && tensor.packing() == 1).map(|tensor| &*tensor.shape)
    }

    fn matrix(&self, module: &str) -> Option<(u64, u64)> {
        if let [rows, columns] = *self.shape(module)? { Some((rows, columns)) } else { None }
    }

    fn outputs(&self, module: &str) -> Option<u64> {
        self.matrix(module).map(|(rows, _)| rows)
    }

    /// How many modules are numbered, going by the first number in `part` of each name.
    fn count(&self, part: impl Fn(&str) -> &str) -> Option<u64> {
        let number = |name| part(name).split('.').find_map(|step| step.parse::<u32>().ok());
        self.0.iter().filter_map(|tensor| number(&tensor.name)).max().map(|last| u64::from(last) + 1)
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
