//! The checks of a model that holds 1 MiB for each sample, and so has known answers.

use batchfit_backend::Outcome;
use batchfit_search::Search;

use super::report::{Finding, Sheet};
use super::trials::{Load, MIB, Trials, mib, told};

/// At these sizes each piece is a whole number of an allocator's blocks.
const SMALL: u64 = 128;
const LARGE: u64 = 384;
/// 4 TiB, which every allocator refuses at once.
const IMPOSSIBLE: u64 = 1 << 22;
/// The samples that the tight budget has room for.
const ROOM: u64 = 400;

/// Returns what is held beside the samples, if that could be read.
pub(super) fn allocation(sheet: &mut Sheet<'_>, trials: &mut Trials) -> Option<u64> {
    let (known, mut fixed_bytes) = ((LARGE - SMALL) * MIB, None);
    let (least, most) = (known * 95 / 100, known * 125 / 100);
    sheet.check("allocation", format!("{} is measured as {} to {}", mib(known), least / MIB, mib(most)), || {
        let (small, large) = (trials.peak(SMALL)?, trials.peak(LARGE)?);
        let measured = large.saturating_sub(small);
        let is_right = (least..=most).contains(&measured);
        // The other checks rest on the meter, and one that is wrong could not keep them within a budget.
        fixed_bytes = is_right.then(|| large.saturating_sub(LARGE * MIB));
        Ok(Finding::judged(is_right, mib(measured)))
    });
    fixed_bytes
}

pub(super) fn running_out(sheet: &mut Sheet<'_>, trials: &mut Trials, fixed_bytes: u64) {
    sheet.check("running out", "4 TiB is too large a size, and no error", || {
        let outcome = trials.run(IMPOSSIBLE)?;
        Ok(Finding::judged(matches!(outcome, Outcome::OutOfMemory(_) | Outcome::SizeLimit(_)), told(&outcome)))
    });
    let before = fixed_bytes + LARGE * MIB;
    sheet.check("memory comes back", format!("the next peak is {} again, within 10%", mib(before)), || {
        let after = trials.peak(LARGE)?;
        Ok(Finding::judged(after.abs_diff(before) <= before / 10, mib(after)))
    });
}

/// Returns the model under the tight budget.
pub(super) fn budget(sheet: &mut Sheet<'_>, load: Load<'_>, fixed_bytes: u64) -> Option<Trials> {
    let (beyond, mut loaded) = (ROOM * 3 / 2, None);
    sheet.check("budget", format!("with room for {ROOM} MiB, {beyond} MiB is out of memory"), || {
        let trials = loaded.insert(load(fixed_bytes + ROOM * MIB).map_err(|error| error.to_string())?);
        let outcome = trials.run(beyond)?;
        Ok(Finding::judged(matches!(outcome, Outcome::OutOfMemory(_)), told(&outcome)))
    });
    loaded
}

pub(super) fn search(sheet: &mut Sheet<'_>, trials: &mut Trials) {
    let (least, most) = (ROOM * 85 / 100, ROOM * 105 / 100);
    sheet.check("search", format!("the limit there is {least} to {most}, and is confirmed"), || {
        let report = trials.search(Search::new().with_start(SMALL).with_max(2 * ROOM))?;
        let is_right = report.confirmed && report.largest.is_some_and(|size| (least..=most).contains(&size));
        let (largest, confirmed) = (report.largest.unwrap_or(0), if report.confirmed { "" } else { "not " });
        Ok(Finding::judged(is_right, format!("{largest}, {confirmed}confirmed, in {} trials", report.trials.len())))
    });
}
