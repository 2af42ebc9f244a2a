//! What a header says about one tensor, in either format.

use super::Problem;
use crate::error::excerpt;

pub(super) const MAX_FILES: usize = 1024;
pub(super) const MAX_TENSORS: usize = 1_000_000;
pub(super) const MAX_NAME_BYTES: usize = 1024;
pub(super) const MAX_RANK: usize = 8;
/// About 17 trillion, for one tensor and for all together. Sums and sizes then fit in 64 bits.
pub(super) const MAX_ELEMENTS: u64 = 1 << 44;

/// Last parts of the names of tensors that are saved, but not learned.
const BUFFERS: [&str; 9] = [
    "position_ids",
    "inv_freq",
    "masked_bias",
    "final_logits_bias",
    "running_mean",
    "running_var",
    "num_batches_tracked",
    "e_score_correction_bias",
    "causal_mask",
];
/// Parts of the names of what quantisation adds to a weight.
const QUANTIZATION_STATE: [&str; 11] = [
    "scales",
    ".biases",
    ".qzeros",
    ".g_idx",
    ".weight_scale",
    ".weight_shape",
    ".weight_zero_point",
    ".weight_format",
    ".input_scale",
    ".SCB",
    ".weight.",
];

/// A way to store values: `block` of them take `bytes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Encoding {
    pub(super) name: &'static str,
    pub(super) block: u64,
    pub(super) bytes: u64,
}

impl Encoding {
    /// PyTorch's name, for the types that models compute in.
    pub(super) fn float_name(self) -> Option<&'static str> {
        match self.name {
            "F16" => Some("float16"),
            "BF16" => Some("bfloat16"),
            "F32" => Some("float32"),
            "F64" => Some("float64"),
            _ => None,
        }
    }
}

pub(super) struct Tensor {
    pub(super) name: String,
    /// Outermost dimension first, as in PyTorch.
    pub(super) shape: Vec<u64>,
    pub(super) encoding: Encoding,
    elements: u64,
}

impl Tensor {
    pub(super) fn new(name: String, shape: Vec<u64>, encoding: Encoding) -> Result<Self, Problem> {
        let elements = shape.iter().try_fold(1, |product: u64, &length| {
            product.checked_mul(length).filter(|&product| product.max(length) <= MAX_ELEMENTS)
        });
        match elements {
            Some(elements) => Ok(Self { name, shape, encoding, elements }),
            None => Err(format!("gives `{}` the impossible shape {shape:?}", excerpt(&name))),
        }
    }

    pub(super) fn elements(&self) -> u64 {
        self.elements
    }

    pub(super) fn bytes(&self) -> u64 {
        self.elements.div_ceil(self.encoding.block) * self.encoding.bytes
    }

    /// How many of the model's parameters it holds.
    pub(super) fn parameters(&self) -> u64 {
        if self.is_buffer() { 0 } else { self.elements * self.packing() }
    }

    /// Weights in each stored integer. Only a config tells their width, and it is nearly always 4 bits.
    pub(super) fn packing(&self) -> u64 {
        match self.encoding.name {
            "U8" => 2,
            "I32" | "U32" => 8,
            _ => 1,
        }
    }

    fn is_buffer(&self) -> bool {
        let last = self.name.rsplit('.').next().unwrap_or_default();
        // Older checkpoints of GPT-2 and its kin save each block's causal mask as `bias`.
        let is_mask = last == "bias" && self.shape.len() == 4;
        let is_gguf_buffer = self.name.starts_with("rope_f") || self.name.ends_with("exp_probs_b.bias");
        let is_index = ["I64", "BOOL"].contains(&self.encoding.name);
        is_mask
            || is_index
            || is_gguf_buffer
            || BUFFERS.contains(&last)
            || QUANTIZATION_STATE.iter().any(|part| self.name.contains(part))
    }
}

pub(super) fn too_many_tensors() -> Problem {
    format!("lists more than {MAX_TENSORS} tensors")
}

pub(super) fn name_too_long() -> Problem {
    format!("has a name of more than {MAX_NAME_BYTES} bytes")
}
