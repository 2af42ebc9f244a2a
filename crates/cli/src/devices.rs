//! `batchfit devices`.

use batchfit::DeviceInfo;
use serde_json::json;

use crate::answers::versioned;
use crate::error::{Error, Status};
use crate::{output, units};

/// List the devices, their memory, and the backends that reach them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  batchfit devices --json")]
pub(crate) struct Args {}

pub(crate) fn run(json: bool) -> Result<Status, Error> {
    let devices = batchfit::devices();
    if json {
        output::json(&versioned(json!({ "devices": devices })))?;
    } else {
        let header = ["device", "capacity", "free", "backends", "name"].map(str::to_owned);
        output::result(output::table(std::iter::once(header).chain(devices.iter().map(row))))?;
    }
    Ok(Status::Answer)
}

fn row(info: &DeviceInfo) -> [String; 5] {
    let size = |bytes: Option<u64>| bytes.map_or("unknown".to_owned(), units::bytes);
    let backends = info.backends.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let backends = if backends.is_empty() { "pytorch, if installed".to_owned() } else { backends };
    [info.device.to_string(), size(info.capacity_bytes), size(info.free_bytes), backends, info.name.clone()]
}
