//! Scales the allocations of one trial to other sizes.

use batchfit_backend::Allocations;

/// glibc maps larger blocks by themselves, and unmaps them when they are freed. Smaller ones share its heap.
const LARGEST_ON_HEAP: f64 = (32 << 20) as f64;
/// The gaps between the heap's blocks, as a share of the blocks. Training five unlike models left 0.2 to 1.2, with a
/// median of 0.3. An error here costs a confirmation, and is never an answer.
const HEAP_GAPS: f64 = 1.0 / 3.0;
/// A gap is as large as the block that left it, so a heap of few and large blocks has room for so many more.
const FEWEST_GAPS: f64 = 8.0;

#[derive(Clone, Debug)]
pub(crate) struct Forecast {
    pub allocations: Allocations,
    /// The size of the trial that made them.
    pub size: u64,
}

impl Forecast {
    /// The most that a trial of `size` has allocated at once.
    pub(crate) fn peak_bytes(&self, size: f64) -> f64 {
        self.peak_of(size, |_| true)
    }

    /// What glibc holds beyond that under its own settings. Its heap stays as large as it has ever been, and a block
    /// that is mapped does not use the gaps, so the two kinds add up even if their peaks never meet.
    pub(crate) fn drift_bytes(&self, size: f64) -> f64 {
        if !self.allocations.are_glibcs {
            return 0.0;
        }
        let heap = self.peak_of(size, |bytes| bytes < LARGEST_ON_HEAP);
        let mapped = self.peak_of(size, |bytes| bytes >= LARGEST_ON_HEAP);
        let largest = self.changes_at(size).filter(|&bytes| bytes < LARGEST_ON_HEAP).fold(0.0, f64::max);
        let gaps = (heap * HEAP_GAPS).max(heap.min(FEWEST_GAPS * largest));
        heap + gaps + mapped - self.peak_bytes(size)
    }

    fn changes_at(&self, size: f64) -> impl Iterator<Item = f64> {
        let factor = size / self.size as f64;
        self.allocations.changes.iter().map(move |&(bytes, grows)| bytes as f64 * if grows { factor } else { 1.0 })
    }

    fn peak_of(&self, size: f64, counts: impl Fn(f64) -> bool) -> f64 {
        let (mut held, mut peak) = (0.0, 0.0_f64);
        for change in self.changes_at(size).filter(|change| counts(change.abs())) {
            held += change;
            peak = peak.max(held);
        }
        peak
    }
}
