//! Pools and peaks, from libtorch's allocators.

use std::collections::BTreeSet;

use batchfit_backend::{Description, Outcome, Pool};
use batchfit_memory::{GpuUsage, ProcessMemory, gpus};
use tch::{Device, Result};

use crate::device;
use crate::native::memory;

/// Measures the trials on one device.
pub(crate) enum Meter {
    Cpu(Host),
    /// Memory is unified, so Metal's buffers count as the host's. It keeps no peak, but its cache holds on to the most
    /// that a step needed.
    Metal {
        host: Host,
        most_held: u64,
    },
    Cuda(Cuda),
}

impl Meter {
    /// Calls `start`, the first use of the device, so that what it takes is known to be this process's.
    pub(crate) fn open(device: Device, start: impl FnOnce() -> Result<()>) -> Result<Self> {
        let meter = match device {
            Device::Cuda(index) => {
                let gpu = gpus().into_iter().find(|gpu| gpu.index == index && gpu.index_is_certain && !gpu.is_unified);
                Self::Cuda(Cuda { index, driver: gpu.as_ref().and_then(GpuUsage::begin) })
            }
            Device::Mps => Self::Metal { host: Host::read()?, most_held: 0 },
            _ => Self::Cpu(Host::read()?),
        };
        start()?;
        Ok(meter)
    }

    /// Takes the readings that trials start from, once the model is loaded, and describes the device's pool.
    pub(crate) fn loaded(&mut self, description: &mut Description) -> Result<()> {
        self.reset()?;
        match self {
            Self::Cpu(host) => *host = Host::read()?,
            Self::Metal { host, .. } => {
                *host = Host::read()?;
                let (held, recommended) = memory::metal_held_and_recommended()?;
                description.memory.push(Pool::new(Pool::HOST, recommended).with_loaded_bytes(host.resident + held));
            }
            Self::Cuda(cuda) => {
                let (own, (free, _)) = (cuda.own_bytes()?, memory::cuda_free_and_total(cuda.index)?);
                description.memory.push(Pool::new(cuda.pool(), own + free).with_loaded_bytes(own));
                if cuda.driver.is_none() {
                    let pool = cuda.pool();
                    description.warnings.push(format!(
                        "NVML cannot tell who holds the memory of {pool}, so what other processes hold counts as the \
                         model's; the largest size is right unless a budget is set"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Empties the device's cache, and starts a new peak.
    pub(crate) fn reset(&mut self) -> Result<()> {
        match self {
            Self::Cpu(_) => memory::reset_cpu(),
            Self::Metal { most_held, .. } => {
                *most_held = 0;
                memory::reset_metal().and_then(|()| memory::reset_cpu())
            }
            Self::Cuda(cuda) => memory::reset_cuda(cuda.index),
        }
    }

    /// Called after each step.
    pub(crate) fn sample(&mut self) -> Result<()> {
        if let Self::Metal { most_held, .. } = self {
            *most_held = memory::metal_held_and_recommended()?.0.max(*most_held);
        }
        Ok(())
    }

    /// Adds the peak since the last reset, and gives the device its memory back.
    pub(crate) fn finish(&mut self, outcome: Outcome) -> Result<Outcome> {
        let outcome = match self {
            Self::Cpu(host) => outcome.with_peak(Pool::HOST, host.peak()?),
            Self::Metal { host, most_held } => outcome.with_peak(Pool::HOST, host.peak()? + *most_held),
            Self::Cuda(cuda) => outcome.with_peak(cuda.pool(), cuda.peak()?),
        };
        self.reset()?;
        Ok(outcome)
    }
}

/// The process's resident size, and the bytes of its CPU tensors, at one moment.
pub(crate) struct Host {
    resident: u64,
    tensors: u64,
}

impl Host {
    fn read() -> Result<Self> {
        let tensors = memory::cpu()?.current;
        let resident = ProcessMemory::read(std::process::id()).map_or(tensors, |memory| memory.resident_bytes);
        Ok(Self { resident, tensors })
    }

    fn peak(&self) -> Result<u64> {
        Ok(self.resident + memory::cpu()?.peak.saturating_sub(self.tensors))
    }
}

pub(crate) struct Cuda {
    index: usize,
    /// Tells this process's memory from that of others.
    driver: Option<GpuUsage>,
}

impl Cuda {
    fn pool(&self) -> String {
        device::name(Device::Cuda(self.index))
    }

    /// What this process holds now, its context included.
    fn own_bytes(&mut self) -> Result<u64> {
        let reading = self.driver.as_mut().and_then(|driver| driver.read(&BTreeSet::from([std::process::id()])));
        let own = match reading.map(|reading| reading.own_bytes) {
            Some(own) => own,
            None => memory::cuda_free_and_total(self.index).map(|(free, total)| total.saturating_sub(free))?,
        };
        Ok(own.max(memory::cuda_reserved(self.index)?.current))
    }

    /// The context is read anew, because it grows as kernels are loaded.
    fn peak(&mut self) -> Result<u64> {
        let reserved = memory::cuda_reserved(self.index)?;
        Ok(reserved.peak + self.own_bytes()?.saturating_sub(reserved.current))
    }
}
