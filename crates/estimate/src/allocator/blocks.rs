//! Segments of a card's memory, cut into blocks.

use super::{GRAIN, LARGEST_SMALL};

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

/// A free block in one number, which compares several times faster than a tuple: its size, its address, and its id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry(u128);

impl Entry {
    /// Counted in the allocator's grains, a size and an address have 48 bits each.
    fn new(bytes: u64, address: u64, id: BlockId) -> Self {
        let grains = |bytes: u64| u128::from(bytes / GRAIN).min((1 << 48) - 1);
        Self(grains(bytes) << 80 | grains(address) << 32 | id as u128)
    }

    fn id(self) -> BlockId {
        self.0 as u32 as BlockId
    }
}

#[derive(Default)]
pub(super) struct Blocks {
    all: Vec<Block>,
    /// The free ones, by size and then by address. There are few, so a sorted list beats a tree.
    free: Vec<Entry>,
    /// Places in `all` that can be used again.
    spare: Vec<BlockId>,
    next_address: u64,
}

impl Blocks {
    /// Takes the smallest free block that holds `bytes`.
    pub(super) fn take_best_fit(&mut self, bytes: u64) -> Option<BlockId> {
        let at = self.place_of(Entry::new(bytes, 0, 0));
        let id = (at < self.free.len()).then(|| self.free.remove(at).id())?;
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
        let is_whole = |entry: &mut Entry| self.all[entry.id()].before.or(self.all[entry.id()].after).is_none();
        let released = self.free.extract_if(.., is_whole).map(Entry::id).inspect(|&id| self.spare.push(id));
        released.map(|id| self.all[id].bytes).sum()
    }

    pub(super) fn free_blocks(&self) -> impl Iterator<Item = &Block> {
        self.free.iter().map(|entry| &self.all[entry.id()])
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
        let entry = self.entry_of(id);
        self.free.insert(self.place_of(entry), entry);
    }

    fn unlist(&mut self, id: BlockId) {
        self.free.remove(self.place_of(self.entry_of(id)));
    }

    fn entry_of(&self, id: BlockId) -> Entry {
        Entry::new(self.all[id].bytes, self.all[id].address, id)
    }

    fn place_of(&self, entry: Entry) -> usize {
        self.free.partition_point(|&listed| listed < entry)
    }
}
