//! PyTorch's caching allocator for CUDA, which turns a run's allocations into what it takes of a card.
//!
//! It knows nothing of models: a [`Trace`] may come from anywhere.

mod blocks;
mod caching;
mod expandable;

use self::blocks::BlockId;
use self::caching::Caching;
use self::expandable::Expandable;
use crate::size::Size;

const MIB: u64 = 1 << 20;
/// Every size is rounded up to this.
const GRAIN: u64 = 512;
/// Tensors up to this size have a pool of their own, in segments of 2 MiB.
const LARGEST_SMALL: u64 = MIB;
const SMALL_SEGMENT: u64 = 2 * MIB;
/// A tensor is counted as no larger, so that sums cannot overflow. No card comes near it.
const LARGEST_TENSOR: f64 = (1_u64 << 44) as f64;
/// The first step makes the optimizer's state, and the second is the first to run beside it.
const STEPS: usize = 2;
/// Where nothing makes the allocator give back its cache, that can grow for a step longer.
const STEPS_ON_A_ROOMY_CARD: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Allocate(Size),
    /// Frees what the list's `Allocate` of this number, from 0, made.
    Free(usize),
    /// Allocated when this point is first reached, and never freed.
    Keep(Size),
}

/// A run's allocations, in their order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trace {
    /// Happens once. What it does not free stays.
    pub loading: Vec<Event>,
    /// Happens again and again. What it does not free is freed at its end.
    pub step: Vec<Event>,
    pub expandable_segments: bool,
}

/// The pool of the tensors that are not small.
trait Pool {
    fn allocate(&mut self, bytes: u64) -> BlockId;
    fn free(&mut self, block: BlockId);
    /// What it holds of the card.
    fn reserved(&self) -> u64;
    /// The most that it has had to hold at once, after giving back all that it could.
    fn needed(&self) -> u64;
    /// Beyond this it gives back what it can before it takes more.
    fn set_limit(&mut self, bytes: u64);
}

impl Trace {
    /// How many allocations the step has so far.
    pub(crate) fn allocations(&self) -> usize {
        self.step.iter().filter(|event| matches!(event, Event::Allocate(_))).count()
    }

    /// Frees all that the step has allocated so far. Freeing a tensor twice does nothing.
    pub(crate) fn free_the_rest(&mut self) {
        self.step.extend((0..self.allocations()).map(Event::Free));
    }

    /// Goes on with `events`, which number their allocations from 0.
    pub(crate) fn then(&mut self, events: &[Event]) {
        let first = self.allocations();
        self.step.extend(
            events.iter().map(|&event| if let Event::Free(own) = event { Event::Free(first + own) } else { event }),
        );
    }

    /// What the allocator reserves on a card that never runs out.
    pub(crate) fn reserved(&self, batch: u64) -> u64 {
        self.replay(batch, u64::MAX).reserved
    }

    /// The least that the allocator must be allowed for the run to complete, given that its tensors take `live_bytes`.
    ///
    /// The replay starts with just that, and is given more whenever emptying the cache is not enough.
    pub(crate) fn required(&self, batch: u64, live_bytes: u64) -> u64 {
        self.replay(batch, live_bytes.min(u64::MAX - 1)).needed.max(live_bytes)
    }

    fn replay(&self, batch: u64, limit: u64) -> Replayed {
        match self.expandable_segments {
            true => Replay::new(Expandable::default(), batch, limit).run(self),
            false => Replay::new(Caching::default(), batch, limit).run(self),
        }
    }
}

struct Replayed {
    reserved: u64,
    needed: u64,
}

#[derive(Clone, Copy)]
enum Held {
    Small(u64),
    Large(BlockId),
    Freed,
}

struct Replay<P> {
    large: P,
    batch: u64,
    limit: u64,
    /// Small tensors are only added up, because their segments are too small to waste much.
    small_bytes: u64,
    small_reserved: u64,
}

impl<P: Pool> Replay<P> {
    fn new(mut large: P, batch: u64, limit: u64) -> Self {
        large.set_limit(limit);
        Self { large, batch, limit, small_bytes: 0, small_reserved: 0 }
    }

    fn run(mut self, trace: &Trace) -> Replayed {
        let mut held = Vec::with_capacity(trace.step.len() / 2);
        self.play(&trace.loading, true, &mut held);
        for step in 0..if self.limit == u64::MAX { STEPS_ON_A_ROOMY_CARD } else { STEPS } {
            held.clear();
            self.play(&trace.step, step == 0, &mut held);
            held.iter().for_each(|&tensor| self.free(tensor));
        }
        Replayed {
            reserved: self.large.reserved() + self.small_reserved,
            needed: self.large.needed() + self.small_reserved,
        }
    }

    fn play(&mut self, events: &[Event], is_first: bool, held: &mut Vec<Held>) {
        for &event in events {
            match event {
                Event::Allocate(size) => held.push(self.allocate(size)),
                Event::Free(index) => self.free(std::mem::replace(&mut held[index], Held::Freed)),
                Event::Keep(size) if is_first => _ = self.allocate(size),
                Event::Keep(_) => {}
            }
        }
    }

    fn allocate(&mut self, size: Size) -> Held {
        let bytes = (size.at(self.batch).min(LARGEST_TENSOR) as u64).next_multiple_of(GRAIN);
        if bytes > LARGEST_SMALL {
            return Held::Large(self.large.allocate(bytes));
        }
        self.small_bytes += bytes;
        if self.small_bytes > self.small_reserved {
            self.small_reserved = self.small_bytes.next_multiple_of(SMALL_SEGMENT);
            self.large.set_limit(self.limit.saturating_sub(self.small_reserved));
        }
        Held::Small(bytes)
    }

    fn free(&mut self, tensor: Held) {
        match tensor {
            Held::Small(bytes) => self.small_bytes -= bytes,
            Held::Large(block) => self.large.free(block),
            Held::Freed => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Event::{Allocate, Free, Keep};
    use super::*;

    fn mib(count: f64) -> Size {
        Size { fixed: count * MIB as f64, per_sample: 0.0 }
    }

    /// In MiB: what is reserved on a roomy card, and the least that will do.
    fn replayed(step: &[Event], expandable_segments: bool) -> [u64; 2] {
        let trace = Trace { loading: Vec::new(), step: step.to_vec(), expandable_segments };
        [trace.reserved(1) / MIB, trace.required(1, 0) / MIB]
    }

    #[test]
    fn a_segment_is_2_mib_or_20_or_the_size_rounded_up() {
        let reserved = |size| replayed(&[Allocate(mib(size))], false)[0];
        assert_eq!([0.001, 1.0, 1.1, 9.9, 10.0, 10.1, 33.0].map(reserved), [2, 2, 20, 20, 10, 12, 34]);
    }

    #[test]
    fn the_smallest_free_block_is_split_and_neighbours_merge_again() {
        let cached = [Allocate(mib(100.0)), Allocate(mib(40.0)), Free(0), Free(1)];
        let then =
            [Allocate(mib(15.0)), Allocate(mib(15.0)), Allocate(mib(100.0)), Free(2), Free(3), Allocate(mib(40.0))];
        assert_eq!(replayed(&[&cached[..], &then].concat(), false), [140, 140]);
    }

    #[test]
    fn under_pressure_only_wholly_free_segments_are_given_back() {
        let growing = [Allocate(mib(100.0)), Free(0), Allocate(mib(120.0))];
        assert_eq!(replayed(&growing, false), [220, 120]);
        let pinned = [Allocate(mib(100.0)), Free(0), Keep(mib(12.0)), Allocate(mib(120.0))];
        assert_eq!(replayed(&pinned, false), [220, 220]);
        assert_eq!(replayed(&pinned, true), [140, 140]);
    }
}
