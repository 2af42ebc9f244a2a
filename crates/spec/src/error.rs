//! The crate's one error, and the helpers that word it.

use std::ops::Range;

/// Names longer than this are shortened in messages and get no suggestion.
const LONGEST_QUOTE: usize = 60;

/// Why a spec, an axis or a dtype was refused. It displays as the cause, in one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct SpecError {
    cause: String,
    text: String,
    span: Option<Range<usize>>,
    help: Option<String>,
}

impl SpecError {
    /// The source that [`span`](Self::span) points into. It is empty when the cause lies in no text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The bytes of [`text`](Self::text) that are at fault.
    pub fn span(&self) -> Option<Range<usize>> {
        self.span.clone()
    }

    /// The next step.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    pub(crate) fn new(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { cause: cause.into(), text: String::new(), span: None, help: Some(help.into()) }
    }

    pub(crate) fn at(self, span: &Range<usize>) -> Self {
        Self { span: Some(span.clone()), ..self }
    }

    /// Attaches the source. A span that does not lie in it is dropped, so that slicing is always safe.
    pub(crate) fn within(self, text: &str) -> Self {
        let span = self.span.filter(|span| !text.is_empty() && text.get(span.clone()).is_some());
        Self { text: text.to_owned(), span, ..self }
    }

    pub(crate) fn all_of(self, text: &str) -> Self {
        self.at(&(0..text.len())).within(text)
    }
}

/// A user's words in backticks, short and on one line.
pub(crate) fn quoted(words: &str) -> String {
    let shown: String = words.chars().take(LONGEST_QUOTE).map(|c| if c.is_control() { ' ' } else { c }).collect();
    let more = if words.chars().nth(LONGEST_QUOTE).is_some() { "…" } else { "" };
    format!("`{shown}{more}`")
}

/// `advice`, after the known name nearest to `typed` if one is near enough to be a slip.
pub(crate) fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>, advice: &str) -> String {
    let lower = typed.to_lowercase();
    let length = lower.chars().count();
    let nearest = known
        .into_iter()
        .filter(|name| *name != typed && name.len().max(typed.len()) <= LONGEST_QUOTE)
        .map(|name| (strsim::osa_distance(&lower, &name.to_lowercase()), name))
        .filter(|&(distance, name)| {
            let slip = distance < length && distance <= length.div_ceil(3);
            let shortened = length.min(name.len()) >= 3 && (name.starts_with(&lower) || lower.starts_with(name));
            slip || shortened
        })
        .min();
    match nearest {
        Some((_, name)) => format!("did you mean {}? Otherwise {advice}", quoted(name)),
        None => advice.to_owned(),
    }
}
