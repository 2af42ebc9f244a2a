//! Causal language models.
//!
//! Each step runs a clone of the model, which shares its weights. The clone's KV cache starts empty and is freed with
//! it, also after an error, and also in the models that have no way to clear theirs.

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;
use candle_nn::init::DEFAULT_KAIMING_NORMAL;
use candle_transformers::models::{
    gemma, gemma2, gemma3, llama, mistral, mixtral, olmo, olmo2, phi3, qwen2, qwen2_moe, qwen3, qwen3_moe,
};
use serde_json::json;

use super::fields::Fields;
use super::{Recipe, decoding};
use crate::Inputs;

/// The recipe of a model with the usual `new` and `forward`, which share no trait.
macro_rules! decoder {
    ($model:ty, $fields:expr $(, $flash_attention:expr)?) => {{
        let fields = $fields;
        let config = fields.read_decoder()?;
        recipe(fields, move |builder| <$model>::new($($flash_attention,)? &config, builder), <$model>::forward)
    }};
}

/// `feed` gives the model tokens that start at a position.
fn recipe<M: Clone + 'static>(
    fields: &Fields,
    load: impl Fn(VarBuilder<'static>) -> Result<M> + 'static,
    feed: fn(&mut M, &Tensor, usize) -> Result<Tensor>,
) -> Recipe {
    let softcap = fields.number("final_logit_softcapping");
    Ok(Box::new(move |builder| {
        let model = load(builder)?;
        Ok(Box::new(move |inputs: &Inputs| {
            let mut model = model.clone();
            decoding::step(inputs, softcap, |ids, position| feed(&mut model, ids, position))
        }))
    }))
}

pub(super) const FAMILIES: &[super::Family] = &[
    ("llama", llama),
    ("mistral", |fields| decoder!(mistral::Model, fields)),
    ("mixtral", |fields| decoder!(mixtral::Model, fields.with_window())),
    ("qwen2", qwen2),
    ("qwen2_moe", |fields| decoder!(qwen2_moe::Model, fields.with_window())),
    ("qwen3", |fields| decoder!(qwen3::ModelForCausalLM, fields.fill(json!({"head_dim": 128})))),
    ("qwen3_moe", |fields| decoder!(qwen3_moe::ModelForCausalLM, fields)),
    ("gemma", |fields| decoder!(gemma::Model, with_gemma_defaults(fields), false)),
    ("gemma2", |fields| decoder!(gemma2::Model, with_gemma2_defaults(fields), false)),
    ("gemma3", |fields| decoder!(gemma3::Model, with_gemma2_defaults(fields), false)),
    ("gemma3_text", |fields| decoder!(gemma3::Model, with_gemma2_defaults(fields), false)),
    ("phi3", |fields| decoder!(phi3::Model, fields)),
    ("olmo", |fields| decoder!(olmo::Model, fields)),
    ("olmo2", |fields| decoder!(olmo2::Model, fields)),
];

fn llama(fields: &mut Fields) -> Recipe {
    let config = fields.read_decoder::<llama::LlamaConfig>()?.into_config(false);
    let usual_head_dim = config.hidden_size.checked_div(config.num_attention_heads).map(|width| width as u64);
    if fields.size("head_dim") != usual_head_dim || fields.flag("attention_bias") || fields.flag("mlp_bias") {
        return Err("its Llama has no biases, and no `head_dim` of its own".to_owned());
    }
    let load = move |builder: VarBuilder<'static>| {
        let cache = llama::Cache::new(true, builder.dtype(), &config, builder.device())?;
        Ok((llama::Llama::load(builder, &config)?, cache))
    };
    recipe(fields, load, |(model, cache), ids, position| model.forward(ids, position, cache))
}

fn qwen2(fields: &mut Fields) -> Recipe {
    let config: qwen2::Config = fields.with_window().read_decoder()?;
    let load = move |builder: VarBuilder<'static>| {
        // The model ties its head unless it finds this weight.
        if !config.tie_word_embeddings {
            let shape = (config.vocab_size, config.hidden_size);
            builder.get_with_hints(shape, "lm_head.weight", DEFAULT_KAIMING_NORMAL)?;
        }
        qwen2::ModelForCausalLM::new(&config, builder)
    };
    recipe(fields, load, qwen2::ModelForCausalLM::forward)
}

fn with_gemma_defaults(fields: &mut Fields) -> &mut Fields {
    // Candle refuses a config that names the activation twice, as Gemma's do.
    fields.remove("hidden_act");
    fields.fill(json!({"hidden_activation": "gelu_pytorch_tanh", "head_dim": 256}))
}

/// Gemma 3 shares these, and its nested configs leave them out.
fn with_gemma2_defaults(fields: &mut Fields) -> &mut Fields {
    with_gemma_defaults(fields).fill(json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
        "num_key_value_heads": 4, "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6,
        "rope_local_base_freq": 10_000.0,
    }))
}
