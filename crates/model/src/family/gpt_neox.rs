//! GPT-NeoX and Pythia: partly rotated heads, with attention and the MLP side by side.

use serde_json::{Value, json};

use super::{Described, Family, Reader, llama, parts, task};
use crate::architecture::{Attention, Layout, Mlp, Projection, Stack};
use crate::fields::WIDTH;

pub(super) const GPT_NEOX: Family = Family {
    fallbacks: &[("partial_rotary_factor", "rotary_pct"), ("rope_theta", "rotary_emb_base")],
    ..Family::new("gpt_neox", defaults, describe)
};

fn defaults() -> Value {
    json!({
        "vocab_size": 50432, "hidden_size": 6144, "num_hidden_layers": 44, "num_attention_heads": 64,
        "intermediate_size": 24576, "hidden_act": "gelu", "max_position_embeddings": 2048, "layer_norm_eps": 1e-5,
        "rotary_pct": 0.25, "rotary_emb_base": 10000.0, "use_parallel_residual": true, "attention_bias": true,
        "tie_word_embeddings": false,
    })
}

fn describe(config: Reader) -> Described {
    let (hidden, heads) = config.hidden_and_heads("hidden_size", "num_attention_heads")?;
    let (bias, output_dropout) = (config.flag("attention_bias")?, config.rate("hidden_dropout")?);
    let projection = Projection::Fused(parts::linear("attention.query_key_value", bias));
    let attention = Attention {
        rotary: config.rotated("partial_rotary_factor", hidden / heads)?,
        rotary_is_joined: true,
        dropout: config.rate("attention_dropout")?,
        output_dropout,
        softmax_in_fp32: true,
        ..parts::attention(heads, hidden / heads, projection, parts::linear("attention.dense", bias))
    };
    let (width, activation) = (config.size("intermediate_size", WIDTH)?, config.activation("hidden_act")?);
    let mlp = Mlp { output_dropout, ..parts::mlp(width, activation, ["mlp.dense_h_to_4h", "mlp.dense_4h_to_h"], true) };
    let mut block = parts::block(parts::layer_norm(config.positive("layer_norm_eps")?), attention, mlp);
    if config.flag("use_parallel_residual")? {
        block.layout = Layout::Parallel { shared_norm: false };
    }
    task::decoder(config, Stack { embedding_dropout: output_dropout, ..llama::stack(config, block)? })
}
