//! The Burn backend on real, tiny models.

mod own_model;
mod transformer;
mod wgpu;

use std::collections::BTreeMap;

use batchfit_backend::{DType, Device, Fill, Input, Mode, Outcome, StepSettings, Trial, TrialBackend};
use batchfit_backend_burn::BurnBackend;
use batchfit_model::ModelConfig;

const VOCABULARY: u64 = 48;
const POSITIONS: u64 = 12;

fn on_cpu() -> StepSettings {
    StepSettings::new().with_device(Device::Cpu)
}

/// A tiny config, under the names that all of transformers' classes accept. `more` holds further JSON fields.
fn tiny(model_type: &str, more: &str) -> ModelConfig {
    let separator = if more.is_empty() { "" } else { "," };
    let json = format!(
        r#"{{"model_type": "{model_type}", "vocab_size": {VOCABULARY}, "hidden_size": 16, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 24, "hidden_dim": 24,
        "max_position_embeddings": {POSITIONS}{separator} {more}}}"#
    );
    ModelConfig::from_json(model_type, &json).unwrap()
}

fn token_trial(mode: Mode, batch: u64, length: u64) -> Trial {
    let ids = Input::new("input_ids", DType::I64, [batch, length]).with_fill(Fill::Ids { below: VOCABULARY });
    Trial::new(batch).with_mode(mode).with_inputs(vec![ids])
}

fn float_trial(batch: u64, width: u64) -> Trial {
    Trial::new(batch).with_inputs(vec![Input::new("x", DType::F32, [batch, width])])
}

/// Runs a trial that must pass, and gives its finite loss.
#[track_caller]
fn loss(backend: &mut BurnBackend, trial: &Trial) -> f32 {
    let outcome = backend.run(trial);
    assert!(matches!(outcome, Ok(Outcome::Fits(_))), "{backend:?}: {outcome:?}");
    let loss = backend.last_loss().unwrap();
    assert!(loss.is_finite(), "{backend:?}: {loss}");
    loss
}

fn values(backend: &BurnBackend) -> BTreeMap<String, Vec<f32>> {
    backend.variables().into_iter().map(|(name, values)| (name, values.into_data().iter().collect())).collect()
}

/// The parameters that `trial` leaves as they were.
fn unchanged_by(backend: &mut BurnBackend, trial: &Trial) -> Vec<String> {
    let before = values(backend);
    assert!(!before.is_empty());
    loss(backend, trial);
    values(backend).into_iter().filter(|(name, after)| before[name] == *after).map(|(name, _)| name).collect()
}
