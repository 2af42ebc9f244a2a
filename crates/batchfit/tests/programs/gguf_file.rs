//! Writes small GGUF files with random weights.

use std::fs::File;
use std::path::{Path, PathBuf};

use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Tensor};

pub(crate) const POSITIONS: u64 = 128;
const VOCABULARY: usize = 256;
const LAYERS: usize = 2;
const WIDTH: usize = 128;
const HEADS: usize = 4;
const INNER: usize = 192;

/// A model of one of llama.cpp's architectures, in `folder`.
pub(crate) fn write(folder: &Path, architecture: &str) -> PathBuf {
    let sizes = [
        ("block_count", LAYERS),
        ("embedding_length", WIDTH),
        ("feed_forward_length", INNER),
        ("context_length", POSITIONS as usize),
        ("attention.head_count", HEADS),
        ("attention.head_count_kv", key_heads(architecture)),
        ("attention.key_length", WIDTH / HEADS),
        ("attention.value_length", WIDTH / HEADS),
        ("rope.dimension_count", WIDTH / HEADS),
    ];
    let own_sizes = match architecture {
        "gemma3" => &[("attention.sliding_window", 64)][..],
        "lfm2" => &[("shortconv.l_cache", 3)],
        _ => &[],
    };
    let sizes = sizes.iter().chain(own_sizes).map(|&(key, size)| (key, Value::U32(size as u32)));
    let reals =
        [("attention.layer_norm_rms_epsilon", 1e-5), ("attention.layer_norm_epsilon", 1e-5), ("rope.freq_base", 1e4)];
    let reals = reals.map(|(key, value)| (key, Value::F32(value)));
    let mut metadata: Vec<_> =
        sizes.chain(reals).map(|(key, value)| (format!("{architecture}.{key}"), value)).collect();
    metadata.push(("general.architecture".into(), Value::String(architecture.into())));

    let mut shapes = vec![("token_embd.weight".to_owned(), vec![VOCABULARY, WIDTH])];
    let mut add = |name: String, shape: &[usize]| {
        if architecture == "phi2" || (architecture == "qwen2" && name.contains("attn_") && shape.len() == 2) {
            shapes.push((format!("{name}.bias"), vec![shape[0]]));
        }
        shapes.push((format!("{name}.weight"), shape.to_vec()));
    };
    add("output_norm".into(), &[WIDTH]);
    add("output".into(), &[VOCABULARY, WIDTH]);
    for layer in 0..LAYERS {
        layer_of(architecture).iter().for_each(|(name, shape)| add(format!("blk.{layer}.{name}"), shape));
    }

    let mut random = fastrand::Rng::with_seed(1);
    let mut quantise = |shape: &[usize]| {
        let dtype = if shape.len() == 2 { GgmlDType::Q8_0 } else { GgmlDType::F32 };
        let values: Vec<_> = (0..shape.iter().product()).map(|_: usize| random.f32() * 0.2 - 0.1).collect();
        QTensor::quantize(&Tensor::from_vec(values, shape, &Device::Cpu).unwrap(), dtype).unwrap()
    };
    let tensors: Vec<_> = shapes.iter().map(|(name, shape)| (name, quantise(shape))).collect();
    let path = folder.join(format!("{architecture}.gguf"));
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (key.as_str(), value)).collect();
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    gguf_file::write(&mut File::create(&path).unwrap(), &metadata, &tensors).unwrap();
    path
}

/// Candle's Gemma 3 takes several rows only if heads share their keys, as they do in every published size.
fn key_heads(architecture: &str) -> usize {
    if architecture == "gemma3" { HEADS / 2 } else { HEADS }
}

fn layer_of(architecture: &str) -> Vec<(&'static str, Vec<usize>)> {
    let is = |names: &str| names.split(' ').any(|name| name == architecture);
    let mut parts =
        vec![("attn_norm", vec![WIDTH]), ("attn_output", vec![WIDTH, WIDTH]), ("ffn_down", vec![WIDTH, INNER])];
    match is("phi2 phi3") {
        true => parts.push(("attn_qkv", vec![3 * WIDTH, WIDTH])),
        false => {
            parts.push(("attn_q", vec![WIDTH, WIDTH]));
            parts.extend(["attn_k", "attn_v"].map(|name| (name, vec![WIDTH / HEADS * key_heads(architecture), WIDTH])));
        }
    }
    parts.push(("ffn_up", vec![if is("phi3 glm4") { 2 * INNER } else { INNER }, WIDTH]));
    if !is("phi2 phi3 glm4") {
        parts.push(("ffn_gate", vec![INNER, WIDTH]));
    }
    if !is("phi2") {
        parts.push(("ffn_norm", vec![WIDTH]));
    }
    if is("qwen3 gemma3 lfm2") {
        parts.extend(["attn_q_norm", "attn_k_norm"].map(|name| (name, vec![WIDTH / HEADS])));
    }
    if is("gemma3 glm4") {
        parts.extend(["post_attention_norm", "post_ffw_norm"].map(|name| (name, vec![WIDTH])));
    }
    parts
}
