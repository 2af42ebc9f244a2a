//! The devices of this machine.

use batchfit_backend::Device;
use batchfit_estimate::Estimator;
use batchfit_memory::{HostMemory, gpus};
use serde::Serialize;

use crate::Backend;

/// A device, and what this build can do with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// How to ask for it.
    pub device: Device,
    /// What it is.
    pub name: String,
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
        DeviceInfo { device, name, capacity_bytes, free_bytes, backends: backends.collect() }
    };
    let host = HostMemory::read();
    let in_host_memory = |device, name| info(device, name, Some(host.total_bytes), Some(host.available_bytes));

    let mut devices = vec![in_host_memory(Device::Cpu, format!("the host, bound by {}", host.bound_by))];
    for gpu in gpus() {
        devices.push(info(Device::Cuda(gpu.index), gpu.name, Some(gpu.total_bytes), Some(gpu.free_bytes)));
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

/// An estimator for what is free of the first NVIDIA GPU, or for no device if there is none. It starts no framework.
pub fn estimator_for_this_machine() -> Estimator {
    match gpus().first() {
        Some(gpu) => Estimator::new().with_named_memory(format!("what is free of {}", gpu.name), gpu.free_bytes),
        None => Estimator::new(),
    }
}
