//! Looks for a sign that the size did something. A program that ignores it, or that has nothing left to do, passes at
//! every size, and the largest of those is no answer.

use batchfit_backend::{Measurement, Outcome, Pool};

use crate::TrialRecord;

/// A reading has grown if it is up by this part of itself, and on the host by at least so many bytes.
const GROWTH_DIVISOR: u64 = 50;
const HOST_NOISE_BYTES: u64 = 2 << 20;
/// A model that gets the same batch over so wide a span of sizes will get it at any.
const TELLING_SPAN: u64 = 256;

/// The trials so far, with the passes by rising size.
pub(crate) struct Evidence<'a> {
    passes: Vec<(u64, &'a Measurement)>,
    any_failed: bool,
    /// Whether the largest size is one that the user or the model chose.
    is_bounded: bool,
}

impl<'a> Evidence<'a> {
    pub(crate) fn of(trials: impl Iterator<Item = &'a TrialRecord>, is_bounded: bool) -> Self {
        let mut evidence = Self { passes: Vec::new(), any_failed: false, is_bounded };
        for trial in trials {
            match &trial.outcome {
                Outcome::Fits(pass) => evidence.passes.push((trial.size, pass)),
                Outcome::TooSmall(_) | Outcome::Cancelled => {}
                _ => evidence.any_failed = true,
            }
        }
        evidence.passes.sort_by_key(|pass| pass.0);
        evidence
    }

    /// Whether sizes have passed with no sign that they did anything.
    pub(crate) fn lacks_sign(&self) -> bool {
        if self.any_failed || self.passes.is_empty() {
            return false;
        }
        let stepped = self.passes.iter().all(|(_, pass)| !pass.no_step_seen);
        if self.is_bounded {
            return !(self.grew() || (stepped && self.batch_follows_size()));
        }
        // At millions of samples, anything that takes them is still growing.
        let is_unread = self.passes.iter().all(|(_, pass)| pass.memory.is_empty());
        !(self.grew_over(self.far_smaller()) || (stepped && is_unread))
    }

    /// Whether there is no need to try larger sizes to be sure of that.
    pub(crate) fn is_hopeless(&self) -> bool {
        let is_wide = self.passes.first().is_some_and(|first| first.0 <= self.largest() / TELLING_SPAN);
        is_wide && !self.any_failed && self.constant_batch().is_some() && !self.grew()
    }

    /// Whether a size far enough below the largest has passed for growth to show.
    pub(crate) fn has_small_size(&self) -> bool {
        self.far_smaller().next().is_some()
    }

    pub(crate) fn largest(&self) -> u64 {
        self.passes.last().map_or(0, |pass| pass.0)
    }

    /// What is missing, and what to do about it.
    pub(crate) fn explain(&self) -> String {
        const REACH: &str = "Put {batch} in an argument, read $BATCHFIT_SIZE, or give --config FILE --key PATH";
        let largest = self.largest();
        if let Some(batch) = self.constant_batch() {
            return format!(
                "the size does not reach the model, which saw a batch of {batch} at every size up to {largest}. {REACH}"
            );
        }
        if self.grew() {
            return format!(
                "no size up to {largest} failed, and memory stopped growing with the size, as it does once a batch is the \
                 whole data set. Give --max with the number of rows, or use more data"
            );
        }
        if self.passes.iter().all(|(_, pass)| !pass.no_step_seen) {
            return format!(
                "the size does not reach the program: none up to {largest} failed, and memory did not grow. {REACH}"
            );
        }
        format!(
            "nothing shows that a step ran: no size up to {largest} failed, and memory did not grow. If the size does not \
             reach the program: {}{}. If it resumed a finished run, hide that with --empty DIR. If it was still loading, \
             or its steps are too small to see, tell of them with --ok-steps N or --ok-pattern",
            REACH[..1].to_lowercase(),
            &REACH[1..]
        )
    }

    fn smaller(&self) -> impl Iterator<Item = (u64, &'a Measurement)> + Clone {
        self.passes.iter().copied().filter(|pass| pass.0 < self.largest())
    }

    fn far_smaller(&self) -> impl Iterator<Item = (u64, &'a Measurement)> + Clone {
        self.smaller().filter(|pass| pass.0 <= self.largest() / 2)
    }

    /// Against the two smallest sizes, because a short run can end between two readings.
    fn grew(&self) -> bool {
        self.grew_over(self.far_smaller().take(2))
    }

    /// Whether the largest size took more of some pool than any of the `earlier`.
    fn grew_over(&self, earlier: impl Iterator<Item = (u64, &'a Measurement)> + Clone) -> bool {
        self.passes.last().iter().flat_map(|(_, pass)| &pass.memory).any(|peak| {
            let noise = if peak.pool == Pool::HOST { HOST_NOISE_BYTES } else { 0 };
            let before = earlier.clone().filter_map(|(_, pass)| pass.peak_bytes(&peak.pool)).max();
            before.is_some_and(|before| peak.peak_bytes.saturating_sub(before) > noise.max(before / GROWTH_DIVISOR))
        })
    }

    /// Where the batch that the model saw is known, it has to be the size, or at least change with it.
    fn batch_follows_size(&self) -> bool {
        let is_size = |(size, pass): &(u64, &Measurement)| pass.batch_seen.is_none_or(|batch| batch == *size);
        self.passes.iter().all(is_size) || (self.smaller().next().is_some() && self.constant_batch().is_none())
    }

    /// The batch that the model saw, if that was the same at several sizes.
    pub(crate) fn constant_batch(&self) -> Option<u64> {
        let batch = self.smaller().next()?.1.batch_seen?;
        self.passes.iter().all(|(_, pass)| pass.batch_seen == Some(batch)).then_some(batch)
    }
}
