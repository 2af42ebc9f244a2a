//! The quantised causal language models, which are read from GGUF files.

use std::fs::File;
use std::io::BufReader;

use candle_core::quantized::gguf_file::Content;
use candle_core::{DType, Device, Result, Tensor};
use candle_transformers::models::{
    quantized_gemma3, quantized_glm4, quantized_lfm2, quantized_llama, quantized_phi, quantized_phi3, quantized_qwen2,
    quantized_qwen3,
};

use super::decoding;
use crate::backend::Forward;
use crate::{Inputs, message};

/// How candle-transformers runs one of GGUF's architectures.
pub(crate) struct Quantized {
    /// As `general.architecture` has it.
    pub(crate) architecture: &'static str,
    /// How many positions its rotary table has, where that is not the file's own context length.
    pub(crate) max_positions: Option<usize>,
    pub(crate) load: fn(Content, &mut BufReader<File>, &Device) -> Result<Forward>,
}

impl Quantized {
    /// The most rows in a batch, where Candle has a limit. Its Qwen3 has no cache for more than one on a CPU, and panics.
    /// Its GLM-4 rotates only the first row.
    pub(crate) fn max_batch(&self, device: &Device) -> Option<u64> {
        ((self.architecture == "qwen3" && device.is_cpu()) || self.architecture == "glm4").then_some(1)
    }
}

pub(crate) const ARCHITECTURES: &[Quantized] = &[
    Quantized {
        architecture: "llama",
        max_positions: Some(quantized_llama::MAX_SEQ_LEN),
        load: |content, file, device| {
            use quantized_llama::ModelWeights as Model;
            Ok(in_clones(Model::from_gguf(content, file, device)?, Model::forward))
        },
    },
    Quantized {
        architecture: "qwen2",
        max_positions: None,
        load: |content, file, device| {
            use quantized_qwen2::ModelWeights as Model;
            Ok(in_place(Model::from_gguf(content, file, device)?, Model::forward))
        },
    },
    Quantized {
        architecture: "qwen3",
        max_positions: None,
        load: |content, file, device| {
            use quantized_qwen3::ModelWeights as Model;
            Ok(in_clones(Model::from_gguf(content, file, device)?, Model::forward))
        },
    },
    Quantized {
        architecture: "gemma3",
        max_positions: Some(quantized_gemma3::MAX_SEQ_LEN),
        load: |content, file, device| {
            use quantized_gemma3::ModelWeights as Model;
            Ok(in_clones(Model::from_gguf(content, file, device)?, Model::forward))
        },
    },
    Quantized {
        architecture: "phi2",
        max_positions: Some(quantized_phi::MAX_SEQ_LEN),
        load: |content, file, device| {
            use quantized_phi::ModelWeights as Model;
            Ok(in_clones(Model::from_gguf(content, file, device)?, Model::forward))
        },
    },
    Quantized {
        architecture: "phi3",
        max_positions: None,
        load: |content, file, device| {
            use quantized_phi3::ModelWeights as Model;
            let flash_attention = false;
            Ok(in_clones(Model::from_gguf(flash_attention, content, file, device)?, Model::forward))
        },
    },
    Quantized {
        architecture: "glm4",
        max_positions: None,
        load: |content, file, device| {
            use quantized_glm4::ModelWeights as Model;
            Ok(in_clones(Model::from_gguf(content, file, device, DType::F32)?, Model::forward))
        },
    },
    Quantized {
        architecture: "lfm2",
        max_positions: None,
        load: |content, file, device| {
            use quantized_lfm2::ModelWeights as Model;
            Ok(in_place(Model::from_gguf(content, file, device)?, Model::forward))
        },
    },
];

type Feed<M> = fn(&mut M, &Tensor, usize) -> Result<Tensor>;

/// Each step runs a clone, which shares the weights and has a cache of its own.
fn in_clones<M: Clone + 'static>(model: M, feed: Feed<M>) -> Forward {
    Box::new(move |inputs: &Inputs| {
        let mut model = model.clone();
        decoding::step(inputs, None, |ids, position| feed_rows(&mut model, feed, ids, position))
    })
}

/// For a model that cannot be cloned, and starts its cache again at position 0.
fn in_place<M: 'static>(mut model: M, feed: Feed<M>) -> Forward {
    Box::new(move |inputs: &Inputs| {
        let logits = decoding::step(inputs, None, |ids, position| feed_rows(&mut model, feed, ids, position));
        // The shortest prompt takes the place of this step's cache, which the next trial must not pay for.
        feed(&mut model, &Tensor::zeros((1, 2), DType::U32, inputs[0].device())?, 0)?;
        logits
    })
}

/// These models fail on several rows of several tokens, but only in their head, which wants its input contiguous. By then
/// the layers have run and filled the cache. So all but the last token go in at once, and take the memory that they would in a
/// program that has mended the head, and the last gives the logits. A program that feeds a token at a time takes less.
fn feed_rows<M>(model: &mut M, feed: Feed<M>, ids: &Tensor, position: usize) -> Result<Tensor> {
    const IN_THE_HEAD: [&str; 2] = ["input tensor is not contiguous", "input has to be contiguous"];

    let (batch, length) = ids.dims2()?;
    if batch == 1 || length == 1 {
        return feed(model, ids, position);
    }
    let last = length - 1;
    match feed(model, &ids.narrow(1, 0, last)?.contiguous()?, position) {
        Err(error) if !IN_THE_HEAD.iter().any(|words| message::of(&error).contains(words)) => Err(error),
        _ => feed(model, &ids.narrow(1, last, 1)?.contiguous()?, position + last),
    }
}
