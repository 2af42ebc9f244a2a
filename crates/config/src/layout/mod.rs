//! Recognises which tool a config is for, and where it keeps its sizes.

mod accounting;
mod axolotl;
mod generation;
mod inheritance;
mod keys;
mod llama_factory;
mod optimizer;
mod parallel;
mod read;
mod soup;
mod targets;
mod task;
mod tool;
mod training_arguments;
mod transformers;
mod tweaks;
mod uncounted;

use std::fmt;

use serde::Serialize;

use crate::document::excerpt;
use crate::{BatchSize, ConfigError, Document, Key, Overrides, Reading};
use keys::{Context, Keys};
use tool::Tool;

const ACCUMULATION: &str = "gradient_accumulation_steps";
/// What other tools call it.
const ACCUMULATION_NAMES: [&str; 6] =
    [ACCUMULATION, "accumulate_grad_batches", "accumulation_steps", "grad_accum_steps", "grad_accum", "update_freq"];

/// The tool that a config is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Layout {
    /// Soup CLI.
    Soup,
    /// transformers' `TrainingArguments`, with TRL's additions.
    Transformers,
    /// LLaMA-Factory.
    LlamaFactory,
    /// LLaMA-Factory's v1 trainers.
    LlamaFactoryV1,
    /// Axolotl.
    Axolotl,
    /// None of these.
    Other,
}

/// Where a config keeps its sizes. A key need not be in it yet.
#[derive(Clone, Debug)]
pub struct Sizes {
    /// The tool.
    pub layout: Layout,
    /// The training batch, unless the config only evaluates.
    pub batch: Option<(Key, BatchSize)>,
    /// The evaluation batch, if it has one.
    pub evaluation: Option<(Key, BatchSize)>,
    /// The table that holds the tool's batch size.
    home: Key,
}

impl Document {
    /// Finds the sizes. `key` names the training batch, instead of the layout's own.
    pub fn sizes(&self, key: Option<&str>) -> Result<Sizes, ConfigError> {
        let chosen = key.map(Key::new);
        let (layout, home) = self.recognise(chosen.as_ref())?;
        let size_at = |key: Key| Ok::<_, ConfigError>(self.batch_size(&key)?.map(|size| (key, size)));
        let tool = layout.tool();
        let evaluation = tool.and_then(Tool::evaluation).map(|name| size_at(home.join(name))).transpose()?.flatten();
        let batch = match (&chosen, tool) {
            (Some(key), _) if evaluation.as_ref().is_some_and(|(own, _)| own == key) => None,
            (Some(key), _) => Some(size_at(key.clone())?.ok_or_else(|| self.no_size(&format!("there is no `{key}`")))?),
            (None, Some(tool)) => {
                let key = home.join(tool.batch());
                size_at(key.clone())?.or((layout == Layout::Soup).then_some((key, BatchSize::Auto)))
            }
            (None, None) => {
                return Err(self.no_size("this is no config of Soup, transformers, LLaMA-Factory or Axolotl"));
            }
        };
        if let (None, None, Some(tool)) = (&batch, &evaluation, tool) {
            return Err(self.error(format!("this {layout} config has no `{}`; add it, as auto", tool.batch())));
        }
        Ok(Sizes { layout, batch, evaluation, home })
    }

    /// Where the accumulation goes, or for LLaMA-Factory v1 the effective batch. `key` names it, instead of the layout's own.
    pub fn accumulation_key(&self, sizes: &Sizes, key: Option<&str>) -> Result<Key, ConfigError> {
        let total = Key::new("batch_size");
        match (key, sizes.layout) {
            (Some(key), _) => Ok(Key::new(key)),
            (None, Layout::Axolotl) if self.get(&total).is_some() => Err(self.error(format!(
                "Axolotl takes `{total}` or `{ACCUMULATION}`, not both; remove `{total}` to set an effective batch"
            ))),
            (None, Layout::LlamaFactoryV1) => Ok(Key::new(llama_factory::v1::TOTAL_BATCH)),
            (None, Layout::Other) => {
                let keys = self.search(|name, _| ACCUMULATION_NAMES.contains(&name));
                let is_beside =
                    |key: &&Key| sizes.batch.as_ref().is_some_and(|(batch, _)| batch.parent() == key.parent());
                keys.iter().find(is_beside).or(keys.first().filter(|_| keys.len() == 1)).cloned().ok_or_else(|| {
                    self.error("an effective batch needs a place for the accumulation; name one with accumulation-key")
                })
            }
            (None, _) => Ok(sizes.home.join(ACCUMULATION)),
        }
    }

    /// The run that the config describes. What is set in `given` overrides it, and is not read at all.
    ///
    /// A value that cannot be understood is an error, and so is a setting that takes memory and is not counted.
    pub fn read(&self, sizes: &Sizes, given: &Overrides) -> Result<Reading, ConfigError> {
        let tables = match sizes.layout {
            Layout::Transformers => transformers::tables(self, &sizes.home)?,
            _ => vec![Key::default()],
        };
        let size = sizes.batch.as_ref().or(sizes.evaluation.as_ref()).map(|(key, _)| key.clone());
        let (file, size) = (&self.name, size.unwrap_or_default());
        let command = sizes.layout.tool().unwrap_or(&tool::Unknown).command();
        let context = Context {
            trainer: given.trainer,
            harmless: given.harmless.clone(),
            how_to_probe: format!(
                "probe the training command itself: batchfit resolve {file} --key {size} -- {command}"
            ),
            ..Context::default()
        };
        let keys = Keys::new(self, tables, &context);
        let Some(tool) = sizes.layout.tool() else { return read::read(&tool::Unknown, &keys, given, false) };
        inheritance::check(self, &keys)?;
        self.check_tool(sizes.layout, tool, &keys)?;
        let sizes_evaluation = match &sizes.evaluation {
            Some((_, size)) => *size == BatchSize::Auto,
            None => tool.evaluates_at_training_batch(&keys),
        };
        let mut reading = read::read(tool, &keys, given, sizes_evaluation)?;
        reading.evaluation.takes_training_batch = sizes_evaluation && sizes.evaluation.is_none();
        if reading.evaluation.takes_training_batch {
            reading.rules.extend(reading.evaluation.rules.clone());
        }
        Ok(reading)
    }

    /// A tool's defaults hold only for a file that is surely that tool's.
    fn check_tool(&self, layout: Layout, tool: &dyn Tool, keys: &Keys<'_>) -> Result<(), ConfigError> {
        if let Some(key) = keys.present(tool.foreign_keys()) {
            let problem = format!("is not a key of {layout}, whose config this otherwise is; remove it, or");
            return Err(keys.error(&key, format!("{problem} {}", keys.how_to_probe())));
        }
        // Scripts have a `stage` too, and LLaMA-Factory's `max_length` is not the length of training.
        if layout == Layout::LlamaFactory && keys.any(&["max_length"]) && !keys.any(&["cutoff_len"]) {
            let problem = "may be a script's length, where LLaMA-Factory has `cutoff_len`; add that, or";
            return Err(keys.error(&Key::new("max_length"), format!("{problem} {}", keys.how_to_probe())));
        }
        if layout == Layout::Axolotl && !keys.any(&["base_model", "sequence_len"]) {
            return Err(self.no_size("several tools have `micro_batch_size`, and Axolotl's `base_model` is missing"));
        }
        Ok(())
    }

    fn recognise(&self, chosen: Option<&Key>) -> Result<(Layout, Key), ConfigError> {
        let context = Context::default();
        let root = Keys::new(self, vec![Key::default()], &context);
        let is_text = |name| self.get(&Key::new(name)).is_some_and(|node| node.scalar().is_some());
        let mut homes = self.search(|name, _| name == training_arguments::BATCH);
        if homes.is_empty() {
            homes = self.search(|name, _| name == training_arguments::EVALUATION);
        }
        let homes: Vec<_> = homes.iter().map(Key::parent).collect();
        let is_llama_factory = root.any(&llama_factory::OWN_KEYS)
            && (is_text("model_name_or_path") || (homes == [Key::default()] && root.any(&["finetuning_type"])));
        let is_v1s_key = chosen.is_none_or(|key| *key == Key::new("micro_batch_size"));
        let layout = match homes.as_slice() {
            [] if is_text("base") && root.any(&["training", "data.train", "data.max_length"]) => Layout::Soup,
            [] if is_text("model")
                && !is_text("base_model")
                && root.any(&llama_factory::v1::OWN_KEYS)
                && is_v1s_key =>
            {
                Layout::LlamaFactoryV1
            }
            _ if root.any(&["micro_batch_size"])
                && (is_text("base_model") || (chosen.is_none() && homes.is_empty())) =>
            {
                Layout::Axolotl
            }
            [] if is_text("base_model") && root.any(&["sequence_len"]) => Layout::Axolotl,
            _ if is_llama_factory => Layout::LlamaFactory,
            [] => Layout::Other,
            [home] => return Ok((Layout::Transformers, home.clone())),
            _ => {
                let home = chosen.map(Key::parent).ok_or_else(|| self.no_size("it has several batch sizes"))?;
                return Ok((Layout::Transformers, home));
            }
        };
        Ok((layout, Key::new(if layout == Layout::Soup { "training" } else { "" })))
    }

    fn no_size(&self, problem: &str) -> ConfigError {
        let is_auto = |text: &str| text.eq_ignore_ascii_case("auto");
        let keys = self.search(|name, node| {
            node.scalar().is_some_and(|text| is_auto(text) || name.to_ascii_lowercase().contains("batch"))
        });
        let names: Vec<_> =
            keys.iter().map(|key| key.0.iter().map(|name| excerpt(name)).collect::<Vec<_>>().join(".")).collect();
        let hint = if names.is_empty() { String::new() } else { format!(", such as {}", names.join(" or ")) };
        self.error(format!("{problem}; name the batch size with --key{hint}"))
    }
}

impl Layout {
    fn tool(self) -> Option<&'static dyn Tool> {
        match self {
            Self::Soup => Some(&soup::Soup),
            Self::Transformers => Some(&transformers::Transformers),
            Self::LlamaFactory => Some(&llama_factory::LlamaFactory),
            Self::LlamaFactoryV1 => Some(&llama_factory::v1::V1),
            Self::Axolotl => Some(&axolotl::Axolotl),
            Self::Other => None,
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Soup => "Soup",
            Self::Transformers => "transformers",
            Self::LlamaFactory => "LLaMA-Factory",
            Self::LlamaFactoryV1 => "LLaMA-Factory v1",
            Self::Axolotl => "Axolotl",
            Self::Other => "other",
        })
    }
}
