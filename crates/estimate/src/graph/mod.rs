//! Models as transformers runs them, operator by operator, on tensors that only count bytes.
//!
//! A name that is still bound in transformers' Python is still bound here, because that decides what is live.

mod adapters;
mod attention;
mod block;
mod experts;
mod fused_loss;
mod head;
mod layers;
mod recurrent;
mod resnet;
mod stack;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use batchfit_model::architecture::{Architecture, Body};

pub(crate) use self::attention::cached_tokens;
use self::block::Encoded;
pub(crate) use self::fused_loss::tile_bytes;
pub(crate) use self::recurrent::state_bytes;
use crate::cards::Kernels;
use crate::lora_targets::Lora;
use crate::size::Size;
use crate::torch::{Tape, Tensor, Width};

/// How one pass over a model is run.
#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub training: bool,
    /// Of the weights that are not quantised.
    pub width: Width,
    pub autocast: bool,
    /// Whether 16 bits are fp16, and not bf16.
    pub in_fp16: bool,
    /// Whether bf16 was chosen. A quantised model computes in whichever the card has.
    pub in_bf16: bool,
    pub quantized: bool,
    pub experts_quantized: bool,
    /// Whether the rows of text come with a mask that hides some of their tokens.
    pub padded: bool,
    pub eager: bool,
    pub kernels: Kernels,
    /// Every so many blocks are computed again in backward.
    pub checkpoint_every: Option<u64>,
    /// Whether the input of each checkpointed block, and its gradient, stay until backward ends.
    pub keeps_block_inputs: bool,
    pub fused_loss: bool,
    pub lora: Option<Rc<Lora>>,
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

/// One tensor of weights.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Weight {
    pub elements: f64,
    /// Its bytes for each element, unless it is quantised.
    pub width: Width,
    pub is_quantized: bool,
    pub is_trained: bool,
}

/// The weights that a pass met.
#[derive(Clone, Debug, Default)]
pub(crate) struct Inventory {
    pub parameters: f64,
    /// Those in the blocks' linear layers, which are the ones that get quantised.
    pub in_linear_layers: f64,
    pub in_experts: f64,
    pub adapters: f64,
    /// Those of the layers that peft copies, to train them whole.
    pub saved_copies: f64,
    /// Of the trainable ones: the rows and columns of matrices, and the whole of vectors.
    pub factored: f64,
    pub largest_block: f64,
    pub linear_names: BTreeSet<&'static str>,
    pub weights: Vec<Weight>,
}

impl Inventory {
    pub(crate) fn trained(&self) -> impl Iterator<Item = &Weight> + Clone {
        self.weights.iter().filter(|weight| weight.is_trained)
    }
}

/// A model in the middle of a pass.
pub(crate) struct Net {
    pub tape: Rc<Tape>,
    pub pass: Pass,
    pub inventory: RefCell<Inventory>,
    /// How many of the kernels are an encoder's, which generation runs only once.
    pub encoders_kernels: Cell<usize>,
    /// The number of the block that runs, in its stack.
    block_index: Cell<usize>,
    /// What stays until the forward pass returns: the inputs' masks, and autocast's copies of the weights.
    until_forward_ends: RefCell<Vec<Tensor>>,
    /// What the caller gets, or gave: the cache, the inputs.
    held_by_caller: RefCell<Vec<Tensor>>,
}

impl Net {
    pub(crate) fn new(pass: Pass) -> Rc<Self> {
        let (inventory, encoders_kernels, block_index, until_forward_ends, held_by_caller) = Default::default();
        Rc::new(Self {
            tape: Tape::new(pass.training),
            pass,
            inventory,
            encoders_kernels,
            block_index,
            until_forward_ends,
            held_by_caller,
        })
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
                self.encoders_kernels.set(self.tape.kernel_count());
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
