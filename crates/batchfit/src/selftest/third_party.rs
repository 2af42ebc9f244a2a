//! The checks of a worker whose model is not known. Its own readings make the known answers.

use batchfit_backend::Outcome;
use batchfit_search::Search;

use super::report::{Finding, Sheet};
use super::trials::{Load, MIB, Trials, mib, told};

/// The least that a search gets beyond what one sample takes.
const LEAST_ROOM: u64 = 512 * MIB;
/// Below this limit, halves of it are too coarse to compare.
const FEWEST_SAMPLES: u64 = 8;

/// `roomy` is the worker under the user's own budget.
pub(super) fn check(sheet: &mut Sheet<'_>, mut roomy: Trials, load: Load<'_>) {
    let mut first = None;
    sheet.check("step", "size 1 passes, and its peak is read", || {
        Ok(Finding::judged(true, mib(*first.insert(roomy.peak(1)?))))
    });
    drop(roomy);
    let Some(first) = first else { return };
    let load = |bytes| load(bytes).map_err(|error| error.shareable().to_owned());
    let search = || Search::new().with_confirm(false);

    let (budget, mut found) = (first + LEAST_ROOM.max(first / 2), None);
    sheet.check("running out", format!("under {}, a search ends at running out of memory", mib(budget)), || {
        let mut trials = load(budget)?;
        let report = trials.search(search())?;
        let failed = report.trials.iter().find(|trial| Some(trial.size) == report.smallest_failed);
        let failed = failed.ok_or_else(|| format!("no size failed, up to {}", report.largest.unwrap_or(0)))?;
        let ran_out = matches!(failed.outcome, Outcome::OutOfMemory(_));
        found = report.largest.filter(|_| ran_out).map(|largest| (trials, largest, failed.size));
        Ok(Finding::judged(found.is_some(), format!("at {}, {}", failed.size, told(&failed.outcome))))
    });
    let Some((mut trials, largest, failed)) = found else { return };
    if largest < FEWEST_SAMPLES {
        let why = format!("only {largest} fit; give the worker smaller samples");
        return sheet
            .check("allocation", format!("at least {FEWEST_SAMPLES} samples fit"), || Ok(Finding::skipped(why)));
    }

    sheet.check("budget", "twice the limit is out of memory", || {
        // As a search, because a peak above the budget fails a trial only there.
        let report = trials.search(Search::new().with_require(2 * failed))?;
        let outcome = report.trials.first().map_or(&Outcome::Cancelled, |trial| &trial.outcome);
        Ok(Finding::judged(matches!(outcome, Outcome::OutOfMemory(_)), told(outcome)))
    });
    let (half, near, mut peaks) = (largest / 2, largest - largest / 10, None);
    sheet.check("memory comes back", format!("after that, {near} passes"), || {
        let (at_near, _) = *peaks.insert((trials.peak(near)?, trials.peak(half)?));
        Ok(Finding::judged(true, format!("with a peak of {}", mib(at_near))))
    });
    let Some((at_near, at_half)) = peaks else { return };
    let capacity = trials.description.memory.iter().map(|pool| pool.capacity_bytes).fold(budget, u64::min);
    let nearly_full = first + capacity.saturating_sub(first) * 6 / 10;
    sheet.check("allocation", format!("the peak rises with the size, to {} or more", mib(nearly_full)), || {
        let measured = format!("{}, {} and {} at 1, {half} and {near}", mib(first), mib(at_half), mib(at_near));
        Ok(Finding::judged(first < at_half && at_half < at_near && at_near >= nearly_full, measured))
    });
    drop(trials);

    let (least, most) = (half * 3 / 4, half * 5 / 4);
    sheet.check("search", format!("under the peak of {half}, the limit is {least} to {most}"), || {
        let largest = load(at_half)?.search(search().with_max(failed))?.largest.unwrap_or(0);
        Ok(Finding::judged((least..=most).contains(&largest), largest.to_string()))
    });
}
