//! A model's config.json, checked and brought to one spelling.

use batchfit_spec::Signature;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::blueprint::derive;
use crate::fields::{Fields, HEADS, LAYERS, VOCABULARY, WIDTH};
use crate::json::{self, Object};
use crate::model::Stored;
use crate::{Blueprint, ModelError, normalize, presets, signature};

pub(crate) const CONFIG_FILE: &str = "config.json";
/// What a pipeline of diffusers has in its place.
pub(crate) const PIPELINE_FILE: &str = "model_index.json";

/// A model's config.json, in transformers 4's spelling and with its class's defaults filled in.
///
/// It serialises to a few kilobytes, so that it can be handed to a worker process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelConfig {
    name: String,
    fields: Object,
}

impl ModelConfig {
    /// Reads the text of a config.json. `name` stands for the model in reports and errors.
    ///
    /// # Errors
    ///
    /// When the text is malformed, past a limit, or has a field that makes no sense.
    pub fn from_json(name: &str, text: &str) -> Result<Self, ModelError> {
        Self::from_bytes(name, text.as_bytes())
    }

    /// The names of the built-in configs, which need no file and no network.
    pub fn presets() -> Vec<&'static str> {
        presets::names()
    }

    /// The preset, path or hub id that the config came from.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// transformers' name for the family, such as `llama`.
    pub fn family(&self) -> &str {
        self.fields().text("model_type").unwrap_or_default()
    }

    /// The config as JSON, for a framework's own config types.
    ///
    /// transformers 5's `rope_parameters` and `dtype` also appear under their version 4 names, and
    /// `num_labels` stands in for the label tables.
    pub fn to_json(&self) -> String {
        Value::Object(self.fields.clone()).to_string()
    }

    /// The one input of a text model of any family: `input_ids`, over `batch_size` and `seq_len`.
    ///
    /// # Errors
    ///
    /// When the model does not read text, or its config gives no vocabulary.
    pub fn signature(&self) -> Result<Signature, ModelError> {
        signature::from_fields(self.fields())
    }

    #[doc(hidden)]
    pub fn has_vision_tower(&self) -> bool {
        self.fields().get("vision_config").is_some()
    }

    /// Whether it is timm's or diffusers', or reads images beside text.
    #[doc(hidden)]
    pub fn is_only_for_pytorch(&self, trains: bool) -> bool {
        // Candle has Gemma 3's language model, for inference.
        let is_vision_language = self.has_vision_tower() && (trains || self.family() != "gemma3");
        is_vision_language || [normalize::TIMM, normalize::DIFFUSERS].contains(&self.family())
    }

    /// What it says of the checkpoint's weights.
    #[doc(hidden)]
    pub fn stored(&self) -> Stored {
        Stored::from_fields(self.fields())
    }

    pub(crate) fn fields(&self) -> Fields<'_> {
        Fields::new(&self.name, &self.fields)
    }

    pub(crate) fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self, ModelError> {
        let malformed = |problem| ModelError::Malformed { model: name.to_owned(), problem };
        let mut fields = json::parse(bytes).map_err(malformed)?;
        if fields.contains_key("peft_type") && !fields.contains_key("model_type") {
            let problem = "it describes only an adapter. Give the base model that it names".into();
            return Err(ModelError::Source { model: name.to_owned(), problem });
        }
        normalize::name_library(&mut fields);
        normalize::normalize(&mut fields);
        let mut config = Self { name: name.to_owned(), fields };
        config.check()?;
        normalize::shrink(&mut config.fields).map_err(malformed)?;
        Ok(config)
    }

    /// Refuses nonsense at once. A sound config that cannot be built is still worth loading.
    fn check(&self) -> Result<(), ModelError> {
        self.fields().text("model_type")?;
        let text = self.fields().language_model();
        for (field, range) in [
            ("vocab_size", VOCABULARY),
            ("hidden_size", WIDTH),
            ("num_hidden_layers", LAYERS),
            ("num_attention_heads", HEADS),
        ] {
            // Vision models with stages give a list, one entry for each.
            if !text.get(field).is_some_and(Value::is_array) {
                text.optional_size(field, range)?;
            }
        }
        match Blueprint::from_config(self) {
            Ok(_) | Err(ModelError::Unsupported { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

impl Blueprint {
    /// Describes the model that transformers would build from `config`.
    ///
    /// # Errors
    ///
    /// When the family, its head or one of its options cannot be built, or a field makes no sense.
    pub fn from_config(config: &ModelConfig) -> Result<Self, ModelError> {
        derive::blueprint(config.fields())
    }
}
