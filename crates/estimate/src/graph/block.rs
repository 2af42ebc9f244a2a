//! One block of a transformer.

use std::rc::Rc;

use batchfit_model::architecture::{Activation, Attention, Block, Layout, Linear, Mixer, Mlp};

use super::Net;
use super::layers::Place;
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
    /// One block's part of the second embedding, and its width.
    pub per_layer_input: Option<(Tensor, u64)>,
}

impl Context {
    pub(super) fn for_last_token(&self) -> Self {
        let last = |all: &Tensor| all.slice(all.elements / self.tokens);
        let per_layer_input = self.per_layer_input.as_ref().map(|(input, width)| (last(input), *width));
        Self { tokens: 1, angles: self.angles.as_ref().map(last), per_layer_input, ..self.clone() }
    }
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
        let mut mix = |x: &Tensor, mixer: &Mixer, encoded: Option<&Encoded>| match mixer {
            Mixer::Attention(attention) => attend(x, attention, encoded),
            Mixer::Recurrent(layer) => self.recurrent(x, layer, context),
        };
        let feed = |x: &Tensor, mlp: &Mlp| {
            let output = match mlp.experts {
                Some(experts) => self.mixture(x, mlp, experts, block.norm, context.hidden),
                None => self.dense_mlp(x, mlp, context.hidden, mlp.width),
            };
            self.dropout(output, mlp.output_dropout)
        };
        if let (Layout::Parallel { shared_norm }, Some(mixer), Some(mlp)) = (block.layout, &block.mixer, &block.mlp) {
            let mut normed = norm(input);
            let attended = mix(&normed, mixer, None);
            if !shared_norm {
                normed = norm(input);
            }
            return feed(&normed, mlp).plus(attended).plus(input.clone());
        }

        let residual = |x: Tensor, is_mlp: bool, sublayer: &mut dyn FnMut(&Tensor) -> Tensor| {
            let mut update = match block.layout {
                Layout::PostNorm | Layout::NormedUpdate => sublayer(&x),
                Layout::PreNormOfMlp if !is_mlp => sublayer(&x),
                _ => sublayer(&norm(&x)),
            };
            if matches!(block.layout, Layout::Sandwich | Layout::NormedUpdate) {
                update = norm(&update);
            }
            let sum = x.plus(update);
            if block.layout == Layout::PostNorm { norm(&sum) } else { sum }
        };
        let mut x = input.clone();
        if let Some(mixer) = &block.mixer {
            x = residual(x, false, &mut |x| mix(x, mixer, None));
        }
        if let Some((attention, encoded)) = block.cross_attention.zip(context.encoded.as_ref()) {
            x = residual(x, false, &mut |x| mix(x, &Mixer::Attention(attention), Some(encoded)));
        }
        if let Some(mlp) = &block.mlp {
            x = residual(x, true, &mut |x| feed(x, mlp));
        }
        let Some((own_input, width)) = &context.per_layer_input else { return x };
        let linear = |x: &Tensor, name, from, to| self.linear(x, Linear { name, bias: false }, from, to, Place::Block);
        let gate = self.activate(linear(&x, "per_layer_input_gate", context.hidden, *width), Activation::GeluTanh);
        x.plus(norm(&linear(&gate.times(own_input.clone()), "per_layer_projection", *width, context.hidden)))
    }
}
