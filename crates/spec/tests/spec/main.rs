//! The crate as its users see it. One binary, so that it links once.

mod errors;
mod forms;
mod inputs;
mod properties;
mod signatures;

use batchfit_spec::{Input, ShapeSpec};

fn resolved(spec: &ShapeSpec, size: u64) -> String {
    spec.resolve(size).unwrap().iter().map(Input::to_string).collect::<Vec<_>>().join("; ")
}

fn parsed(text: &str) -> ShapeSpec {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}
