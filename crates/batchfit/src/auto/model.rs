//! Finds the model that a training config names, and fits the config's lengths to it.

use std::path::Path;

use batchfit_backend::Run;
use batchfit_config::{ModelKind, Reading};
use batchfit_model::architecture::{Body, Mixer, Output, Positions, Source, Stack};
use batchfit_model::{Model, ModelConfig, ModelError};

use super::ResolveError;

/// What publishers add to a name without changing the model's dimensions.
const TUNED_ENDINGS: [&str; 4] = ["-instruct", "-base", "-instruct-v0.1", "-v0.1"];
const FOR_SOME_MODELS: [&str; 3] = ["fused_loss", "images", "image_size"];
/// The length is listed as the file has it, before any padding.
const KEPT_AS_READ: [&str; 1] = ["seq_len"];
/// Those for which LLaMA-Factory 0.9.5 applies Liger. transformers applies it to these and more.
const LIGERS_FAMILIES: &str = "
    gemma gemma2 gemma3 gemma3_text glm glm4 glm4v gpt_oss granite llama llava mistral mixtral mllama olmo2 paligemma phi3
    qwen2 qwen2_vl qwen2_5_vl qwen3 qwen3_5 qwen3_moe qwen3_next";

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
    let (run, Some(_)) = (&mut reading.run, last_stack(model)) else { return };
    if reads_one_sequence(model) {
        // A decoder reads its source and its target as one sequence.
        let target_len = run.target_len.take().unwrap_or(0);
        run.seq_len = run.seq_len.map(|length| length.saturating_add(target_len));
    }
    if let Some(limit) = table_of_positions(model).filter(|&limit| run.seq_len > Some(limit)) {
        reading.warnings.push(format!("{} takes {limit} tokens at most, so that is the length counted", model.name()));
        run.seq_len = Some(limit);
    }
}

/// Applies what the tool does for a model of this kind, unless the caller has `given` that setting.
pub(super) fn apply_tools_choices(model: &Model, given: &Run, reading: &mut Reading) {
    for (_, choice) in reading.by_model.iter().filter(|(kind, _)| is_of_kind(model, *kind)) {
        reading.run = given.clone().or(choice.clone()).or(reading.run.clone());
    }
    // The list of settings says what is counted for this model.
    let counted = reading.run.given();
    let is_counted = |name: &str| counted.iter().any(|(set, _)| *set == name);
    reading.settings.retain(|setting| !FOR_SOME_MODELS.contains(&setting.name) || is_counted(setting.name));
    for setting in &mut reading.settings {
        if let Some((_, value)) = counted.iter().find(|(name, _)| *name == setting.name && !KEPT_AS_READ.contains(name))
        {
            setting.value = Run::as_flag(value);
        }
    }
}

fn is_of_kind(model: &Model, kind: ModelKind) -> bool {
    let mlps = || last_stack(model).into_iter().flat_map(|stack| &stack.blocks).flat_map(|block| block.mlp);
    let has_experts = last_stack(model).is_some_and(Stack::has_experts);
    match kind {
        ModelKind::Fp32 => narrow_format(model).is_none(),
        ModelKind::Mxfp4 => model.stored().quantization.as_deref() == Some("mxfp4"),
        ModelKind::Generative => generates(model) && reads_one_sequence(model),
        ModelKind::KnownToLiger => {
            generates(model) && LIGERS_FAMILIES.split_whitespace().any(|it| it == model.family())
        }
        ModelKind::Family(name) => model.family() == name,
        ModelKind::VisionLanguage => model.has_vision_tower(),
        ModelKind::Experts => has_experts,
        ModelKind::OnlyExperts => {
            // The description of a family that is not known may lack its shared experts.
            has_experts && !model.is_inexact() && mlps().all(|mlp| mlp.experts.is_some_and(|it| it.shared_width == 0))
        }
    }
}

pub(super) fn generates(model: &Model) -> bool {
    matches!(model.architecture().output, Output::LanguageModel { .. })
}

pub(super) fn is_recurrent(model: &Model) -> bool {
    let blocks = last_stack(model).into_iter().flat_map(|stack| &stack.blocks);
    model.is_inexact() || blocks.into_iter().any(|block| matches!(block.mixer, Some(Mixer::Recurrent(_))))
}

pub(super) fn blocks(model: &Model) -> u64 {
    last_stack(model).map_or(1, |stack| stack.blocks.len().max(1) as u64)
}

/// The most tokens that the model takes, where a table of positions sets that.
pub(super) fn table_of_positions(model: &Model) -> Option<u64> {
    last_stack(model).filter(|stack| matches!(stack.positions, Positions::Learned { .. }))?.max_positions
}

/// As much of `length` as the model takes.
pub(super) fn within_positions(model: &Model, length: u64) -> u64 {
    table_of_positions(model).map_or(length, |limit| length.min(limit))
}

/// What the checkpoint is stored in, unless that is fp32.
fn narrow_format(model: &Model) -> Option<&str> {
    let stored = model.stored();
    stored.quantization.as_deref().or(stored.dtype.as_deref().filter(|&dtype| dtype != "float32"))
}

/// Refuses a run whose length is open, unless the model's table of positions bounds it.
pub(super) fn settle_length(model: &Model, reading: &mut Reading) -> Result<(), ResolveError> {
    let text = last_stack(model).filter(|stack| matches!(stack.source, Source::Tokens { .. }));
    if text.is_none() || reading.run.seq_len.is_some() {
        return Ok(());
    }
    let limit = table_of_positions(model);
    let generated = reading.run.new_tokens.filter(|_| reads_one_sequence(model)).unwrap_or(0);
    let unknown =
        || ResolveError::Settings("the length of the examples is not known; give the longest as --seq-len".into());
    reading.run.seq_len = Some(limit.ok_or_else(unknown)?.saturating_sub(generated).max(1));
    Ok(())
}

/// Refuses a run whose precision is open, unless the checkpoint's is the widest. Programs often widen a narrow one.
pub(super) fn require_precision(model: &Model, reading: &Reading) -> Result<(), ResolveError> {
    match narrow_format(model).filter(|_| reading.run.precision.is_none()) {
        Some(narrow) => Err(ResolveError::Settings(format!(
            "the precision of the run is not known: {} is stored in {narrow}, but may be loaded in fp32; give --precision",
            model.name()
        ))),
        None => Ok(()),
    }
}

pub(super) fn reads_one_sequence(model: &Model) -> bool {
    matches!(model.architecture().body, Body::Single(_))
}

/// The parameters of the table of tokens, and of the head unless that shares them.
pub(super) fn embedding_parameters(model: &Model) -> u64 {
    let Some(Source::Tokens { vocabulary, width, .. }) = last_stack(model).map(|stack| stack.source) else { return 0 };
    let has_own_head = matches!(model.architecture().output, Output::LanguageModel { tied: false, .. });
    vocabulary * width * if has_own_head { 2 } else { 1 }
}

/// How many logits the model makes for a sequence, if it predicts tokens.
pub(super) fn logits_per_sequence(model: &Model, run: &Run) -> u64 {
    match (&model.architecture().output, last_stack(model).map(|stack| stack.source)) {
        (Output::LanguageModel { .. } | Output::MaskedLm { .. }, Some(Source::Tokens { vocabulary, .. })) => {
            vocabulary.saturating_mul(run.target_len.or(run.seq_len).unwrap_or(0))
        }
        _ => 0,
    }
}

fn last_stack(model: &Model) -> Option<&Stack> {
    match &model.architecture().body {
        Body::Single(stack) | Body::EncoderDecoder { decoder: stack, .. } => Some(stack),
        Body::ResNet(_) => None,
    }
}
