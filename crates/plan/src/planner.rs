//! The settings of a plan, and the limits and warnings that follow from them.

use std::sync::Arc;

use batchfit_run::{Run, named};

use crate::capacity::{Capacity, pad};
use crate::lengths::{Example, Shape};
use crate::{Lengths, Limit, LongExample, PlanError, Profile, error};

const MOST_RANKS: usize = 1 << 20;

named! {
    /// What becomes of examples that do not fit even alone.
    TooLong, "choice for long examples" {
        /// There is no plan, and the error lists them.
        #[default]
        Fail = "fail" | "error",
        /// They are left out of every epoch.
        Skip = "skip" | "drop",
        /// They are planned at the most that fits. Whoever makes the tensors cuts them to the batch's lengths.
        Truncate = "truncate",
    }
}

/// The settings of a plan. They are checked when it is made.
#[derive(Clone, Debug)]
#[must_use]
pub struct Planner {
    pub(crate) limit: Limit,
    threshold: f64,
    max_batch: usize,
    multiple_of: usize,
    pad_to_multiple_of: u32,
    pub(crate) world_size: usize,
    accumulation: u64,
    pub(crate) effective_batch: Option<usize>,
    pub(crate) random_groups: bool,
    pub(crate) seed: u64,
    pub(crate) shuffle: bool,
    too_long: TooLong,
    pub(crate) pack: bool,
    seq_len: Option<u32>,
}

impl Planner {
    /// Shuffled batches for one rank, as large as `limit` allows.
    pub fn new(limit: Limit) -> Self {
        Self {
            threshold: limit.as_profile().map_or(Profile::DEFAULT_THRESHOLD, |profile| profile.threshold),
            limit,
            max_batch: usize::MAX,
            multiple_of: 1,
            pad_to_multiple_of: 1,
            world_size: 1,
            accumulation: 1,
            effective_batch: None,
            random_groups: false,
            seed: 0,
            shuffle: true,
            too_long: TooLong::Fail,
            pack: false,
            seq_len: None,
        }
    }

    /// The share of a profile's limit that a batch may take: by default the one that it confirmed. Other limits are filled whole.
    pub fn with_threshold(self, threshold: f64) -> Self {
        Self { threshold, ..self }
    }

    /// The most examples in a batch, or packed rows when packing.
    pub fn with_max_batch(self, max_batch: usize) -> Self {
        Self { max_batch, ..self }
    }

    /// Makes each batch's size a multiple of this. Only a remainder, or a batch for which the limit or the number of
    /// ranks allows no more, is smaller.
    pub fn with_multiple_of(self, multiple_of: usize) -> Self {
        Self { multiple_of, ..self }
    }

    /// Rounds the lengths that batches are padded to up to a multiple of this.
    pub fn with_pad_to_multiple_of(self, pad_to_multiple_of: u32) -> Self {
        Self { pad_to_multiple_of, ..self }
    }

    /// Shares each epoch among so many ranks, with equal step counts.
    pub fn with_world_size(self, world_size: usize) -> Self {
        Self { world_size, ..self }
    }

    /// Says that gradients are accumulated over so many batches. A profile that was measured without leaves room for them.
    pub fn with_accumulation(self, accumulation: u64) -> Self {
        Self { accumulation, ..self }
    }

    /// Gives each optimizer step so many examples, on all ranks together, in as few batches as the limit allows. The
    /// last step has what is left. A profile that was measured without accumulation leaves room for the gradients.
    pub fn with_effective_batch(self, effective_batch: usize) -> Self {
        Self { effective_batch: Some(effective_batch), ..self }
    }

    /// Whether the examples of an effective batch are drawn at random, as those of fixed batches are. By default they
    /// are of similar length, which takes fewer batches.
    pub fn with_random_groups(self, random_groups: bool) -> Self {
        Self { random_groups, ..self }
    }

    /// Seeds the shuffling: 0 by default. Every rank needs the same seed.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Whether to shuffle, as by default. If not, every epoch is the same, and goes from long examples to short.
    pub fn with_shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// Sets what becomes of examples that do not fit even alone.
    pub fn with_too_long(self, too_long: TooLong) -> Self {
        Self { too_long, ..self }
    }

    /// Whether to fill rows of a fixed length with several examples each, for a decoder-only model.
    pub fn with_pack(self, pack: bool) -> Self {
        Self { pack, ..self }
    }

    /// The longest that a source may be, and the length of a packed row. By default a packed row is as long as the
    /// longest example, or as much longer as uses up a limit of tokens.
    pub fn with_seq_len(self, seq_len: u32) -> Self {
        Self { seq_len: Some(seq_len), ..self }
    }

    /// This planner, with a profile's limit lowered by what the ranks and the accumulation hold.
    pub(crate) fn beside_gradients(&self) -> Result<Self, PlanError> {
        let Some(profile) = self.limit.as_profile() else { return Ok(self.clone()) };
        let (mut profile, mut accumulation) = (profile.clone(), self.accumulation);
        if self.effective_batch > Some(self.world_size) {
            accumulation = accumulation.max(2);
            // The trials of batchfit 0.1, which noted no run, held no gradients.
            profile.run.get_or_insert_default();
        }
        let run = Run::new().with_gpus(self.world_size as u64).with_accumulation(accumulation);
        let mut limit = Limit::profile(&profile.for_run(&run)?);
        limit.run.clone_from(&self.limit.run);
        Ok(Self { limit, ..self.clone() })
    }

    pub(crate) fn describe_limit(&self) -> String {
        match self.limit.as_profile() {
            Some(_) => format!("{:.0}% of {}", self.threshold * 100.0, self.limit),
            None => self.limit.to_string(),
        }
    }

    pub(crate) fn check(&self, lengths: &Lengths) -> Result<(), PlanError> {
        let (count, wants_target) = (lengths.source().len(), self.limit.has_target == Some(true));
        let rules = [
            (count > 0, "there are no examples; give the length of at least one"),
            (u32::try_from(count).is_ok(), "a plan holds at most 4,294,967,295 examples; plan the data in parts"),
            (!self.limit.is_zero(), "base-batch and max-tokens must be at least 1"),
            (self.threshold > 0.0 && self.threshold <= 1.0, "threshold must be above 0 and at most 100%"),
            (self.max_batch > 0, "max-batch must be at least 1"),
            (self.multiple_of > 0 && self.pad_to_multiple_of > 0, "a multiple must be at least 1"),
            (self.multiple_of <= self.max_batch, "multiple-of is above max-batch; lower it, or raise max-batch"),
            ((1..=MOST_RANKS).contains(&self.world_size), "world-size must lie between 1 and 1048576"),
            (
                self.effective_batch.is_none_or(|examples| examples >= self.world_size),
                "effective-batch counts all ranks' examples, so it must be at least 1 for each",
            ),
            (self.effective_batch.is_some() || !self.random_groups, "--random-groups needs an --effective-batch too"),
            (self.seq_len != Some(0), "seq-len must be at least 1"),
            (!(self.pack && wants_target), "pack is for decoder-only models, but the profile has a target length"),
            (
                !wants_target || lengths.target().is_some(),
                "the profile is for a model with a target, but there is one length an example; give the targets' too",
            ),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(PlanError::Settings(rule.into())))
    }

    pub(crate) fn capacity(&self, longest: Shape) -> Capacity {
        let allowed =
            pad(Shape { source: self.seq_len.unwrap_or(u32::MAX), target: 0 }, self.pad_to_multiple_of).source;
        let longest = Shape { source: longest.source.min(allowed), ..longest };
        let within_limit = self.limit.examples(pad(longest, self.pad_to_multiple_of), self.threshold);
        let measured_max = self.limit.as_profile().and_then(|profile| usize::try_from(profile.max_batch?).ok());
        Capacity {
            examples: Arc::new(move |source, target| if source > allowed { 0.0 } else { within_limit(source, target) }),
            max_batch: self.max_batch.min(measured_max.unwrap_or(usize::MAX)),
            multiple_of: self.multiple_of,
            pad_to: self.pad_to_multiple_of,
        }
    }

    /// Leaves only examples that fit alone, and lists the others.
    pub(crate) fn settle_long_examples(
        &self,
        examples: &mut Vec<Example>,
        capacity: &Capacity,
        lengths: &Lengths,
    ) -> Result<Vec<LongExample>, PlanError> {
        let (mut long, allowed) = (Vec::new(), self.seq_len.unwrap_or(u32::MAX));
        let longest = Shape::around(examples);
        if longest.source <= allowed && capacity.most(longest) > 0 {
            return Ok(long);
        }
        examples.retain_mut(|Example { row, shape }| {
            if shape.source <= allowed && capacity.most(*shape) > 0 {
                return true;
            }
            let within = Shape { source: shape.source.min(allowed), ..*shape };
            let cut = (self.too_long == TooLong::Truncate)
                .then(|| if capacity.most(within) > 0 { Some(within) } else { capacity.truncated(within) })
                .flatten();
            long.push(LongExample::new(*row as usize, lengths, cut));
            *shape = cut.unwrap_or(*shape);
            cut.is_some()
        });
        if self.too_long == TooLong::Fail && !long.is_empty() {
            return Err(PlanError::TooLong(long));
        }
        if examples.is_empty() {
            return Err(PlanError::Settings(format!("no example fits in {}; raise the limit", self.describe_limit())));
        }
        Ok(long)
    }

    pub(crate) fn row_length(&self, longest: Shape, capacity: &Capacity) -> Result<u32, PlanError> {
        let length = match (self.seq_len, self.limit.as_max_tokens()) {
            (Some(length), _) => length,
            (None, Some(tokens)) if capacity.most(longest) < capacity.max_batch => {
                let stretched = u32::try_from(tokens / capacity.most(longest) as u64).unwrap_or(u32::MAX);
                (stretched - stretched % capacity.pad_to).max(longest.source)
            }
            (None, _) => capacity.padded(longest).source,
        };
        if capacity.most(Shape { source: length, target: 0 }) == 0 {
            let limit = self.describe_limit();
            return Err(PlanError::Settings(format!(
                "a row of {length} tokens does not fit in {limit}; lower seq-len"
            )));
        }
        Ok(length)
    }

    pub(crate) fn warnings(&self, too_long: &[LongExample], longest: Shape, capacity: &Capacity) -> Vec<String> {
        let fate = if self.too_long == TooLong::Skip { "will be left out" } else { "must be truncated" };
        let long = (!too_long.is_empty()).then(|| error::list(too_long, fate));
        let below_multiple = (capacity.most(longest) < self.multiple_of && self.multiple_of > 1).then(|| {
            format!("fewer than {} of the longest examples fit, so their batches are no multiple", self.multiple_of)
        });
        let profile = self.limit.as_profile().map(|profile| profile.caveats(longest)).unwrap_or_default();
        long.into_iter().chain(below_multiple).chain(profile).collect()
    }
}

impl LongExample {
    fn new(row: usize, lengths: &Lengths, cut: Option<Shape>) -> Self {
        Self {
            row: lengths.first_row + row,
            source: lengths.source()[row],
            target: lengths.target().map(|targets| targets[row]),
            seq_len: cut.map(|shape| shape.source),
            target_len: cut.map(|shape| shape.target).filter(|&length| length > 0),
        }
    }
}
