//! The Candle backend on real, tiny models.

mod own_model;
mod stock;
mod transformer;

use std::collections::BTreeMap;

use batchfit_backend::{DType, Fill, Input, Mode, Outcome, Trial, TrialBackend};
use batchfit_backend_candle::CandleBackend;
use batchfit_model::ModelConfig;
use serde_json::{Value, json};

const VOCABULARY: u64 = 48;
const POSITIONS: u64 = 12;

/// A tiny config, under the names that all of transformers' classes accept.
fn tiny(model_type: &str, changes: Value) -> ModelConfig {
    let mut fields = json!({
        "model_type": model_type, "vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 24, "hidden_dim": 24,
        "max_position_embeddings": POSITIONS,
    });
    fields.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    ModelConfig::from_json(model_type, &fields.to_string()).unwrap()
}

fn token_trial(mode: Mode, batch: u64, length: u64) -> Trial {
    let ids = Input::new("input_ids", DType::I64, [batch, length]).with_fill(Fill::Ids { below: VOCABULARY });
    Trial::new(batch).with_mode(mode).with_inputs(vec![ids])
}

fn with_mask(mut trial: Trial, fill: Fill) -> Trial {
    trial.inputs.push(Input::new("attention_mask", DType::I64, trial.inputs[0].shape.clone()).with_fill(fill));
    trial
}

/// Runs a trial that must pass, and gives its finite loss.
#[track_caller]
fn loss(backend: &mut CandleBackend, trial: &Trial) -> f32 {
    let outcome = backend.run(trial);
    assert!(matches!(outcome, Ok(Outcome::Fits(_))), "{backend:?}: {outcome:?}");
    let loss = backend.last_loss().unwrap();
    assert!(loss.is_finite(), "{backend:?}: {loss}");
    loss
}

fn values(backend: &CandleBackend) -> BTreeMap<String, Vec<f32>> {
    let variables = backend.variables().data().lock().unwrap();
    variables.iter().map(|(name, values)| (name.clone(), values.flatten_all().unwrap().to_vec1().unwrap())).collect()
}

/// The variables that `trial` changes.
fn changed_by(backend: &mut CandleBackend, trial: &Trial) -> Vec<String> {
    let before = values(backend);
    loss(backend, trial);
    values(backend).into_iter().filter(|(name, after)| before[name] != *after).map(|(name, _)| name).collect()
}
