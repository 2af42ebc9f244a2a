//! One step's allocations at one batch, and the footprint that they give.

use batchfit_run::Precision;
use serde::Deserialize;

use crate::allocator::{Event, Trace};
use crate::footprint::Footprint;
use crate::optimizer::gradient_share;
use crate::size::Size;
use crate::torch::{Holding, Kernel, Math, Tape, Width};
use crate::weights::WORKSPACE_BYTES;
use crate::{Estimator, Phase};

/// A size that is off its line by no more than this, as a list of offsets is, does not bend a footprint.
const NEGLIGIBLE_BYTES: f64 = 4096.0;

/// A step in its steady state, as the PyTorch worker's recorder.py writes it.
#[derive(Clone, Debug, Deserialize)]
pub struct Recording {
    /// What is live throughout.
    pub(super) held: Vec<Allocation>,
    /// What the step allocates, in its order.
    pub(super) made: Vec<Allocation>,
    pub(super) events: Vec<Happening>,
    pub(super) modules: Vec<String>,
    /// What it runs, without the optimizer.
    kernels: Vec<RecordedKernel>,
    /// Whether it has batch norm.
    pub(super) couples_batch: bool,
    pub(super) parameters: u64,
    pub(super) trainable_parameters: u64,
    /// Of those, the ones in embeddings and the ones in the largest tensor.
    pub(super) trained_embeddings: u64,
    pub(super) largest_trained: u64,
    pub(super) gradient_bytes: u64,
    /// What a transformers model has cached when it last returns.
    pub(super) cache_bytes: u64,
    /// That of most weights.
    pub(super) precision: Precision,
    /// What was counted at its most, because it depends on data.
    pub(super) bounds: Vec<String>,
}

/// The fields of a [`Kernel`], at the recording's batch.
#[derive(Clone, Copy, Debug, Deserialize)]
struct RecordedKernel {
    bytes: f64,
    flops: f64,
    math: Math,
    width: Width,
    times: f64,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub(super) struct Allocation {
    pub bytes: u64,
    pub holding: Holding,
    /// Its place in `modules`.
    pub module: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Happening {
    /// Of the next that is `made`.
    Allocate,
    Forward,
    Backward,
    Optimizer,
    /// Of the one that was `made` at this place.
    #[serde(untagged)]
    Free(usize),
}

/// A recording, and the batch that it is of.
pub(super) type At<'a> = (&'a Recording, u64);

/// The sizes of what `own` makes, as lines that are exact at its batch. Also returns whether they hold as far as `other`.
pub(super) fn lines((own, batch): At<'_>, (other, other_batch): At<'_>) -> (Vec<Size>, bool) {
    if own.events != other.events || !own.held.iter().map(|it| it.bytes).eq(other.held.iter().map(|it| it.bytes)) {
        return (own.usual_lines(batch), false);
    }
    let lines: Vec<_> =
        own.made.iter().zip(&other.made).map(|(made, same)| made.line(batch, made.bytes == same.bytes)).collect();
    let holds =
        |(line, same): (&Size, &Allocation)| (line.at(other_batch) - same.bytes as f64).abs() <= NEGLIGIBLE_BYTES;
    let is_straight = lines.iter().zip(&other.made).all(holds);
    (lines, is_straight)
}

impl Allocation {
    pub(super) fn scale(&mut self, share: f64) {
        self.bytes = (self.bytes as f64 * share).ceil() as u64;
    }

    fn line(&self, batch: u64, is_fixed: bool) -> Size {
        if is_fixed { Size::fixed(self.bytes) } else { Size::per_sample(self.bytes) / batch }
    }
}

impl Recording {
    /// Lines that are exact at its `batch`, where there is nothing to compare it with.
    pub(super) fn usual_lines(&self, batch: u64) -> Vec<Size> {
        let is_fixed = |holding| matches!(holding, Holding::Weights | Holding::Gradients | Holding::Optimizer);
        self.made.iter().map(|made| made.line(batch, is_fixed(made.holding))).collect()
    }

    /// They hold for its own batch alone.
    pub(super) fn kernels(&self) -> Vec<Kernel> {
        let kernel = |&RecordedKernel { bytes, flops, math, width, times }| Kernel {
            flops: Size::bytes(flops),
            math,
            width,
            times,
            ..Kernel::moving(Size::bytes(bytes))
        };
        self.kernels.iter().map(kernel).collect()
    }

    /// What DDP adds: buckets as large as the gradients.
    pub(super) fn bucket_bytes(&self, settings: &Estimator) -> u64 {
        if settings.run.gpus() > 1 && gradient_share(&settings.run) == 1.0 { self.gradient_bytes } else { 0 }
    }

    /// `sizes` are those of what it makes.
    pub(super) fn footprint(&self, sizes: &[Size], settings: &Estimator) -> Footprint {
        let tape = Tape::new(false);
        let keep = |wanted: Holding| {
            let kept = self.held.iter().filter(move |held| held.holding == wanted);
            kept.map(|held| Size::fixed(held.bytes))
        };
        // The first step made these, and where that was decides what they pin of the allocator's cache.
        let mut state = keep(Holding::Optimizer);
        let lasting = [Holding::Gradients, Holding::Activations, Holding::Logits, Holding::KvCache];
        let buckets = Size::fixed(self.bucket_bytes(settings));
        lasting.into_iter().flat_map(keep).chain([buckets]).for_each(|bytes| tape.keep(bytes));

        let (mut waiting, mut live) = (self.made.iter().zip(sizes), Vec::new());
        for &event in &self.events {
            match event {
                Happening::Allocate => {
                    live.push(waiting.next().map(|(made, &size)| tape.held_as(made.holding, size, 1)))
                }
                Happening::Free(place) => drop(live.get_mut(place).map(Option::take)),
                Happening::Forward => tape.enter(Phase::Forward),
                Happening::Backward => tape.enter(Phase::Backward),
                Happening::Optimizer => {
                    tape.enter(Phase::Optimizer);
                    state.by_ref().for_each(|bytes| tape.keep(bytes));
                }
            }
        }
        state.for_each(|bytes| tape.keep(bytes));
        // An event for the ledger, so that even a step that allocates nothing has a moment.
        tape.enter(Phase::Forward);

        let threads = 1 + usize::from(self.events.contains(&Happening::Backward));
        let workspaces = std::iter::repeat_n(Size::bytes(WORKSPACE_BYTES), threads);
        let trace = Trace {
            loading: keep(Holding::Weights).chain(workspaces).map(Event::Keep).collect(),
            step: tape.take_events(),
            expandable_segments: settings.run.expandable_segments == Some(true),
        };
        let (inventory, kernels, encoders_kernels, replayed) = Default::default();
        let mut footprint =
            Footprint { moments: tape.take_peaks(), trace, inventory, kernels, encoders_kernels, replayed };
        self.held.iter().for_each(|held| footprint.hold_throughout(held.holding, Size::fixed(held.bytes)));
        footprint.hold_throughout(Holding::Gradients, buckets);
        settings.beside.add_to(&mut footprint);
        footprint
    }

    /// What is live after the first `count` events.
    pub(super) fn live_after(&self, count: usize) -> Vec<Allocation> {
        let (mut waiting, mut live) = (self.made.iter().copied(), Vec::new());
        for &event in self.events.iter().take(count) {
            match event {
                Happening::Allocate => live.push(waiting.next()),
                Happening::Free(place) => drop(live.get_mut(place).map(Option::take)),
                _ => {}
            }
        }
        live.into_iter().flatten().chain(self.held.iter().copied()).collect()
    }

    /// After how many events the most is live.
    pub(super) fn events_to_peak(&self) -> usize {
        let (mut waiting, mut live) = (self.made.iter(), 0_i128);
        let bytes = |made: Option<&Allocation>| made.map_or(0, |made| i128::from(made.bytes));
        let after = |&event: &Happening| {
            live += match event {
                Happening::Allocate => bytes(waiting.next()),
                Happening::Free(place) => -bytes(self.made.get(place)),
                _ => 0,
            };
            live
        };
        self.events.iter().map(after).zip(1..).max().map_or(0, |(_, count)| count)
    }
}
