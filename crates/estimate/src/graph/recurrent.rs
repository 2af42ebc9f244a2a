//! Recurrent layers, as transformers runs them where their own kernels are not installed. Those kernels take less.
//!
//! Only what is live at once in a pass is followed. Backward is taken to keep just that, so training is left to a trace.

use batchfit_model::architecture::{Linear, Recurrent, RecurrentKind};

use super::Net;
use super::block::Context;
use super::layers::Place;
use crate::size::Size;
use crate::torch::{FLOAT, Holding, Keeps, Tensor, Width};

const DELTA_RULE_CHUNK: u64 = 64;

/// What a sequence's cache holds for the layer: the convolution's last inputs, and each head's matrix in fp32.
pub(crate) fn state_bytes(layer: &Recurrent, width: Width) -> Size {
    Size::per_sample(layer.channels()) * layer.kernel * width + matrices(layer) * FLOAT
}

fn matrices(layer: &Recurrent) -> Size {
    Size::per_sample(layer.inner()) * layer.state
}

impl Net {
    pub(super) fn recurrent(&self, x: &Tensor, layer: &Recurrent, context: &Context) -> Tensor {
        let linear =
            |x: &Tensor, name, from, to| self.linear(x, Linear { name, bias: layer.bias }, from, to, Place::Block);
        let tokens = Size::per_sample(context.tokens);
        let x = if context.padded { x.clone().scale() } else { x.clone() };
        let [channels, rest] = [layer.channels(), layer.projected() - layer.channels()];
        let (raw, gate) =
            (linear(&x, "in_proj", context.hidden, channels), linear(&x, "in_proj", context.hidden, rest));
        let _masked = matches!(layer.kind, RecurrentKind::DeltaRule { .. }).then_some(x);
        // What one linear layer made stays whole. Qwen3-Next also copies its gate out of that.
        let _projected = match layer.kind {
            RecurrentKind::DeltaRule { is_fused: false } => Vec::new(),
            RecurrentKind::DeltaRule { is_fused: true } => vec![raw.clone(), gate.clone().copy()],
            _ => vec![raw.clone()],
        };
        let convolved =
            raw.map(Keeps::Input).also_training(&self.weight(1, layer.small_parameters())).map(Keeps::Input);
        if self.pass.cache.is_some() && self.pass.past == 0 {
            self.hand_to_caller(self.tape.held_as(Holding::KvCache, state_bytes(layer, self.pass.width), 1));
        }
        let scanned = convolved.clone().resize(self.scan_bytes(layer, context.tokens) / convolved.width, Keeps::Output);
        let values = scanned.resize(Size::per_sample(1), Keeps::Nothing).resize(tokens * layer.inner(), Keeps::Nothing);
        linear(&values.times(gate.slice(tokens * layer.inner())), "out_proj", layer.inner(), context.hidden)
    }

    /// The most that the scan holds at once. It works in fp32, on whole chunks, with the keys repeated for each head.
    fn scan_bytes(&self, layer: &Recurrent, tokens: u64) -> Size {
        let is_single_step = tokens == 1 && self.pass.past > 0;
        let chunked = |chunk: u64| {
            let rows = Size::per_sample(tokens.next_multiple_of(chunk)) * layer.heads;
            (rows * layer.state, rows * layer.head_dim, rows * chunk)
        };
        let floats = match layer.kind {
            RecurrentKind::Convolution => Size::default(),
            _ if is_single_step => matrices(layer) * 3,
            RecurrentKind::DeltaRule { .. } => {
                let (keys, values, scores) = chunked(DELTA_RULE_CHUNK);
                keys * 5 + values * 4 + keys.broadcast(values) + scores * 3 + matrices(layer) * 2
            }
            RecurrentKind::StateSpace { chunk } => {
                let (keys, values, scores) = chunked(chunk);
                let states = matrices(layer) * (tokens.div_ceil(chunk) + 1);
                // Beside what stays: the operands of the product with the states, or later the sums that give the output.
                keys * 3 + values * 4 + scores * 3 + states + (keys + states).broadcast(values * 3)
            }
        };
        floats * FLOAT
    }
}
