//! Finishes a step whose batch runs out of memory, by accumulating it in parts.

use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use batchfit_backend::Outcome;
use batchfit_backend::shared::panic_message;

use crate::capacity::Capacity;
use crate::lengths::Shape;
use crate::{Batch, Plan};

/// After a failure, no part takes more than this share of what failed.
const TIGHTENING: f64 = 0.75;

/// Splits batches that run out of memory, and from then on those like them before they do.
///
/// A split batch is still one optimizer step with the same gradient, so the plan, the schedule and the ranks' step counts
/// stay as they were. It knows no tensors, and serves any framework that reports the failure instead of aborting.
///
/// ```
/// # use batchfit_plan as batchfit;
/// use batchfit::{Lengths, Limit, Planner};
///
/// let plan = Planner::new(Limit::max_tokens(1000)).plan(&Lengths::new(vec![50; 40]))?;
/// let mut fallback = plan.fallback();
/// for batch in plan.epoch(0).batches() {
///     let mut gradient = 0.0;
///     fallback.run(&batch, |part| {
///         if part.is_first {
///             gradient = 0.0;
///         }
///         if part.batch.rows.len() > 12 {
///             return Err("CUDA out of memory");
///         }
///         gradient += part.weight; // Backward on the part's mean loss × its weight.
///         Ok(())
///     })?;
///     assert_eq!(gradient, 1.0); // The optimizer's step.
/// }
/// assert_eq!(fallback.failures(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Fallback {
    capacity: Capacity,
    /// The greatest load that a part may have.
    ceiling: f64,
    failures: usize,
}

/// What to run forward and backward on.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Part<'a> {
    /// Some of the batch, or all of it, with the batch's lengths.
    pub batch: Batch<'a>,
    /// What to multiply the part's mean loss by: its share of the target tokens, or without targets of all.
    pub weight: f64,
    /// Whether an attempt begins here. Clear the gradients then, which discards what a failed attempt left.
    pub is_first: bool,
}

impl Default for Fallback {
    fn default() -> Self {
        let examples = Arc::new(|source, target| 1.0 / Shape { source, target }.tokens() as f64);
        Self::within(Capacity { examples, max_batch: usize::MAX, multiple_of: 1, pad_to: 1 })
    }
}

impl Plan {
    /// What splits this plan's batches if they run out of memory.
    pub fn fallback(&self) -> Fallback {
        Fallback::within(self.capacity.clone())
    }
}

impl Fallback {
    /// A fallback without a plan, which compares batches by their padded tokens.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn within(capacity: Capacity) -> Self {
        Self { capacity, ceiling: f64::INFINITY, failures: 0 }
    }

    /// How often the limit was tightened.
    pub fn failures(&self) -> usize {
        self.failures
    }

    /// Calls `step` on parts that cover `batch` once. If one fails or panics for lack of memory, starts again with smaller
    /// parts. Any other failure, and that of a single example, is passed on.
    ///
    /// `step` must not wait for other ranks, whose parts and attempts differ: exchange gradients after this returns.
    pub fn run<E: Display>(&mut self, batch: &Batch<'_>, step: impl FnMut(Part<'_>) -> Result<(), E>) -> Result<(), E> {
        self.run_step(&[Batch { step_tokens: batch.tokens(), world_size: 1, ..*batch }], step)
    }

    /// The same for a rank's `batches` of one optimizer step, as [`Epoch::steps_for`](crate::Epoch::steps_for) gives
    /// them. Each part has its [weight](Batch::weight) in the whole step, and a failure starts the whole step again.
    pub fn run_step<E: Display>(
        &mut self,
        batches: &[Batch<'_>],
        mut step: impl FnMut(Part<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        'attempt: loop {
            let parts = |batch: &Batch<'_>| self.split(batch.size(), batch.seq_len, batch.target_len);
            let parts: Vec<_> =
                batches.iter().flat_map(|batch| parts(batch).into_iter().map(|range| batch.part(range))).collect();
            for (place, batch) in parts.into_iter().enumerate() {
                let part = Part { batch, weight: batch.weight(), is_first: place == 0 };
                let result = catch_unwind(AssertUnwindSafe(|| step(part)));
                let message = match &result {
                    Ok(Ok(())) => continue,
                    Ok(Err(error)) => format!("{error:#}"),
                    Err(panic) => panic_message(&**panic),
                };
                if Self::is_about_size(&message) && self.tighten(batch.size(), batch.seq_len, batch.target_len) {
                    continue 'attempt;
                }
                return result.unwrap_or_else(|panic| resume_unwind(panic));
            }
            return Ok(());
        }
    }

    /// For a loop of your own: the parts, as equal as can be, in which to run `size` examples of these lengths.
    pub fn split(&self, size: usize, seq_len: u32, target_len: u32) -> Vec<Range<usize>> {
        let most = (self.ceiling / self.load(1, seq_len, target_len)) as usize;
        let parts = size.div_ceil(most.max(1));
        (0..parts).map(|part| size * part / parts..size * (part + 1) / parts).collect()
    }

    /// For a loop of your own: notes that such a part ran out of memory. Returns whether a smaller one can be tried.
    pub fn tighten(&mut self, size: usize, seq_len: u32, target_len: u32) -> bool {
        if size > 1 {
            self.ceiling = self.ceiling.min(self.load(size, seq_len, target_len) * TIGHTENING);
            self.failures += 1;
        }
        size > 1
    }

    /// For a loop of your own: whether a framework's error says that the batch was too large.
    pub fn is_about_size(message: &str) -> bool {
        matches!(Outcome::from_failure(message), Ok(Outcome::OutOfMemory(_) | Outcome::SizeLimit(_)))
    }

    /// Finite and above 0, even for lengths that the limit rules out or leaves unbounded.
    fn load(&self, size: usize, source: u32, target: u32) -> f64 {
        size as f64 * self.capacity.load(1, Shape { source, target }).clamp(f64::EPSILON, f64::EPSILON.recip())
    }
}

impl Batch<'_> {
    /// The first dimension of the tensors.
    fn size(&self) -> usize {
        if self.packs.is_empty() { self.rows.len() } else { self.packs.len() }
    }

    /// `range` counts along that dimension.
    fn part(&self, range: Range<usize>) -> Self {
        let row = |at: usize| if self.packs.is_empty() { at } else { self.packs[..at].iter().sum() };
        let rows = row(range.start)..row(range.end);
        let packs = self.packs.get(range).unwrap_or_default();
        Self { rows: &self.rows[rows.clone()], loss_tokens: &self.loss_tokens[rows], packs, ..*self }
    }
}
