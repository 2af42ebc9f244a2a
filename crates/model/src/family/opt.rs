//! OPT: a decoder with learned positions, whose 350m size is post-norm and has a narrower embedding.

use serde_json::{Value, json};

use super::{Described, Family, Reader, bart, parts, task};
use crate::architecture::{Attention, Layout, Mlp, Positions, Stack};
use crate::fields::{LAYERS, POSITIONS, VOCABULARY, WIDTH};

pub(super) const OPT: Family =
    Family { fallbacks: &[("word_embed_proj_dim", "hidden_size")], ..Family::new("opt", defaults, describe) };

fn defaults() -> Value {
    json!({
        "vocab_size": 50272, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "ffn_dim": 3072,
        "activation_function": "relu", "max_position_embeddings": 2048, "dropout": 0.1, "do_layer_norm_before": true,
        "enable_bias": true, "layer_norm_elementwise_affine": true, "tie_word_embeddings": true,
    })
}

fn describe(config: Reader) -> Described {
    let (hidden, heads) = config.hidden_and_heads("hidden_size", "num_attention_heads")?;
    let (bias, output_dropout) = (config.flag("enable_bias")?, config.rate("dropout")?);
    let attention =
        Attention { softmax_in_fp32: true, ..bart::attention(config, hidden, heads, bart::SELF_ATTENTION, bias)? };
    let (width, activation) = (config.size("ffn_dim", WIDTH)?, config.activation("activation_function")?);
    let mlp = Mlp { output_dropout, ..parts::mlp(width, activation, ["fc1", "fc2"], bias) };
    let mut block = parts::block(parts::TORCH_NORM, attention, mlp);
    if !config.flag("do_layer_norm_before")? {
        block.layout = Layout::PostNorm;
    }
    if !config.flag("layer_norm_elementwise_affine")? {
        config.assume("the norms were taken to have weights".into());
    }
    let source = parts::tokens(config.size("vocab_size", VOCABULARY)?, config.size("word_embed_proj_dim", WIDTH)?);
    let limit = config.size("max_position_embeddings", POSITIONS)?;
    let positions = Positions::Learned { rows: limit + bart::RESERVED_POSITIONS };
    let stack = parts::decoder(source, hidden, positions, block, config.size("num_hidden_layers", LAYERS)?);
    let final_norm = if config.flag("_remove_final_layer_norm")? { None } else { stack.final_norm };
    task::decoder(config, Stack { max_positions: Some(limit), final_norm, ..stack })
}
