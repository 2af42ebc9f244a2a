//! `batchfit devices`.

use batchfit::DeviceInfo;
use batchfit_report::units;
use serde_json::json;

use crate::context::Context;
use crate::output::Answer;
use crate::output::json::versioned;
use crate::output::text::table;

/// List the devices, their memory, and the backends that reach them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  batchfit devices --json")]
pub(super) struct Args {}

pub(super) fn run(context: &Context<'_>) -> Answer {
    let devices = batchfit::devices();
    let header = ["device", "capacity", "free", "backends", "name"].map(str::to_owned);
    let summary = table([header].into_iter().chain(devices.iter().map(row)));
    Answer::new(context, &versioned(json!({ "devices": devices })), summary)
}

fn row(info: &DeviceInfo) -> [String; 5] {
    let size = |bytes: Option<u64>| bytes.map_or("unknown".to_owned(), units::bytes);
    let backends = info.backends.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let backends = if backends.is_empty() { "pytorch, if installed".to_owned() } else { backends };
    [info.device.to_string(), size(info.capacity_bytes), size(info.free_bytes), backends, info.name.clone()]
}
