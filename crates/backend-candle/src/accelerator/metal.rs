//! Apple's GPU, whose memory is the host's.

use batchfit_backend::{Device, Pool};
use candle_core::{MetalDevice, Result};

use super::Memory;

/// Candle panics when it opens a device that is not there.
pub(super) fn is_present() -> bool {
    !candle_metal_kernels::metal::Device::all().is_empty()
}

impl Memory for MetalDevice {
    /// Beyond the recommended size Metal swaps instead of failing.
    fn pool(&self) -> Result<Pool> {
        let recommended = self.metal_device().recommended_max_working_set_size() as u64;
        Ok(Pool::new(Device::Metal.to_string(), recommended).with_unified(true))
    }

    /// Candle keeps freed buffers until it next waits for the device, so a reading before that is the peak.
    fn held_bytes(&self) -> Result<u64> {
        Ok(self.metal_device().current_allocated_size() as u64)
    }

    fn release(&self) -> Result<()> {
        self.wait_until_completed()
    }
}
