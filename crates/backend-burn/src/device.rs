//! Turns the settings into Burn's device and element type.

use std::sync::{Mutex, PoisonError};

use batchfit_backend::{BackendError, Description, Device, Mode, Pool, Precision};
use burn::tensor::wgpu::{WgpuBackend, wgpu::Backend};
use burn::tensor::{DType, Tensor};

use crate::adapter::{self, Adapter};
use crate::failure;

const FRAMEWORK: &str = "burn 0.22";

/// An open device, and what is known about it.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) device: burn::tensor::Device,
    /// As `--device` writes it; never `auto`.
    name: Device,
    adapter: Option<Adapter>,
    /// The most bytes that one tensor may take.
    pub(crate) buffer_cap: Option<u64>,
}

impl Target {
    /// Opens the device that was asked for.
    pub(crate) fn open(name: Device) -> Result<Self, BackendError> {
        match name {
            Device::Auto if cuda_devices() > 0 => Self::cuda(0),
            Device::Auto => match adapter::best().filter(|adapter| !adapter.is_software) {
                Some(adapter) if adapter.backend == Backend::Metal => Self::wgpu(Device::Metal, &adapter),
                Some(adapter) => Self::wgpu(Device::Wgpu, &adapter),
                None => Self::open(Device::Cpu),
            },
            Device::Cpu => Ok(Self { device: burn::tensor::Device::flex(), name, adapter: None, buffer_cap: None }),
            Device::Cuda(index) => Self::cuda(index),
            Device::Metal => match adapter::reached_by(Backend::Metal).first() {
                Some(adapter) => Self::wgpu(name, adapter),
                None => Err(BackendError::usage("`metal` needs a Mac with a GPU; use the device `wgpu` or `cpu`")),
            },
            Device::Wgpu => match adapter::best() {
                Some(adapter) => Self::wgpu(name, &adapter),
                None => Err(BackendError::usage(
                    "wgpu found no adapter; install your GPU's Vulkan driver (Mesa's lavapipe needs no GPU), or use \
                     the device `cpu`",
                )),
            },
            _ => Err(BackendError::usage(format!("Burn does not run on `{name}`; use the device `cpu`"))),
        }
    }

    #[cfg(feature = "cuda")]
    fn cuda(index: usize) -> Result<Self, BackendError> {
        let (name, count) = (Device::Cuda(index), cuda_devices());
        if index >= count {
            return Err(BackendError::usage(format!(
                "there is no `{name}`: CUDA sees {count} GPUs; check NVIDIA's driver and CUDA_VISIBLE_DEVICES"
            )));
        }
        failure::watch_device_threads();
        Ok(Self { device: burn::tensor::Device::cuda(index), name, adapter: None, buffer_cap: None })
    }

    #[cfg(not(feature = "cuda"))]
    fn cuda(index: usize) -> Result<Self, BackendError> {
        Err(BackendError::usage(format!(
            "this build of Burn cannot reach `{}`; build batchfit-backend-burn with the cargo feature `cuda`, or use \
             the device `wgpu`",
            Device::Cuda(index)
        )))
    }

    fn wgpu(name: Device, adapter: &Adapter) -> Result<Self, BackendError> {
        /// Burn starts a device's runtime only once in a process.
        static OPENED: Mutex<Option<Target>> = Mutex::new(None);

        let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(target) = &*opened {
            return Ok(Self { name, ..target.clone() });
        }
        failure::watch_device_threads();
        let options = burn::tensor::Device::wgpu_options().graphics_api(match adapter.backend {
            Backend::Metal => WgpuBackend::Metal,
            Backend::Dx12 => WgpuBackend::Dx12,
            Backend::Gl => WgpuBackend::Gl,
            _ => WgpuBackend::Vulkan,
        });
        let (device, setup) =
            failure::catch(|| options.init_with_setup().map_err(|error| error.to_string())).map_err(|cause| {
                let Adapter { name, api, .. } = adapter;
                BackendError::usage(format!("cannot open {name} through {api}: {cause}; try the device `cpu`"))
            })?;
        let limits = setup.device.limits();
        let buffer_cap = Some(limits.max_storage_buffer_binding_size.min(limits.max_buffer_size));
        Ok(opened.insert(Self { device, name, adapter: Some(Adapter::of(&setup.adapter)), buffer_cap }).clone())
    }

    /// The device, recording for backward if `mode` trains.
    pub(crate) fn device_for(&self, mode: Mode) -> burn::tensor::Device {
        if mode == Mode::Train { self.device.clone().autodiff() } else { self.device.clone() }
    }

    /// The type of the weights, if the device can compute in it.
    pub(crate) fn dtype(&self, precision: Precision) -> Result<DType, BackendError> {
        let dtype = match precision {
            Precision::Fp32 => Some(DType::F32),
            Precision::Fp16 => Some(DType::F16),
            Precision::Bf16 => Some(DType::BF16),
            _ => None,
        };
        let is_supported = |dtype| self.guard(|| Ok(self.device.supports_dtype(dtype)));
        match dtype {
            Some(dtype) if is_supported(dtype).map_err(BackendError::loading)? => Ok(dtype),
            _ => Err(BackendError::usage(format!("Burn cannot compute in {precision} on `{}`; use fp32", self.name))),
        }
    }

    /// Whether the device is a real GPU, whose memory the runner cannot see in the process's resident size.
    pub(crate) fn is_hardware_gpu(&self) -> bool {
        self.name != Device::Cpu && !self.adapter.as_ref().is_some_and(|adapter| adapter.is_software)
    }

    /// The pool that Burn's own count of device memory is reported under. Elsewhere the runner measures better: the
    /// resident size for the CPU and a software adapter, and NVML for CUDA.
    pub(crate) fn pool(&self) -> Option<String> {
        self.is_hardware_gpu().then(|| self.name.to_string()).filter(|_| self.adapter.is_some())
    }

    /// What Burn holds of the device's memory now, cached pages included.
    pub(crate) fn reserved_bytes(&self) -> u64 {
        self.device.memory_pool_usage().map_or(0, |usage| usage.bytes_reserved)
    }

    pub(crate) fn describe(&self) -> Description {
        let mut description = Description::new().with_framework(FRAMEWORK).with_device(self.name.to_string());
        let Some(adapter @ Adapter { name, api, .. }) = &self.adapter else { return description };
        description = description.with_framework(format!("{FRAMEWORK} ({name}, {api})"));
        if !adapter.is_software {
            let pool = Pool::new(self.name.to_string(), adapter.capacity_bytes.unwrap_or(Pool::UNKNOWN_CAPACITY));
            let pool = pool.with_unified(adapter.shares_host_memory);
            description = description.with_pool(pool.with_loaded_bytes(self.reserved_bytes()));
        }
        if adapter.is_software {
            description = description.with_warning(format!(
                "{name} is a software adapter: it runs on the CPU, so these sizes and times do not hold for a GPU"
            ));
        }
        if adapter.backend == Backend::Gl {
            description = description
                .with_warning("wgpu fell back to OpenGL, which has lower limits; install your GPU's Vulkan driver");
        }
        description
    }

    /// What made this device unusable, if anything has.
    pub(crate) fn fault(&self) -> Option<&'static str> {
        failure::fault().filter(|_| self.name != Device::Cpu)
    }

    /// Runs `work` and gives its first error, even one that only a device thread saw.
    pub(crate) fn guard<T>(&self, work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
        let result = failure::catch(work);
        self.fault().map_or(result, |fault| Err(fault.to_owned())).map_err(|message| match self.buffer_cap {
            Some(cap) => failure::name_buffer_cap(message, cap),
            None => message,
        })
    }

    /// Starts the CPU's thread pool, where Burn is built with one. What it holds is then part of the loaded
    /// model, and not of a batch.
    pub(crate) fn start_threads(&self) {
        /// Smaller products are not shared among threads.
        const SIDE: usize = 256;

        if self.name == Device::Cpu {
            let square = Tensor::<2>::ones([SIDE, SIDE], &self.device);
            drop(square.clone().matmul(square));
        }
    }

    /// Frees the graph of a step that never reached backward, which Burn does only at the end of another backward,
    /// and proves that the device still computes.
    pub(crate) fn recover(&self) -> Result<(), String> {
        let one = Tensor::<1>::ones([1], &self.device_for(Mode::Train)).require_grad();
        let two = one.clone() + one;
        drop(two.backward());
        failure::read_back(two).map(drop)
    }

    /// Gives cached memory back to the driver.
    pub(crate) fn release_cache(&self) -> Result<(), String> {
        self.device.memory_cleanup();
        self.device.sync().map_err(|error| error.to_string())
    }
}

#[cfg(feature = "cuda")]
fn cuda_devices() -> usize {
    burn::tensor::Device::enumerate(burn::tensor::DeviceType::Cuda).len()
}

#[cfg(not(feature = "cuda"))]
fn cuda_devices() -> usize {
    0
}
