//! Keeps tensors within what Candle's CUDA kernels can count.
//!
//! They index with 32 bits. Softmax overflows at 2³¹ elements, and at 2³² the loops of the others never end.

use batchfit_backend::{Failure, Input, Mode, Outcome, Trial};
use batchfit_model::architecture::{Architecture, Block, Body, Gate, Output, Source};
use candle_core::{Device, Tensor};

/// The most elements that a tensor may have on `device`.
pub(crate) fn most_on(device: &Device) -> u64 {
    if device.is_cuda() { i32::MAX as u64 } else { u64::MAX }
}

/// The size limit that a tensor of so many `elements` meets, if it does.
pub(crate) fn beyond(most: u64, elements: u64) -> Option<Outcome> {
    let message =
        || format!("a tensor has {elements} elements, and Candle's kernels can count only {most} on this device");
    (elements > most).then(|| Outcome::SizeLimit(Failure::new(message())))
}

/// The largest of the tensors that `output` was made from, as far as its graph tells. Inference keeps no graph.
pub(crate) fn largest_behind(output: &Tensor) -> u64 {
    output.sorted_nodes().into_iter().chain([output]).map(Tensor::elem_count).max().unwrap_or(0) as u64
}

/// What decides the size of a built-in model's largest tensor.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Widths {
    heads: u64,
    /// The most elements that a layer has for one token.
    layer: u64,
    logits: u64,
}

impl Widths {
    pub(crate) fn of(architecture: &Architecture) -> Self {
        let Body::Single(stack) = &architecture.body else { return Self::default() };
        let widest = |block: &Block| {
            let fused_projections = block.attention().map(|it| (it.heads + 2 * it.kv_heads) * it.head_dim);
            let inner = block.mlp.map(|mlp| if mlp.gate == Gate::Fused { 2 * mlp.width } else { mlp.width });
            fused_projections.max(inner).max(block.recurrent().map(|layer| layer.projected())).unwrap_or(0)
        };
        let logits = match (&architecture.output, &stack.source) {
            (Output::LanguageModel { .. } | Output::MaskedLm { .. }, Source::Tokens { vocabulary, .. }) => *vocabulary,
            (Output::TokenClassifier { labels, .. }, _) => *labels,
            _ => 0,
        };
        let heads = stack.attentions().map(|attention| attention.heads).max().unwrap_or(0);
        Self { heads, layer: stack.blocks.iter().map(widest).fold(stack.hidden, u64::max), logits }
    }

    /// The elements of the largest tensor in `trial`, which is known before any kernel runs.
    pub(crate) fn largest(self, trial: &Trial) -> u64 {
        let of_input = |input: &Input| {
            let &[batch, length] = &input.shape[..] else { return input.elements().unwrap_or(u64::MAX) };
            let positions_with_logits = if trial.mode == Mode::Generate { 1 } else { length };
            let in_layers = self.layer.max(self.heads.saturating_mul(length)).max(1).saturating_mul(length);
            let in_cache = self.layer.saturating_mul(length.saturating_add(trial.new_tokens()));
            in_layers.max(in_cache).max(self.logits.saturating_mul(positions_with_logits)).saturating_mul(batch)
        };
        trial.inputs.iter().map(of_input).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use batchfit_backend::{DType, Device, StepSettings, TrialBackend};
    use batchfit_model::{Model, ModelConfig};

    use super::*;
    use crate::{CandleBackend, Inputs};

    fn tokens(batch: u64, length: u64) -> Trial {
        Trial::new(batch).with_inputs(vec![Input::new("input_ids", DType::I64, [batch, length])])
    }

    #[test]
    fn logits_or_attention_scores_are_the_largest() {
        let gpt2 = Widths::of(Model::load("gpt2").unwrap().architecture());
        assert_eq!(gpt2.largest(&tokens(42, 1024)), 42 * 1024 * 50257);
        assert_eq!(gpt2.largest(&tokens(42, 1024).with_mode(Mode::Generate)), 42 * 12 * 1024 * 1024);
        let on_cuda = |batch| beyond(i32::MAX as u64, gpt2.largest(&tokens(batch, 1024)));
        assert!(on_cuda(41).is_none() && on_cuda(42).is_some());
    }

    #[test]
    fn a_tensor_beyond_the_limit_is_a_size_limit() {
        let settings = StepSettings::new().with_device(Device::Cpu);
        let config = ModelConfig::load("tiny-gpt2").unwrap();
        let mut built_in = CandleBackend::from_config(&config, &settings, Mode::Infer).unwrap();
        built_in.most_elements = built_in.widths.largest(&tokens(2, 8));
        assert!(matches!(built_in.run(&tokens(2, 8).with_mode(Mode::Infer)), Ok(Outcome::Fits(_))));
        assert!(matches!(built_in.run(&tokens(3, 8).with_mode(Mode::Infer)), Ok(Outcome::SizeLimit(_))));

        let mut own = CandleBackend::new(&settings, |weights| {
            let layer = candle_nn::linear(2, 100, weights)?;
            Ok(move |inputs: &Inputs| inputs[0].apply(&layer)?.mean_all())
        })
        .unwrap();
        own.most_elements = 400;
        let rows = |count| Trial::new(count).with_inputs(vec![Input::new("x", DType::F32, [count, 2])]);
        assert!(matches!(own.run(&rows(4)), Ok(Outcome::Fits(_))) && !own.needs_restart());
        assert!(matches!(own.run(&rows(5)), Ok(Outcome::SizeLimit(_))) && own.needs_restart());
    }
}
