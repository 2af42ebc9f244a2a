//! Runs what a plan would, in a fresh process, and lowers the fit until that passes.

use batchfit_backend::{Pool, Purpose, Trial};
use batchfit_plan::{Fit, Profile};

use super::inputs::Lengths;
use super::session::Session;
use super::{SHORTEST, no_profile};
use crate::{SearchError, Stopped};

/// What a failed check leaves of the batch.
const RETREAT: f64 = 0.8;
/// How many lengths between the extremes follow them in one process.
const LENGTHS_BETWEEN: u32 = 10;
/// Multiples of this, without their whole part, never repeat and jump to and fro, as a shuffled epoch's lengths do.
const GOLDEN_FRACTION: f64 = 0.618_034;

pub(super) fn check(session: &mut Session<'_>, profile: &mut Profile) -> Result<(), SearchError> {
    let is_own_cpu = session.description.confirmations_fragment && profile.device.as_deref() == Some("cpu");
    let fragments = session.description.heap_fragments && (is_own_cpu || profile.pool.as_deref() == Some(Pool::HOST));
    if fragments {
        profile.allow_for_fragmentation();
    }
    let (capacity, mut failures, mut longest_passed) = (profile.fit.capacity, 0, false);
    // Each failure lowers the fit or the longest lengths, so this ends at one short example at the latest.
    while let Some(lengths) = match fragments {
        true => first_failure_among_shapes(session, profile, capacity)?,
        false => first_failure_at_extremes(session, profile, &mut longest_passed)?,
    } {
        failures += 1;
        retreat(profile, planned_size(session, profile, lengths), lengths, failures)?;
    }
    profile.confirmed = true;
    if failures > 0 {
        let warning = "a check in a fresh process failed, so the limit is set below what the other trials showed";
        profile.warnings.push(warning.to_owned());
    }
    Ok(())
}

/// Runs the longest lengths and then the shortest, each afresh and for longer than a search trial.
fn first_failure_at_extremes(
    session: &mut Session<'_>,
    profile: &Profile,
    longest_passed: &mut bool,
) -> Result<Option<Lengths>, SearchError> {
    for lengths in extremes(profile).into_iter().skip(usize::from(*longest_passed)) {
        let trial = confirmation(session, profile, lengths).with_steps(session.search.confirm_steps());
        if !session.run(&mut session.policy(session.search.clone()), trial, lengths)?.fits() {
            return Ok(Some(lengths));
        }
        *longest_passed = true;
    }
    Ok(None)
}

/// Runs batches of changing shapes in one process, because no batch of one shape fragments the heap as those do.
fn first_failure_among_shapes(
    session: &mut Session<'_>,
    profile: &Profile,
    capacity: f64,
) -> Result<Option<Lengths>, SearchError> {
    let [longest, shortest] = extremes(profile);
    let between = (1..=LENGTHS_BETWEEN).map(|index| {
        let share = (f64::from(index) * GOLDEN_FRACTION).fract();
        longest.map(|length| {
            (f64::from(length.min(SHORTEST)).powf(share) * f64::from(length).powf(1.0 - share)).round() as u32
        })
    });
    let shapes: Vec<_> = [longest, shortest].into_iter().chain(between).collect();
    for (index, &lengths) in shapes.iter().enumerate() {
        let mut trial = confirmation(session, profile, lengths).with_steps(session.search.steps);
        trial.place_in_series = Some(index);
        let record = session.run(&mut session.policy(session.search.clone()), trial, lengths)?;
        let fitted = profile.fit.peak(record.size, lengths.source, lengths.target.unwrap_or(0));
        let peak = record.peak_bytes.filter(|_| profile.pool.as_deref() == Some(Pool::HOST)).map(|bytes| bytes as f64);
        // An epoch has far more batches than these, so there has to be room for as much waste again.
        let was_lucky = record.size > 1 && peak.is_some_and(|peak| peak + (peak - fitted) > capacity);
        if !record.fits() || was_lucky {
            return Ok(Some(lengths));
        }
        if index >= 2 {
            // The profile lists the extremes, and any failure.
            session.trials.pop();
        }
    }
    Ok(None)
}

fn extremes(profile: &Profile) -> [Lengths; 2] {
    let longest = Lengths { source: profile.seq_len, target: profile.target_len };
    [longest, longest.map(|length| length.min(SHORTEST))]
}

fn planned_size(session: &Session<'_>, profile: &Profile, lengths: Lengths) -> u64 {
    profile.batch_size(lengths.source, lengths.target.unwrap_or(0), profile.threshold).min(session.search.max())
}

fn confirmation(session: &Session<'_>, profile: &Profile, lengths: Lengths) -> Trial {
    Trial::new(planned_size(session, profile, lengths)).with_purpose(Purpose::Confirm)
}

/// Lowers the whole fit after a batch of `size` failed at `lengths`, and further with each of the `failures`.
fn retreat(profile: &mut Profile, size: u64, lengths: Lengths, failures: i32) -> Result<(), SearchError> {
    if size == 1 && lengths == extremes(profile)[1] {
        return Err(no_profile(
            Stopped::NothingFits,
            format!("not one example of {lengths} passed in a fresh process"),
        ));
    } else if size == 1 {
        let halved = lengths.map(|length| length.div_ceil(2));
        (profile.seq_len, profile.target_len) = (halved.source, halved.target);
    }
    let Fit { capacity, fixed, .. } = profile.fit;
    let allowed = size as f64 * RETREAT.powi(failures) / profile.threshold;
    let share = allowed / profile.fit.examples(lengths.source, lengths.target.unwrap_or(0));
    profile.fit.capacity = fixed + (capacity - fixed) * share.min(1.0);
    Ok(())
}
