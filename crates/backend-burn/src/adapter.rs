//! The GPUs that wgpu can reach.

use burn::tensor::wgpu::wgpu::{self, Backend, DeviceType};

use crate::failure;

/// The graphics APIs in the order that Burn tries them.
const APIS: [Backend; 4] = [Backend::Metal, Backend::Vulkan, Backend::Dx12, Backend::Gl];

/// A GPU, or a program that stands in for one, as one graphics API sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adapter {
    /// The driver's name for it.
    pub name: String,
    /// `Vulkan`, `Metal`, `DX12` or `OpenGL`.
    pub api: String,
    /// Whether it computes on the CPU, as lavapipe does.
    pub is_software: bool,
    /// Whether it works in the host's memory, as software and integrated adapters do.
    pub shares_host_memory: bool,
    /// The size of its memory, which only Vulkan tells.
    pub capacity_bytes: Option<u64>,
    pub(crate) backend: Backend,
}

/// Every adapter on this machine, beginning with the one that the device `wgpu` picks. A GPU is listed once for each
/// API that reaches it.
pub fn adapters() -> Vec<Adapter> {
    let mut adapters: Vec<_> = APIS.into_iter().flat_map(reached_by).collect();
    adapters.sort_by_key(|adapter| adapter.is_software);
    adapters
}

/// The first of [`adapters`], without loading the drivers of later APIs once a real GPU is found.
pub(crate) fn best() -> Option<Adapter> {
    let mut software = None;
    for adapter in APIS.into_iter().flat_map(reached_by) {
        if !adapter.is_software {
            return Some(adapter);
        }
        software.get_or_insert(adapter);
    }
    software
}

/// The adapters of one API, the most powerful kind first.
pub(crate) fn reached_by(api: Backend) -> Vec<Adapter> {
    if !wgpu::Instance::enabled_backend_features().contains(api.into()) {
        return Vec::new();
    }
    let descriptor =
        wgpu::InstanceDescriptor { backends: api.into(), ..wgpu::InstanceDescriptor::new_without_display_handle() };
    let instance = wgpu::Instance::new(descriptor);
    let mut found = failure::wait(instance.enumerate_adapters(api.into())).unwrap_or_default();
    found.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::Other => 2,
        DeviceType::VirtualGpu => 3,
        DeviceType::Cpu => 4,
    });
    found.iter().map(Adapter::of).collect()
}

impl Adapter {
    pub(crate) fn of(adapter: &wgpu::Adapter) -> Self {
        let info = adapter.get_info();
        let api = match info.backend {
            Backend::Dx12 => "DX12".to_owned(),
            Backend::Gl => "OpenGL".to_owned(),
            other => format!("{other:?}"),
        };
        Self {
            name: info.name,
            api,
            is_software: info.device_type == DeviceType::Cpu,
            shares_host_memory: matches!(info.device_type, DeviceType::Cpu | DeviceType::IntegratedGpu),
            capacity_bytes: largest_heap(adapter),
            backend: info.backend,
        }
    }
}

/// wgpu reports no capacity, so Vulkan is asked for its largest heap on the device.
#[cfg(any(target_os = "linux", windows))]
#[allow(unsafe_code)]
fn largest_heap(adapter: &wgpu::Adapter) -> Option<u64> {
    /// `VK_MEMORY_HEAP_DEVICE_LOCAL_BIT`.
    const DEVICE_LOCAL: u32 = 1;

    // SAFETY: the handles belong together and outlive the call, which only reads their properties.
    let memory = unsafe {
        let vulkan = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
        vulkan.shared_instance().raw_instance().get_physical_device_memory_properties(vulkan.raw_physical_device())
    };
    let heaps = memory.memory_heaps_as_slice().iter();
    heaps.filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0).map(|heap| heap.size).max()
}

#[cfg(not(any(target_os = "linux", windows)))]
fn largest_heap(_adapter: &wgpu::Adapter) -> Option<u64> {
    None
}
