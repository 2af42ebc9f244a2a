//! An NVIDIA GPU. Candle allocates from the driver's memory pool, which keeps a high-water mark. The figures leave out
//! the CUDA context.

use std::sync::Arc;

use batchfit_backend::{Device, Pool};
use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::result::{device, mem_pool};
use candle_core::cuda::cudarc::driver::sys::{CUmemPool_attribute, CUmemoryPool};
use candle_core::cuda::cudarc::driver::{CudaContext, DriverError};
use candle_core::{CudaDevice, Result};

use super::Memory;

const RESERVED_NOW: CUmemPool_attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
const RESERVED_PEAK: CUmemPool_attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH;

pub(super) fn count() -> usize {
    CudaContext::device_count().map_or(0, |count| usize::try_from(count).unwrap_or(0))
}

pub(super) struct CudaMemory {
    context: Arc<CudaContext>,
    /// What use is measured from on a device without memory pools.
    free_at_start: u64,
}

impl CudaMemory {
    pub(super) fn new(device: &CudaDevice) -> Self {
        let context = Arc::clone(device.cuda_stream().context());
        Self { free_at_start: context.mem_get_info().map_or(0, |(free, _)| free as u64), context }
    }

    fn free_bytes(&self) -> Result<u64> {
        Ok(self.context.mem_get_info().w()?.0 as u64)
    }

    fn held(&self, attribute: CUmemPool_attribute) -> Result<u64> {
        if !self.context.has_async_alloc() {
            return Ok(self.free_at_start.saturating_sub(self.free_bytes()?));
        }
        self.read_pool(attribute).w()
    }
}

// cudarc has no safe calls for memory pools.
#[allow(unsafe_code)]
impl CudaMemory {
    fn driver_pool(&self) -> std::result::Result<CUmemoryPool, DriverError> {
        self.context.bind_to_thread()?;
        // SAFETY: the device is that of a live context.
        unsafe { device::get_mem_pool(self.context.cu_device()) }
    }

    fn read_pool(&self, attribute: CUmemPool_attribute) -> std::result::Result<u64, DriverError> {
        let (pool, mut bytes) = (self.driver_pool()?, 0_u64);
        // SAFETY: the pool is the device's current one, and both attributes that are read are 64-bit integers.
        unsafe { mem_pool::get_attribute(pool, attribute, (&raw mut bytes).cast()) }?;
        Ok(bytes)
    }

    fn trim_pool(&self) -> std::result::Result<(), DriverError> {
        let (pool, mut zero) = (self.driver_pool()?, 0_u64);
        // SAFETY: the pool is the device's current one, and trimming leaves live allocations alone.
        unsafe { mem_pool::trim_to(pool, 0) }?;
        // SAFETY: as above, and the attribute is a 64-bit integer.
        unsafe { mem_pool::set_attribute(pool, RESERVED_PEAK, (&raw mut zero).cast()) }
    }
}

impl Memory for CudaMemory {
    fn pool(&self) -> Result<Pool> {
        let name = Device::Cuda(self.context.ordinal()).to_string();
        Ok(Pool::new(name, self.free_bytes()? + self.held(RESERVED_NOW)?))
    }

    /// After a reset, the mark can be zero until the pool next grows.
    fn held_bytes(&self) -> Result<u64> {
        Ok(self.held(RESERVED_PEAK)?.max(self.held(RESERVED_NOW)?))
    }

    fn release(&self) -> Result<()> {
        if self.context.has_async_alloc() { self.trim_pool().w() } else { Ok(()) }
    }
}
