//! Measures the limit at a few lengths, and fits it for all the others.
//!
//! What is fitted is the limit itself, not the peaks on the way to it. So memory that the readings miss, a floor set by
//! the optimizer's step, and a device with no readings at all cost trials, but cannot make the fit too bold.

mod check;
mod fit;
mod inputs;
mod limit;
mod readings;
mod session;
mod warnings;

use std::collections::HashSet;

use batchfit_backend::{ErrorKind, Precision, Run, TrialBackend};
use batchfit_plan::Profile;

use self::check::check;
use self::fit::fit;
use self::inputs::{Inputs, Lengths};
use self::limit::{MeasuredLimit, Start};
use self::session::Session;
use crate::{Event, Search, SearchError, Stopped};

const MOST_TRIALS: usize = 25;
/// Kept for the checks: one at each extreme, and two to try again.
const CHECK_TRIALS: usize = 4;
/// Kept for each length that is still to come and cannot be left out.
const TRIALS_A_LENGTH: usize = 2;
const SHORTEST: u32 = 8;
/// Most data is far shorter than its longest example, so the middle lengths are too.
const MIDDLE_DIVISOR: u32 = 4;

impl Search {
    /// Measures the largest batch at every length, in 25 trials, or more if its checks keep failing.
    ///
    /// The fixed axes `seq_len` and `target_len`, or the shapes' second dimensions, are the longest lengths to measure. By
    /// default both are the model's limit, up to 2048, or 1024 if it has none. A workload that declares no inputs gets
    /// `input_ids`, and `labels` if `target_len` is fixed. The axis, the run, the concurrency, both counts of steps, `max`,
    /// the deadlines and the first guess hold as in a search; the other settings have no effect.
    pub fn profile(&self, backend: &mut dyn TrialBackend) -> Result<Profile, SearchError> {
        self.profile_with(backend, |_| {})
    }

    /// Like [`profile`](Self::profile), and tells `observe` of the progress.
    pub fn profile_with(
        &self,
        backend: &mut dyn TrialBackend,
        mut observe: impl FnMut(Event<'_>),
    ) -> Result<Profile, SearchError> {
        self.check_ranges()?;
        let mut session = Session::open(self, backend, &mut observe).map_err(|error| match error {
            SearchError::Backend { error, .. } if error.kind() == ErrorKind::WeightsTooLarge => {
                no_profile(Stopped::NothingFits, format!("the weights alone are too much: {error}"))
            }
            SearchError::Backend { error, .. } if error.kind() == ErrorKind::Cancelled => cancelled(self),
            other => other,
        })?;
        let (longest, too_long) = longest_that_fits(&mut session)?;
        let mut measured = vec![longest];
        measure_shorter(&mut session, &mut measured)?;
        let mut profile = fitted(&session, &measured, too_long);
        check(&mut session, &mut profile)?;
        profile.trials = session.trials;
        Ok(profile)
    }
}

fn no_profile(stopped: Stopped, message: impl Into<String>) -> SearchError {
    SearchError::NoProfile { stopped, message: message.into() }
}

fn cancelled(search: &Search) -> SearchError {
    match search.why_cancelled() {
        Stopped::TimeLimit => {
            no_profile(Stopped::TimeLimit, "the time ran out before the profile was whole; raise time-limit")
        }
        stopped => no_profile(stopped, "interrupted before the profile was whole"),
    }
}

/// Halves the longest lengths until one example fits. Also returns the shortest at which none did.
fn longest_that_fits(session: &mut Session<'_>) -> Result<(MeasuredLimit, Option<Lengths>), SearchError> {
    let (mut lengths, mut too_long) = (session.inputs.longest, None);
    loop {
        let to_come = shorter_lengths(lengths).iter().filter(|(_, needed)| *needed).count();
        let allowed = session.trials_left().saturating_sub(CHECK_TRIALS + to_come * TRIALS_A_LENGTH).max(2);
        if let Some(limit) = MeasuredLimit::measure(session, lengths, Start::Unknown, allowed)? {
            return Ok((limit, too_long));
        }
        // An estimate that was far too high may use up the trials before it comes down to one example.
        if session.trials.last().is_some_and(|trial| trial.size == 1) {
            (too_long, lengths) = (Some(lengths), lengths.map(|length| length.div_ceil(2)));
        }
        if too_long.is_some_and(|failed| failed.source <= SHORTEST) || session.trials_left() <= 3 * CHECK_TRIALS {
            let tried = session.trials.last().map_or(lengths.source, |trial| trial.seq_len);
            let message = format!(
                "nothing fits, even at a length of {tried}; try a shorter seq-len, a lower precision, a smaller model or more memory"
            );
            return Err(no_profile(Stopped::NothingFits, message));
        }
    }
}

/// The lengths to measure after the longest, each with whether the fit needs it. Sources and targets vary apart.
fn shorter_lengths(longest: Lengths) -> Vec<(Lengths, bool)> {
    let short = longest.map(|length| length.min(SHORTEST));
    let middle = longest.map(|length| (length / MIDDLE_DIVISOR).max(length.min(SHORTEST)));
    let pair = |source: Lengths, target: Lengths| Lengths { source: source.source, target: target.target };
    // The middle length comes first: it shows how much of the cost is quadratic, which predicts the shortest's limit.
    let mut wanted = vec![(pair(longest, short), true), (pair(middle, short), true), (short, true)];
    wanted.extend(match longest.target {
        Some(_) => vec![(pair(short, longest), true), (pair(short, middle), true), (middle, false)],
        None => vec![(middle.map(|length| (length / MIDDLE_DIVISOR).max(short.source)), false)],
    });
    let mut seen = HashSet::from([longest]);
    wanted.retain(|&(lengths, _)| seen.insert(lengths));
    wanted
}

fn measure_shorter(session: &mut Session<'_>, measured: &mut Vec<MeasuredLimit>) -> Result<(), SearchError> {
    let wanted = shorter_lengths(measured[0].lengths);
    for (at, &(lengths, needed)) in wanted.iter().enumerate() {
        let spare = session.trials_left().saturating_sub(CHECK_TRIALS);
        let needed_from_here = wanted[at..].iter().filter(|(_, needed)| *needed).count();
        let allowed = spare.div_ceil(needed_from_here.max(1));
        let predicted = fit(measured, &[], 1.0, 0.0).examples(lengths.source, lengths.target.unwrap_or(0));
        let start =
            if needed { Start::Rough(predicted.min(by_tokens(measured, lengths))) } else { Start::Close(predicted) };
        match MeasuredLimit::measure(session, lengths, start, allowed)? {
            Some(limit) if needed || limit.is_tight || limit.examples < predicted => measured.push(limit),
            Some(_) => {}
            None => measured.extend(MeasuredLimit::after_failures(session, lengths, measured)),
        }
    }
    Ok(())
}

/// The limit if the cost went by tokens from longer lengths. It holds back a fit that has found a side to cost nothing,
/// as one does where the peak is the greater of the encoder's and the decoder's, not their sum.
fn by_tokens(measured: &[MeasuredLimit], lengths: Lengths) -> f64 {
    let longer = measured.iter().filter(|limit| limit.lengths.holds(lengths));
    longer.map(|limit| limit.examples * limit.lengths.tokens() / lengths.tokens()).fold(0.0, f64::max)
}

fn fitted(session: &Session<'_>, measured: &[MeasuredLimit], too_long: Option<Lengths>) -> Profile {
    let Session { description, inputs, readings, search, .. } = session;
    let (pool, longest) = (readings.limiting_pool(), measured[0].lengths);
    let (capacity, fixed) = pool.as_ref().map_or((1.0, 0.0), |pool| (pool.usable_bytes, pool.fixed_bytes));
    let mut curve = fit(measured, &[], capacity, fixed);
    if let Some(failed) = too_long.filter(|at| curve.examples(at.source, at.target.unwrap_or(0)) >= 1.0) {
        curve = fit(measured, &[(failed, 0.99)], capacity, fixed);
    }
    let mut profile = Profile::new(curve, SHORTEST, longest.source, longest.target);
    (profile.model, profile.framework) = (description.model.clone(), description.framework.clone());
    (profile.device, profile.mode, profile.pool) =
        (description.device.clone(), search.run.mode(), pool.map(|pool| pool.name));
    let lengths = Run { seq_len: Some(longest.source.into()), target_len: longest.target.map(u64::from), ..Run::new() };
    profile.run = Some(lengths.or(search.used_run(None)));
    profile.concurrency = search.concurrency;
    profile.gradient_bytes = most_gradient_bytes(session, profile.pool.as_deref());
    (profile.max_seq_len, profile.max_target_len) = inputs.model_limits;
    profile.max_batch = measured.iter().any(|limit| limit.reached_max).then(|| search.max());
    profile.warnings = [description.warnings.clone(), warnings::about(&profile, measured, too_long)].concat();
    profile
}

/// What the backend says, or else the size of all the weights, or else all that is loaded in `pool`.
fn most_gradient_bytes(session: &Session<'_>, pool: Option<&str>) -> Option<u64> {
    let description = &session.description;
    let width = if matches!(session.search.run.precision, Some(Precision::Bf16 | Precision::Fp16)) { 2 } else { 4 };
    let of_all_weights = description.parameters.map(|count| count.saturating_mul(width));
    description.gradient_bytes.or(of_all_weights).or_else(|| description.pool(pool?)?.loaded_bytes)
}
