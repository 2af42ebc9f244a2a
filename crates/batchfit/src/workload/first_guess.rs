//! Turns the estimator's PyTorch figures into a first size for a search in any backend.

use std::sync::OnceLock;

use batchfit_backend::{Attention, Description, Input, Mode, Optimizer, Run};
use batchfit_estimate::Estimator;
use batchfit_model::{Model, ModelConfig};
use batchfit_search::Search;

use super::job::{self, Job};
use crate::Backend;
use crate::given::Given;

pub(super) fn add(search: Search, job: Job) -> Search {
    let model = OnceLock::new();
    // Roughly what each holds beyond its weights, where PyTorch holds 1. Candle's autograd keeps every intermediate, and
    // a gradient for each.
    let factor = match (job.backend(), job.run.mode()) {
        (Backend::Tch | Backend::PyTorch, _) => 1.0,
        (Backend::Candle, Mode::Train) => 3.0,
        _ => 1.75,
    };
    search.with_first_guess(move |description, inputs| {
        let model = model.get_or_init(|| model_of(&job, description)).as_ref()?;
        let estimate = at(inputs, estimator(&job, description))?.run(model).ok()?;
        Some(((estimate.peak_bytes - estimate.breakdown.weights) as f64 * factor) as u64)
    })
}

/// The worker's config comes first, because it knows the head that was built.
fn model_of(job: &Job, description: &Description) -> Option<Model> {
    match (&description.config, &job.model) {
        (Some(text), _) => Model::from_config(&ModelConfig::from_json("the model", text).ok()?).ok(),
        (None, job::Model::Config(config)) => Model::from_config(config).ok(),
        (None, job::Model::Gguf(path)) => Model::load(path.to_str()?).ok(),
        _ => None,
    }
}

fn estimator(job: &Job, description: &Description) -> Estimator {
    let (backend, on_cuda) = (job.backend(), description.device.as_ref().is_some_and(|name| name.starts_with("cuda")));
    // Only libtorch fuses attention, and on the CPU not with dropout.
    let fused = matches!(backend, Backend::Tch | Backend::PyTorch) && (job.run.mode() != Mode::Train || on_cuda);
    let optimizer = match job.run.optimizer.unwrap_or_default() {
        // Elsewhere AdamW goes a tensor at a time, and so makes no copy of all the weights.
        Optimizer::AdamW if !(backend == Backend::PyTorch && on_cuda) => Optimizer::AdamWFused,
        optimizer => optimizer,
    };
    let attention = job.run.attention.unwrap_or(if fused { Attention::Sdpa } else { Attention::Eager });
    // The inputs give the lengths, and the worker's config the head.
    let run = Run { seq_len: None, target_len: None, image_size: None, images: None, task: None, ..job.run.clone() }
        .as_used();
    let gpus = if backend == Backend::PyTorch && run.mode() == Mode::Train { run.gpus() } else { 1 };
    let run =
        run.with_precision(job.run.precision.unwrap_or_default()).with_optimizer(optimizer).with_attention(attention);
    Estimator::new().with_run(run.with_gpus(gpus)).with_approximate(true)
}

fn at(inputs: &[Input], estimator: Estimator) -> Option<Estimator> {
    let is_target = |input: &&Input| ["labels", "decoder_input_ids"].contains(&input.name.as_str());
    let target_len = inputs.iter().find(is_target).and_then(|input| input.shape.get(1).copied());
    match *inputs.first()?.shape {
        [batch, seq_len] => {
            let estimator = estimator.with_batch(batch).with_seq_len(seq_len);
            Some(estimator.given(target_len.filter(|&length| length != seq_len), Estimator::with_target_len))
        }
        // Speech, whose length is that of its transcript.
        [batch, _, _] => Some(estimator.with_batch(batch).with_seq_len(target_len?)),
        [batch, _, side, _] => Some(estimator.with_batch(batch).with_image_size(side)),
        _ => None,
    }
}
