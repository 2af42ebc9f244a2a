//! A table's first rows, and the separator that they show.

use crate::rows::Rows;
use crate::{names, number};

/// The likeliest first. Spaces come into question only where none of these does.
const SEPARATORS: [u8; 4] = [b'\t', b';', b'|', b','];
const HEAD_ROWS: usize = 200;
/// Above text, only so many rows may be titles.
pub(crate) const TITLES_ABOVE_TEXT: usize = 4;

/// A row that is not blank, with its cells trimmed.
pub(crate) struct Row {
    pub line: u64,
    /// Without the empty ones at the end.
    pub cells: Vec<String>,
    /// Whether it starts with `# `. The space tells it from a spreadsheet's `#N/A`.
    pub is_comment: bool,
    pub follows_blank: bool,
}

impl Row {
    pub(crate) fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| number::is_numeric(cell))
    }

    pub(crate) fn has_known_name(&self, wanted: &[String]) -> bool {
        !self.has_number() && self.cells.iter().any(|cell| names::is_known(cell, wanted))
    }
}

pub(crate) fn read(sample: &str, separator: u8) -> Vec<Row> {
    let mut rows = Rows::new(sample.as_bytes(), separator);
    let mut head = Vec::new();
    let mut follows_blank = false;
    // A bad row ends the head. It is reported when the examples are read.
    while head.len() < HEAD_ROWS && rows.advance().unwrap_or(false) {
        if !rows.is_blank() {
            let is_comment = rows.written.starts_with(b"# ");
            let cells = rows.cells.iter().take(rows.width());
            let mut cells: Vec<_> = cells.map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
            if is_comment && separator == b' ' {
                cells.remove(0);
            }
            follows_blank |= rows.follows_empty_line;
            head.push(Row { line: rows.line, cells, is_comment, follows_blank });
        }
        follows_blank = rows.is_blank();
    }
    head
}

pub(crate) fn separator(sample: &str, wanted: &[String], takes_text: bool) -> u8 {
    let by_header = if takes_text { separator_of_header(sample, wanted) } else { None };
    by_header.unwrap_or_else(|| separator_of_rows(sample, takes_text))
}

/// Text holds any mark, so its header is the better witness.
fn separator_of_header(sample: &str, wanted: &[String]) -> Option<u8> {
    let names = |separator: u8| {
        let head = read(sample, separator);
        let header = head.iter().take(TITLES_ABOVE_TEXT + 1).position(|row| row.has_known_name(wanted))?;
        Some((head[header].cells.len(), separator))
    };
    // Of equals the last is taken, so a header of one name gets the comma.
    SEPARATORS.into_iter().filter_map(names).max_by_key(|&(names, _)| names).map(|(_, separator)| separator)
}

/// The separator that splits the most rows into one number of cells.
fn separator_of_rows(sample: &str, takes_text: bool) -> u8 {
    let agreeing = |separator: u8| {
        let rows = read(sample, separator);
        // A title may hold any mark, so rows of numbers decide. A separator may also just end each of them.
        let rows: Vec<_> = rows.iter().filter(|row| takes_text || (row.has_number() && !row.is_comment)).collect();
        let is_split = |row: &Row| row.cells.len() > 1 || !takes_text;
        let alike = |row: &Row| rows.iter().filter(|other| other.cells.len() == row.cells.len()).count();
        rows.iter().filter(|row| is_split(row)).map(|row| (alike(row), row.cells.len())).max().unwrap_or_default()
    };
    let in_question = SEPARATORS.into_iter().chain((!takes_text).then_some(b' '));
    let scores = in_question.filter(|separator| sample.as_bytes().contains(separator)).map(|it| (agreeing(it), it));
    // Any separator that leaves whole rows as they are agrees with itself, so one that splits some of them comes first.
    let best = scores.rev().max_by_key(|&((rows, cells), separator)| (cells > 1 && separator != b' ', cells > 1, rows));
    best.filter(|&((rows, cells), separator)| rows > 0 && (cells > 1 || separator != b' '))
        .map_or(b',', |(_, separator)| separator)
}
