//! ResNet, with basic or bottleneck layers.

use serde_json::{Value, json};

use super::{Described, Family, Reader, task};
use crate::architecture::{Body, ResNet};
use crate::fields::{CHANNELS, LAYERS, WIDTH};
use crate::parameters::BOTTLENECK_REDUCTION;

pub(super) const RESNET: Family = Family::new("resnet", defaults, describe);

fn defaults() -> Value {
    json!({
        "num_channels": 3, "embedding_size": 64, "hidden_sizes": [256, 512, 1024, 2048], "depths": [3, 4, 6, 3],
        "layer_type": "bottleneck", "hidden_act": "relu",
    })
}

fn describe(config: Reader) -> Described {
    let bottleneck = config.read("layer_type", "\"basic\" or \"bottleneck\"", |kind| match kind.as_str()? {
        "basic" => Some(false),
        "bottleneck" => Some(true),
        _ => None,
    })?;
    let narrowest = if bottleneck { BOTTLENECK_REDUCTION } else { 1 };
    let (widths, depths) = (config.sizes("hidden_sizes", narrowest..=*WIDTH.end())?, config.sizes("depths", LAYERS)?);
    if depths.len() != widths.len() {
        let problem = format!("has {} stages, but `hidden_sizes` has {}", depths.len(), widths.len());
        return Err(config.invalid("depths", problem));
    }
    let layers = depths.iter().sum();
    if !LAYERS.contains(&layers) {
        let problem = format!("adds up to {layers} layers, but must add up to between 1 and {}", LAYERS.end());
        return Err(config.invalid("depths", problem));
    }
    if config.text("hidden_act")? != "relu" {
        config.assume("the activation was taken to use memory as ReLU does".into());
    }
    let net = ResNet {
        channels: config.size("num_channels", CHANNELS)?,
        stem: config.size("embedding_size", WIDTH)?,
        stages: widths.into_iter().zip(depths).collect(),
        bottleneck,
        downsample_in_first_stage: config.flag("downsample_in_first_stage")?,
        downsample_in_bottleneck: config.flag("downsample_in_bottleneck")?,
    };
    task::vision(config, Body::ResNet(net), false)
}
