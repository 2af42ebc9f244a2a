//! The flags that say which device an estimate is for.

use batchfit::{Card, Device, Estimator, Given, Resolver, Run};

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
    /// auto, cpu, cuda:N or metal: this machine's, or the kind that --memory is of. On a CPU the process counts too
    #[arg(long, help_heading = DEVICE)]
    pub device: Option<Device>,
    /// Accept a model that is not known exactly, although its answer may be too large
    #[arg(long, help_heading = DEVICE)]
    approximate: bool,
    /// The share of the device to leave free [default: 10%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = DEVICE)]
    pub headroom: Option<f64>,
    /// What a run takes beside its tensors [default: 512MiB, NCCL's buffers, and what the allocator wastes]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, help_heading = DEVICE)]
    overhead: Option<u64>,
}

impl CardFlags {
    /// Whether trials could run on the device that is meant. A card that is named is taken to be elsewhere.
    pub(crate) fn is_at_hand(&self) -> bool {
        self.gpu.is_none() && batchfit::is_at_hand(self.device.unwrap_or_default(), self.memory)
    }

    pub(crate) fn resolver(&self) -> Resolver {
        Resolver::new()
            .given(self.device, Resolver::with_device)
            .given(self.gpu, Resolver::with_gpu)
            .given(self.memory, Resolver::with_memory)
            .with_approximate(self.approximate)
            .given(self.headroom, Resolver::with_headroom)
            .given(self.overhead, Resolver::with_overhead)
    }

    pub(crate) fn estimator(&self, run: Run) -> Estimator {
        let device = self.device.unwrap_or_default();
        let estimator = match (self.memory, self.gpu) {
            (Some(bytes), _) => Estimator::new().with_device(device).with_memory(bytes),
            (_, Some(card)) => Estimator::new().with_gpu(card),
            _ => batchfit::estimator_for(device),
        };
        estimator
            .with_run(run)
            .with_approximate(self.approximate)
            .given(self.headroom, Estimator::with_headroom)
            .given(self.overhead, Estimator::with_overhead)
    }
}
