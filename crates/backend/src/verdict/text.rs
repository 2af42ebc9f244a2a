//! Patterns compiled on first use, and the tidying of raw lines.

use std::borrow::Cow;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

const EXCERPT_BYTES: usize = 1000;

/// An ASCII regex that ignores case and costs nothing until it is used.
pub(super) struct Pattern {
    source: &'static str,
    compiled: OnceLock<Regex>,
}

impl Pattern {
    pub(super) const fn new(source: &'static str) -> Self {
        Self { source, compiled: OnceLock::new() }
    }

    pub(super) fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            let regex = RegexBuilder::new(self.source).unicode(false).case_insensitive(true).build();
            regex.expect("built-in patterns are valid")
        })
    }

    pub(super) fn is_in(&self, line: &str) -> bool {
        self.regex().is_match(line.as_bytes())
    }
}

/// Joins regexes into one that matches any of them.
macro_rules! any_of {
    ($first:expr $(, $rest:expr)* $(,)?) => { concat!("(?:", $first, $("|", $rest,)* ")") };
}
pub(super) use any_of;

pub(super) fn without_colours(line: &str) -> Cow<'_, str> {
    let Some((head, tail)) = line.split_once('\x1b') else { return Cow::Borrowed(line) };
    let mut plain = String::with_capacity(line.len());
    plain.push_str(head);
    for piece in tail.split('\x1b') {
        let after_sequence = piece.strip_prefix('[').and_then(|code| code.split_once(|c| ('@'..='~').contains(&c)));
        plain.push_str(after_sequence.map_or(piece, |(_, text)| text));
    }
    Cow::Owned(plain)
}

/// A bounded part of `line` that includes the byte at `focus`.
pub(super) fn excerpt(line: &str, focus: usize) -> &str {
    let start = focus.saturating_sub(EXCERPT_BYTES / 2).min(line.len().saturating_sub(EXCERPT_BYTES));
    &line[line.floor_char_boundary(start)..line.floor_char_boundary(start + EXCERPT_BYTES)]
}
