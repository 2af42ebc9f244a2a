//! A model of which little but its size is known.

use std::iter;
use std::ops::RangeInclusive;

use crate::architecture::{Activation, Architecture, Body, Gate, Positions};
use crate::family::parts::{self, LLAMA_NORM};
use crate::fields::{LAYERS, VOCABULARY, WIDTH};
use crate::model::Stored;
use crate::{Model, ModelError};

const PARAMETERS: RangeInclusive<u64> = 1_000_000..=10_000_000_000_000;
/// Recent open models have from 32 000 to 262 000 tokens.
const TYPICAL_VOCABULARY: u64 = 128_000;
/// The share of the parameters that the embeddings of a small model are held to.
const MAX_EMBEDDING_SHARE: f64 = 0.25;
/// Smaller models usually tie their head to their embedding.
const UNTIED_FROM: u64 = 5_000_000_000;
const TYPICAL_KV_HEADS: u64 = 8;
const MLP_RATIO: f64 = 3.5;
/// The MLP's width over the hidden size, outside which a solution is no language model.
const MLP_RATIOS: RangeInclusive<f64> = 0.25..=32.0;
/// The share of the parameters that the dimensions may leave unexplained.
const MAX_REMAINDER: f64 = 0.1;

/// What is known of a model that has no config: its size, and perhaps some of its dimensions.
///
/// ```
/// # use batchfit_model as batchfit;
/// use batchfit::{Model, RoughModel};
///
/// let model = Model::rough(&RoughModel::new(7_000_000_000).with_layers(32))?;
/// assert_eq!(model.parameters(), 7_000_000_000);
/// assert!(model.approximation().is_some());
/// # Ok::<(), batchfit_model::ModelError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoughModel {
    parameters: u64,
    hidden: Option<u64>,
    layers: Option<u64>,
    intermediate: Option<u64>,
    vocabulary: Option<u64>,
}

impl RoughModel {
    /// A model with this many parameters, from a million to ten trillion.
    pub fn new(parameters: u64) -> Self {
        Self { parameters, hidden: None, layers: None, intermediate: None, vocabulary: None }
    }

    /// Sets the width of the residual stream.
    #[must_use]
    pub fn with_hidden_size(self, size: u64) -> Self {
        Self { hidden: Some(size), ..self }
    }

    /// Sets the number of blocks.
    #[must_use]
    pub fn with_layers(self, layers: u64) -> Self {
        Self { layers: Some(layers), ..self }
    }

    /// Sets the inner width of the MLP.
    #[must_use]
    pub fn with_intermediate_size(self, size: u64) -> Self {
        Self { intermediate: Some(size), ..self }
    }

    /// Sets the number of tokens in the vocabulary.
    #[must_use]
    pub fn with_vocabulary(self, size: u64) -> Self {
        Self { vocabulary: Some(size), ..self }
    }

    fn name(&self) -> String {
        let units = [(1e12, "T"), (1e9, "B"), (1e6, "M")];
        let count = self.parameters as f64;
        let (unit, suffix) = units.into_iter().find(|(unit, _)| count >= *unit).unwrap_or((1.0, ""));
        format!("{}{suffix} parameters", (count / unit * 100.0).round() / 100.0)
    }

    fn check(&self) -> Result<(), String> {
        for (what, value, range) in [
            ("number of parameters", Some(self.parameters), PARAMETERS),
            ("hidden size", self.hidden, WIDTH),
            ("number of layers", self.layers, LAYERS),
            ("intermediate size", self.intermediate, WIDTH),
            ("vocabulary", self.vocabulary, VOCABULARY),
        ] {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                return Err(format!("the {what} is {value}. Give one from {} to {}", range.start(), range.end()));
            }
        }
        Ok(())
    }

    /// Takes each free dimension in turn as large as the count allows, with the later ones typical.
    fn solve(&self) -> Option<Shape> {
        let fits = |shape: Shape| shape.parameters() <= self.parameters;
        let hidden = self.hidden.or_else(|| {
            let widest = largest(WIDTH, |hidden| fits(self.typical(hidden)))?;
            // Whole heads, unless the hidden size is all that is left to meet the count with.
            let step =
                if self.layers.is_some() && self.intermediate.is_some() { 2 } else { (widest / 8).clamp(2, 128) };
            Some(widest - widest % (1 << step.ilog2())).filter(|hidden| *hidden > 0)
        })?;
        let mut shape = self.typical(hidden);
        if self.layers.is_none() {
            shape.layers = largest(LAYERS, |layers| fits(Shape { layers, ..shape })).unwrap_or(1);
        }
        if self.intermediate.is_none() {
            shape.intermediate = largest(WIDTH, |intermediate| fits(Shape { intermediate, ..shape }))?;
            if !MLP_RATIOS.contains(&(shape.intermediate as f64 / hidden as f64)) {
                return None;
            }
        }
        let explains = |shape: &Shape| {
            fits(*shape) && (self.parameters - shape.parameters()) as f64 <= MAX_REMAINDER * self.parameters as f64
        };
        iter::once(shape).chain(self.less_typical(shape)).find(explains)
    }

    /// The given dimensions may be right, and the vocabulary, the tying, the heads or the gate unusual.
    fn less_typical(&self, shape: Shape) -> impl Iterator<Item = Shape> {
        let layouts = [(true, true), (false, true), (false, false), (true, false)].into_iter();
        let shapes = layouts.flat_map(move |(grouped, gated)| {
            [shape.tied, !shape.tied].map(|tied| Shape { grouped, gated, tied, ..shape })
        });
        shapes.filter_map(|shape| {
            let sizes = self.vocabulary.map_or(shape.vocabulary / 16 + 1..=2 * TYPICAL_VOCABULARY, |size| size..=size);
            let vocabulary =
                largest(sizes, |vocabulary| Shape { vocabulary, ..shape }.parameters() <= self.parameters)?;
            Some(Shape { vocabulary, ..shape })
        })
    }

    fn typical(&self, hidden: u64) -> Shape {
        let tied = self.parameters < UNTIED_FROM;
        let affordable = (self.parameters as f64 * MAX_EMBEDDING_SHARE) as u64 / hidden;
        // Published models have about 16 layers at a width of 1024, 32 at 4096 and 128 at 16384.
        let layers = (hidden.isqrt() / 2).max(hidden / 128).clamp(1, *LAYERS.end());
        Shape {
            hidden,
            layers: self.layers.unwrap_or(layers),
            intermediate: self.intermediate.unwrap_or((hidden as f64 * MLP_RATIO) as u64),
            vocabulary: self.vocabulary.unwrap_or(affordable.clamp(1, TYPICAL_VOCABULARY)),
            grouped: true,
            gated: true,
            tied,
        }
    }
}

impl Model {
    /// A Llama-like decoder with exactly the parameters asked for, and typical proportions where
    /// none are given. [`Model::approximation`] lists them.
    ///
    /// # Errors
    ///
    /// When a number is out of range, or no such decoder has both those dimensions and that size.
    pub fn rough(rough: &RoughModel) -> Result<Self, ModelError> {
        let refuse = |problem| ModelError::Source { model: rough.name(), problem };
        rough.check().map_err(refuse)?;
        let shape = rough.solve().ok_or_else(|| {
            let problem = "no dense decoder of that size has those dimensions. Leave one of them out, or give the \
                           model's config.json";
            refuse(problem.into())
        })?;
        let (heads, kv_heads, _) = shape.heads();
        let mlp = if shape.gated { "gated" } else { "plain" };
        let approximation = format!(
            "there is no config, so a Llama-like decoder was assumed: hidden size {}, {} layers, a {mlp} MLP of width {}, \
             {heads} heads ({kv_heads} for keys and values) and a vocabulary of {}",
            shape.hidden, shape.layers, shape.intermediate, shape.vocabulary
        );
        let architecture = Architecture {
            idle_parameters: rough.parameters - shape.parameters(),
            approximation: Some(approximation),
            ..shape.architecture(shape.layers)
        };
        Ok(Self {
            name: rough.name(),
            family: "llama".into(),
            architecture,
            is_inexact: false,
            has_vision_tower: false,
            stored: Stored::default(),
            warnings: Vec::new(),
        })
    }
}

#[derive(Clone, Copy)]
struct Shape {
    hidden: u64,
    layers: u64,
    intermediate: u64,
    vocabulary: u64,
    /// Whether query heads share their keys and values.
    grouped: bool,
    gated: bool,
    tied: bool,
}

impl Shape {
    /// The query heads, the key and value heads, and their width.
    fn heads(self) -> (u64, u64, u64) {
        let usual_width = if self.hidden < 2048 { 64 } else { 128 };
        let heads = (self.hidden / usual_width).max(1);
        // Powers of two, as published models have, so that the heads can be split among GPUs.
        let groups = 1 << (heads / 2).clamp(1, TYPICAL_KV_HEADS).ilog2();
        let step = if heads >= 6 * TYPICAL_KV_HEADS { 2 * groups } else { groups };
        let heads = (heads + step / 2) / step * step;
        let kv_heads = if self.grouped { groups } else { heads };
        (heads, kv_heads, usual_width.min(self.hidden.next_multiple_of(2)))
    }

    fn architecture(self, layers: u64) -> Architecture {
        let (heads, kv_heads, head_dim) = self.heads();
        let attention = parts::llama_attention(heads, kv_heads, head_dim, false, false);
        let mut mlp = parts::gated_mlp(self.intermediate, Activation::Silu, false);
        if !self.gated {
            mlp.gate = Gate::None;
        }
        let block = parts::block(LLAMA_NORM, attention, mlp);
        let source = parts::tokens(self.vocabulary, self.hidden);
        let stack = parts::decoder(source, self.hidden, Positions::Rotary { theta: 10_000.0 }, block, layers);
        let output = parts::language_model(self.tied);
        parts::whole(Body::Single(stack), output)
    }

    /// The blocks are alike, so the solver need not build them all.
    fn parameters(self) -> u64 {
        let [none, one] = [0, 1].map(|layers| self.architecture(layers).parameters());
        none + (one - none) * self.layers
    }
}

/// The last value that `fits`, where all before it do.
fn largest(range: RangeInclusive<u64>, fits: impl Fn(u64) -> bool) -> Option<u64> {
    fits(*range.start()).then(|| batchfit_run::last_that(*range.start(), range.end() + 1, &fits))
}
