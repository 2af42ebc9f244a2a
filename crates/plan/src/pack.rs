//! Fills rows of a fixed length with whole examples, by best fit.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fastrand::Rng;

use crate::lengths::Example;
use crate::mix::{pick, shuffle, shuffle_equals};

/// An example trades its place with one of so many that are next in length.
const NEIGHBOURS: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Packs {
    /// The longest first.
    examples: Vec<Example>,
    /// The pack of each of those.
    pack_of: Vec<u32>,
    /// The tokens that each pack has left.
    free: Vec<u32>,
    length: u32,
}

impl Packs {
    /// Puts each example, the longest first, into the fullest pack that takes it. None is longer than `length`.
    pub(crate) fn fill(mut examples: Vec<Example>, length: u32) -> Self {
        examples.sort_unstable_by_key(|example| (Reverse(example.shape.source), example.row));
        let (mut pack_of, mut free) = (Vec::with_capacity(examples.len()), Vec::new());
        let mut by_room = BTreeMap::<u32, Vec<u32>>::new();
        for example in &examples {
            let tightest = by_room.range_mut(example.shape.source..).next();
            let (pack, room) = match tightest.and_then(|(&room, packs)| Some((packs.pop()?, room, packs.is_empty()))) {
                Some((pack, room, was_last)) => {
                    if was_last {
                        by_room.remove(&room);
                    }
                    (pack, room)
                }
                None => {
                    free.push(length);
                    (free.len() as u32 - 1, length)
                }
            };
            free[pack as usize] = room - example.shape.source;
            by_room.entry(room - example.shape.source).or_default().push(pack);
            pack_of.push(pack);
        }
        Self { examples, pack_of, free, length }
    }

    pub(crate) fn count(&self) -> usize {
        self.free.len()
    }

    /// Gives examples that share a pack one of their own, until there are `count` packs or none is shared.
    pub(crate) fn spread_to(&mut self, count: usize) {
        let mut seen = vec![false; self.count()];
        for (example, pack) in self.examples.iter().zip(&mut self.pack_of) {
            if self.free.len() >= count {
                break;
            }
            if std::mem::replace(&mut seen[*pack as usize], true) {
                self.free[*pack as usize] += example.shape.source;
                *pack = self.free.len() as u32;
                self.free.push(self.length - example.shape.source);
            }
        }
    }

    /// Changes the packs' members and their order, and keeps their number.
    pub(crate) fn mix(&mut self, rng: &mut Rng) {
        shuffle_equals(&mut self.examples, rng);
        for longer in 0..self.examples.len() {
            let shorter = pick(longer..self.examples.len().min(longer + NEIGHBOURS), rng);
            let extra = self.examples[longer].shape.source - self.examples[shorter].shape.source;
            let (from, to) = (self.pack_of[longer] as usize, self.pack_of[shorter] as usize);
            if from != to && extra <= self.free[to] {
                self.free[to] -= extra;
                self.free[from] += extra;
                self.pack_of.swap(longer, shorter);
            }
        }
        let mut places: Vec<_> = (0..self.count() as u32).collect();
        shuffle(&mut places, rng);
        self.pack_of.iter_mut().for_each(|pack| *pack = places[*pack as usize]);
    }

    /// The examples pack by pack, and how many each pack has.
    pub(crate) fn into_order(self) -> (Vec<Example>, Vec<usize>) {
        let mut sizes = vec![0; self.count()];
        self.pack_of.iter().for_each(|&pack| sizes[pack as usize] += 1);
        let mut next: Vec<_> = crate::mix::ranges(&sizes).map(|range| range.start).collect();
        let mut ordered = vec![Example::default(); self.examples.len()];
        for (example, pack) in self.examples.into_iter().zip(self.pack_of) {
            ordered[next[pack as usize]] = example;
            next[pack as usize] += 1;
        }
        (ordered, sizes)
    }
}
