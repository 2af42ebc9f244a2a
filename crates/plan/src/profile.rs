//! A model's measured limit at every length. The JSON form is the file that `batchfit profile` writes.

use batchfit_backend::{Mode, Purpose, Run};
use serde::{Deserialize, Serialize};

use crate::lengths::Shape;
use crate::{Fit, PlanError};

const SCHEMA: u64 = 1;
/// glibc keeps the freed blocks of one batch on its heap, and may have to map all of the next one's beside them.
const BATCHES_HELD_BY_HEAP: f64 = 2.0;
const MAKE_ONE: &str = "make one with `batchfit profile --out FILE`";

/// How many examples fit at any length, fitted to trials of one model on one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Profile {
    schema: u64,
    /// The model's name.
    pub model: Option<String>,
    /// The framework that ran the trials.
    pub framework: Option<String>,
    /// The device that ran the trials.
    pub device: Option<String>,
    /// Whether the steps trained.
    pub mode: Mode,
    /// The run that was measured. A profile from batchfit 0.1 has none.
    #[serde(default)]
    pub run: Option<Run>,
    /// How many batches were counted as in flight at once. Every size is that of one of them.
    #[serde(default = "one")]
    pub concurrency: u64,
    /// The most that the model's gradients take, if that is known.
    #[serde(default)]
    pub gradient_bytes: Option<u64>,
    /// The memory pool that set the limit, if its readings showed one. The fit is then in bytes.
    pub pool: Option<String>,
    /// The memory of a batch.
    pub fit: Fit,
    /// The shortest length that was measured. Shorter examples count as this long.
    pub min_len: u32,
    /// The longest source that was measured.
    pub seq_len: u32,
    /// The longest target that was measured, for a model that has one.
    pub target_len: Option<u32>,
    /// The longest source that the model takes, if it has a limit.
    pub max_seq_len: Option<u32>,
    /// The longest target that the model takes, if it has a limit.
    pub max_target_len: Option<u32>,
    /// The largest size that trials were allowed, if one reached it.
    pub max_batch: Option<u64>,
    /// The share of the limit that a plan fills by default, and that was confirmed.
    #[serde(default = "usual_threshold")]
    pub threshold: f64,
    /// Whether the threshold was lowered because glibc's heap holds on to freed batches.
    #[serde(default)]
    pub heap_fragments: bool,
    /// Whether the batches planned at the longest and the shortest lengths passed in a fresh process.
    pub confirmed: bool,
    /// What to know before relying on the profile.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Every trial, in order.
    #[serde(default)]
    pub trials: Vec<ProfileTrial>,
}

fn one() -> u64 {
    1
}

fn usual_threshold() -> f64 {
    Profile::DEFAULT_THRESHOLD
}

/// One trial of a profile.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ProfileTrial {
    /// The batch's size.
    pub size: u64,
    /// The sources' length.
    pub seq_len: u32,
    /// The targets' length, for a model that has one.
    pub target_len: Option<u32>,
    /// Whether it measured the limit or checked the fit.
    pub purpose: Purpose,
    /// What happened, as [`Outcome::name`](batchfit_backend::Outcome::name) has it.
    pub outcome: String,
    /// The peak in the pool that was fullest.
    pub peak_bytes: Option<u64>,
    /// That peak as a share of its pool.
    pub peak_share: Option<f64>,
    /// The whole trial's wall time.
    pub seconds: f64,
}

/// The fitted limit at one pair of lengths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ProfilePoint {
    /// The sources' length.
    pub seq_len: u32,
    /// The targets' length, for a model that has one.
    pub target_len: Option<u32>,
    /// The largest batch by the fit.
    pub max_batch: u64,
}

/// A profile, and the limit that its fit gives at a range of lengths.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
pub struct ProfileDocument<'a> {
    #[serde(flatten)]
    profile: &'a Profile,
    /// For reading by people and scripts. A plan uses the fit.
    curve: Vec<ProfilePoint>,
}

impl<'a> ProfileDocument<'a> {
    /// What [`Profile::to_json`] writes.
    pub fn of(profile: &'a Profile) -> Self {
        Self { profile, curve: profile.curve() }
    }
}

impl Profile {
    /// A profile's [`threshold`](Self::threshold), unless its device needs more to spare.
    pub const DEFAULT_THRESHOLD: f64 = 0.9;

    /// A profile that says nothing yet of where it came from.
    #[doc(hidden)]
    pub fn new(fit: Fit, min_len: u32, seq_len: u32, target_len: Option<u32>) -> Self {
        let (model, framework, device, mode, pool, max_seq_len, max_target_len) = Default::default();
        let (max_batch, confirmed, warnings, trials) = Default::default();
        Self {
            schema: SCHEMA,
            model,
            framework,
            device,
            mode,
            run: None,
            concurrency: one(),
            gradient_bytes: None,
            pool,
            fit,
            min_len,
            seq_len,
            target_len,
            max_seq_len,
            max_target_len,
            max_batch,
            threshold: usual_threshold(),
            heap_fragments: false,
            confirmed,
            warnings,
            trials,
        }
    }

    /// Lowers the threshold, for a process in which batches of changing shapes fragment the heap.
    #[doc(hidden)]
    pub fn allow_for_fragmentation(&mut self) {
        (self.threshold, self.heap_fragments) = (self.threshold / BATCHES_HELD_BY_HEAP, true);
    }

    /// The threshold for a process that gives freed blocks back, as the trials that found the limit did.
    #[doc(hidden)]
    pub fn threshold_on_a_steady_heap(&self) -> f64 {
        let lowered_by = if self.heap_fragments { BATCHES_HELD_BY_HEAP } else { 1.0 };
        (self.threshold * lowered_by).min(self.threshold.max(Self::DEFAULT_THRESHOLD))
    }

    /// Reads what [`to_json`](Self::to_json) wrote, in this version or an earlier one.
    pub fn from_json(text: &str) -> Result<Self, PlanError> {
        let refuse = |problem: String| PlanError::Profile(format!("this is not a profile: {problem}; {MAKE_ONE}"));
        let value: serde_json::Value =
            serde_json::from_str(&batchfit_files::decode(text.as_bytes()).unwrap_or_default())
                .map_err(|error| refuse(error.to_string()))?;
        if let Some(schema) = value["schema"].as_u64().filter(|&schema| schema != SCHEMA) {
            return Err(PlanError::Profile(format!(
                "the profile has schema {schema}, and this version reads {SCHEMA}. Upgrade batchfit, or {MAKE_ONE}"
            )));
        }
        let profile = Self::deserialize(value).map_err(|error| refuse(error.to_string()))?;
        if !profile.fit.is_sound() || profile.max_batch == Some(0) || profile.concurrency == 0 {
            return Err(refuse("its fit leaves no room for a batch, or has a negative term".into()));
        }
        if !(profile.threshold > 0.0 && profile.threshold <= 1.0) {
            return Err(refuse("its threshold is no share between 0 and 1".into()));
        }
        Ok(profile)
    }

    /// The profile as JSON, with its [`curve`](Self::curve).
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&ProfileDocument::of(self)).expect("every key is a field's name")
    }

    /// The batch that fills `threshold` of the limit at these lengths; 1.0 gives the largest. `target_len` is 0 without
    /// a target. Where one example fits, the answer is at least 1.
    pub fn batch_size(&self, seq_len: u32, target_len: u32, threshold: f64) -> u64 {
        (self.examples(seq_len, target_len, threshold) as u64).min(self.max_batch.unwrap_or(u64::MAX))
    }

    /// The largest batch at doubling lengths, from the shortest measured to the longest, and for each source length
    /// every target length.
    pub fn curve(&self) -> Vec<ProfilePoint> {
        let ladder = |longest: u32| {
            let doubling = std::iter::successors(Some(self.min_len.max(1)), |length| length.checked_mul(2));
            doubling.take_while(move |&length| length < longest).chain([longest])
        };
        let targets: Vec<_> = self.target_len.map_or(vec![None], |longest| ladder(longest).map(Some).collect());
        let point = |seq_len, target_len: Option<u32>| ProfilePoint {
            seq_len,
            target_len,
            max_batch: self.batch_size(seq_len, target_len.unwrap_or(0), 1.0),
        };
        ladder(self.seq_len).flat_map(|seq_len| targets.iter().map(move |&target| point(seq_len, target))).collect()
    }

    /// [`batch_size`](Self::batch_size) with its fraction, by memory alone.
    #[doc(hidden)]
    pub fn examples(&self, seq_len: u32, target_len: u32, threshold: f64) -> f64 {
        if seq_len > self.max_seq_len.unwrap_or(u32::MAX) || target_len > self.max_target_len.unwrap_or(u32::MAX) {
            return 0.0;
        }
        let at_least_measured = |length: u32, longest: u32| length.max(self.min_len.min(longest));
        let target_len = self.target_len.map_or(0, |longest| at_least_measured(target_len, longest));
        let (seq_len, longest_target) = (at_least_measured(seq_len, self.seq_len), self.target_len.unwrap_or(0));
        let measured = self.fit.examples(seq_len.min(self.seq_len), target_len.min(longest_target));
        // Short lengths hide how much of the cost is attention's, so beyond them all of it is taken to be quadratic.
        let ratio = |length: u32, longest: u32| f64::from(length) / f64::from(longest.max(1));
        let stretch = ratio(seq_len, self.seq_len).max(ratio(target_len, longest_target)).max(1.0);
        let most = measured / stretch.powi(2);
        // One example of the longest lengths passed a trial, however cautious the fit is there.
        (most * threshold).max(if stretch == 1.0 { 1.0 } else { most.min(1.0) })
    }

    /// How many copies of the gradients `run` holds throughout a step that this profile's trials did not.
    fn unmeasured_gradients(&self, run: &Run) -> u64 {
        let Some(measured) = self.run.as_ref().filter(|_| self.mode == Mode::Train) else { return 0 };
        let accumulates = run.accumulation > Some(1) && measured.accumulation <= Some(1);
        u64::from(accumulates) + u64::from(run.gpus() > 1 && measured.gpus() == 1)
    }

    /// This profile, with room left for the gradients that `run` accumulates or exchanges, and its trials did not.
    pub(crate) fn for_run(&self, run: &Run) -> Result<Self, PlanError> {
        let (mut profile, copies) = (self.clone(), self.unmeasured_gradients(run));
        if copies == 0 {
            return Ok(profile);
        }
        // Gradients are no larger than the weights, which are part of what is fixed.
        profile.fit.fixed += self.gradient_bytes.map_or(self.fit.fixed, |bytes| bytes as f64) * copies as f64;
        let remedy = "profile again with the --gpus and --accumulation of the run";
        // Without a pool the fit is in shares, from which no bytes can be taken.
        if self.pool.is_none() || profile.fit.examples(self.seq_len, self.target_len.unwrap_or(0)) < 1.0 {
            return Err(PlanError::Profile(format!(
                "this run accumulates or exchanges gradients, and the profile shows no room for them; {remedy}"
            )));
        }
        profile
            .warnings
            .push(format!("room is left for the most that gradients can take; to count them exactly, {remedy}"));
        Ok(profile)
    }

    /// What a plan for examples up to `longest` should say of this profile.
    pub(crate) fn caveats(&self, longest: Shape) -> Vec<String> {
        let sides =
            [("seq-len", longest.source, self.seq_len), ("target-len", longest.target, self.target_len.unwrap_or(0))];
        let beyond = sides.into_iter().filter(|(_, length, measured)| length > measured).map(|(name, length, measured)| {
            format!("the profile ends at a {name} of {measured}, so memory is taken to grow with the square of the length up to {length}; more may fit if you profile with that {name}")
        });
        let unconfirmed = (!self.confirmed).then(|| "the profile was not confirmed; keep the threshold low".to_owned());
        beyond.chain(unconfirmed).chain(self.warnings.iter().cloned()).collect()
    }
}
