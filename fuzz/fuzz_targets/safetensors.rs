//! Any bytes give a model or an error, as a safetensors file.
#![no_main]

use batchfit_model::Model;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Model::from_safetensors_bytes(bytes) {
        Ok(model) => assert!(model.parameters() > 0 && model.stored().bytes.is_some()),
        Err(error) => assert!(error.to_string().len() < 2048, "{error}"),
    }
});
