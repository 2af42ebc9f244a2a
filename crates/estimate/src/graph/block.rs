//! One block of a transformer.

use std::rc::Rc;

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
    pub(super) fn blocks(self: &Rc<Self>, mut x: Tensor, blocks: &[Block], context: &Context) -> Tensor {
        for (index, block) in blocks.iter().enumerate() {
            let before = self.inventory.borrow().parameters;
            x = if self.pass.checkpoint_every.is_some_and(|every| (index as u64).is_multiple_of(every)) {
                let (net, block, context) = (Rc::clone(self), *block, context.clone());
                self.tape.checkpoint(move || {
                    if net.pass.keeps_block_inputs && net.tape.is_recomputing() {
                        net.hand_to_caller(x.clone());
                        net.input(x.elements, x.width);
                    }
                    net.block(&x, index, &block, &context)
                })
            } else {
                self.block(&x, index, block, context)
            };
            let mut inventory = self.inventory.borrow_mut();
            inventory.largest_block = inventory.largest_block.max(inventory.parameters - before);
        }
        x
    }

    fn block(&self, input: &Tensor, index: usize, block: &Block, context: &Context) -> Tensor {
        self.block_index.set(index);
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
