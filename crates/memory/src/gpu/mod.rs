//! NVIDIA GPUs, as the driver's management library (NVML) reports them.

mod driver;
mod usage;
mod visible;

use std::ffi::OsString;
use std::path::Path;

pub use driver::GpuError;
pub use usage::{GpuReading, GpuUsage};

use crate::HostMemory;

/// Windows' driver, which WSL uses too, moves memory to the host once a card is about this near to full, and fails no
/// allocation. A run then crawls, so this part counts as taken.
const SPILL_MARGIN_BYTES: u64 = 512 << 20;

/// An NVIDIA GPU, or a MIG instance of one.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Gpu {
    /// The `N` of `cuda:N`, as CUDA numbers it for a child of this process.
    pub index: usize,
    /// False where the cards differ and CUDA puts the fastest first, by a rule that it does not publish.
    pub index_is_certain: bool,
    /// The model, such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// Begins with `GPU-` or `MIG-`.
    pub uuid: String,
    /// Its memory, with the part that the driver keeps for itself.
    pub total_bytes: u64,
    /// What a new process could have now.
    pub free_bytes: u64,
    /// What processes hold now.
    pub used_bytes: u64,
    /// It has no memory of its own, as on a GB10 or a Jetson, and the figures above are the host's.
    pub is_unified: bool,
}

/// The GPUs that a child of this process would see. There are none without a working driver; [`gpus_under`] says why.
pub fn gpus() -> Vec<Gpu> {
    gpus_under(|name| std::env::var_os(name)).unwrap_or_default()
}

/// The GPUs that a process would see whose environment variables `variable` looks up.
///
/// `CUDA_VISIBLE_DEVICES` and `CUDA_DEVICE_ORDER` count. A GPU that does not answer is left out.
///
/// # Errors
///
/// When a driver is installed but fails for every GPU. A machine without one has no GPUs, which is no error.
pub fn gpus_under(variable: impl Fn(&str) -> Option<OsString>) -> Result<Vec<Gpu>, GpuError> {
    let text = |name| variable(name).map(|value| value.to_string_lossy().into_owned());
    let list = text("CUDA_VISIBLE_DEVICES");
    let by_bus = text("CUDA_DEVICE_ORDER").is_some_and(|order| order == "PCI_BUS_ID");
    let spills = cfg!(windows) || variable("WSL_DISTRO_NAME").is_some() || Path::new("/dev/dxg").exists();
    let cards = driver::cards()?;
    let index_is_certain = visible::order_is_certain(&cards, list.as_deref(), by_bus);
    let read = |(index, card): (usize, &visible::Card)| {
        let own = driver::memory(&card.uuid)?;
        let (total_bytes, free_bytes, used_bytes) = match &own {
            Some(own) if spills => (own.total, own.free.saturating_sub(SPILL_MARGIN_BYTES), own.used),
            Some(own) => (own.total, own.free, own.used),
            None => {
                let HostMemory { total_bytes, available_bytes, .. } = HostMemory::read();
                (total_bytes, available_bytes, total_bytes.saturating_sub(available_bytes))
            }
        };
        let (name, uuid, is_unified) = (card.name.clone(), card.uuid.clone(), own.is_none());
        Ok(Gpu { index, index_is_certain, name, uuid, total_bytes, free_bytes, used_bytes, is_unified })
    };
    driver::those_that_answer(visible::select(&cards, list.as_deref(), by_bus).into_iter().enumerate().map(read))
}
