//! The limit at one pair of lengths, from a short search.

use std::time::Duration;

use super::Lengths;
use super::session::Session;
use crate::bounds::Bounds;
use crate::guide::Guide;
use crate::{Search, SearchError, TrialRecord};

/// A pass this near a failure, or the limit that the readings foresee, ends the search.
const TOLERANCE: f64 = 0.05;
/// Keeps a count of examples clear of the whole numbers, where rounding would decide.
const CLEARANCE: f64 = 0.01;

/// What is expected of a limit before it is measured.
#[derive(Clone, Copy)]
pub(super) enum Start {
    Unknown,
    /// Extrapolated from other lengths.
    Rough(f64),
    /// Interpolated between them.
    Close(f64),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct MeasuredLimit {
    pub lengths: Lengths,
    /// The limit, with the fraction that the readings foresee. Its whole part passed a trial.
    pub examples: f64,
    /// What the true limit is unlikely to be above.
    pub at_most: f64,
    /// Whether the true limit is known to be near.
    pub is_tight: bool,
    pub reached_max: bool,
}

impl MeasuredLimit {
    /// `None` if no size passed in the trials `allowed`.
    pub(super) fn measure(
        session: &mut Session<'_>,
        lengths: Lengths,
        start: Start,
        allowed: usize,
    ) -> Result<Option<Self>, SearchError> {
        let search = settings(session, lengths, start)?;
        let mut policy = session.policy(search.clone());
        let (mut trials, mut limit) = (Vec::new(), None::<Self>);
        while trials.len() < allowed.min(session.trials_left())
            && !limit.is_some_and(|limit| limit.is_tight)
            && let Some(trial) = policy.ask(Duration::ZERO)?
        {
            trials.push(session.run(&mut policy, trial, lengths)?);
            limit = Self::from_trials(session, &search, lengths, &trials);
        }
        session.readings.learn(&search, &trials);
        Ok(limit)
    }

    /// The limit at lengths where no size passed: the best of those at longer lengths. `None` if no size was tried.
    pub(super) fn after_failures(session: &Session<'_>, lengths: Lengths, others: &[Self]) -> Option<Self> {
        let tried = session.trials.iter().filter(|it| (it.seq_len, it.target_len) == (lengths.source, lengths.target));
        let failed = tried.map(|trial| trial.size).min()? as f64;
        let longer = others.iter().filter(|it| it.lengths.holds(lengths));
        let examples = longer.map(|limit| limit.examples).fold(0.0, f64::max).min(failed - CLEARANCE);
        Some(Self { lengths, examples, at_most: failed, is_tight: false, reached_max: false })
    }

    fn from_trials(session: &Session<'_>, search: &Search, lengths: Lengths, trials: &[TrialRecord]) -> Option<Self> {
        let Bounds { passed, failed, .. } = Bounds::of(trials, 1);
        let (passed, reached_max) = (passed? as f64, passed >= Some(search.max()));
        let foreseen = Guide::new(search, trials, session.readings.pools(), None).size_at(search.memory_target);
        let foreseen = foreseen.filter(|&size| failed.is_none_or(|failed| size < failed as f64));
        // A single reading may lie on the optimizer's floor, where the next size costs nothing more.
        let next_is_ruled_out = |size: f64| size < passed + 1.0 && trials.iter().filter(|it| it.fits()).count() > 1;
        let is_near = |size: f64| size <= passed * (1.0 + TOLERANCE);
        let is_tight = foreseen.is_some_and(|size| is_near(size) || next_is_ruled_out(size))
            || failed.is_some_and(|failed| is_near(failed as f64 - 1.0))
            || reached_max;
        let examples = foreseen.unwrap_or(passed).clamp(passed + CLEARANCE, passed + 1.0 - CLEARANCE);
        let at_most = match (foreseen, failed) {
            (Some(size), _) if is_tight => size.max(examples),
            (_, Some(failed)) => failed as f64,
            (size, None) => size.unwrap_or(passed * search.factor_up()).max(examples),
        };
        Some(Self { lengths, examples, at_most, is_tight, reached_max })
    }
}

fn settings(session: &Session<'_>, lengths: Lengths, start: Start) -> Result<Search, SearchError> {
    let (given, max) = (session.search, session.search.max());
    // The first size aims below the limit: a pass gives the guide a peak to extrapolate from, and a failure gives it none.
    let (size, factor) = match start {
        Start::Unknown => {
            let shapes = session.inputs.shapes(lengths)?;
            let guess = given.first_guess.as_ref().filter(|_| session.trials.is_empty());
            (
                guess
                    .zip(shapes)
                    .and_then(|(guess, shapes)| guess.size(&session.description, &shapes, given.concurrency, (1, max))),
                4.0,
            )
        }
        Start::Rough(examples) => (Some((examples * 0.9) as u64), 2.0),
        Start::Close(examples) => (Some((examples * (1.0 - TOLERANCE / 2.0)) as u64), 1.2),
    };
    let search = Search::new().with_steps(given.steps).with_max(max).with_start(size.unwrap_or(1).clamp(1, max));
    let search = search.with_factor_up(factor).with_factor_down(factor).with_memory_target(session.readings.ceiling());
    Ok(search.with_tolerance(TOLERANCE).with_confirm(false))
}
