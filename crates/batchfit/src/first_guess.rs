//! Turns the estimator's PyTorch figures into a first size for a search in any backend.

use std::sync::OnceLock;

use batchfit_backend::{Description, Input, Mode, Optimizer};
use batchfit_estimate::{Attention, Estimator};
use batchfit_model::{Model, ModelConfig};
use batchfit_search::Search;

use crate::Backend;
use crate::given::Given;
use crate::workload::{self, Job};

pub(crate) fn add(search: Search, job: &Job) -> Search {
    let (job, model) = (job.clone(), OnceLock::new());
    // Roughly what each holds beyond its weights, where PyTorch holds 1. Candle's autograd keeps every intermediate, and
    // a gradient for each.
    let factor = match (job.backend(), job.mode) {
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
        (None, workload::Model::Config(config)) => Model::from_config(config).ok(),
        _ => None,
    }
}

fn estimator(job: &Job, description: &Description) -> Estimator {
    let (backend, on_cuda) = (job.backend(), description.device.as_ref().is_some_and(|name| name.starts_with("cuda")));
    // Only libtorch fuses attention, and on the CPU not with dropout.
    let fused = matches!(backend, Backend::Tch | Backend::PyTorch) && (job.mode != Mode::Train || on_cuda);
    let optimizer = match job.settings.optimizer() {
        // Elsewhere AdamW goes a tensor at a time, and so makes no copy of all the weights.
        Optimizer::AdamW if !(backend == Backend::PyTorch && on_cuda) => Optimizer::AdamWFused,
        optimizer => optimizer,
    };
    let estimator = Estimator::new().with_mode(job.mode).with_precision(job.settings.precision());
    let estimator = estimator.with_attention(if fused { Attention::Sdpa } else { Attention::Eager });
    let estimator = estimator.with_optimizer(optimizer);
    if backend == Backend::PyTorch { job.pytorch.apply_to(estimator) } else { estimator }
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
