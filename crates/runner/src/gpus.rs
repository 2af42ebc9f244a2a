//! Chooses the GPUs that a workload is metered on, and gives each a pool.

use std::path::Path;

use batchfit_backend::{BackendError, Description, Device, Pool};
use batchfit_memory::{Gpu, GpuError};
use bytesize::ByteSize;

use crate::launch::Launch;

/// Others' use is worth a warning from this share of a GPU, which is more than a desktop takes.
const NOTABLE_SHARE: f64 = 0.1;
/// AMD's driver makes this for computing on its GPUs.
const ROCM_DEVICE: &str = "/dev/kfd";

/// The GPUs that a workload can see, as they were before it started.
#[derive(Clone, Debug)]
pub(crate) struct Gpus {
    device: Device,
    visible: Vec<Gpu>,
    failure: Option<GpuError>,
}

/// The pools that are metered, each with its GPU.
pub(crate) struct Metered<'a> {
    pub pools: Vec<(String, &'a Gpu)>,
    /// Nothing says where the workload runs, so it may use any of these, or none.
    pub is_guess: bool,
    /// Why a GPU that the workload may use cannot be metered.
    pub unwatched: Option<&'a GpuError>,
    /// Whether the workload does not count a GPU's memory itself either.
    pub may_be_exceeded: bool,
}

impl Gpus {
    /// The child's `CUDA_DEVICE_ORDER` is left alone: another order could give it another card than the real run gets.
    pub(crate) fn find(device: Device, launch: &Launch) -> Self {
        let found = match device {
            Device::Auto | Device::Cuda(_) => batchfit_memory::gpus_under(|name| launch.variable(name)),
            _ => Ok(Vec::new()),
        };
        Self { device, failure: found.as_ref().err().cloned(), visible: found.unwrap_or_default() }
    }

    pub(crate) fn visible(&self) -> &[Gpu] {
        &self.visible
    }

    /// Whether a workload may be on a GPU that has memory of its own.
    pub(crate) fn has_discrete(&self) -> bool {
        let may_use_rocm = self.device == Device::Auto && Path::new(ROCM_DEVICE).exists();
        may_use_rocm || self.visible.iter().any(|gpu| !gpu.is_unified)
    }

    /// Whether it is known to be on one that has none.
    pub(crate) fn is_unified(&self) -> bool {
        matches!(self.device, Device::Cuda(index) if self.get(index).is_some_and(|gpu| gpu.is_unified))
    }

    /// Refuses a budget for a GPU that is not there.
    pub(crate) fn require_device(&self) -> Result<(), BackendError> {
        if !matches!(self.device, Device::Cuda(index) if self.get(index).is_none()) {
            return Ok(());
        }
        let names: Vec<_> = self.visible.iter().map(|gpu| Device::Cuda(gpu.index).to_string()).collect();
        let why = match &self.failure {
            Some(failure) => failure.to_string(),
            None if names.is_empty() => {
                "no NVIDIA GPU is visible; check the driver and CUDA_VISIBLE_DEVICES, or use the device `cpu`".into()
            }
            None => format!("use one of {}, or check CUDA_VISIBLE_DEVICES", names.join(", ")),
        };
        Err(BackendError::usage(format!("there is no `{}`: {why}", self.device)))
    }

    /// Gives `description` a pool for each metered GPU. `held` is what the workload holds of those that it has touched.
    pub(crate) fn add_pools(&self, description: &mut Description, held: &[(usize, u64)]) -> Metered<'_> {
        let is_guess = self.device == Device::Auto && description.device.is_none() && description.memory.is_empty();
        let named = if is_guess { self.visible.iter().map(|gpu| gpu.index).collect() } else { self.named(description) };
        let unwatched = self.failure.as_ref().filter(|_| is_guess || !named.is_empty());
        let may_be_exceeded = !description.memory.iter().any(|pool| cuda_index(&pool.name).is_some());
        let mut pools = Vec::new();
        for &index in &named {
            // A worker may number the cards in its own way. If it names one and uses one, they are the same.
            let seen = Some(held).filter(|held| !is_guess && named.len() == 1 && held.len() == 1);
            let Some(gpu) = self.get(seen.map_or(index, |held| held[0].0)) else { continue };
            let held_bytes = held.iter().find(|held| held.0 == gpu.index).map(|held| held.1);
            if gpu.is_unified {
                let declared = description.memory.iter_mut().filter(|pool| cuda_index(&pool.name) == Some(index));
                declared.for_each(|pool| pool.unified = true);
                continue;
            }
            let name = merge_pool(&mut description.memory, index, gpu, held_bytes);
            description.warnings.extend(crowded(&name, gpu, is_guess));
            if !gpu.index_is_certain && seen.is_none() && pools.is_empty() {
                description.warnings.push(format!(
                    "the GPUs differ, so it is a guess that {name} is the {}; set CUDA_DEVICE_ORDER=PCI_BUS_ID here and \
                     in the real run, or list UUIDs in CUDA_VISIBLE_DEVICES",
                    gpu.name
                ));
            }
            pools.push((name, gpu));
        }
        Metered { is_guess: is_guess && !pools.is_empty(), pools, unwatched, may_be_exceeded }
    }

    /// The GPUs that the budget and the workload name.
    fn named(&self, description: &Description) -> Vec<usize> {
        let budget = Some(self.device.to_string()).filter(|_| description.device.as_deref() != Some("cpu"));
        let names = description.memory.iter().map(|pool| &pool.name).chain(&description.device).chain(&budget);
        let mut indices: Vec<_> = names.filter_map(|name| cuda_index(name)).collect();
        indices.sort_unstable();
        indices.dedup();
        indices
    }

    fn get(&self, index: usize) -> Option<&Gpu> {
        self.visible.iter().find(|gpu| gpu.index == index)
    }
}

fn cuda_index(name: &str) -> Option<usize> {
    match name.parse() {
        Ok(Device::Cuda(index)) => Some(index),
        _ => None,
    }
}

/// Adds the pool `cuda:index`, or corrects the one that the workload declared, and returns its name.
fn merge_pool(pools: &mut Vec<Pool>, index: usize, gpu: &Gpu, held_bytes: Option<u64>) -> String {
    let position = pools.iter().position(|pool| cuda_index(&pool.name) == Some(index)).unwrap_or_else(|| {
        pools.push(Pool::new(Device::Cuda(index).to_string(), gpu.free_bytes));
        pools.len() - 1
    });
    let pool = &mut pools[position];
    // A framework's figures leave out the CUDA context, which the samples count. So the capacity must count it too.
    let uncounted = held_bytes.zip(pool.loaded_bytes).map_or(0, |(held, loaded)| held.saturating_sub(loaded));
    pool.capacity_bytes = pool.capacity_bytes.saturating_add(uncounted).min(gpu.free_bytes);
    pool.loaded_bytes = pool.loaded_bytes.max(held_bytes);
    pool.name.clone()
}

fn crowded(name: &str, gpu: &Gpu, is_guess: bool) -> Option<String> {
    let (used, total) = (ByteSize(gpu.used_bytes), ByteSize(gpu.total_bytes));
    let condition = if is_guess { "if trials run there, " } else { "" };
    (gpu.used_bytes as f64 >= gpu.total_bytes as f64 * NOTABLE_SHARE)
        .then(|| format!("other processes hold {used} of the {total} of {name}; {condition}the answer depends on them"))
}
