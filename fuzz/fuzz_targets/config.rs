//! Any text gives a model or an error, as a config.json.
#![no_main]

use batchfit_model::{Model, ModelConfig};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(config) = ModelConfig::from_json("net", text) else { return };
    let _ = config.signature();
    if let Ok(model) = Model::from_config(&config) {
        assert!(model.parameters() > 0);
    }
});
