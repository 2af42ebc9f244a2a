//! BART and the encoder-decoders that share its blocks: mBART, Marian, M2M-100 (NLLB) and Whisper.

use serde_json::{Value, json};

use super::{Described, Family, Reader, overlay, parts, task};
use crate::ModelError;
use crate::architecture::{
    Attention, Block, Body, Layout, Logits, Mixer, Mlp, Output, Positions, Projection, Source, Stack,
};
use crate::fields::{CHANNELS, LAYERS, POSITIONS, VOCABULARY, WIDTH};

/// The rows of a position table that fairseq's models skip.
pub(super) const RESERVED_POSITIONS: u64 = 2;
pub(super) const SELF_ATTENTION: [&str; 4] =
    ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.out_proj"];
const CROSS_ATTENTION: [&str; 4] =
    ["encoder_attn.q_proj", "encoder_attn.k_proj", "encoder_attn.v_proj", "encoder_attn.out_proj"];

pub(super) const BART: Family = relative(
    "bart",
    || overlay(defaults(), json!({"num_labels": 3})),
    |config| describe_bart(config, Layout::PostNorm),
);
pub(super) const MBART: Family = relative("mbart", defaults, |config| describe_bart(config, Layout::PreNorm));
pub(super) const MARIAN: Family = relative("marian", marian_defaults, describe_marian);
pub(super) const M2M_100: Family = relative("m2m_100", m2m_100_defaults, describe_m2m_100);
pub(super) const WHISPER: Family = relative("whisper", whisper_defaults, describe_whisper);

const fn relative(model_type: &'static str, defaults: fn() -> Value, describe: fn(Reader) -> Described) -> Family {
    Family {
        aliases: &[
            ("hidden_size", "d_model"),
            ("num_attention_heads", "encoder_attention_heads"),
            ("num_hidden_layers", "encoder_layers"),
        ],
        ..Family::new(model_type, defaults, describe)
    }
}

fn defaults() -> Value {
    json!({
        "vocab_size": 50265, "max_position_embeddings": 1024, "d_model": 1024, "activation_function": "gelu",
        "encoder_layers": 12, "encoder_attention_heads": 16, "encoder_ffn_dim": 4096,
        "decoder_layers": 12, "decoder_attention_heads": 16, "decoder_ffn_dim": 4096,
        "dropout": 0.1, "tie_word_embeddings": true,
    })
}

fn marian_defaults() -> Value {
    overlay(defaults(), json!({"vocab_size": 58101, "share_encoder_decoder_embeddings": true}))
}

fn m2m_100_defaults() -> Value {
    overlay(defaults(), json!({"vocab_size": 128_112, "activation_function": "relu", "attention_dropout": 0.1}))
}

fn whisper_defaults() -> Value {
    json!({
        "vocab_size": 51865, "num_mel_bins": 80, "max_source_positions": 1500, "max_target_positions": 448,
        "encoder_layers": 4, "encoder_attention_heads": 6, "encoder_ffn_dim": 1536,
        "decoder_layers": 4, "decoder_attention_heads": 6, "decoder_ffn_dim": 1536,
        "d_model": 384, "activation_function": "gelu", "tie_word_embeddings": true,
    })
}

fn describe_bart(config: Reader, layout: Layout) -> Described {
    let stacks = text_stacks(config, layout, |limit| Positions::Learned { rows: limit + RESERVED_POSITIONS })?;
    with_head(config, stacks.map(|stack| Stack { embedding_norm: Some(parts::TORCH_NORM), ..stack }), true)
}

fn describe_marian(config: Reader) -> Described {
    if !config.flag("share_encoder_decoder_embeddings")? {
        config.assume("the encoder and the decoder were taken to share one embedding".into());
    }
    // Its sinusoids are kept as frozen parameters.
    with_head(config, text_stacks(config, Layout::PostNorm, |rows| Positions::Learned { rows })?, true)
}

fn describe_m2m_100(config: Reader) -> Described {
    with_head(config, text_stacks(config, Layout::PreNorm, |_| Positions::Sinusoidal)?, false)
}

fn describe_whisper(config: Reader) -> Described {
    let side = |side, limit| {
        let mut stack =
            stack(config, side, Layout::PreNorm, config.size(limit, POSITIONS)?, |rows| Positions::Learned { rows })?;
        for block in &mut stack.blocks {
            let Block { mixer: Some(Mixer::Attention(own)), cross_attention, .. } = block else { continue };
            for attention in std::iter::once(own).chain(cross_attention) {
                attention.queries_by_head = true;
                if let Projection::Separate { key, .. } = &mut attention.projection {
                    key.bias = false;
                }
            }
        }
        Ok::<_, ModelError>(stack)
    };
    let frames = 2 * config.size("max_source_positions", POSITIONS)?;
    let source = Source::Audio { mel_bins: config.size("num_mel_bins", CHANNELS)?, frames };
    let encoder = Stack { source, ..side("encoder", "max_source_positions")? };
    let generator = parts::language_model(config.flag("tie_word_embeddings")?);
    task::encoder_decoder(config, encoder, side("decoder", "max_target_positions")?, generator)
}

fn with_head(config: Reader, [encoder, decoder]: [Stack; 2], bias_buffer: bool) -> Described {
    let tied = config.flag("tie_word_embeddings")?;
    let embedding = config.size("vocab_size", VOCABULARY)? * decoder.hidden;
    let generator = Output::LanguageModel { tied, logits: Logits::Plain, bias_buffer };
    let mut model = task::encoder_decoder(config, encoder, decoder, generator)?;
    if !tied && matches!(model.body, Body::EncoderDecoder { .. }) {
        // Untied, each stack has an embedding of its own, beside the shared one.
        model.idle_parameters = 2 * embedding;
        config.assume("only one of the untied embeddings was taken to be trained".into());
    }
    Ok(model)
}

fn text_stacks(config: Reader, layout: Layout, positions: fn(u64) -> Positions) -> Result<[Stack; 2], ModelError> {
    let limit = config.size("max_position_embeddings", POSITIONS)?;
    Ok([stack(config, "encoder", layout, limit, positions)?, stack(config, "decoder", layout, limit, positions)?])
}

/// `side` is `encoder` or `decoder`, with which the names of its fields begin.
fn stack(
    config: Reader,
    side: &str,
    layout: Layout,
    limit: u64,
    positions: fn(u64) -> Positions,
) -> Result<Stack, ModelError> {
    let (hidden, heads) = config.hidden_and_heads("d_model", &format!("{side}_attention_heads"))?;
    let (causal, dropout) = (side == "decoder", config.rate("dropout")?);
    let width = config.size(&format!("{side}_ffn_dim"), WIDTH)?;
    let mlp = Mlp {
        inner_dropout: config.rate("activation_dropout")?,
        output_dropout: dropout,
        ..parts::mlp(width, config.activation("activation_function")?, ["fc1", "fc2"], true)
    };
    let block = Block {
        layout,
        cross_attention: causal.then(|| attention(config, hidden, heads, CROSS_ATTENTION, true)).transpose()?,
        ..parts::block(parts::TORCH_NORM, attention(config, hidden, heads, SELF_ATTENTION, true)?, mlp)
    };
    let source = parts::tokens(config.size("vocab_size", VOCABULARY)?, hidden);
    let layers = config.size(&format!("{side}_layers"), LAYERS)?;
    Ok(Stack {
        max_positions: Some(limit),
        embedding_dropout: dropout,
        causal,
        ..parts::encoder(source, hidden, positions(limit), block, layers)
    })
}

pub(super) fn attention(
    config: Reader,
    hidden: u64,
    heads: u64,
    names: [&'static str; 4],
    bias: bool,
) -> Result<Attention, ModelError> {
    let [query, key, value, output] = names;
    Ok(Attention {
        dropout: config.rate("attention_dropout")?,
        output_dropout: config.rate("dropout")?,
        ..parts::attention(
            heads,
            hidden / heads,
            parts::separate([query, key, value], bias),
            parts::linear(output, bias),
        )
    })
}
