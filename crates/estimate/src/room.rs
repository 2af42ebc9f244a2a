//! What a device leaves for a run, and whether the run completes in that.

use batchfit_run::Mode;

use crate::boundary::last_within;
use crate::footprint::Footprint;
use crate::{Estimator, serve};

/// The share of a device that is left free.
pub const DEFAULT_HEADROOM: f64 = 0.1;
/// How far below the largest batch a near one may be. The last few cost the most replays.
const NEAR_SHARE: f64 = 0.05;
/// An allowance for the CUDA context with its kernels. It grows with the card, from a quarter of this on a T4.
const CONTEXT_BYTES: u64 = 512 << 20;
/// An allowance for the buffers and the kernels of one communicator of NCCL.
pub const NCCL_BYTES: u64 = 1 << 30;
/// On a CPU: Python with torch and transformers imported, which is up to 0.8 GiB in a build for CUDA.
const PROCESS_BYTES: u64 = 1 << 30;
/// glibc keeps freed blocks of up to 32 MiB on its heap, where those of other sizes cannot use the gaps.
const HEAP_FRAGMENTATION: f64 = 1.0;

/// What a run takes beside its live tensors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overhead {
    /// Outside the allocator.
    pub fixed: u64,
    /// What the allocator wastes, as a share of the tensors. Without one, the allocator is replayed.
    pub waste: Option<f64>,
}

impl Estimator {
    pub(crate) fn overhead_terms(&self) -> Overhead {
        let nccl = if self.run.gpus() > 1 { NCCL_BYTES } else { 0 };
        let (fixed, waste) = match (self.overhead, self.run.mode()) {
            (Some(bytes), _) => (bytes, Some(0.0)),
            (None, _) if self.on_cpu => (PROCESS_BYTES, Some(HEAP_FRAGMENTATION)),
            // vLLM makes a communicator of its own beside torch's.
            (None, Mode::Serve) => (serve::OVERHEAD_BYTES + 2 * nccl, Some(0.0)),
            (None, _) => (CONTEXT_BYTES + nccl, None),
        };
        Overhead { fixed, waste }
    }

    pub(crate) fn headroom(&self) -> f64 {
        match (self.run.mode(), self.utilization, self.headroom) {
            (Mode::Serve, Some(utilization), _) => 1.0 - utilization,
            (Mode::Serve, None, None) => 1.0 - serve::DEFAULT_UTILIZATION,
            (_, _, headroom) => headroom.unwrap_or(DEFAULT_HEADROOM),
        }
    }

    /// The room on the device, if there is one, with the headroom left free.
    pub(crate) fn room(&self) -> Option<Room> {
        Some(self.room_in(self.memory? as f64 * (1.0 - self.headroom())))
    }

    pub(crate) fn room_in(&self, device_bytes: f64) -> Room {
        let Overhead { fixed, waste } = self.overhead_terms();
        Room { bytes: (device_bytes - fixed as f64) / (1.0 + waste.unwrap_or(0.0)), is_replayed: waste.is_none() }
    }
}

/// The bytes that the allocator may have, or where that is not replayed, the live tensors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    pub bytes: f64,
    is_replayed: bool,
}

impl Room {
    /// How much more than this room `batch` needs. Where the live tensors alone are too much, nothing is replayed.
    pub(crate) fn excess(self, footprint: &Footprint, batch: u64) -> f64 {
        let live = footprint.live(batch);
        (if self.is_replayed && live <= self.bytes { footprint.required(batch) as f64 } else { live }) - self.bytes
    }

    pub(crate) fn holds(self, footprint: &Footprint, batch: u64) -> bool {
        self.excess(footprint, batch) <= 0.0
    }

    /// A batch that fits, while the next does not.
    pub(crate) fn max_batch(self, footprint: &Footprint) -> u64 {
        self.search(footprint, u64::MAX, 0.0)
    }

    /// The same, such that `batch` is within it just if it fits. The waste jumps about, so there may be several such.
    pub(crate) fn max_batch_beside(self, batch: u64, footprint: &Footprint) -> u64 {
        match (self.max_batch(footprint), self.holds(footprint, batch)) {
            (most, false) if most > batch => self.search(footprint, batch - 1, 0.0),
            (most, true) if most < batch => {
                let point = |batch| (batch, self.excess(footprint, batch));
                let beyond = footprint.most_live(self.bytes).saturating_add(1);
                last_within(point(batch), point(beyond), 0.0, |batch| point(batch).1)
            }
            (most, _) => most,
        }
    }

    /// A batch that fits and is near the largest, found in one replay if the run wastes about `waste_bytes` there.
    pub(crate) fn nearly_max_batch(self, footprint: &Footprint, waste_bytes: f64) -> u64 {
        let guess = footprint.most_live(self.bytes - waste_bytes);
        let next = guess.saturating_add(1 + (guess as f64 * NEAR_SHARE) as u64);
        let is_near = |excess: f64| excess <= 0.0 && excess + footprint.live(next) - footprint.live(guess) > 0.0;
        if guess > 0 && is_near(self.excess(footprint, guess)) {
            guess
        } else {
            self.search(footprint, u64::MAX, NEAR_SHARE)
        }
    }

    /// What the allocator takes at `batch` beyond the live tensors.
    pub(crate) fn waste(self, footprint: &Footprint, batch: u64) -> f64 {
        self.excess(footprint, batch.max(1)) + self.bytes - footprint.live(batch.max(1))
    }

    /// A batch up to `most` that fits, while one that is larger by the share `tolerance` does not.
    ///
    /// The live tensors bound it from above, and what a batch wastes tells which to replay next.
    fn search(self, footprint: &Footprint, most: u64, tolerance: f64) -> u64 {
        let (mut batch, mut failed) = (footprint.most_live(self.bytes).min(most), None);
        while batch > 0 && self.is_replayed {
            let excess = self.excess(footprint, batch);
            if excess <= 0.0 {
                let refine =
                    |failed| last_within((batch, excess), failed, tolerance, |batch| self.excess(footprint, batch));
                return failed.map_or(batch, refine);
            }
            // After a second failure it falls by an eighth at least, so that bad guesses cannot make the search long.
            let guess = footprint.most_live(footprint.live(batch) - excess).clamp(batch / 2, batch - 1);
            let has_failed_before = failed.replace((batch, excess)).is_some();
            batch = if has_failed_before { guess.min(batch - batch.div_ceil(8)) } else { guess };
        }
        batch
    }
}
