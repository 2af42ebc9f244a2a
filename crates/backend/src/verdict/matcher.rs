//! Applies the table of rules to one line.

use std::sync::LazyLock;

use super::Cause;
use super::context;
use super::rules::{Meaning, RULES};

/// Fragments without which a line can be neither an exception nor the heading of one.
const EXCEPTION_FRAGMENTS: [&str; 4] = ["error", "exception", "traceback (", "panicked at"];
const EXCEPTION_BIT: usize = u64::BITS as usize - 1;
const _: () = assert!(RULES.len() <= EXCEPTION_BIT);

/// Every fragment with its bit, filed under its first three bytes, so that one pass over a line finds them all.
struct FragmentIndex {
    bucket_of: Vec<u8>,
    buckets: Vec<Vec<(&'static [u8], usize)>>,
}

const KEYS: usize = 1 << 15;

/// A key holds the low five bits, which letter case does not change, of the last three bytes.
fn next_key(key: usize, byte: u8) -> usize {
    (key << 5 | usize::from(byte & 31)) % KEYS
}

static INDEX: LazyLock<FragmentIndex> = LazyLock::new(|| {
    let mut index = FragmentIndex { bucket_of: vec![0; KEYS], buckets: vec![Vec::new()] };
    let of_rules =
        RULES.iter().enumerate().flat_map(|(bit, rule)| rule.fragments.iter().map(move |fragment| (*fragment, bit)));
    for (fragment, bit) in of_rules.chain(EXCEPTION_FRAGMENTS.map(|fragment| (fragment, EXCEPTION_BIT))) {
        let bucket = &mut index.bucket_of[fragment.bytes().take(3).fold(0, next_key)];
        if *bucket == 0 {
            *bucket = u8::try_from(index.buckets.len()).expect("fragments have fewer than 256 distinct beginnings");
            index.buckets.push(Vec::new());
        }
        index.buckets[usize::from(*bucket)].push((fragment.as_bytes(), bit));
    }
    index
});

/// The rules that are worth trying on a line.
#[derive(Clone, Copy)]
pub(super) struct Candidates(u64);

impl Candidates {
    pub(super) fn of(line: &str) -> Self {
        let (index, bytes) = (&*INDEX, line.as_bytes());
        let (mut bits, mut key) = (0, 0);
        for (at, &byte) in bytes.iter().enumerate() {
            key = next_key(key, byte);
            let bucket = index.bucket_of[key];
            if bucket != 0 {
                let rest = &bytes[at.saturating_sub(2)..];
                for &(fragment, bit) in &index.buckets[usize::from(bucket)] {
                    let present = rest.get(..fragment.len()).is_some_and(|start| start.eq_ignore_ascii_case(fragment));
                    bits |= u64::from(present) << bit;
                }
            }
        }
        Self(bits)
    }

    pub(super) fn may_be_exception(self) -> bool {
        self.has(EXCEPTION_BIT)
    }

    fn has(self, bit: usize) -> bool {
        self.0 >> bit & 1 == 1
    }

    /// What `line` means by itself, and where it says so.
    pub(super) fn meaning(self, line: &str) -> Option<(Meaning, usize)> {
        if self.0 == 0 {
            return None;
        }
        RULES.iter().enumerate().filter(|&(bit, _)| self.has(bit)).find_map(|(_, rule)| {
            let mut starts = rule.pattern.regex().find_iter(line.as_bytes()).map(|found| found.start());
            let at = match rule.meaning {
                Meaning::Harmless | Meaning::Fallout | Meaning::Ended => starts.next()?,
                _ => context::first_report(line, starts)?,
            };
            Some((if context::is_warning(line, at) { as_warning(rule.meaning)? } else { rule.meaning }, at))
        })
    }
}

/// A program survives what it only warns of, but one that warns of running out has likely dropped work.
fn as_warning(meaning: Meaning) -> Option<Meaning> {
    match meaning {
        Meaning::Definite(Cause::OutOfMemory) => Some(Meaning::Suspected(Cause::OutOfMemory)),
        Meaning::Definite(_) | Meaning::Suspected(_) | Meaning::Error => None,
        other => Some(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rule_compiles_and_is_reached_by_each_of_its_fragments() {
        for (bit, rule) in RULES.iter().enumerate() {
            assert!(!rule.pattern.is_in(""), "rule {bit}");
            for fragment in rule.fragments {
                assert!(Candidates::of(&format!("> {}", fragment.to_uppercase())).has(bit), "{fragment}");
            }
        }
    }
}
