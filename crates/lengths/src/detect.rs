//! Tells a file's format from its start.

use crate::error::quoted;
use crate::{LengthsError, LengthsFormat, head, header, number};

/// `Auto` stands for a table or a plain list of numbers.
pub(crate) fn format(sample: &str, wanted: &[String], takes_text: bool) -> Result<LengthsFormat, LengthsError> {
    if is_json(sample, takes_text) {
        return Ok(LengthsFormat::Jsonl);
    }
    if takes_text && wanted.is_empty() { format_of_text(sample) } else { Ok(LengthsFormat::Auto) }
}

pub(crate) fn is_json(sample: &str, takes_text: bool) -> bool {
    // A comment above JSON is refused as that, and not as a table that makes no sense.
    let is_content = |line: &&str| !line.is_empty() && (takes_text || !line.starts_with(['#', '/', '`']));
    let first = sample.lines().map(str::trim).find(is_content).unwrap_or_default();
    // Text may start with a bracket too, as in `[Music]`.
    first.starts_with('{') || first.starts_with(if takes_text { "[\"" } else { "[" })
}

fn format_of_text(sample: &str) -> Result<LengthsFormat, LengthsError> {
    let head = head::read(sample, head::separator(sample, &[], true));
    let Some(first) = head.first() else { return Ok(LengthsFormat::Text) };
    if head.iter().all(|row| row.has_number() && row.cells.iter().all(|cell| number::is_numeric(cell))) {
        let problem = "there are numbers and no text; leave out --tokenizer, or give --format text";
        return Err(LengthsError::at(first.line, problem));
    }
    let named = header::known_above_text(&head, &[]).map(|at| &head[at]);
    let is_unspaced = !sample.trim_start().lines().next().unwrap_or_default().contains(' ');
    let unnamed = Some(first).filter(|row| row.cells.len() > 1 && is_unspaced && header::has_only_single_words(row));
    let Some(row) = named.or(unnamed) else { return Ok(LengthsFormat::Text) };
    if named.is_some() && row.cells.len() > 1 && (header::has_only_names(row) || header::has_only_single_words(row)) {
        return Ok(LengthsFormat::Auto);
    }
    let problem = format!(
        "{} may be a header or an example; give --format csv for a table, or --format text for one example a line",
        quoted(&row.cells.join(", "))
    );
    Err(LengthsError::at(row.line, problem))
}
