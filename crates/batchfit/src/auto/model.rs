//! Finds the model that a training config names, and fits the config's lengths to it.

use std::path::Path;

use batchfit_config::Reading;
use batchfit_model::architecture::{Body, Output, Positions, Source, Stack};
use batchfit_model::{Model, ModelConfig, ModelError};

/// What publishers add to a name without changing the model's dimensions.
const TUNED_ENDINGS: [&str; 4] = ["-instruct", "-base", "-instruct-v0.1", "-v0.1"];

/// A relative path is from the working folder, as for the tools, or failing that from the config's own.
pub(super) fn near(config: &Path, source: &str) -> String {
    let beside = config.parent().map(|folder| folder.join(source));
    let is_model = |path: &Path| path.is_file() || path.join("config.json").is_file();
    let found = beside.filter(|path| !Path::new(source).exists() && is_model(path));
    found.and_then(|path| path.to_str().map(str::to_owned)).unwrap_or_else(|| source.to_owned())
}

/// Reads the run's model. Where the hub withholds one that is also a preset, the run is changed to that.
pub(super) fn load(source: &str, reading: &mut Reading) -> Result<Model, ModelError> {
    match (Model::load(source), same_preset(source)) {
        (
            Err(ModelError::AccessDenied { .. } | ModelError::Unreachable { .. } | ModelError::NotOnHub { .. }),
            Some(preset),
        ) => {
            reading
                .warnings
                .push(format!("{source} cannot be read from the hub, so the preset {preset} stands in for it"));
            reading.model = Some(preset.to_owned());
            Model::load(preset)
        }
        (result, _) => result,
    }
}

fn same_preset(source: &str) -> Option<&'static str> {
    let name = source.rsplit_once('/')?.1.to_ascii_lowercase();
    let name = name.strip_prefix("meta-").unwrap_or(&name);
    let is_same =
        |preset: &&str| name.strip_prefix(preset).is_some_and(|rest| rest.is_empty() || TUNED_ENDINGS.contains(&rest));
    ModelConfig::presets().into_iter().find(is_same)
}

/// A config's lengths are where its tool cuts the text, which may be beyond what the model takes.
pub(super) fn fit_lengths(model: &Model, reading: &mut Reading) {
    let (run, Some(stack)) = (&mut reading.run, last_stack(model)) else { return };
    if reads_one_sequence(model) {
        // A decoder reads its source and its target as one sequence.
        let target_len = run.target_len.take().unwrap_or(0);
        run.seq_len = run.seq_len.map(|length| length.saturating_add(target_len));
    }
    let has_table = matches!(stack.positions, Positions::Learned { .. });
    if let Some(limit) = stack.max_positions.filter(|&limit| has_table && run.seq_len > Some(limit)) {
        reading.warnings.push(format!("{} takes {limit} tokens at most, so that is the length counted", model.name()));
        run.seq_len = Some(limit);
    }
}

pub(super) fn reads_one_sequence(model: &Model) -> bool {
    matches!(model.architecture().body, Body::Single(_))
}

/// How many logits the model makes for each token, if it predicts tokens.
pub(super) fn logits_per_token(model: &Model) -> u64 {
    match (&model.architecture().output, last_stack(model).map(|stack| stack.source)) {
        (Output::LanguageModel { .. } | Output::MaskedLm { .. }, Some(Source::Tokens { vocabulary, .. })) => vocabulary,
        _ => 0,
    }
}

fn last_stack(model: &Model) -> Option<&Stack> {
    match &model.architecture().body {
        Body::Single(stack) | Body::EncoderDecoder { decoder: stack, .. } => Some(stack),
        Body::ResNet(_) => None,
    }
}
