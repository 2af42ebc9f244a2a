//! Reaching a batch that is larger than what fits.

use serde::Serialize;

/// An effective batch as micro-batch × accumulation steps × GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Accumulation {
    /// The batch of one forward pass on one GPU.
    pub micro_batch: u64,
    /// How many micro-batches make one optimizer step.
    pub steps: u64,
    /// How many GPUs each take a micro-batch.
    pub gpus: u64,
    /// The product of the three.
    pub effective_batch: u64,
}

impl Accumulation {
    /// The largest effective batch that is split. Finding its divisors stays instant up to here.
    pub const LARGEST: u64 = 1 << 32;

    /// So many steps of this micro-batch on each GPU.
    pub fn new(micro_batch: u64, steps: u64, gpus: u64) -> Self {
        Self { micro_batch, steps, gpus, effective_batch: micro_batch.saturating_mul(steps).saturating_mul(gpus) }
    }

    /// The steps in which this micro-batch makes exactly `effective_batch`, if any do.
    pub fn reaching(effective_batch: u64, micro_batch: u64, gpus: u64) -> Option<Self> {
        let way = Self::new(micro_batch, effective_batch.checked_div(micro_batch.checked_mul(gpus)?)?, gpus);
        (way.steps > 0 && way.effective_batch == effective_batch).then_some(way)
    }

    /// Every way to make exactly `effective_batch`, the largest micro-batch first. There is none if the GPUs do not
    /// divide it, or it is above [`LARGEST`](Self::LARGEST).
    pub fn ways_to(effective_batch: u64, gpus: u64) -> Vec<Self> {
        if gpus == 0 || effective_batch > Self::LARGEST || !effective_batch.is_multiple_of(gpus) {
            return Vec::new();
        }
        let each = effective_batch / gpus;
        let small_divisors = (1..=each.isqrt()).filter(|&divisor| each.is_multiple_of(divisor));
        let mut micro_batches: Vec<_> = small_divisors.flat_map(|divisor| [divisor, each / divisor]).collect();
        micro_batches.sort_unstable_by(|a, b| b.cmp(a));
        micro_batches.dedup();
        micro_batches.into_iter().map(|micro_batch| Self::new(micro_batch, each / micro_batch, gpus)).collect()
    }
}

impl std::fmt::Display for Accumulation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { micro_batch, steps, gpus, effective_batch } = self;
        let gpus = if *gpus > 1 { format!(" × {gpus} GPUs") } else { String::new() };
        write!(formatter, "{effective_batch} = micro-batch {micro_batch} × accumulation {steps}{gpus}")
    }
}
