//! What a table's head says of the whole: its columns, those that count, and where the examples start.

use crate::LengthsError;
use crate::choice::Choice;
use crate::column::{Column, Holds};
use crate::error::quoted;
use crate::head::Row;
use crate::header::{self, Start};

/// Fewer numbers than this may count up by chance.
const FEWEST_INDEXED_ROWS: usize = 3;

pub(crate) struct Layout {
    pub columns: Vec<Column>,
    pub choice: Choice,
    pub has_header: bool,
    /// Whether names chose the columns, so that the values of later rows can put the choice in doubt.
    pub is_by_meaning: bool,
    /// The lines above this one hold no examples.
    pub first_line: u64,
}

impl Layout {
    /// `None` if there are no rows.
    pub(crate) fn of(head: &[Row], wanted: &[String], takes_text: bool) -> Result<Option<Self>, LengthsError> {
        let start = if takes_text { header::above_text(head, wanted)? } else { header::above_lengths(head, wanted) };
        let (Start::Header(at) | Start::Example(at)) = start;
        let Some(first) = head.get(at) else { return Ok(None) };
        let has_header = matches!(start, Start::Header(_));
        let examples = &head[at + usize::from(has_header)..];
        let has_names = has_header && !header::is_pandas_default(first);
        let mut columns: Vec<_> = match has_names {
            true => first.cells.iter().map(|name| Column::new(name)).collect(),
            false => (1..=first.cells.len().max(1)).map(|number| Column::new(&format!("column {number}"))).collect(),
        };
        for row in examples {
            for (column, cell) in columns.iter_mut().zip(&row.cells) {
                column.note(Holds::of_cell(cell));
            }
        }
        let choice = if has_names || !wanted.is_empty() {
            Choice::new(&columns, wanted, takes_text)
        } else if has_header {
            in_order(1..columns.len())
        } else {
            without_header(examples, columns.len())
        };
        Ok(Some(Self {
            choice: choice.map_err(|problem| LengthsError::at(first.line, problem))?,
            columns,
            has_header,
            is_by_meaning: has_names && wanted.is_empty(),
            first_line: first.line + u64::from(has_header),
        }))
    }
}

fn without_header(examples: &[Row], width: usize) -> Result<Choice, String> {
    if let [first, _, ..] = examples
        && header::counts_up_from(&first.cells) == Some(0)
    {
        return Err(format!(
            "{} may be an example, or the header that pandas gives unnamed columns; \
             remove a header, or add one such as `length` above an example",
            quoted(&first.cells.join(", "))
        ));
    }
    let may_have_index = width > 1 && examples.len() >= FEWEST_INDEXED_ROWS;
    match header::counts_up_from(examples.iter().filter_map(|row| row.cells.first())).filter(|_| may_have_index) {
        Some(0) => in_order(1..width),
        Some(_) => Err("the first column counts up, so it may number the rows or hold lengths; \
             say which with --columns 2 or --columns 1,2"
            .to_owned()),
        None => in_order(0..width),
    }
}

fn in_order(places: std::ops::Range<usize>) -> Result<Choice, String> {
    match places.len() {
        1 | 2 => Ok(Choice::in_order(places)),
        count => Err(format!("there are {count} columns with no names; give their numbers to --columns, as in 1,2")),
    }
}
