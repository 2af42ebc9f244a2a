//! Brings a config to the form that candle-transformers' structs read.

use batchfit_model::ModelConfig;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// Sizes that Candle divides by, or builds empty tensors from.
const SIZES: [&str; 6] = [
    "num_key_value_heads",
    "head_dim",
    "intermediate_size",
    "sliding_window_pattern",
    "num_experts_per_tok",
    "decoder_sparse_step",
];
/// These do not change the memory used, and Candle reads only some of their forms.
const IGNORED: [&str; 3] = ["rope_scaling", "bos_token_id", "eos_token_id"];

/// The fields of a language model, without nulls. Errors are the cause, as text.
pub(super) struct Fields {
    values: Map<String, Value>,
    class: Option<String>,
    /// Whether the language model is one part of a larger one.
    pub(super) nested: bool,
}

impl Fields {
    pub(super) fn of(config: &ModelConfig) -> Result<Self, String> {
        let whole: Value = serde_json::from_str(&config.to_json()).map_err(|error| error.to_string())?;
        let text = whole["text_config"].as_object();
        let mut values = text.or(whole.as_object()).cloned().unwrap_or_default();
        values.retain(|name, value| !value.is_null() && !IGNORED.contains(&name.as_str()));
        if let Some(name) = SIZES.iter().find(|name| values.get(**name).is_some_and(|size| size == 0)) {
            return Err(format!("`{name}` is 0"));
        }
        Ok(Self { values, class: whole["architectures"][0].as_str().map(str::to_owned), nested: text.is_some() })
    }

    /// Whether the config names no class, or one with any of these endings.
    pub(super) fn class_is(&self, endings: &[&str]) -> bool {
        self.class.as_ref().is_none_or(|class| endings.iter().any(|ending| class.ends_with(ending)))
    }

    /// Whether the class is a masked language model, rather than a bare encoder.
    pub(super) fn is_masked_lm(&self) -> Result<bool, String> {
        self.require_class(&["ForMaskedLM", "Model"])?;
        Ok(self.class_is(&["ForMaskedLM"]))
    }

    pub(super) fn size(&self, name: &str) -> Option<u64> {
        self.values.get(name)?.as_u64()
    }

    pub(super) fn number(&self, name: &str) -> Option<f64> {
        self.values.get(name)?.as_f64()
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.values.get(name).is_some_and(|flag| flag == true)
    }

    /// Fills in the fields that are absent. A null default fills in nothing.
    pub(super) fn fill(&mut self, defaults: Value) -> &mut Self {
        for (name, value) in defaults.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            self.values.entry(name).or_insert_with(|| value.clone());
        }
        self
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Value> {
        self.values.remove(name)
    }

    pub(super) fn read<C: DeserializeOwned>(&self) -> Result<C, String> {
        serde_json::from_value(Value::Object(self.values.clone())).map_err(|error| error.to_string())
    }

    /// Reads a causal language model's config, with the defaults that transformers' decoders share.
    pub(super) fn read_decoder<C: DeserializeOwned>(&mut self) -> Result<C, String> {
        self.require_class(&["ForCausalLM", "ForConditionalGeneration"])?;
        let heads = self.size("num_attention_heads");
        let defaults = json!({
            "num_key_value_heads": heads,
            "head_dim": self.size("hidden_size").zip(heads).and_then(|(hidden, heads)| hidden.checked_div(heads)),
            "max_window_layers": self.size("num_hidden_layers"),
            "num_experts": self.size("num_local_experts"),
            "hidden_act": (!self.values.contains_key("hidden_activation")).then_some("silu"),
            "rope_theta": 10_000.0, "rms_norm_eps": 1e-6, "attention_bias": false, "tie_word_embeddings": false,
            "use_sliding_window": false, "use_flash_attn": false, "decoder_sparse_step": 1, "norm_topk_prob": false,
        });
        self.fill(defaults).read()
    }

    /// For the structs that need a window's size even when there is no window.
    pub(super) fn with_window(&mut self) -> &mut Self {
        self.fill(json!({"sliding_window": self.size("max_position_embeddings")}))
    }

    fn require_class(&self, endings: &[&str]) -> Result<(), String> {
        if self.class_is(endings) {
            return Ok(());
        }
        Err(format!("it has no `{}`", self.class.as_deref().unwrap_or_default().escape_debug()))
    }
}
