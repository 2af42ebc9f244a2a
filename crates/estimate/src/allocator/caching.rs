//! The allocator's default: segments of fixed size, which it gives back only when they are wholly free.

use super::blocks::{BlockId, Blocks};
use super::{MIB, Pool};

/// Tensors below this size share segments of `SHARED_SEGMENT`.
const SMALLEST_ALONE: u64 = 10 * MIB;
const SHARED_SEGMENT: u64 = 20 * MIB;
const SEGMENT_GRAIN: u64 = 2 * MIB;

#[derive(Default)]
pub(super) struct Caching {
    blocks: Blocks,
    reserved: u64,
    needed: u64,
    limit: u64,
}

impl Pool for Caching {
    fn allocate(&mut self, bytes: u64) -> BlockId {
        loop {
            if let Some(block) = self.blocks.take_best_fit(bytes) {
                return block;
            }
            let segment = if bytes < SMALLEST_ALONE { SHARED_SEGMENT } else { bytes.next_multiple_of(SEGMENT_GRAIN) };
            // A run that has failed goes on as if the card were as large as it had to be, to learn what else it needs.
            if self.reserved + segment > self.limit.max(self.needed) {
                self.reserved -= self.blocks.release_free_segments();
            }
            self.reserved += segment;
            self.needed = self.needed.max(self.reserved);
            self.blocks.add(segment, None);
        }
    }

    fn free(&mut self, block: BlockId) {
        self.blocks.free(block);
    }

    fn reserved(&self) -> u64 {
        self.reserved
    }

    fn needed(&self) -> u64 {
        self.needed
    }

    fn set_limit(&mut self, bytes: u64) {
        self.limit = bytes;
    }
}
