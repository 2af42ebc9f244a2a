//! What Candle's accelerators can tell about their memory. Candle's stand-in devices lack these calls, so each is in a
//! file that only its feature compiles.

#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "metal")]
mod metal;

use batchfit_backend::{Device, Outcome, Pool};
use candle_core::Result;

/// The accelerators that are built in and present, best first.
pub(crate) fn present() -> Vec<Device> {
    let devices = std::iter::empty();
    #[cfg(feature = "cuda")]
    let devices = devices.chain((0..cuda::count()).map(Device::Cuda));
    #[cfg(feature = "metal")]
    let devices = devices.chain(metal::is_present().then_some(Device::Metal));
    devices.collect()
}

/// The memory of one accelerator.
trait Memory {
    /// Its pool, with all that this process could hold.
    fn pool(&self) -> Result<Pool>;

    /// The most that this process has held since [`release`](Self::release), or if that is not kept, what it holds now.
    fn held_bytes(&self) -> Result<u64>;

    /// Gives back what is cached, once the device is idle.
    fn release(&self) -> Result<()>;
}

/// Measures the peak of each trial. On the CPU, where isolation does that, it does nothing.
pub(crate) struct Gauge {
    device: candle_core::Device,
    memory: Option<Box<dyn Memory>>,
    peak_bytes: u64,
}

impl Gauge {
    pub(crate) fn new(device: &candle_core::Device) -> Self {
        let memory: Option<Box<dyn Memory>> = match device {
            #[cfg(feature = "cuda")]
            candle_core::Device::Cuda(device) => Some(Box::new(cuda::CudaMemory::new(device))),
            #[cfg(feature = "metal")]
            candle_core::Device::Metal(device) => Some(Box::new(device.clone())),
            _ => None,
        };
        Self { device: device.clone(), memory, peak_bytes: 0 }
    }

    /// The accelerator's pool, and what is loaded into it.
    pub(crate) fn pool(&mut self) -> Result<Option<Pool>> {
        self.restart()?;
        self.memory.as_ref().map(|memory| Ok(memory.pool()?.with_loaded_bytes(memory.held_bytes()?))).transpose()
    }

    /// Drops what earlier work left in the caches, so that the next peak is a trial's own.
    pub(crate) fn restart(&mut self) -> Result<()> {
        self.peak_bytes = 0;
        self.device.synchronize()?;
        self.memory.as_ref().map_or(Ok(()), |memory| memory.release())
    }

    /// Takes a reading, at one of a step's fullest moments.
    pub(crate) fn sample(&mut self) -> Result<()> {
        if let Some(memory) = &self.memory {
            self.peak_bytes = self.peak_bytes.max(memory.held_bytes()?);
        }
        Ok(())
    }

    /// Adds the peak to a pass, and leaves the device ready for the next trial.
    pub(crate) fn finish(&mut self, outcome: Outcome) -> Outcome {
        let peak_bytes = self.peak_bytes;
        // Work that a failed step had queued may fail too, and must not be blamed on the next trial.
        let _ = self.restart();
        match self.memory.as_ref().and_then(|memory| memory.pool().ok()) {
            Some(pool) => outcome.with_peak(pool.name, peak_bytes),
            None => outcome,
        }
    }
}
