//! Reads the settings that many families share, and notes what had to be assumed.

use std::cell::RefCell;
use std::ops::Deref;

use serde_json::Value;

use crate::ModelError;
use crate::architecture::{Activation, Experts, Stack};
use crate::error::excerpt;
use crate::fields::{EXPERTS, Fields, HEAD_DIM, HEADS, LAYERS, POSITIONS, WIDTH, or_zero};

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    fields: Fields<'a>,
    assumptions: &'a RefCell<Vec<String>>,
}

impl<'a> Deref for Reader<'a> {
    type Target = Fields<'a>;

    fn deref(&self) -> &Self::Target {
        &self.fields
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(fields: Fields<'a>, assumptions: &'a RefCell<Vec<String>>) -> Self {
        Self { fields, assumptions }
    }

    pub(super) fn part(self, field: &'static str) -> Result<Self, ModelError> {
        self.read(field, "a table of settings", |_| Some(Self { fields: self.nested(field)?, ..self }))
    }

    /// Labels the model as an approximation.
    pub(super) fn assume(&self, assumption: String) {
        let mut assumptions = self.assumptions.borrow_mut();
        if !assumptions.contains(&assumption) {
            assumptions.push(assumption);
        }
    }

    pub(super) fn activation(&self, field: &str) -> Result<Activation, ModelError> {
        Ok(self.activation_or_silu(self.text(field)?))
    }

    pub(super) fn activation_or_silu(&self, name: &str) -> Activation {
        activation_named(name).unwrap_or_else(|| {
            self.assume(format!("the activation `{}` was taken to use memory as SiLU does", excerpt(name)));
            Activation::Silu
        })
    }

    /// The hidden size, and the number of heads that it is split into.
    pub(super) fn hidden_and_heads(&self, hidden: &str, heads: &str) -> Result<(u64, u64), ModelError> {
        let width = self.size(hidden, WIDTH)?;
        Ok((width, self.heads_dividing(heads, hidden, width)?))
    }

    /// The number of heads and their width, where `head_dim` may set that apart from the hidden size.
    pub(super) fn heads_and_width(&self, hidden: &str, heads: &str) -> Result<(u64, u64), ModelError> {
        match self.optional_size("head_dim", HEAD_DIM)? {
            Some(width) => Ok((self.size(heads, HEADS)?, width)),
            // GLM-4.5's class rounds it down.
            None if self.text("model_type").is_ok_and(|family| family == "glm4_moe") => {
                let heads = self.size(heads, HEADS)?;
                Ok((heads, (self.size(hidden, WIDTH)? / heads).max(1)))
            }
            None => self.hidden_and_heads(hidden, heads).map(|(hidden, heads)| (heads, hidden / heads)),
        }
    }

    /// How many of a head's dimensions are rotated, by the share in `field`; all when it is absent.
    pub(super) fn rotated(&self, field: &str, head_dim: u64) -> Result<u64, ModelError> {
        if self.get(field).is_none() {
            return Ok(head_dim);
        }
        let share =
            self.read(field, "from 0 to 1", |value| value.as_f64().filter(|share| (0.0..=1.0).contains(share)))?;
        Ok((head_dim as f64 * share) as u64)
    }

    /// Experts behind a plain router, with no shared MLP.
    pub(super) fn experts(&self, count: &str, active: &str) -> Result<Experts, ModelError> {
        let count = self.size(count, EXPERTS)?;
        let active = self.size(active, 1..=count)?;
        Ok(Experts {
            count,
            active,
            router_bias: false,
            router_in_fp32: false,
            shared_width: 0,
            shared_gate: false,
            latent_width: None,
            runs_all: false,
            has_own_norms: false,
        })
    }

    /// The name of each layer's type, from the list in `field`, or else as `usual` gives it.
    pub(super) fn layer_types(
        &self,
        field: &str,
        layers: usize,
        usual: impl Fn(u64) -> &'static str,
    ) -> Result<Vec<&'a str>, ModelError> {
        if self.get(field).is_none() {
            return Ok((0..layers as u64).map(usual).collect());
        }
        self.fields.read(field, &format!("a list of {layers} names, one for each layer"), |kinds| {
            kinds.as_array()?.get(..layers)?.iter().map(Value::as_str).collect()
        })
    }

    /// Gives `sliding_window` to the layers that `layer_types` marks, or else to those that `slides` picks.
    pub(super) fn slide(&self, stack: &mut Stack, slides: impl Fn(u64) -> bool) -> Result<(), ModelError> {
        self.slide_by(stack, self.optional_size("sliding_window", POSITIONS)?, slides)
    }

    /// The same for a `window` from another field. A chunk of tokens is cached as a window is.
    pub(super) fn slide_by(
        &self,
        stack: &mut Stack,
        window: Option<u64>,
        slides: impl Fn(u64) -> bool,
    ) -> Result<(), ModelError> {
        let usual = |layer| if slides(layer) { "sliding_attention" } else { "full_attention" };
        let kinds = self.layer_types("layer_types", stack.blocks.len(), usual)?;
        for (block, kind) in stack.blocks.iter_mut().zip(kinds) {
            if let Some(attention) = block.attention_mut() {
                attention.window = window.filter(|_| ["sliding_attention", "chunked_attention"].contains(&kind));
            }
        }
        Ok(())
    }

    /// The layers that the list in `field` numbers, if there is one.
    pub(super) fn layers_in(&self, field: &str) -> Result<Option<Vec<u64>>, ModelError> {
        self.get(field).map(|_| self.sizes(field, or_zero(LAYERS))).transpose()
    }
}

pub(crate) fn activation_named(name: &str) -> Option<Activation> {
    Some(match name {
        "gelu" => Activation::Gelu,
        "gelu_pytorch_tanh" => Activation::GeluTanh,
        "gelu_new" | "gelu_fast" | "gelu_accurate" | "gelu_python" | "gelu_python_tanh" => Activation::GeluWrittenOut,
        "quick_gelu" => Activation::QuickGelu,
        "relu" => Activation::Relu,
        "relu2" => Activation::ReluSquared,
        "silu" | "swish" => Activation::Silu,
        _ => return None,
    })
}
