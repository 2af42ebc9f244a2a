//! Reads the headers of safetensors and GGUF files, and describes a model from them.

mod checkpoint;
mod contents;
mod describe;
mod format;
pub(crate) mod fuzzing;
mod ggml;
mod gguf;
mod gguf_config;
mod gguf_layers;
mod input;
mod safetensors;
mod shape_config;
mod store;
mod tensor;
#[cfg(test)]
mod tests;

pub(crate) use self::checkpoint::Checkpoint;
pub(crate) use self::format::Format;
pub(crate) use self::input::{Input, Problem};
pub(crate) use self::store::Store;
