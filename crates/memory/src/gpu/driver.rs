//! Every call to NVML.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::MemoryInfo;
use nvml_wrapper::{Device, Nvml};

use super::visible::Card;

/// An NVIDIA driver is installed, but does not answer.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("the NVIDIA driver cannot be read ({reason}); check that `nvidia-smi` works")]
pub struct GpuError {
    reason: String,
}

fn failed(error: NvmlError) -> GpuError {
    GpuError { reason: error.to_string() }
}

/// Loaded once and kept, because that can take seconds.
fn nvml() -> Result<Option<&'static Nvml>, GpuError> {
    static NVML: OnceLock<Result<Option<Nvml>, GpuError>> = OnceLock::new();
    let load = || match Nvml::init() {
        Ok(nvml) => Ok(Some(nvml)),
        Err(NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound | NvmlError::DriverNotLoaded) => Ok(None),
        Err(error) => Err(failed(error)),
    };
    NVML.get_or_init(load).as_ref().map(Option::as_ref).map_err(Clone::clone)
}

/// Every card that this process may use, in the order of the PCI bus.
pub(super) fn cards() -> Result<Vec<Card>, GpuError> {
    let Some(nvml) = nvml()? else { return Ok(Vec::new()) };
    let cards = (0..nvml.device_count().map_err(failed)?).map(|index| card(&nvml.device_by_index(index)?));
    // A card that a job scheduler withholds is hidden from CUDA too.
    let allowed = cards.filter(|card| !matches!(card, Err(NvmlError::NoPermission)));
    those_that_answer(allowed.map(|card| card.map_err(failed)))
}

/// A card that has fallen off the bus must not keep the others from being watched. It is an error only if none is left.
pub(super) fn those_that_answer<T>(cards: impl Iterator<Item = Result<T, GpuError>>) -> Result<Vec<T>, GpuError> {
    let mut failure = None;
    let answering: Vec<T> = cards.filter_map(|card| card.map_err(|error| failure = Some(error)).ok()).collect();
    failure.filter(|_| answering.is_empty()).map_or(Ok(answering), Err)
}

fn card(device: &Device) -> Result<Card, NvmlError> {
    let is_split = device.mig_mode().is_ok_and(|mode| mode.current != 0);
    let slots = if is_split { device.mig_device_count()? } else { 0 };
    let instances = (0..slots).filter_map(|slot| device.mig_device_by_index(slot).ok());
    Ok(Card {
        cores: device.num_cores().unwrap_or(0),
        instances: instances.map(|instance| named(&instance)).collect::<Result<_, _>>()?,
        ..named(device)?
    })
}

fn named(device: &Device) -> Result<Card, NvmlError> {
    let name = device.name().unwrap_or_else(|_| "NVIDIA GPU".to_owned());
    Ok(Card { name, uuid: device.uuid()?, cores: 0, instances: Vec::new() })
}

/// `None` for a GPU that shares the host's memory.
pub(super) fn memory(uuid: &str) -> Result<Option<MemoryInfo>, GpuError> {
    let Some(nvml) = nvml()? else { return Ok(None) };
    match nvml.device_by_uuid(uuid).and_then(|device| device.memory_info()) {
        Err(NvmlError::NotSupported) => Ok(None),
        memory => memory.map(Some).map_err(failed),
    }
}

/// A GPU at one moment.
#[derive(Debug)]
pub(super) struct Snapshot {
    pub used_bytes: u64,
    pub processes: BTreeMap<u32, Option<u64>>,
}

/// One GPU, ready to be read again and again.
#[derive(Debug)]
pub(super) struct Handle(Device<'static>);

impl Handle {
    pub(super) fn open(uuid: &str) -> Option<Self> {
        nvml().ok()??.device_by_uuid(uuid).ok().map(Self)
    }

    pub(super) fn snapshot(&self) -> Option<Snapshot> {
        let device = &self.0;
        // The clients of the multi-process service are in a list of their own.
        let lists = [
            device.running_compute_processes(),
            device.running_graphics_processes(),
            device.mps_running_compute_processes(),
        ];
        let mut processes = BTreeMap::new();
        // A process that both computes and draws is in both lists, with the same figure.
        for process in lists.into_iter().flatten().flatten() {
            let bytes = match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => Some(bytes),
                UsedGpuMemory::Unavailable => None,
            };
            processes.insert(process.pid, bytes);
        }
        let used_bytes = match device.memory_info() {
            Err(NvmlError::NotSupported) => processes.values().flatten().sum(),
            memory => memory.ok()?.used,
        };
        Some(Snapshot { used_bytes, processes })
    }
}
