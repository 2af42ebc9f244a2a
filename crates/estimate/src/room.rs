//! What a device leaves for a run, and whether the run completes in that.

use batchfit_run::Mode;

use crate::footprint::Footprint;
use crate::{Estimator, serve};

const DEFAULT_HEADROOM: f64 = 0.1;
/// An allowance for the CUDA context with its kernels. It grows with the card, from a quarter of this on a T4.
const CONTEXT_BYTES: u64 = 512 << 20;
/// An allowance for the buffers and the kernels of one communicator of NCCL.
const NCCL_BYTES: u64 = 1 << 30;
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
    /// What `batch` needs of this room. It is more than there is if the run fails, and otherwise only roughly right.
    pub(crate) fn needed(self, footprint: &Footprint, batch: u64) -> f64 {
        let live = footprint.peak(batch).total.at(batch);
        if !self.is_replayed || live > self.bytes {
            return live;
        }
        let needed = footprint.trace.needed_within(batch, self.bytes as u64) as f64;
        // A run that completes has filled the room with its cache, which says nothing of how near it is to failing.
        if needed > self.bytes { needed } else { live }
    }

    pub(crate) fn holds(self, footprint: &Footprint, batch: u64) -> bool {
        self.needed(footprint, batch) <= self.bytes
    }

    pub(crate) fn max_batch(self, footprint: &Footprint) -> u64 {
        self.max_batch_below(footprint, u64::MAX)
    }

    /// A batch below `end` that completes, where the next one does not. The live tensors bound it, so few are replayed.
    pub(crate) fn max_batch_below(self, footprint: &Footprint, end: u64) -> u64 {
        let most = footprint.most_live(self.bytes).min(end.saturating_sub(1));
        if !self.is_replayed {
            return most;
        }
        last_that_fits(most, |batch| {
            let (live, needed) = (footprint.peak(batch).total.at(batch), self.needed(footprint, batch));
            (needed > self.bytes).then(|| footprint.most_live(self.bytes * live / needed))
        })
    }
}

/// A size up to `most` that fits while the next does not, or 0. `failure` gives a guess at it from a size that fails.
pub(crate) fn last_that_fits(most: u64, mut failure: impl FnMut(u64) -> Option<u64>) -> u64 {
    let (mut fits, mut fails, mut size, mut stride) = (0, most.saturating_add(1), most, 1_u64);
    while fails - fits > 1 {
        let guess = match failure(size) {
            // Each failure in a row steps further down, so that bad guesses cannot make the search long.
            Some(guess) => {
                fails = size;
                guess.min(size.saturating_sub(stride))
            }
            None => {
                fits = size;
                fits + (fails - fits) / 2
            }
        };
        stride = stride.saturating_mul(2);
        size = if fits < guess && guess < fails { guess } else { fits + (fails - fits) / 2 };
    }
    fits
}
