//! A transformer of an unknown family, guessed from the dimensions in its config.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::inputs::{AUDIO_FIELDS, VOCABULARY_FIELDS, position_limit};
use super::{Described, Family, Reader, activation_named, deepseek, parts, task, vit};
use crate::ModelError;
use crate::architecture::{
    Activation, Attention, Block, Body, Experts, Gate, Layout, Mlp, Norm, NormKind, Positions, Stack,
};
use crate::error::excerpt;
use crate::fields::{HEAD_DIM, HEADS, LAYERS, POSITIONS, VOCABULARY, WIDTH, or_zero};

type Names = &'static [&'static str];

const HIDDEN: Names = &["hidden_size", "n_embd", "n_embed", "d_model", "dim", "model_dim", "emb_dim", "embed_dim"];
const DEPTH: Names = &["num_hidden_layers", "n_layer", "n_layers", "num_layers", "encoder_layers", "depth"];
const DECODER_DEPTH: Names = &["decoder_layers", "num_decoder_layers"];
const QUERY_HEADS: Names = &["num_attention_heads", "n_head", "n_heads", "num_heads", "encoder_attention_heads"];
const KV_HEADS: Names =
    &["num_key_value_heads", "num_kv_heads", "n_head_kv", "n_kv_heads", "kv_n_heads", "multi_query_group_num"];
const HEAD_WIDTH: Names = &["head_dim", "d_kv", "kv_channels", "d_head"];
const INNER: Names =
    &["intermediate_size", "ffn_dim", "n_inner", "d_ff", "ffn_hidden_size", "encoder_ffn_dim", "hidden_dim", "d_inner"];
const EXPERT_COUNT: Names = &["num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"];
const ACTIVE_EXPERTS: Names = &["num_experts_per_tok", "num_experts_per_token", "moe_top_k", "moe_k", "top_k_experts"];
const ACTIVATION: Names = &["hidden_act", "hidden_activation", "activation_function", "activation", "dense_act_fn"];
const ATTENTION_DROPOUT: Names = &["attention_dropout", "attention_probs_dropout_prob", "attn_pdrop", "dropout_rate"];
const DROPOUT: Names = &["hidden_dropout_prob", "hidden_dropout", "resid_pdrop", "dropout", "dropout_rate"];
const ROTARY: Names = &["rope_theta", "rotary_dim", "rotary_emb_base", "rotary_pct", "rope_ratio"];
/// Fields of state-space models, and of networks in stages.
const NO_PLAIN_TRANSFORMER: Names = &["state_size", "hidden_sizes", "depths"];

pub(super) fn describe(config: Reader) -> Described {
    let name = excerpt(config.text("model_type")?);
    let Some(field) = config.first_present(&["text_config", "llm_config", "language_config"]) else {
        return guess(config, &name);
    };
    let text = config.part(field)?;
    let mut model = match text.text("model_type").ok().and_then(Family::find) {
        Some(family) => {
            config.assume(format!(
                "`{name}` is an unknown family, so only its `{}` language model was followed",
                family.model_type
            ));
            (family.describe)(text)?
        }
        None => guess(text, &name)?,
    };
    match config.part("vision_config").ok().and_then(tower_parameters) {
        Some(parameters) => {
            config.assume("its vision tower was sized from its width and depth".into());
            model.idle_parameters = model.idle_parameters.saturating_add(parameters);
        }
        None => config.assume("its other parts were left out".into()),
    }
    Ok(model)
}

/// The blocks' matrices, which are nearly all of a tower.
fn tower_parameters(config: Reader) -> Option<u64> {
    let hidden = size(config, &["embed_dim", "hidden_size"], WIDTH).ok()??;
    let inner = size(config, INNER, WIDTH).ok()?.unwrap_or(4 * hidden);
    Some(size(config, DEPTH, LAYERS).ok()?? * hidden * (4 * hidden + 2 * inner))
}

fn guess(config: Reader, name: &str) -> Described {
    let refuse = |why: &str| {
        config.unsupported(format!(
            "`{name}` is an unknown family, and {why}. For a rough estimate, give its size with `--params`"
        ))
    };
    if config.first_present(NO_PLAIN_TRANSFORMER).is_some() || config.first_present(AUDIO_FIELDS.as_slice()).is_some() {
        return Err(refuse("is not a plain transformer over text or images"));
    }
    let require = |names, what: &str| {
        let field = config.first_present(names).filter(|field| !config.get(field).is_some_and(Value::is_array));
        field.ok_or_else(|| refuse(&format!("its config gives no {what}")))
    };
    let (hidden, heads) = (require(HIDDEN, "hidden size")?, require(QUERY_HEADS, "number of attention heads")?);
    let layers = config.size(require(DEPTH, "number of layers")?, LAYERS)?;
    let ((norm, attention, mlp), hidden) = (block_parts(config, hidden, heads)?, config.size(hidden, WIDTH)?);
    let block = parts::block(norm, attention, mlp);
    let label = |kind: &str| {
        let gate = if mlp.gate == Gate::None { "plain" } else { "gated" };
        let experts = mlp.experts.map_or(String::new(), |experts| format!(" in each of {} experts", experts.count));
        config.assume(format!(
            "`{name}` is an unknown family, so {kind} was assumed, with {layers} layers of width {hidden}, {} heads \
             ({} for keys and values) and a {gate} MLP of width {}{experts}",
            attention.heads, attention.kv_heads, mlp.width
        ));
    };
    if config.first_present(&VOCABULARY_FIELDS).is_none()
        && config.get("patch_size").is_some()
        && config.get("image_size").is_some()
    {
        label("a ViT-like encoder");
        let (source, rows) = vit::patches(config)?;
        let stack = parts::encoder(source, hidden, Positions::Learned { rows }, block, layers);
        return task::vision(config, Body::Single(stack), false);
    }
    let source = parts::tokens(config.size(require(&VOCABULARY_FIELDS, "vocabulary size")?, VOCABULARY)?, hidden);
    let max_positions = position_limit(*config)?;
    let positions = match max_positions {
        _ if attention.rotary > 0 => Positions::Rotary { theta: config.positive("rope_theta").unwrap_or(10_000.0) },
        Some(rows) => Positions::Learned { rows },
        None => Positions::Sinusoidal,
    };
    let mut stack = Stack {
        max_positions,
        embedding_dropout: mlp.output_dropout,
        ..parts::decoder(source, hidden, positions, block, layers)
    };
    // transformers 4 ties the head unless the config says otherwise.
    let tied = config.get("tie_word_embeddings").is_none() || config.flag("tie_word_embeddings")?;
    let mut model = if config.flag("is_encoder_decoder")? {
        label("an encoder-decoder");
        let crossed = Block { cross_attention: Some(attention), ..block };
        let blocks = vec![crossed; size(config, DECODER_DEPTH, LAYERS)?.unwrap_or(layers) as usize];
        let decoder = Stack { blocks, ..stack.clone() };
        task::encoder_decoder(config, Stack { causal: false, ..stack }, decoder, parts::language_model(tied))?
    } else if is_encoder(config, name)? {
        label("a BERT-like encoder");
        stack.blocks.fill(Block { layout: Layout::PostNorm, ..block });
        task::encoder(
            config,
            Stack { causal: false, embedding_norm: Some(block.norm), final_norm: None, ..stack },
            false,
        )?
    } else {
        label("a decoder");
        // Without a mark on each layer, a window may be unused; leaving it out errs on the safe side.
        if config.get("layer_types").is_some() && config.size("sliding_window", POSITIONS).is_ok() {
            config.slide(&mut stack, |_| false)?;
        }
        task::decoder(config, stack)?
    };
    task::set_tied(&mut model, tied);
    Ok(model)
}

fn is_encoder(config: Reader, name: &str) -> Result<bool, ModelError> {
    Ok(match task::task(config)? {
        Some("MaskedLM") => true,
        Some("CausalLM" | "LMHeadModel") => false,
        _ => {
            name.contains("bert")
                || config.first_present(&["type_vocab_size", "attention_probs_dropout_prob"]).is_some()
        }
    })
}

fn block_parts(config: Reader, hidden_field: &str, heads_field: &str) -> Result<(Norm, Attention, Mlp), ModelError> {
    let hidden = config.size(hidden_field, WIDTH)?;
    let named = config.first_present(ACTIVATION).and_then(|field| config.text(field).ok()).unwrap_or_default();
    let rms = config.first_present(&["rms_norm_eps", "rmsnorm"]).is_some();
    let activation =
        activation_named(named).unwrap_or(if rms || named == "swiglu" { Activation::Silu } else { Activation::Gelu });
    let gated = (rms && activation != Activation::ReluSquared)
        || activation == Activation::Silu
        || named.ends_with("glu")
        || config.text("feed_forward_proj").is_ok_and(|kind| kind.starts_with("gated"));
    let width = size(config, INNER, WIDTH)?.unwrap_or(4 * hidden);
    let dense = match gated {
        true => parts::gated_mlp(width, activation, false),
        false => parts::mlp(width, activation, ["mlp.up_proj", "mlp.down_proj"], true),
    };
    let output_dropout = rate(config, DROPOUT)?;
    let mlp = Mlp { output_dropout, ..sparse(config, dense)?.unwrap_or(dense) };
    let norm = if rms { parts::LLAMA_NORM } else { parts::TORCH_NORM };
    let attention = attention(config, hidden_field, heads_field, !gated)?;
    let rotated = norm.kind == NormKind::Rms || config.first_present(ROTARY).is_some();
    let attention = Attention {
        rotary: if rotated { attention.rotary } else { 0 },
        dropout: rate(config, ATTENTION_DROPOUT)?,
        output_dropout,
        ..attention
    };
    Ok((norm, attention, mlp))
}

fn attention(config: Reader, hidden_field: &str, heads_field: &str, bias: bool) -> Result<Attention, ModelError> {
    let heads = config.size(heads_field, HEADS)?;
    if config.get("kv_lora_rank").is_some() {
        return deepseek::latent_attention(config, heads);
    }
    let head_dim = match size(config, HEAD_WIDTH, HEAD_DIM)? {
        Some(width) => width,
        None => config.hidden_and_heads(hidden_field, heads_field)?.0 / heads,
    };
    let kv_heads = match config.first_present(KV_HEADS) {
        Some(field) => config.heads_dividing(field, heads_field, heads)?,
        None if config.flag("multi_query")? => 1,
        None => heads,
    };
    Ok(parts::llama_attention(heads, kv_heads, head_dim, bias, bias))
}

fn sparse(config: Reader, dense: Mlp) -> Result<Option<Mlp>, ModelError> {
    let (Some(count), Some(active)) = (config.first_present(EXPERT_COUNT), config.first_present(ACTIVE_EXPERTS)) else {
        return Ok(None);
    };
    if config.get(count).is_some_and(|count| count == 0 || count == 1) {
        return Ok(None);
    }
    let width = config.optional_size("moe_intermediate_size", WIDTH)?.unwrap_or(dense.width);
    let shared_width =
        match size(config, &["shared_expert_intermediate_size", "shared_intermediate_size"], or_zero(WIDTH))? {
            Some(shared) => shared,
            None => {
                width * size(config, &["n_shared_experts", "num_shared_experts"], 0..=WIDTH.end() / width)?.unwrap_or(0)
            }
        };
    let experts = Experts { shared_width, ..config.experts(count, active)? };
    Ok(Some(Mlp { experts: Some(experts), ..parts::gated_mlp(width, dense.activation, false) }))
}

fn size(config: Reader, names: Names, range: RangeInclusive<u64>) -> Result<Option<u64>, ModelError> {
    config.first_present(names).map(|field| config.size(field, range)).transpose()
}

fn rate(config: Reader, names: Names) -> Result<f64, ModelError> {
    config.first_present(names).map_or(Ok(0.0), |field| config.rate(field))
}
