//! `expandable_segments:True`: one segment that grows in pages, any of which can be given back when it is free.

use super::blocks::{Block, BlockId, Blocks};
use super::{MIB, Pool};

const PAGE: u64 = 20 * MIB;

#[derive(Default)]
pub(super) struct Expandable {
    blocks: Blocks,
    extent: u64,
    needed: u64,
}

impl Pool for Expandable {
    fn allocate(&mut self, bytes: u64) -> BlockId {
        loop {
            if let Some(block) = self.blocks.take_best_fit(bytes) {
                let whole_pages =
                    |free: &Block| ((free.address + free.bytes) / PAGE).saturating_sub(free.address.div_ceil(PAGE));
                let idle_bytes = self.blocks.free_blocks().map(whole_pages).sum::<u64>() * PAGE;
                self.needed = self.needed.max(self.extent - idle_bytes);
                return block;
            }
            let last = self.blocks.last().map(|(id, block)| (id, if block.is_free { block.bytes } else { 0 }));
            let growth = (bytes - last.map_or(0, |(_, free_bytes)| free_bytes)).next_multiple_of(PAGE);
            self.blocks.add(growth, last.map(|(id, _)| id));
            self.extent += growth;
        }
    }

    fn free(&mut self, block: BlockId) {
        self.blocks.free(block);
    }

    fn reserved(&self) -> u64 {
        self.extent
    }

    fn needed(&self) -> u64 {
        self.needed
    }

    /// Where a tensor goes does not depend on which pages are mapped, and so neither does what is needed.
    fn set_limit(&mut self, _: u64) {}
}
