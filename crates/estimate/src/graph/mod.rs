//! Models as transformers runs them, operator by operator, on tensors that only count bytes.
//!
//! A name that is still bound in transformers' Python is still bound here, because that decides what is live.

mod attention;
mod block;
mod experts;
mod head;
mod layers;
mod repeat;
mod resnet;
mod stack;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use batchfit_model::architecture::{Architecture, Body};

pub(crate) use self::attention::cached_tokens;
use self::block::Encoded;
use crate::size::Size;
use crate::torch::{Tape, Tensor, Width};

/// How one pass over a model is run.
#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub training: bool,
    /// Of the weights that are not quantised.
    pub width: Width,
    pub autocast: bool,
    pub quantized: bool,
    pub experts_quantized: bool,
    /// Whether the rows of text come with a mask that hides some of their tokens.
    pub padded: bool,
    pub eager: bool,
    pub checkpointing: bool,
    pub lora: Option<Lora>,
    /// The tokens that the model, or its decoder, reads in this pass.
    pub tokens: u64,
    /// Those that are already in the cache.
    pub past: u64,
    /// The tokens that an encoder before a decoder reads.
    pub source_tokens: u64,
    /// The side of an image, where the model takes any.
    pub image: u64,
    pub cache: Option<Cache>,
    pub last_logits_only: bool,
    /// Whether the caller holds the logits through backward.
    pub keep_outputs: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cache {
    /// Of an entry, where that is not the activations' own.
    pub width: Option<f64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Lora {
    pub rank: u64,
    /// Empty for peft's default: the queries and the values.
    pub targets: Vec<String>,
    pub dropout: f64,
}

/// The weights that a pass met.
#[derive(Clone, Debug, Default)]
pub(crate) struct Inventory {
    pub parameters: f64,
    /// Those in the blocks' linear layers, which are the ones that get quantised.
    pub in_linear_layers: f64,
    pub in_experts: f64,
    pub adapters: f64,
    /// Of the trainable ones: the rows and columns of matrices, and the whole of vectors.
    pub factored: f64,
    pub largest_trainable: f64,
    pub largest_block: f64,
    pub linear_names: BTreeSet<&'static str>,
}

impl Inventory {
    /// The counts to which each block adds its own.
    fn sums(&mut self) -> [&mut f64; 5] {
        [&mut self.parameters, &mut self.adapters, &mut self.in_linear_layers, &mut self.in_experts, &mut self.factored]
    }
}

/// A model in the middle of a pass.
pub(crate) struct Net {
    pub tape: Rc<Tape>,
    pub pass: Pass,
    pub inventory: RefCell<Inventory>,
    /// What stays until the forward pass returns: the inputs' masks, and autocast's copies of the weights.
    until_forward_ends: RefCell<Vec<Tensor>>,
    /// What the caller gets, or gave: the cache, the inputs.
    held_by_caller: RefCell<Vec<Tensor>>,
}

impl Net {
    pub(crate) fn new(pass: Pass) -> Rc<Self> {
        let (inventory, until_forward_ends, held_by_caller) = Default::default();
        Rc::new(Self { tape: Tape::new(pass.training), pass, inventory, until_forward_ends, held_by_caller })
    }

    /// Runs the forward pass, and returns the loss, or in inference the output.
    pub(crate) fn forward(self: &Rc<Self>, model: &Architecture) -> Tensor {
        let result = match &model.body {
            Body::Single(stack) => {
                let table = self.token_table(stack);
                let hidden = self.stack(stack, table.as_ref(), self.pass.tokens, None);
                self.head(model.output, stack, hidden, table, true)
            }
            Body::EncoderDecoder { encoder, decoder } => {
                let table = self.token_table(decoder);
                let encoded = self.stack(encoder, table.as_ref(), self.pass.source_tokens, None);
                let source = Encoded { states: encoded.clone(), padded: self.is_padded(encoder) };
                let hidden = self.stack(decoder, table.as_ref(), self.pass.tokens, Some(source));
                if !self.pass.training || self.pass.keep_outputs {
                    self.hand_to_caller(encoded.clone());
                }
                self.head(model.output, decoder, hidden, table, false)
            }
            Body::ResNet(resnet) => self.resnet(resnet, model.output),
        };
        self.until_forward_ends.take();
        result
    }

    fn hand_to_caller(&self, tensor: Tensor) {
        self.held_by_caller.borrow_mut().push(tensor);
    }

    fn input(&self, elements_per_sample: Size, width: Width) -> Tensor {
        let input = self.tape.tensor(elements_per_sample, width);
        self.hand_to_caller(input.clone());
        input
    }
}
