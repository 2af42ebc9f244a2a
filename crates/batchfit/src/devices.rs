//! The devices of this machine.

use batchfit_backend::Device;
use batchfit_estimate::{Card, Estimator};
use batchfit_memory::{Gpu, HostMemory, gpus};
use batchfit_runner::Budget;
use serde::Serialize;

use crate::{Backend, Given};

/// A device, and what this build can do with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// How to ask for it.
    pub device: Device,
    /// What it is.
    pub name: String,
    /// NVIDIA's name for this very card, or MIG instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// Whether its memory is the host's.
    pub unified: bool,
    /// All of its memory, where that is known. For the host, within its cgroups.
    pub capacity_bytes: Option<u64>,
    /// What a trial could have of it now.
    pub free_bytes: Option<u64>,
    /// The built-in backends that reach it. Commands and workers may reach more.
    pub backends: Vec<Backend>,
}

/// Lists the devices. This loads their drivers into the calling process.
pub fn devices() -> Vec<DeviceInfo> {
    let reach: Vec<_> = Backend::built_in().map(|backend| (backend, backend.devices())).collect();
    let info = |device: Device, name: String, capacity_bytes, free_bytes| {
        let backends = reach.iter().filter(|(_, devices)| devices.contains(&device)).map(|(backend, _)| *backend);
        DeviceInfo {
            device,
            name,
            uuid: None,
            unified: false,
            capacity_bytes,
            free_bytes,
            backends: backends.collect(),
        }
    };
    let host = HostMemory::read();
    let in_host_memory = |device, name| DeviceInfo {
        unified: true,
        ..info(device, name, Some(host.total_bytes), Some(host.available_bytes))
    };

    let mut devices = vec![in_host_memory(Device::Cpu, format!("the host, bound by {}", host.bound_by))];
    for gpu in gpus() {
        let card = info(Device::Cuda(gpu.index), gpu.name, Some(gpu.total_bytes), Some(gpu.free_bytes));
        devices.push(DeviceInfo { uuid: Some(gpu.uuid), unified: gpu.is_unified, ..card });
    }
    if cfg!(all(target_os = "macos", target_arch = "aarch64")) {
        devices.push(in_host_memory(Device::Metal, "Apple's GPU, which shares the host's memory".to_owned()));
    }
    #[cfg(feature = "burn")]
    if let Some(adapter) = crate::burn::adapters().first() {
        let name = format!("{}, through {}", adapter.name, adapter.api);
        devices.push(match adapter.is_software {
            true => in_host_memory(Device::Wgpu, name + ": a software adapter, in the host's memory"),
            false => info(Device::Wgpu, name, adapter.capacity_bytes, None),
        });
    }
    // A framework may reach what NVML does not show, such as an AMD card through libtorch's ROCm build.
    for &device in reach.iter().flat_map(|(_, reached)| reached) {
        if devices.iter().all(|listed| listed.device != device) {
            devices.push(info(device, "a GPU of unknown size".to_owned(), None, None));
        }
    }
    devices
}

/// The memory that a run may have of a device of this machine, and what to call it. `Auto` is the first NVIDIA GPU.
pub(crate) fn free_memory(device: Device) -> Option<(String, u64)> {
    if matches!(device, Device::Cpu | Device::Metal) {
        let usual = HostMemory::read().available_bytes as f64 * Budget::DEFAULT_HOST_SHARE;
        return Some(("this machine's host memory".to_owned(), usual as u64));
    }
    // The rest of the machine lives in a unified GPU's memory too.
    let share = |gpu: &Gpu| if gpu.is_unified { Budget::DEFAULT_HOST_SHARE } else { 1.0 };
    nvidia_gpu(device)
        .map(|gpu| (format!("what is free of {}", gpu.name), (gpu.free_bytes as f64 * share(&gpu)) as u64))
}

/// An estimator for what is free of `device`, or for no device if there is none such. It starts no framework.
pub fn estimator_for(device: Device) -> Estimator {
    let estimator = Estimator::new().with_device(device);
    match free_memory(device) {
        Some((name, bytes)) => estimator.given(card_of(device), Estimator::with_gpu).with_named_memory(name, bytes),
        None => estimator,
    }
}

/// The card that `device` is, if the estimator knows it.
pub(crate) fn card_of(device: Device) -> Option<Card> {
    nvidia_gpu(device)?.name.parse().ok()
}

/// `Auto` is the first.
pub(crate) fn nvidia_gpu(device: Device) -> Option<Gpu> {
    match device {
        Device::Auto => gpus().into_iter().next(),
        Device::Cuda(index) => gpus().into_iter().find(|gpu| gpu.index == index),
        _ => None,
    }
}
