//! Segments of a card's memory, cut into blocks.

use super::LARGEST_SMALL;

pub(super) type BlockId = usize;

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub address: u64,
    pub bytes: u64,
    pub is_free: bool,
    /// Its neighbours in its segment.
    pub before: Option<BlockId>,
    pub after: Option<BlockId>,
}

#[derive(Default)]
pub(super) struct Blocks {
    all: Vec<Block>,
    /// The free ones, by size and then by address. There are few, so a sorted list beats a tree.
    free: Vec<(u64, u64, BlockId)>,
    /// Places in `all` that can be used again.
    spare: Vec<BlockId>,
    next_address: u64,
}

impl Blocks {
    /// Takes the smallest free block that holds `bytes`.
    pub(super) fn take_best_fit(&mut self, bytes: u64) -> Option<BlockId> {
        let at = self.free.partition_point(|&(size, ..)| size < bytes);
        let id = (at < self.free.len()).then(|| self.free.remove(at).2)?;
        self.all[id].is_free = false;
        self.split(id, bytes);
        Some(id)
    }

    /// Adds free memory: a segment of its own, or more of the one that ends with `last`.
    pub(super) fn add(&mut self, bytes: u64, last: Option<BlockId>) {
        let id = self.insert(Block { address: self.next_address, bytes, is_free: false, before: last, after: None });
        self.next_address = self.next_address.wrapping_add(bytes);
        if let Some(last) = last {
            self.all[last].after = Some(id);
        }
        self.free(id);
    }

    /// Frees a block, and merges it with its free neighbours.
    pub(super) fn free(&mut self, mut id: BlockId) {
        if let Some(after) = self.all[id].after.filter(|&after| self.all[after].is_free) {
            self.unlist(after);
            self.join(id, after);
        }
        if let Some(before) = self.all[id].before.filter(|&before| self.all[before].is_free) {
            self.unlist(before);
            self.join(before, id);
            id = before;
        }
        self.list(id);
    }

    /// Drops the segments that are wholly free, and returns their size.
    pub(super) fn release_free_segments(&mut self) -> u64 {
        let is_whole = |&mut (.., id): &mut (u64, u64, BlockId)| self.all[id].before.or(self.all[id].after).is_none();
        let released = self.free.extract_if(.., is_whole).inspect(|&(.., id)| self.spare.push(id));
        released.map(|(bytes, ..)| bytes).sum()
    }

    pub(super) fn free_blocks(&self) -> impl Iterator<Item = &Block> {
        self.free.iter().map(|&(.., id)| &self.all[id])
    }

    /// The block with which the newest segment ends.
    pub(super) fn last(&self) -> Option<(BlockId, &Block)> {
        let is_last = |block: &Block| block.bytes > 0 && block.address.wrapping_add(block.bytes) == self.next_address;
        self.all.iter().enumerate().find(|(_, block)| is_last(block))
    }

    /// A rest that only a small tensor could use stays with the block.
    fn split(&mut self, id: BlockId, bytes: u64) {
        let whole = self.all[id];
        if whole.bytes - bytes <= LARGEST_SMALL {
            return;
        }
        let address = whole.address.wrapping_add(bytes);
        let rest = self.insert(Block { address, bytes: whole.bytes - bytes, before: Some(id), ..whole });
        (self.all[id].bytes, self.all[id].after) = (bytes, Some(rest));
        if let Some(after) = whole.after {
            self.all[after].before = Some(rest);
        }
        self.list(rest);
    }

    fn join(&mut self, first: BlockId, second: BlockId) {
        let (bytes, after) = (std::mem::take(&mut self.all[second].bytes), self.all[second].after);
        self.all[first].bytes += bytes;
        self.all[first].after = after;
        if let Some(after) = after {
            self.all[after].before = Some(first);
        }
        self.spare.push(second);
    }

    fn insert(&mut self, block: Block) -> BlockId {
        let Some(id) = self.spare.pop() else {
            self.all.push(block);
            return self.all.len() - 1;
        };
        self.all[id] = block;
        id
    }

    fn list(&mut self, id: BlockId) {
        self.all[id].is_free = true;
        let at = self.place_in_list(id);
        self.free.insert(at, (self.all[id].bytes, self.all[id].address, id));
    }

    fn unlist(&mut self, id: BlockId) {
        self.free.remove(self.place_in_list(id));
    }

    fn place_in_list(&self, id: BlockId) -> usize {
        let key = (self.all[id].bytes, self.all[id].address, id);
        self.free.partition_point(|&entry| entry < key)
    }
}
