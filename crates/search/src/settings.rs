//! What to search, and how.

use std::sync::Arc;
use std::time::Duration;

use batchfit_backend::{Description, Interrupt};
use batchfit_run::{Mode, Run, named};
use batchfit_spec::{Input, ShapeSpec, Signature};

use crate::first_guess::FirstGuess;
use crate::hint::{Hint, HintLookup};

pub(crate) const DEFAULT_MAX: u64 = 1 << 24;
pub(crate) const DEFAULT_STEPS: u32 = 2;
/// How many times longer a confirmation is than a search trial, and each longer one than the one before.
pub(crate) const LONGER: u32 = 4;

named! {
    /// What the recommended size is best for.
    Objective, "objective" {
        /// The largest that leaves the headroom.
        #[default]
        Size = "size",
        /// The smallest within 5% of the best samples per second.
        Throughput = "throughput",
    }
}

/// The settings of a search. They are checked when it starts.
#[derive(Clone, Debug)]
#[must_use]
pub struct Search {
    pub(crate) shapes: Option<ShapeSpec>,
    pub(crate) axis: Option<String>,
    pub(crate) fixed: Vec<(String, u64)>,
    /// Without its lengths, which are kept in `fixed`.
    pub(crate) run: Run,
    pub(crate) concurrency: u64,
    pub(crate) steps: u32,
    pub(crate) confirm_steps: Option<u32>,
    pub(crate) min: u64,
    max: Option<u64>,
    pub(crate) start: Option<u64>,
    pub(crate) factor_up: Option<f64>,
    pub(crate) factor_down: f64,
    pub(crate) max_growth: Option<f64>,
    pub(crate) memory_guide: bool,
    pub(crate) memory_target: f64,
    pub(crate) tolerance: f64,
    pub(crate) max_trials: usize,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) clock_starts_loaded: bool,
    pub(crate) trial_timeout: Option<Duration>,
    pub(crate) pause: Duration,
    pub(crate) headroom: f64,
    pub(crate) multiple_of: u64,
    pub(crate) confirm: bool,
    pub(crate) objective: Objective,
    pub(crate) max_step_time: Option<Duration>,
    pub(crate) effective_batch: Option<u64>,
    pub(crate) first_guess: Option<FirstGuess>,
    pub(crate) required: Option<u64>,
    pub(crate) hint_lookup: Option<HintLookup>,
    pub(crate) hint: Option<Hint>,
    pub(crate) interrupt: Interrupt,
    pub(crate) verbose: bool,
}

impl Default for Search {
    fn default() -> Self {
        Self {
            shapes: None,
            axis: None,
            fixed: Vec::new(),
            run: Run::new(),
            concurrency: 1,
            steps: DEFAULT_STEPS,
            confirm_steps: None,
            min: 1,
            max: None,
            start: None,
            factor_up: None,
            factor_down: 2.0,
            max_growth: None,
            memory_guide: true,
            memory_target: 1.0,
            tolerance: 0.02,
            max_trials: 64,
            time_limit: None,
            clock_starts_loaded: false,
            trial_timeout: None,
            pause: Duration::ZERO,
            headroom: 0.1,
            multiple_of: 1,
            confirm: true,
            objective: Objective::Size,
            max_step_time: None,
            effective_batch: None,
            first_guess: None,
            required: None,
            hint_lookup: None,
            hint: None,
            interrupt: Interrupt::new(),
            verbose: false,
        }
    }
}

impl Search {
    /// A search for the largest training batch, to within 2%, that confirms a size 10% below it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes every setting that `run` has, and keeps the others. Its lengths fix the axes of their names. The backend is
    /// told of the rest, and the report shows it.
    pub fn with_run(mut self, mut run: Run) -> Self {
        for (axis, length) in lengths_of(&mut run) {
            let fixed = length.take().map(|length| (axis.to_owned(), length));
            self.fixed.extend(fixed.filter(|fixed| !self.fixed.contains(fixed)));
        }
        Self { run: run.or(self.run), ..self }
    }

    /// The inputs of a trial. Without them, they come from the model's signature, if it has one.
    pub fn with_shapes(self, shapes: ShapeSpec) -> Self {
        Self { shapes: Some(shapes), ..self }
    }

    /// Searches this axis of the model's signature instead of the batch.
    pub fn with_axis(self, axis: impl Into<String>) -> Self {
        Self { axis: Some(axis.into()), ..self }
    }

    /// Fixes an axis of the model's signature.
    pub fn with_fixed(mut self, axis: impl Into<String>, length: u64) -> Self {
        self.fixed.push((axis.into(), length));
        self
    }

    /// Fixes the axis `seq_len`.
    pub fn with_seq_len(self, seq_len: u64) -> Self {
        self.with_fixed("seq_len", seq_len)
    }

    /// Fixes the axis `target_len`, of an encoder-decoder.
    pub fn with_target_len(self, target_len: u64) -> Self {
        self.with_fixed("target_len", target_len)
    }

    /// Whether a step trains, as it does by default.
    pub fn with_mode(self, mode: Mode) -> Self {
        self.with_run(Run::new().with_mode(mode))
    }

    /// Sizes for so many batches in flight on one model: 1 by default. A trial runs one, and all that it adds to the loaded
    /// model counts for each.
    pub fn with_concurrency(self, concurrency: u64) -> Self {
        Self { concurrency, ..self }
    }

    /// Steps in a search trial: 2 by default, because Adam's state first exists in the second.
    pub fn with_steps(self, steps: u32) -> Self {
        Self { steps, ..self }
    }

    /// Steps in a confirmation. By default four times a search trial's, more if memory is seen to creep up, and
    /// fewer once PyTorch's peak has settled.
    pub fn with_confirm_steps(self, steps: u32) -> Self {
        Self { confirm_steps: Some(steps), ..self }
    }

    /// The smallest size to try: 1 by default.
    pub fn with_min(self, min: u64) -> Self {
        Self { min, ..self }
    }

    /// The largest size to try: 2²⁴ by default.
    pub fn with_max(self, max: u64) -> Self {
        Self { max: Some(max), ..self }
    }

    /// The first size to try: by default the first guess, or else 4.
    pub fn with_start(self, start: u64) -> Self {
        Self { start: Some(start), ..self }
    }

    /// How much to grow after a pass when no readings guide the step: by default 4, and 16 while they are flat.
    pub fn with_factor_up(self, factor_up: f64) -> Self {
        Self { factor_up: Some(factor_up), ..self }
    }

    /// What to divide by after a failure while nothing has passed: 2 by default.
    pub fn with_factor_down(self, factor_down: f64) -> Self {
        Self { factor_down, ..self }
    }

    /// The most that one step may multiply the size by. By default only guided steps are capped, at 16.
    pub fn with_max_growth(self, max_growth: f64) -> Self {
        Self { max_growth: Some(max_growth), ..self }
    }

    /// Whether measured peaks choose the next size, as they do by default.
    pub fn with_memory_guide(self, memory_guide: bool) -> Self {
        Self { memory_guide, ..self }
    }

    /// The share of memory that guided steps aim at until a trial has reached it: all of it by default.
    pub fn with_memory_target(self, memory_target: f64) -> Self {
        Self { memory_target, ..self }
    }

    /// Stops when the bounds are this close, as a share of the lower: 0.02 by default, 0 for the exact size.
    pub fn with_tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// The most search trials to run: 64 by default. Confirmation is not counted.
    pub fn with_max_trials(self, max_trials: usize) -> Self {
        Self { max_trials, ..self }
    }

    /// Ends the whole search after this long, with the best size so far.
    pub fn with_time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit: Some(time_limit), ..self }
    }

    /// Leaves the first loading of the model out of the time limit, as batch-finder does.
    #[doc(hidden)]
    pub fn with_time_limit_after_loading(self, clock_starts_loaded: bool) -> Self {
        Self { clock_starts_loaded, ..self }
    }

    /// Ends a search trial after this long, and counts its size as too large. A confirmation gets as long per step.
    pub fn with_trial_timeout(self, trial_timeout: Duration) -> Self {
        Self { trial_timeout: Some(trial_timeout), ..self }
    }

    /// Waits between trials: not at all by default.
    pub fn with_pause(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// How far below the limit the recommended size lies: 0.1 by default.
    pub fn with_headroom(self, headroom: f64) -> Self {
        Self { headroom, ..self }
    }

    /// Tries and recommends only multiples of this.
    pub fn with_multiple_of(self, multiple_of: u64) -> Self {
        Self { multiple_of, ..self }
    }

    /// Whether to run the recommended size afresh, as by default. If not, it is chosen among the sizes that passed.
    pub fn with_confirm(self, confirm: bool) -> Self {
        Self { confirm, ..self }
    }

    /// Sets what the recommended size is best for. Throughput needs a backend that times its steps.
    pub fn with_objective(self, objective: Objective) -> Self {
        Self { objective, ..self }
    }

    /// Counts a size as too large if its median step takes longer than this.
    pub fn with_max_step_time(self, max_step_time: Duration) -> Self {
        Self { max_step_time: Some(max_step_time), ..self }
    }

    /// Tries and recommends only micro-batches that, with accumulation on each GPU, make exactly this batch.
    pub fn with_effective_batch(self, effective_batch: u64) -> Self {
        Self { effective_batch: Some(effective_batch), ..self }
    }

    /// How many GPUs share the effective batch: 1 by default. PyTorch's trials then hold one rank's buffers too.
    pub fn with_gpus(self, gpus: u64) -> Self {
        self.with_run(Run::new().with_gpus(gpus))
    }

    /// Takes the first size from `predict`, which estimates the bytes that a trial on the given inputs adds to the loaded
    /// model. A wrong estimate costs trials, and never changes the answer. A start overrides it.
    pub fn with_first_guess(
        self,
        predict: impl Fn(&Description, &[Input]) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        Self { first_guess: Some(FirstGuess(Arc::new(predict))), ..self }
    }

    /// Only checks that this size fits, in one confirmation, in place of the sizes that were allowed so far. It fits if
    /// the report is `confirmed`.
    pub fn with_require(self, size: u64) -> Self {
        let only = Self { min: size, max: Some(size), start: None, multiple_of: 1, effective_batch: None, ..self };
        Self { required: Some(size), ..only }
    }

    /// Lets another thread or a signal handler end the search.
    pub fn with_interrupt(self, interrupt: Interrupt) -> Self {
        Self { interrupt, ..self }
    }

    /// Whether the observer also hears where the time goes, as [`Event::Timed`](crate::Event::Timed).
    pub fn with_verbose(self, verbose: bool) -> Self {
        Self { verbose, ..self }
    }

    #[doc(hidden)]
    pub fn interrupt(&self) -> Interrupt {
        self.interrupt.clone()
    }

    /// The effective batch, if one is asked for.
    pub fn effective_batch(&self) -> Option<u64> {
        self.effective_batch
    }

    /// How many GPUs share the work.
    pub fn gpus(&self) -> u64 {
        self.run.gpus()
    }

    /// What it has been told of the run, with the lengths that it fixes.
    pub fn given_run(&self) -> Run {
        let mut run = self.run.clone();
        for (axis, length) in lengths_of(&mut run) {
            *length = self.fixed.iter().rfind(|fixed| fixed.0 == axis).map(|fixed| fixed.1);
        }
        run
    }

    /// Starts from the hint that `lookup` finds for the backend. For `batchfit::Cache` alone.
    #[doc(hidden)]
    pub fn with_hint(self, lookup: impl Fn(&Description) -> Option<Hint> + Send + Sync + 'static) -> Self {
        Self { hint_lookup: Some(HintLookup(Arc::new(lookup))), ..self }
    }

    /// The settings' part of the cache's key: all but the headroom, which does not move the limit. `None` if a size is
    /// required, because then no limit is found.
    #[doc(hidden)]
    pub fn identity(&self) -> Option<String> {
        let mut steering = self.clone().with_headroom(0.0).with_verbose(false).with_interrupt(Default::default());
        steering.hint_lookup = None;
        self.required.is_none().then(|| format!("{steering:?}"))
    }

    pub(crate) fn hinted_slope(&self) -> Option<f64> {
        self.hint?.slope
    }

    /// The run as a backend has to set it up. An effective batch may need accumulation, which holds the gradients
    /// during the next forward pass. Two micro-batches take as much memory as any larger number.
    pub(crate) fn run_for_backend(&self) -> Run {
        let run = self.given_run();
        if self.effective_batch.is_some() { run.with_accumulation(2) } else { run }
    }

    /// The run as it was used, with the default lengths of the model's `signature`.
    #[doc(hidden)]
    pub fn used_run(&self, signature: Option<&Signature>) -> Run {
        let mut run = self.given_run().with_mode(self.run.mode());
        for (axis, length) in lengths_of(&mut run) {
            let is_left_to_model = self.shapes.is_none() && self.axis.as_deref() != Some(axis);
            *length = length.or(signature.filter(|_| is_left_to_model).and_then(|it| it.default_length(axis)));
        }
        run.as_used()
    }

    pub(crate) fn factor_up(&self) -> f64 {
        self.factor_up.unwrap_or(4.0)
    }

    pub(crate) fn confirm_steps(&self) -> u32 {
        self.confirm_steps.unwrap_or(self.steps.saturating_mul(LONGER))
    }

    /// Whether the user has chosen the largest size to try.
    pub(crate) fn is_bounded(&self) -> bool {
        self.max.or(self.effective_batch).is_some()
    }

    pub(crate) fn max(&self) -> u64 {
        self.max.unwrap_or(DEFAULT_MAX.max(self.min).max(self.start.unwrap_or(0)))
    }
}

/// The lengths of `run`, each with the name of its axis.
fn lengths_of(run: &mut Run) -> [(&'static str, &mut Option<u64>); 3] {
    [("seq_len", &mut run.seq_len), ("target_len", &mut run.target_len), ("image_size", &mut run.image_size)]
}
