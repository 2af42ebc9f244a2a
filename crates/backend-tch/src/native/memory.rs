//! Readings of libtorch's allocators.

use tch::Result;

use super::Status;

/// Bytes held now, and at most since the last reset.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Usage {
    pub(crate) current: u64,
    pub(crate) peak: u64,
}

// SAFETY: these match memory.cpp, write only through their references, and refuse a device that does not exist.
unsafe extern "C" {
    safe fn batchfit_cpu_usage(usage: &mut Usage) -> Status;
    safe fn batchfit_cpu_reset() -> Status;
    safe fn batchfit_cuda_reserved(index: i8, usage: &mut Usage) -> Status;
    safe fn batchfit_cuda_memory(index: i8, free: &mut u64, total: &mut u64) -> Status;
    safe fn batchfit_cuda_reset(index: i8) -> Status;
    safe fn batchfit_metal_memory(held: &mut u64, recommended: &mut u64) -> Status;
    safe fn batchfit_metal_reset() -> Status;
}

/// The bytes of this process's CPU tensors. Counting starts at the first call of this or of [`reset_cpu`].
pub(crate) fn cpu() -> Result<Usage> {
    let mut usage = Usage::default();
    batchfit_cpu_usage(&mut usage).check()?;
    Ok(usage)
}

pub(crate) fn reset_cpu() -> Result<()> {
    batchfit_cpu_reset().check()
}

/// What the caching allocator has taken from a GPU, whether tensors fill it or not.
pub(crate) fn cuda_reserved(index: usize) -> Result<Usage> {
    let mut usage = Usage::default();
    batchfit_cuda_reserved(narrow(index), &mut usage).check()?;
    Ok(usage)
}

/// A GPU's free and total bytes, over all processes.
pub(crate) fn cuda_free_and_total(index: usize) -> Result<(u64, u64)> {
    let (mut free, mut total) = (0, 0);
    batchfit_cuda_memory(narrow(index), &mut free, &mut total).check()?;
    Ok((free, total))
}

/// Empties the cache and resets the peak.
pub(crate) fn reset_cuda(index: usize) -> Result<()> {
    batchfit_cuda_reset(narrow(index)).check()
}

/// What Metal holds for this process, cached buffers included, and the most that it recommends holding.
pub(crate) fn metal_held_and_recommended() -> Result<(u64, u64)> {
    let (mut held, mut recommended) = (0, 0);
    batchfit_metal_memory(&mut held, &mut recommended).check()?;
    Ok((held, recommended))
}

/// Empties the cache.
pub(crate) fn reset_metal() -> Result<()> {
    batchfit_metal_reset().check()
}

/// libtorch numbers devices with one signed byte.
fn narrow(index: usize) -> i8 {
    i8::try_from(index).unwrap_or(i8::MAX)
}
