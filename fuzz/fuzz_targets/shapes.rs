//! Any text gives a spec or an error, and a spec displays, and resolves to sound shapes or an error.
#![no_main]

use batchfit_spec::ShapeSpec;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let spec = match ShapeSpec::parse(text) {
        Ok(spec) => spec,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    assert!(!spec.to_string().is_empty());
    for size in [0, 1, 7, 1 << 20, 1 << 40, u64::MAX] {
        match spec.resolve(size) {
            Ok(inputs) => {
                assert!(inputs.iter().all(|input| !input.shape.contains(&0) && !input.to_string().is_empty()))
            }
            Err(error) => assert!(!error.to_string().is_empty()),
        }
    }
});
