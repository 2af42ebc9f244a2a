//! The sizes that may be tried. Many programs assert a multiple, or a size that divides their batch, so no trial has another.

use batchfit_backend::Accumulation;

use crate::Search;

impl Search {
    /// The micro-batches that make the effective batch, the largest first.
    fn micro_batches(&self) -> Option<impl Iterator<Item = u64>> {
        let ways = Accumulation::ways_to(self.effective_batch?, self.gpus()).into_iter();
        Some(ways.map(|way| way.micro_batch).filter(|size| size.is_multiple_of(self.multiple_of)))
    }

    pub(crate) fn allowed_up_to(&self, most: u64) -> Option<u64> {
        self.micro_batches().map_or(Some(most - most % self.multiple_of), |mut sizes| sizes.find(|&size| size <= most))
    }

    pub(crate) fn allowed_from(&self, least: u64) -> Option<u64> {
        match self.micro_batches() {
            Some(sizes) => sizes.filter(|&size| size >= least).last(),
            None => least.checked_next_multiple_of(self.multiple_of),
        }
    }

    /// The allowed size from `lowest` to `highest` that is nearest below `wanted`, or else nearest above it.
    pub(crate) fn allowed_near(&self, wanted: u64, lowest: u64, highest: u64) -> Option<u64> {
        let below = self.allowed_up_to(wanted.min(highest)).filter(|&size| size >= lowest);
        below.or_else(|| self.allowed_from(lowest)).filter(|&size| size <= highest)
    }
}
