//! Figures as people read them, the same in the terminal and on a page.

use batchfit_backend::Pool;
use bytesize::ByteSize;

/// The suffixes of large counts.
pub const COUNT_SCALES: [(f64, &str); 4] = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")];

/// `1.25 GiB`.
pub fn bytes(bytes: u64) -> String {
    let digits = if bytes >= 1 << 30 { 2 } else { 1 };
    format!("{:.digits$}", ByteSize(bytes)).replace(".00 ", " ").replace(".0 ", " ")
}

/// What a pool may hold, to stand before "of NAME".
pub fn capacity(pool: &Pool) -> String {
    known_capacity(pool).map_or("all".to_owned(), bytes)
}

pub(crate) fn known_capacity(pool: &Pool) -> Option<u64> {
    Some(pool.capacity_bytes).filter(|&bytes| bytes != Pool::UNKNOWN_CAPACITY)
}

/// `4 GiB of host, 20 MiB once loaded`.
pub fn pool(pool: &Pool) -> String {
    let loaded = pool.loaded_bytes.map(|loaded| format!(", {} once loaded", bytes(loaded)));
    format!("{} of {}{}", capacity(pool), pool.name, loaded.unwrap_or_default())
}

/// `10%`.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// A count such as a model's parameters: `81.9M`.
pub fn count(count: u64) -> String {
    let scale = COUNT_SCALES.into_iter().find(|(scale, _)| count as f64 >= *scale);
    scale.map_or(count.to_string(), |(scale, suffix)| format!("{:.1}{suffix}", count as f64 / scale))
}

/// Three digits: `0.412`, `41.2` or `4120`.
pub fn rate(value: f64) -> String {
    let decimals = (2.0 - value.max(1e-9).log10().floor()).max(0.0) as usize;
    format!("{value:.decimals$}")
}

/// `412 ms` or `4.12 s`.
pub fn seconds(seconds: f64) -> String {
    if seconds < 1.0 { format!("{} ms", rate(seconds * 1e3)) } else { format!("{} s", rate(seconds)) }
}
