//! Turns the settings into libtorch's device and element type.

use batchfit_backend::{BackendError, Device, Precision};
use tch::{Cuda, Kind, Tensor};

use crate::message::attempt;

/// The devices that libtorch can reach now: the CPU, each CUDA GPU, and Metal. None of them is opened.
pub fn devices() -> Vec<Device> {
    let gpus = (0..cuda_count()).map(Device::Cuda);
    [Device::Cpu].into_iter().chain(gpus).chain(tch::utils::has_mps().then_some(Device::Metal)).collect()
}

fn cuda_count() -> usize {
    usize::try_from(Cuda::device_count()).unwrap_or(0)
}

/// The device that was asked for, if it is there. It is not opened yet.
pub(crate) fn choose(device: Device) -> Result<tch::Device, BackendError> {
    match device {
        Device::Auto => choose(devices().get(1).copied().unwrap_or(Device::Cpu)),
        Device::Cpu => Ok(tch::Device::Cpu),
        Device::Cuda(index) if index < cuda_count() => Ok(tch::Device::Cuda(index)),
        Device::Metal if tch::utils::has_mps() => Ok(tch::Device::Mps),
        Device::Wgpu => {
            Err(BackendError::usage("libtorch does not run on wgpu; use the `burn` backend for that device"))
        }
        _ => {
            let reachable: Vec<_> = devices().iter().map(|device| format!("`{device}`")).collect();
            let (reachable, cause) = (reachable.join(" or "), why_missing(device));
            Err(BackendError::usage(format!("libtorch cannot reach `{device}`; use the device {reachable}. {cause}")))
        }
    }
}

fn why_missing(device: Device) -> String {
    match device {
        Device::Cuda(_) if cuda_count() > 0 => "GPUs are numbered from 0, within `CUDA_VISIBLE_DEVICES`".to_owned(),
        Device::Cuda(_) if tch::utils::has_cuda() || tch::utils::has_cudart() => {
            attempt(|| Tensor::f_zeros([1], (Kind::Float, tch::Device::Cuda(0)))).err().unwrap_or_default()
        }
        Device::Cuda(_) => "This libtorch has no CUDA, or the linker dropped it; build against a CUDA build of \
                            libtorch, with the build script that `batchfit-backend-tch` documents"
            .to_owned(),
        Device::Metal => "Metal takes macOS on Apple silicon".to_owned(),
        _ => "It has no such device".to_owned(),
    }
}

/// The device as `--device` writes it.
pub(crate) fn name(device: tch::Device) -> String {
    match device {
        tch::Device::Cuda(index) => Device::Cuda(index),
        tch::Device::Mps => Device::Metal,
        _ => Device::Cpu,
    }
    .to_string()
}

/// The type of the weights.
pub(crate) fn kind(precision: Precision) -> Result<Kind, BackendError> {
    match precision {
        Precision::Fp32 => Ok(Kind::Float),
        Precision::Fp16 => Ok(Kind::Half),
        Precision::Bf16 => Ok(Kind::BFloat16),
        _ => Err(BackendError::usage(format!("the tch backend has no {precision}; use fp32, fp16 or bf16"))),
    }
}

/// Runs a small step, which starts the thread pools and autograd, and on a GPU makes the context and the workspaces.
///
/// Threads' stacks count towards the memory limit that is set after loading, and OpenMP ends the process when it
/// cannot start one.
pub(crate) fn warm_up(device: tch::Device, kind: Kind) -> tch::Result<()> {
    /// Smaller tensors are not shared among threads.
    const SIDE: i64 = 256;

    let variable = |shape: &[i64]| Tensor::f_zeros(shape, (kind, device))?.f_set_requires_grad(true);
    tch::with_grad(|| {
        let square = variable(&[SIDE, SIDE])?;
        let mut output = square.f_linear(&square, Some(variable(&[SIDE])?))?.f_tanh()?;
        if device == tch::Device::Cpu {
            let (images, filters) = (output.f_view([16, 16, 16, 16])?, variable(&[16, 16, 3, 3])?);
            output = images.f_conv2d(&filters, None::<Tensor>, 1, 0, 1, 1)?;
        }
        output.f_sum(None)?.f_backward()?;
        square.f_grad()?.f_double_value(&[0, 0]).map(drop)
    })
}
