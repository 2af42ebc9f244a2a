//! Tells a leak, which no size survives, from memory that grows for a few steps and then settles.

use batchfit_backend::{Description, Pool, Purpose};

use crate::creep::{self, Creep};
use crate::settings::LONGER;
use crate::{Search, TrialRecord};

/// Two paces are the same if neither is more than this times the other.
const SAME_PACE: f64 = 1.5;
/// Steps explain the readings if they leave less than this part of what the size leaves unexplained.
const UNEXPLAINED: f64 = 0.05;
/// A smaller departure from a line, as a share of the pool, is rounding, or on the host the sampling's noise.
const ROUNDING: f64 = 1e-4;
const HOST_ROUNDING: f64 = 5e-3;

/// What confirmations of three lengths at one size show.
pub(crate) enum Finding<'a> {
    Settles,
    /// Only a further one of so many steps can tell.
    Needs(u32),
    Leaks(Creep<'a>),
}

/// Judges `size`, which has passed the longest confirmation with more memory than a short trial takes.
pub(crate) fn judge<'a>(search: &Search, trials: &[TrialRecord], pools: &'a [Pool], size: u64) -> Finding<'a> {
    let long = creep::longest_steps(search);
    let (middle, short) = (long / LONGER, long / LONGER / LONGER);
    let run = |steps| trials.iter().rfind(|it| (it.purpose, it.size, it.steps) == (Purpose::Confirm, size, steps));
    let used = |pool: &Pool, steps| run(steps)?.share_of(pool);
    let growth = |pool: &Pool, from, to| Some(used(pool, to)? - used(pool, from)?);
    if run(middle).is_none() {
        return Finding::Needs(middle);
    }
    for pool in pools {
        let Some(late) = growth(pool, middle, long).filter(|&late| late > creep::noise(pool)) else { continue };
        if run(short).is_none() {
            return Finding::Needs(short);
        }
        let pace = late / f64::from(long - middle);
        let early_pace = growth(pool, short, middle).unwrap_or(0.0) / f64::from(middle - short);
        if pace <= early_pace * SAME_PACE && early_pace <= pace * SAME_PACE {
            let full_at = f64::from(long) + (1.0 - used(pool, long).unwrap_or(1.0)) / pace;
            return Finding::Leaks(Creep { pool, full_at });
        }
    }
    Finding::Settles
}

/// Whether the readings, however little they stray from a line in the size, do so by the count of steps. A leak shows in
/// that way before it is above the noise, and also where a warm worker carries it from one trial into the next.
pub(crate) fn is_suspected(trials: &[TrialRecord], description: &Description) -> bool {
    let counts =
        [steps_so_far(trials, |_| false), steps_so_far(trials, TrialRecord::fits), steps_so_far(trials, |_| true)];
    let is_comparable = |pool: &&Pool| !(pool.name == Pool::HOST && description.confirmations_fragment);
    description.memory.iter().filter(is_comparable).any(|pool| {
        let used = |trial: &TrialRecord| trial.share_of(pool);
        let rounding = if pool.name == Pool::HOST { HOST_ROUNDING } else { ROUNDING };
        counts.iter().any(|steps| {
            let point = |(trial, &steps): (&TrialRecord, &f64)| Some([trial.size as f64, steps, used(trial)?]);
            steps_explain(&trials.iter().zip(steps).filter_map(point).collect::<Vec<_>>(), rounding)
        })
    })
}

/// The steps that each trial's process had made by its end, if those of the earlier trials that `carry` still count.
fn steps_so_far(trials: &[TrialRecord], carry: fn(&TrialRecord) -> bool) -> Vec<f64> {
    let mut carried = 0.0;
    let count = |trial: &TrialRecord| {
        let steps = f64::from(trial.steps_run().unwrap_or(trial.steps));
        let so_far = if trial.purpose == Purpose::Confirm { steps } else { carried + steps };
        carried += if carry(trial) { steps } else { 0.0 };
        so_far
    };
    trials.iter().map(count).collect()
}

/// Each point is a size, a count of steps and a reading. Three points would fit any such plane.
fn steps_explain(points: &[[f64; 3]], rounding: f64) -> bool {
    let centred = |at: usize| {
        let mean = points.iter().map(|point| point[at]).sum::<f64>() / points.len() as f64;
        points.iter().map(|point| point[at] - mean).collect::<Vec<_>>()
    };
    let (steps, readings) = (without(&centred(1), &centred(0)), without(&centred(2), &centred(0)));
    let (stray, rest) = (length(&readings), length(&without(&readings, &steps)));
    points.len() > 3 && stray > rounding && dot(&readings, &steps) > 0.0 && rest < stray * UNEXPLAINED
}

/// What is left of `values` once the best multiple of `cause` is taken off.
fn without(values: &[f64], cause: &[f64]) -> Vec<f64> {
    let multiple = dot(values, cause) / dot(cause, cause).max(f64::MIN_POSITIVE);
    values.iter().zip(cause).map(|(value, cause)| value - multiple * cause).collect()
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn length(values: &[f64]) -> f64 {
    dot(values, values).sqrt()
}
