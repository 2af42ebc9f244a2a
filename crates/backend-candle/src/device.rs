//! Turns the settings into Candle's device and element type.

use batchfit_backend::{BackendError, Device, Precision};
use candle_core::{DType, DeviceLocation, Tensor};

use crate::{accelerator, message};

/// The devices that Candle reaches on this machine and in this build: the accelerators, best first, and then the CPU.
pub fn devices() -> Vec<Device> {
    accelerator::present().into_iter().chain([Device::Cpu]).collect()
}

/// Opens the device that was asked for.
pub(crate) fn open(device: Device) -> Result<candle_core::Device, BackendError> {
    let not_built_in = |feature: &str| {
        BackendError::usage(format!(
            "this build cannot reach `{device}`; build with the cargo feature `{feature}`, or use the device `cpu`"
        ))
    };
    let opened = match device {
        Device::Auto => return open(devices()[0]),
        Device::Cpu => Ok(candle_core::Device::Cpu),
        Device::Cuda(_) if !cfg!(feature = "cuda") => return Err(not_built_in("cuda")),
        Device::Metal if !cfg!(feature = "metal") => return Err(not_built_in("metal")),
        Device::Cuda(_) | Device::Metal if !devices().contains(&device) => {
            let present: Vec<_> = devices().iter().map(Device::to_string).collect();
            return Err(BackendError::usage(format!("Candle finds no `{device}`; use one of {}", present.join(", "))));
        }
        Device::Cuda(index) => candle_core::Device::new_cuda(index),
        Device::Metal => candle_core::Device::new_metal(0),
        Device::Wgpu => {
            return Err(BackendError::usage("Candle does not run on wgpu; use the `burn` backend for that device"));
        }
        _ => return Err(BackendError::usage(format!("Candle does not run on `{device}`; use the device `cpu`"))),
    };
    opened.map_err(|error| BackendError::loading(format!("cannot open `{device}`: {}", message::of(&error))))
}

/// The device as `--device` writes it.
pub(crate) fn name(device: &candle_core::Device) -> String {
    match device.location() {
        DeviceLocation::Cpu => Device::Cpu,
        DeviceLocation::Cuda { gpu_id } => Device::Cuda(gpu_id),
        DeviceLocation::Metal { .. } => Device::Metal,
    }
    .to_string()
}

/// The type of the weights, if the device can compute in it.
pub(crate) fn dtype(precision: Precision, device: &candle_core::Device) -> Result<DType, BackendError> {
    match precision {
        Precision::Fp32 => Ok(DType::F32),
        Precision::Fp16 => Ok(DType::F16),
        Precision::Bf16 if !device.is_cpu() => Ok(DType::BF16),
        _ => Err(BackendError::usage(format!(
            "Candle cannot multiply {precision} matrices on `{}`; use fp32, or fp16, which is as large as bf16",
            name(device)
        ))),
    }
}

/// Starts both of Candle's thread pools. What they hold is then part of the loaded model, and not of a batch.
pub(crate) fn start_threads(device: &candle_core::Device) -> candle_core::Result<()> {
    /// Smaller products are not shared among threads.
    const SIDE: usize = 256;

    candle_core::utils::barrier_pool();
    let square = Tensor::ones((SIDE, SIDE), DType::F32, device)?;
    square.matmul(&square)?;
    device.synchronize()
}
