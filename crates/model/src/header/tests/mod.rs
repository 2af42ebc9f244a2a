//! Small models in both formats, written byte by byte.

mod gguf;
#[cfg(feature = "hub")]
mod hub;
mod safetensors;

use std::fs;
use std::path::Path;

use serde_json::{Map, json};
use tempfile::TempDir;

use crate::{Model, ModelConfig, ModelError};

const CONFIG: &str = r#"{"model_type": "llama", "vocab_size": 320, "hidden_size": 256, "intermediate_size": 512,
    "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128}"#;
/// What transformers counts for [`CONFIG`].
const PARAMETERS: u64 = 1_344_768;

/// Each tensor of [`CONFIG`]: its name in safetensors, its name in GGUF, and its shape.
fn llama() -> Vec<(String, String, Vec<u64>)> {
    let mut tensors = vec![
        ("model.embed_tokens.weight".into(), "token_embd.weight".into(), vec![320, 256]),
        ("model.norm.weight".into(), "output_norm.weight".into(), vec![256]),
        ("lm_head.weight".into(), "output.weight".into(), vec![320, 256]),
    ];
    for layer in 0..2 {
        for (module, short, shape) in [
            ("input_layernorm", "attn_norm", vec![256]),
            ("self_attn.q_proj", "attn_q", vec![256, 256]),
            ("self_attn.k_proj", "attn_k", vec![128, 256]),
            ("self_attn.v_proj", "attn_v", vec![128, 256]),
            ("self_attn.o_proj", "attn_output", vec![256, 256]),
            ("post_attention_layernorm", "ffn_norm", vec![256]),
            ("mlp.gate_proj", "ffn_gate", vec![512, 256]),
            ("mlp.up_proj", "ffn_up", vec![512, 256]),
            ("mlp.down_proj", "ffn_down", vec![256, 512]),
        ] {
            tensors.push((
                format!("model.layers.{layer}.{module}.weight"),
                format!("blk.{layer}.{short}.weight"),
                shape,
            ));
        }
    }
    tensors
}

fn llama_safetensors() -> Vec<(String, Vec<u64>)> {
    llama().into_iter().map(|(name, _, shape)| (name, shape)).collect()
}

fn with_length(header: &str) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
}

fn safetensors_file(tensors: &[(String, Vec<u64>)], dtype: &str, width: u64) -> Vec<u8> {
    let mut header = Map::from_iter([("__metadata__".into(), json!({"format": "pt"}))]);
    let mut end = 0;
    for (name, shape) in tensors {
        let start = end;
        end += width * shape.iter().product::<u64>();
        header.insert(name.clone(), json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]}));
    }
    [with_length(&json!(header).to_string()), vec![0; end as usize]].concat()
}

/// The llama in two shards, after their index.
fn sharded() -> Vec<(&'static str, Vec<u8>)> {
    let tensors = llama_safetensors();
    let names = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
    let shards = names.into_iter().zip(tensors.chunks(11));
    let map: Map<_, _> =
        shards.clone().flat_map(|(file, part)| part.iter().map(move |(name, _)| (name.clone(), json!(file)))).collect();
    let index = ("model.safetensors.index.json", json!({"weight_map": map}).to_string().into_bytes());
    [index].into_iter().chain(shards.map(|(file, part)| (file, safetensors_file(part, "BF16", 2)))).collect()
}

#[derive(Clone, Default)]
struct Gguf {
    settings: Vec<Vec<u8>>,
    tensors: Vec<(String, Vec<u64>)>,
}

fn text(text: &str) -> Vec<u8> {
    with_length(text)
}

fn list(kind: u32, length: u64, items: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &length.to_le_bytes(), items].concat()
}

impl Gguf {
    /// The llama's dimensions and tensors, under any architecture's name.
    fn of(architecture: &str) -> Self {
        let tensors = llama().into_iter().map(|(_, name, shape)| (name, shape)).collect();
        let sizes = [
            ("embedding_length", 256),
            ("block_count", 2),
            ("feed_forward_length", 512),
            ("context_length", 128),
            ("attention.head_count", 4),
            ("attention.head_count_kv", 2),
        ];
        let named = Self { tensors, ..Self::default() }.set("general.architecture", 8, &text(architecture));
        sizes.into_iter().fold(named, |file, (key, size)| file.size(&format!("{architecture}.{key}"), size))
    }

    fn set(mut self, key: &str, kind: u32, value: &[u8]) -> Self {
        self.settings.push([&text(key)[..], &kind.to_le_bytes(), value].concat());
        self
    }

    fn size(self, key: &str, size: u32) -> Self {
        self.set(key, 4, &size.to_le_bytes())
    }

    fn with_tokens(self, count: usize) -> Self {
        self.set("tokenizer.ggml.tokens", 9, &list(8, count as u64, &text("token").repeat(count))).set(
            "tokenizer.ggml.token_type",
            9,
            &list(5, count as u64, &vec![0; 4 * count]),
        )
    }

    /// Stores matrices as Q4_K and vectors as F32.
    fn bytes(&self) -> Vec<u8> {
        let mut file = b"GGUF\x03\0\0\0".to_vec();
        file.extend([self.tensors.len(), self.settings.len()].map(|count| (count as u64).to_le_bytes()).concat());
        file.extend(self.settings.concat());
        let mut offset = 0_u64;
        for (name, shape) in &self.tensors {
            let elements: u64 = shape.iter().product();
            let (kind, bytes) = if shape.len() > 1 { (12_u32, elements / 256 * 144) } else { (0, 4 * elements) };
            file.extend(text(name));
            file.extend((shape.len() as u32).to_le_bytes());
            file.extend(shape.iter().rev().flat_map(|length| length.to_le_bytes()));
            file.extend(kind.to_le_bytes().into_iter().chain(offset.to_le_bytes()));
            offset += bytes;
        }
        file.resize(file.len().next_multiple_of(32) + offset as usize, 0);
        file
    }
}

fn folder(files: &[(&str, Vec<u8>)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

fn load(path: impl AsRef<Path>) -> Result<Model, ModelError> {
    Model::load(path.as_ref().to_str().unwrap())
}

fn load_file(name: &str, bytes: Vec<u8>) -> Result<Model, ModelError> {
    load(folder(&[(name, bytes)]).path().join(name))
}

/// The message, from the file's name on.
fn refusal(name: &str, bytes: Vec<u8>) -> String {
    let message = load_file(name, bytes).unwrap_err().to_string();
    message[message.find(name).unwrap()..].to_owned()
}

fn configured(config: &str) -> Model {
    Model::from_config(&ModelConfig::from_json("net", config).unwrap()).unwrap()
}
