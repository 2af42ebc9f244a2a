//! Makes a model from headers, or adds what they know to one that a config describes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::tensor::{Encoding, Tensor};
use super::{Checkpoint, Format, gguf_config, gguf_layers, shape_config};
use crate::architecture::{Architecture, Body};
use crate::{Model, ModelConfig, ModelError, RoughModel};

/// A count within one part in this many of the headers' differs only by small things, such as biases.
const CLOSE: u64 = 100;
/// MLP widths are scaled in steps of one part in this many, to at most this many times their size.
const STEPS: u64 = 1 << 16;

impl Checkpoint {
    /// The model, where there is no config.
    pub(crate) fn describe(self, name: &str) -> Result<Model, ModelError> {
        let refuse = |problem| ModelError::Header { file: name.to_owned(), problem };
        if self.parameters() == 0 {
            return Err(refuse("holds no weights".into()));
        }
        if self.tensors.iter().all(|tensor| tensor.name.contains("lora_")) {
            let problem = "it holds only an adapter. Give the base model".into();
            return Err(ModelError::Source { model: name.to_owned(), problem });
        }
        let mut model = match self.format {
            Format::Gguf => self.describe_by_metadata(name),
            Format::Safetensors => self.describe_by_shapes(name),
        }
        .map_err(refuse)?;
        model.name = name.to_owned();
        model.stored = Default::default();
        self.record_storage(&mut model);
        Ok(model)
    }

    /// Adds to a model that was read from its config.
    pub(crate) fn complete(self, model: &mut Model) {
        if self.parameters() == 0 {
            return;
        }
        // A packed tensor's count rests on a guess at its width, so it is no better than the config's.
        if model.approximation().is_some() && !self.is_packed() {
            let towers = shape_config::guess(&self.tensors).map_or(0, |(_, towers)| towers);
            if let Some(fitted) = fit(&model.architecture, self.parameters(), towers) {
                model.architecture = fitted;
                note(model, "the parameter count is that of the weights' headers");
            }
        }
        self.record_storage(model);
    }

    fn describe_by_metadata(&self, name: &str) -> Result<Model, String> {
        let mut model = build(name, gguf_config::config(self)?.into()).map_err(|error| match error {
            ModelError::Field { field, problem, .. } => format!("has metadata by which `{field}` {problem}"),
            ModelError::Unsupported { problem, .. } => format!("cannot be described: {problem}"),
            other => format!("cannot be described ({other})"),
        })?;
        gguf_layers::apply(self, &mut model.architecture)?;
        let (described, counted) = (model.parameters(), self.parameters());
        if model.approximation().is_none() && described.abs_diff(counted) <= counted / CLOSE {
            model.architecture.idle_parameters += counted.saturating_sub(described);
            return Ok(model);
        }
        model.architecture = fit(&model.architecture, counted, 0)
            .ok_or_else(|| format!("holds {counted} parameters, but its metadata describes {described}"))?;
        note(&mut model, "the MLP's width is set to give the parameter count of the GGUF header");
        Ok(model)
    }

    fn describe_by_shapes(&self, name: &str) -> Result<Model, String> {
        let count = self.parameters();
        let fitted = |mut model: Model, towers, assumed: String| {
            model.architecture = fit(&model.architecture, count, towers)?;
            let counted = if self.is_packed() { "takes packed weights to have 4 bits" } else { "is exact" };
            model.architecture.approximation =
                Some(format!("there is no config.json: the parameter count {counted}, but {assumed}"));
            Some(Model { is_inexact: false, ..model })
        };
        let inferred = || {
            let (config, towers) = shape_config::guess(&self.tensors)?;
            let model = build(name, config.into()).ok()?;
            let assumed = format!("the family ({}) and its heads are guessed from the tensors", model.family);
            fitted(model, towers, assumed)
        };
        let typical = |model: Result<Model, ModelError>| {
            let model = Model { family: "unknown".into(), ..model.ok()? };
            fitted(model, 0, "the tensors show no known layout, so that of a language model is assumed".into())
        };
        let smallest = || {
            json!({"model_type": "llama", "vocab_size": 2, "hidden_size": 2, "intermediate_size": 2,
                   "num_hidden_layers": 1, "num_attention_heads": 1})
        };
        inferred()
            .or_else(|| typical(Model::rough(&RoughModel::new(count))))
            .or_else(|| typical(build(name, smallest())))
            .ok_or_else(|| format!("holds {count} parameters, which is too few for a model"))
    }

    fn record_storage(self, model: &mut Model) {
        let bytes: u64 = self.tensors.iter().map(Tensor::bytes).sum();
        let commonest = |wanted: fn(Encoding) -> bool| {
            let mut totals = BTreeMap::new();
            for tensor in self.tensors.iter().filter(|tensor| wanted(tensor.encoding)) {
                *totals.entry(tensor.encoding).or_insert(0) += tensor.parameters();
            }
            totals.into_iter().filter(|(_, total)| *total > 0).max_by_key(|(_, total)| *total).map(|(most, _)| most)
        };
        let is_quantized = |tensor: &&Tensor| tensor.encoding.float_name().is_none() && tensor.parameters() > 0;
        let sum = |measure: fn(&Tensor) -> u64| self.tensors.iter().filter(is_quantized).map(measure).sum::<u64>();
        // A few tables of integers do not make a checkpoint quantised.
        let quantized = commonest(|encoding| encoding.float_name().is_none())
            .filter(|_| sum(Tensor::parameters) > self.parameters() / CLOSE);
        let float = commonest(|encoding| encoding.float_name().is_some()).and_then(Encoding::float_name);
        let stored = &mut model.stored;
        stored.bytes = Some(bytes);
        let dtype = match (self.format, quantized) {
            // Norms stay in fp32 in every GGUF file, and say nothing about the model.
            (Format::Gguf, Some(_)) => Some("float16"),
            _ => float,
        };
        stored.dtype = stored.dtype.take().or(dtype.map(str::to_owned));
        if let Some(encoding) = quantized
            && (stored.quantization.is_none() || self.format == Format::Gguf)
        {
            stored.quantization = Some(quantization_name(encoding).to_owned());
            stored.quantized_bits = Some(8.0 * sum(Tensor::bytes) as f64 / sum(Tensor::parameters) as f64);
            stored.only_experts_quantized = self
                .tensors
                .iter()
                .filter(is_quantized)
                .all(|t| t.name.contains("experts") || t.name.contains("_exps"));
        }
        model.warnings.extend(self.warning);
    }

    fn parameters(&self) -> u64 {
        self.tensors.iter().map(Tensor::parameters).sum()
    }

    fn is_packed(&self) -> bool {
        self.tensors.iter().any(|tensor| tensor.packing() > 1 && tensor.parameters() > 0)
    }
}

fn quantization_name(encoding: Encoding) -> &'static str {
    match encoding.name {
        "U8" | "I32" | "U32" | "F4" => "4-bit",
        "I8" => "int8",
        name if name.starts_with("F8") => "fp8",
        name => name,
    }
}

fn build(name: &str, config: Value) -> Result<Model, ModelError> {
    Model::from_config(&ModelConfig::from_json(name, &config.to_string())?)
}

fn note(model: &mut Model, assumption: &str) {
    let notes = &mut model.architecture.approximation;
    *notes = Some(notes.as_ref().map_or(assumption.to_owned(), |earlier| format!("{earlier}; {assumption}")));
}

/// The architecture with exactly `count` parameters, of which at least `idle` are idle.
///
/// What it lacks or has too much of goes to the MLPs, so that those parameters get gradients too.
fn fit(architecture: &Architecture, count: u64, idle: u64) -> Option<Architecture> {
    let active = count.checked_sub(idle)?;
    let mut fitted = scaled(architecture, STEPS);
    if active.checked_sub(fitted.parameters()).is_none_or(|lacking| lacking > active / CLOSE) {
        let fits = |scale| scaled(architecture, scale).parameters() <= active;
        let (mut low, mut high) = (0, STEPS);
        // Doubling stops just past the count, so no product can overflow.
        while high < STEPS * STEPS && fits(high) {
            (low, high) = (high, 2 * high);
        }
        fitted = scaled(architecture, batchfit_run::last_that(low, high, fits));
    }
    fitted.idle_parameters = count.checked_sub(fitted.parameters())?;
    Some(fitted)
}

fn scaled(architecture: &Architecture, scale: u64) -> Architecture {
    let mut scaled = Architecture { idle_parameters: 0, ..architecture.clone() };
    let stacks = match &mut scaled.body {
        Body::Single(stack) => vec![stack],
        Body::EncoderDecoder { encoder, decoder } => vec![encoder, decoder],
        Body::ResNet(_) => Vec::new(),
    };
    for mlp in stacks.into_iter().flat_map(|stack| &mut stack.blocks).flat_map(|block| &mut block.mlp) {
        mlp.width = (mlp.width.saturating_mul(scale) / STEPS).max(1);
    }
    scaled
}
