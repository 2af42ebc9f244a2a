//! The flags that say which device an estimate is for.

use batchfit::{Card, Estimator, Given, Run};

use super::values::{parse_budget, parse_bytes, parse_share};

pub(crate) const DEVICE: &str = "The device";

#[derive(clap::Args)]
#[group(id = "card")]
pub(crate) struct CardFlags {
    /// A card, such as h100, a100-80gb or 4090 [default: the GPU that is present]
    #[arg(long, value_name = "NAME", overrides_with = "memory", help_heading = DEVICE)]
    gpu: Option<Card>,
    /// A device of this size
    #[arg(long, value_name = "SIZE", value_parser = parse_budget, help_heading = DEVICE)]
    memory: Option<u64>,
    /// The share of the device to leave free [default: 10%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = DEVICE)]
    pub headroom: Option<f64>,
    /// The allowance for the CUDA context and fragmentation [default: 512MiB and 5% of the peak]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, help_heading = DEVICE)]
    overhead: Option<u64>,
}

impl CardFlags {
    pub(crate) fn estimator(&self, run: Run) -> Estimator {
        let estimator = match (self.memory, self.gpu) {
            (Some(bytes), _) => Estimator::new().with_memory(bytes),
            (_, Some(card)) => Estimator::new().with_gpu(card),
            _ => batchfit::estimator_for_this_machine(),
        };
        estimator
            .with_run(run)
            .given(self.headroom, Estimator::with_headroom)
            .given(self.overhead, Estimator::with_overhead)
    }
}
