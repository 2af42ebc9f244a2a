//! Tells a table's header from its title and its examples.

use crate::error::quoted;
use crate::{columns, number};

const INDEX: &str = "index";

/// A row that is not blank, with its cells trimmed.
pub(crate) struct Row {
    pub line: u64,
    pub cells: Vec<String>,
}

impl Row {
    pub(crate) fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| number::is_numeric(cell))
    }

    /// Such as `12O`, which is a bad example and no column's name.
    fn is_mistyped(&self) -> bool {
        let mostly_digits = |cell: &String| cell.bytes().filter(u8::is_ascii_digit).count() * 2 > cell.len();
        self.cells.iter().all(|cell| mostly_digits(cell) && cell.bytes().all(|byte| byte.is_ascii_alphanumeric()))
    }

    pub(crate) fn is_header(&self, wanted: &[String]) -> bool {
        !self.has_number() && self.cells.iter().any(|cell| columns::is_known(cell, wanted))
    }
}

/// How many rows precede the examples, and the columns' names: without a header, their numbers. `None` without rows.
pub(crate) fn find(head: &[Row], wanted: &[String], takes_text: bool) -> Option<(usize, Vec<String>)> {
    if let Some(names) = pandas_header(head.first()?) {
        return Some((1, names));
    }
    let above_numbers = head.iter().take_while(|row| !row.has_number() && !row.is_mistyped()).count();
    let known = match takes_text {
        true => head
            .iter()
            .position(|row| row.is_header(wanted))
            .filter(|&at| at == 0 || head[0].cells.len() < head[at].cells.len()),
        // Of a title and a header that both have a known name, the header is the wider or the later.
        false => (0..head.len())
            .filter(|&at| head[at].is_header(wanted) && head[..at].iter().all(|row| !is_data(row)))
            .max_by_key(|&at| head[at].cells.len()),
    };
    // Text right below text of the same width is more likely a bad first example than a header below a title.
    let unknown = (0..above_numbers).find(|&at| {
        let is_title = |next: &Row| next.cells.len() > head[at].cells.len() || next.line > head[at].line + 1;
        at + 1 == above_numbers || !is_title(&head[at + 1])
    });
    let Some(at) = known.or(unknown.filter(|_| !takes_text && above_numbers < head.len())) else {
        return Some((0, numbered(head)?));
    };
    match head.get(at + 1) {
        // A title alone, above rows that have no header.
        Some(next) if known.is_none() && next.cells.len() > head[at].cells.len() => {
            Some((at + 1, numbered(&head[at + 1..])?))
        }
        _ => Some((at + 1, head[at].cells.clone())),
    }
}

fn is_data(row: &Row) -> bool {
    row.cells.iter().all(|cell| cell.is_empty() || number::is_numeric(cell))
}

/// pandas' index has no name, and the columns that were given none are called 0 and 1.
fn pandas_header(first: &Row) -> Option<Vec<String>> {
    let (index, columns) = first.cells.split_first()?;
    let names = || [INDEX.to_owned()].into_iter().chain((2..=first.cells.len()).map(number_as_name)).collect();
    (index.is_empty() && counts_from_zero(columns)).then(names)
}

/// Names for columns that have none. A first one that counts the rows is their index.
fn numbered(rows: &[Row]) -> Option<Vec<String>> {
    let mut names: Vec<_> = (1..=rows.first()?.cells.len()).map(number_as_name).collect();
    if names.len() > 1 && rows.len() > 2 && counts_from_zero(rows.iter().map(|row| &row.cells[0])) {
        names[0] = INDEX.to_owned();
    }
    Some(names)
}

fn number_as_name(number: usize) -> String {
    format!("column {number}")
}

fn counts_from_zero<'a>(cells: impl IntoIterator<Item = &'a String>) -> bool {
    cells.into_iter().enumerate().all(|(at, cell)| cell.parse() == Ok(at))
}

/// A warning, if a first row that is counted as an example may be a header.
pub(crate) fn doubt(first: &Row, takes_text: bool) -> Option<String> {
    let are_words = takes_text && first.cells.iter().all(|cell| !cell.contains(char::is_whitespace));
    (are_words || counts_from_zero(&first.cells)).then(|| {
        let (line, row) = (first.line, quoted(&first.cells.join(", ")));
        let remedy = if takes_text { "name its columns" } else { "remove it" };
        format!("line {line}, {row}, is counted as an example; if it is a header, {remedy}")
    })
}
