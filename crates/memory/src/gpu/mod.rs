//! NVIDIA GPUs, as the driver's management library (NVML) reports them.

mod driver;
mod usage;
mod visible;

use std::ffi::OsString;

pub use driver::GpuError;
pub use usage::GpuUsage;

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
}

/// The GPUs that a child of this process would see. There are none without a working driver; [`gpus_under`] says why.
pub fn gpus() -> Vec<Gpu> {
    gpus_under(|name| std::env::var_os(name)).unwrap_or_default()
}

/// The GPUs that a process would see whose environment variables `variable` looks up.
///
/// `CUDA_VISIBLE_DEVICES` and `CUDA_DEVICE_ORDER` count. A GPU that reports no memory of its own keeps its number, and
/// is left out.
///
/// # Errors
///
/// When a driver is installed but fails. A machine without one has no GPUs, which is no error.
pub fn gpus_under(variable: impl Fn(&str) -> Option<OsString>) -> Result<Vec<Gpu>, GpuError> {
    let text = |name| variable(name).map(|value| value.to_string_lossy().into_owned());
    let list = text("CUDA_VISIBLE_DEVICES");
    let by_bus = text("CUDA_DEVICE_ORDER").is_some_and(|order| order == "PCI_BUS_ID");
    let cards = driver::cards()?;
    let index_is_certain = visible::order_is_certain(&cards, list.as_deref(), by_bus);
    let mut gpus = Vec::new();
    for (index, card) in visible::select(&cards, list.as_deref(), by_bus).into_iter().enumerate() {
        let Some(memory) = driver::memory(&card.uuid)? else { continue };
        gpus.push(Gpu {
            index,
            index_is_certain,
            name: card.name.clone(),
            uuid: card.uuid.clone(),
            total_bytes: memory.total,
            free_bytes: memory.free,
            used_bytes: memory.used,
        });
    }
    Ok(gpus)
}
