//! Tells a table's header from its titles and its examples.

use crate::error::quoted;
use crate::head::{Row, TITLES_ABOVE_TEXT};
use crate::names::{Meaning, Role};
use crate::{LengthsError, number};

/// What programs write for a value that they lack. A spreadsheet's own start with `#`, as `#N/A` does.
const NO_VALUE: [&str; 8] = ["na", "n/a", "<na>", "null", "none", "nil", "-", "?"];

/// Where in the head a table begins.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    Header(usize),
    /// There is no header.
    Example(usize),
}

pub(crate) fn above_lengths(head: &[Row], wanted: &[String]) -> Start {
    if head.first().is_some_and(is_pandas_default) {
        return Start::Header(0);
    }
    let width = usual_width(head);
    let is_all_numbers =
        |row: &Row| !row.is_comment && row.has_number() && row.cells.iter().all(|it| is_number_or_empty(it));
    let above_numbers = head.iter().take_while(|row| !is_all_numbers(row)).count();
    let is_known = |at: usize, width| {
        let row = &head[at];
        row.has_known_name(wanted) && !may_be_lengths(row) && row.cells.len() >= width && !is_title(head, at, wanted)
    };
    let known = (0..above_numbers).find(|&at| is_known(at, width));
    if let Some(at) = known {
        return Start::Header(at);
    }

    // Where examples start with text, a short row or a comment may be one of them.
    let starts_with_text = head.last().and_then(|row| row.cells.first()).is_some_and(|cell| !is_number_or_empty(cell));
    let is_above = |row: &&Row| !may_be_lengths(row) || (row.is_comment && !starts_with_text);
    let above = head.iter().take_while(is_above).count();
    let is_unknown = |&at: &usize| {
        let row = &head[at];
        // numpy writes its header as a comment.
        let names_an_id = width > 1 && row.cells.iter().any(|cell| Meaning::of(cell).role == Role::Tag);
        let is_remark = row.is_comment && !(names_an_id && row.cells.len() == width && !row.has_number());
        row.cells.len() >= width && !is_remark && !is_title(head, at, wanted) && above < head.len()
    };
    // Rows that are wider than their header are at fault, and do not make it a title.
    match (0..above).find(is_unknown).or((0..above).find(|&at| is_known(at, 2) && !head[at].is_comment)) {
        Some(at) => Start::Header(at),
        None if starts_with_text => Start::Example(0),
        None => Start::Example(above),
    }
}

/// Whether a row without numbers gives way to a header below it. Other text below it is a bad first example.
fn is_title(head: &[Row], at: usize, wanted: &[String]) -> bool {
    let Some(next) = head.get(at + 1).filter(|next| !may_be_lengths(next)) else { return false };
    let is_wider = next.cells.len() > head[at].cells.len();
    let is_set_off = next.follows_blank && (next.has_known_name(wanted) || !has_only_names(&head[at]));
    head[at].is_comment || is_wider || is_set_off || (has_only_names(next) && next.cells.len() == head[at].cells.len())
}

pub(crate) fn above_text(head: &[Row], wanted: &[String]) -> Result<Start, LengthsError> {
    let Some(first) = head.first() else { return Ok(Start::Example(0)) };
    if let Some(at) = known_above_text(head, wanted) {
        return Ok(Start::Header(at));
    }
    // Columns that are given by number suggest that there is no header, unless the first row looks like one.
    let is_by_number = wanted.iter().all(|side| side.starts_with(|c: char| c.is_ascii_digit()));
    if wanted.is_empty() || (is_by_number && has_only_single_words(first)) {
        let row = quoted(&first.cells.join(", "));
        let remedy = if wanted.is_empty() { "give their numbers" } else { "add a header such as `text`" };
        let problem = format!("{row} may be a header; if so, give --columns the columns' names, and if not, {remedy}");
        return Err(LengthsError::at(first.line, problem));
    }
    Ok(Start::Example(0))
}

/// A known name below other text may be an example, unless its row is wider, is set off, or holds only such names.
pub(crate) fn known_above_text(head: &[Row], wanted: &[String]) -> Option<usize> {
    (0..head.len().min(TITLES_ABOVE_TEXT + 1)).find(|&at| {
        let row = &head[at];
        let is_widest = head[..at].iter().all(|title| title.cells.len() < row.cells.len());
        let is_title = head.get(at + 1).is_some_and(|next| next.cells.len() > row.cells.len() && has_only_names(next));
        row.has_known_name(wanted) && !is_title && (is_widest || row.follows_blank || has_only_names(row))
    })
}

/// Whether every cell is a name that says what its column is.
pub(crate) fn has_only_names(row: &Row) -> bool {
    row.has_known_name(&[]) && row.cells.iter().all(|cell| Meaning::of(cell).role != Role::Unknown)
}

pub(crate) fn has_only_single_words(row: &Row) -> bool {
    !row.has_number() && row.cells.iter().all(|cell| cell.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}

/// Whether the row is an example, be it a good one or one such as `12O`, `12 tokens` or `N/A`.
fn may_be_lengths(row: &Row) -> bool {
    let is_bad_length = |cell: &String| {
        let is_mostly_digits = cell.bytes().filter(u8::is_ascii_digit).count() * 2 > cell.len();
        let is_mistyped = is_mostly_digits && cell.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let has_unit =
            cell.split_once(' ').is_some_and(|(first, unit)| number::is_numeric(first) && !unit.contains(' '));
        let is_spreadsheet_error = cell.starts_with('#') && cell.len() > 1 && *cell == cell.to_uppercase();
        cell.is_empty()
            || is_mistyped
            || has_unit
            || is_spreadsheet_error
            || NO_VALUE.contains(&cell.to_lowercase().as_str())
    };
    row.has_number() || (!row.is_comment && row.cells.iter().all(is_bad_length))
}

fn is_number_or_empty(cell: &str) -> bool {
    cell.is_empty() || number::is_numeric(cell)
}

/// The commonest number of cells in the rows that have a number. Of equals, the smallest.
fn usual_width(head: &[Row]) -> usize {
    let rows = head.iter().filter(|row| row.has_number() && !row.is_comment);
    let widths: Vec<_> = rows.map(|row| row.cells.len()).collect();
    let others = |width: &usize| (widths.iter().filter(|other| *other != width).count(), *width);
    widths.iter().copied().min_by_key(others).unwrap_or(1)
}

/// pandas' index has no name, and the columns that were given none are called 0 and 1.
pub(crate) fn is_pandas_default(row: &Row) -> bool {
    row.cells.split_first().is_some_and(|(index, names)| index.is_empty() && counts_up_from(names) == Some(0))
}

/// The first number, if each cell holds the next.
pub(crate) fn counts_up_from<'a>(cells: impl IntoIterator<Item = &'a String>) -> Option<u64> {
    let mut numbers = cells.into_iter().map(|cell| cell.parse::<u64>().ok());
    let first = numbers.next()??;
    numbers.zip(1..).all(|(number, step)| number.is_some() && number == first.checked_add(step)).then_some(first)
}
