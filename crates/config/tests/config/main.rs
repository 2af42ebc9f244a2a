//! Reading configs, and changing them.

mod accounting;
mod batch_size;
mod editing;
mod files;
mod guesses;
mod layouts;
mod methods;
mod parallel;
mod refusals;

use batchfit_config::{ConfigError, Document, ModelKind, Overrides, Reading, Source};
use batchfit_run::Run;

// The shortest config of each tool, to which a test adds lines.
const SCRIPT: &str = "per_device_train_batch_size: auto\nmax_length: 256\n";
const TRL: &str = "per_device_train_batch_size: auto\nuse_peft: true\n";
const LLAMA_FACTORY: &str = "model_name_or_path: m\nper_device_train_batch_size: auto\ncutoff_len: 256\n";
const AXOLOTL: &str = "base_model: m\nmicro_batch_size: auto\n";
const V1: &str = "model: m\nmicro_batch_size: auto\ncutoff_len: 256\n";
const SOUP: &str = "base: m\ndata: {train: x}\n";

#[track_caller]
fn document(name: &str, text: &str) -> Document {
    Document::parse(name, text.as_bytes()).unwrap()
}

fn read_given(text: &str, given: &Overrides) -> Result<Reading, ConfigError> {
    let document = Document::parse("config", text.as_bytes())?;
    document.read(&document.sizes(None)?, given)
}

fn read_with(text: &str, run: Run) -> Result<Reading, ConfigError> {
    read_given(text, &Overrides { run, ..Overrides::default() })
}

/// What the tool changes for a model of this kind.
fn for_model(reading: &Reading, kind: ModelKind) -> Run {
    let choices = reading.by_model.iter().filter(|(own, _)| *own == kind);
    choices.fold(Run::new(), |run, (_, choice)| choice.clone().or(run))
}

#[track_caller]
fn read(text: &str) -> Reading {
    read_with(text, Run::new()).unwrap()
}

/// The settings that were not left open, with a `?` after those that were assumed.
fn summary(reading: &Reading) -> String {
    let is_set = |name| {
        (name != "strategy" || reading.strategy.is_some())
            && !["images", "image_size", "mixed_precision"].contains(&name)
    };
    let settings = reading.settings.iter().filter(|setting| is_set(setting.name));
    let words = settings
        .map(|set| format!("{}={}{}", set.name, set.value, if set.source == Source::Assumed { "?" } else { "" }));
    words.collect::<Vec<_>>().join(" ")
}
