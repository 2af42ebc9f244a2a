//! One block of a transformer.

use batchfit_model::architecture::{Attention, Block, Layout};

use super::Net;
use crate::torch::Tensor;

/// An encoder's output, as its decoder reads it.
#[derive(Clone)]
pub(super) struct Encoded {
    pub states: Tensor,
    pub padded: bool,
}

/// What a stack hands to each of its blocks.
#[derive(Clone)]
pub(super) struct Context {
    pub hidden: u64,
    pub tokens: u64,
    pub causal: bool,
    pub padded: bool,
    /// The sines and cosines of rotary positions.
    pub angles: Option<Tensor>,
    /// Added to the scores of self-attention.
    pub bias: Option<Tensor>,
    pub cross_bias: Option<Tensor>,
    pub encoded: Option<Encoded>,
    pub source_tokens: u64,
}

impl Net {
    pub(super) fn block(&self, input: &Tensor, block: &Block, context: &Context) -> Tensor {
        let norm = |x: &Tensor| self.norm(x, block.norm, context.hidden);
        let mut probabilities = Vec::new();
        let mut attend = |x: &Tensor, attention: &Attention, encoded: Option<&Encoded>| {
            let (output, held) = self.attention(x, attention, block.norm, context, encoded);
            probabilities.push(held);
            self.dropout(output, attention.output_dropout)
        };
        let mlp = |x: &Tensor| {
            let output = match block.mlp.experts {
                Some(experts) => self.mixture(x, &block.mlp, experts, context.hidden),
                None => self.dense_mlp(x, &block.mlp, context.hidden, block.mlp.width),
            };
            self.dropout(output, block.mlp.output_dropout)
        };
        if let Layout::Parallel { shared_norm } = block.layout {
            let mut normed = norm(input);
            let attended = attend(&normed, &block.attention, None);
            if !shared_norm {
                normed = norm(input);
            }
            return mlp(&normed).plus(attended).plus(input.clone());
        }

        let residual = |x: Tensor, sublayer: &mut dyn FnMut(&Tensor) -> Tensor| {
            let mut update = if block.layout == Layout::PostNorm { sublayer(&x) } else { sublayer(&norm(&x)) };
            if block.layout == Layout::Sandwich {
                update = norm(&update);
            }
            let sum = x.plus(update);
            if block.layout == Layout::PostNorm { norm(&sum) } else { sum }
        };
        let mut x = residual(input.clone(), &mut |x| attend(x, &block.attention, None));
        if let Some((attention, encoded)) = block.cross_attention.as_ref().zip(context.encoded.as_ref()) {
            x = residual(x, &mut |x| attend(x, attention, Some(encoded)));
        }
        residual(x, &mut |x| mlp(x))
    }
}
