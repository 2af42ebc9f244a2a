//! Reading configs, and changing them.

mod batch_size;
mod editing;
mod files;
mod layouts;
mod refusals;

use batchfit_config::Document;

#[track_caller]
fn document(name: &str, text: &str) -> Document {
    Document::parse(name, text.as_bytes()).unwrap()
}
