//! Which modules hold a recording's peak.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Recording;
use crate::ModuleBytes;
use crate::answer::breakdown;
use crate::size::Size;
use crate::torch::{Holding, Moment};

/// For the inputs, the loss, and whatever the outermost module makes itself.
const OUTSIDE: &str = "(the model and its step)";
const BUCKETS: &str = "(DDP's buckets)";

pub(super) fn at_peak(recording: &Recording, bucket_bytes: u64) -> Vec<ModuleBytes> {
    let names: Vec<_> = recording.modules.iter().map(|path| without_numbers(path)).collect();
    let mut held: BTreeMap<&str, Moment> = BTreeMap::new();
    for live in recording.live_after(recording.events_to_peak()) {
        let name = names.get(live.module).map(String::as_str).filter(|name| !name.is_empty());
        held.entry(name.unwrap_or(OUTSIDE)).or_default().add(live.holding, Size::fixed(live.bytes));
    }
    if bucket_bytes > 0 {
        held.entry(BUCKETS).or_default().add(Holding::Gradients, Size::fixed(bucket_bytes));
    }
    let row = |(name, moment): (&str, Moment)| {
        let breakdown = breakdown(&moment, 1);
        ModuleBytes { name: name.to_owned(), bytes: breakdown.of_tensors(), breakdown }
    };
    let mut modules: Vec<_> = held.into_iter().map(row).collect();
    modules.sort_by_key(|module| Reverse(module.bytes));
    modules
}

/// A number at the start stays: there it tells the unlike layers of a `Sequential` apart.
fn without_numbers(path: &str) -> String {
    let is_repeated = |place: usize, part: &str| place > 0 && part.parse::<u64>().is_ok();
    let parts = path.split('.').enumerate().map(|(place, part)| if is_repeated(place, part) { "*" } else { part });
    parts.collect::<Vec<_>>().join(".")
}
