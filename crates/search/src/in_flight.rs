//! Counts several batches in flight from the trial of one.
//!
//! Batches that really ran side by side would meet at their peaks only by chance, and a service sooner or later does. So
//! each is charged with all that the trial added to the loaded model.

use batchfit_backend::{Description, Outcome, Pool};

use crate::{Search, SearchError};

/// `outcome` with the peaks of all of the search's batches at once.
pub(crate) fn scaled(search: &Search, description: &Description, mut outcome: Outcome) -> Outcome {
    if let Outcome::Fits(pass) = &mut outcome {
        for peak in &mut pass.memory {
            let loaded = description.pool(&peak.pool).and_then(|pool| pool.loaded_bytes).unwrap_or(0);
            let others = peak.peak_bytes.saturating_sub(loaded).saturating_mul(search.concurrency - 1);
            peak.peak_bytes = peak.peak_bytes.saturating_add(others);
        }
    }
    outcome
}

/// Refuses a pass whose readings cannot show that the other batches fit too.
pub(crate) fn require_readings(search: &Search, pools: &[Pool], outcome: &Outcome) -> Result<(), SearchError> {
    let Some(pass) = outcome.measurement().filter(|_| search.concurrency > 1) else { return Ok(()) };
    let capacity = |name: &str| pools.iter().find(|pool| pool.name == name).map(|pool| pool.capacity_bytes);
    let sized: Vec<_> = pass
        .memory
        .iter()
        .filter_map(|peak| Some((&peak.pool, capacity(&peak.pool).or(peak.capacity_bytes)?)))
        .collect();
    let problem = match sized.iter().find(|(_, capacity)| *capacity == Pool::UNKNOWN_CAPACITY) {
        Some((pool, _)) => format!("{pool} does not tell its size; give --memory"),
        None if sized.is_empty() => "this backend reads none; search it through `isolate`, which does".to_owned(),
        None => return Ok(()),
    };
    Err(SearchError::Settings(format!("concurrency is counted from a trial's peak in memory, and {problem}")))
}
