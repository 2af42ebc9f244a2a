//! Reads a table's examples. Below the header, a row that is not blank is an example or an error.

use std::io::Read;

use crate::choice::{self, Choice};
use crate::collect::{Cell, Collector};
use crate::column::Holds;
use crate::error::{Place, quoted};
use crate::layout::Layout;
use crate::rows::Rows;
use crate::{LengthsError, LengthsFormat, head, number, text};

pub(crate) fn read(
    input: &mut dyn Read,
    sample: &str,
    format: LengthsFormat,
    wanted: &[String],
    collector: &mut Collector,
) -> Result<(), LengthsError> {
    let takes_text = collector.takes_text();
    let separator = if format == LengthsFormat::Tsv { b'\t' } else { head::separator(sample, wanted, takes_text) };
    let Some(layout) = Layout::of(&head::read(sample, separator), wanted, takes_text)? else { return Ok(()) };
    let is_plain_list = !layout.has_header
        && layout.columns.len() == 1
        && !takes_text
        && !matches!(format, LengthsFormat::Csv | LengthsFormat::Tsv);
    let may_be_thousands = !layout.has_header && !takes_text && wanted.len() < 2;
    let mut table = Table { rows: Rows::new(input, separator), layout, takes_text };
    let mut thousands = Thousands { is_possible: may_be_thousands, first: None };
    let mut blanks = Blanks::default();
    let mut has_examples = false;
    let mut ends_in_total = false;

    while table.rows.advance()? {
        let rows = &table.rows;
        let line = rows.line;
        if line < table.layout.first_line {
            continue;
        }
        // In a single column, an empty line may be an example that lacks its value.
        let may_lack_value = has_examples && table.layout.columns.len() == 1;
        if rows.follows_empty_line && may_lack_value {
            blanks.pending.get_or_insert(line - 1);
        }
        if rows.is_blank() {
            if takes_text && rows.cells.len() > 1 {
                blanks.empty_texts.get_or_insert((line, 0)).1 += 1;
            } else if rows.cells.len() > 1 || may_lack_value {
                blanks.pending.get_or_insert(line);
            }
            continue;
        }
        blanks.passed_over = blanks.passed_over.or(blanks.pending.take());
        if let Some(line) = blanks.passed_over.filter(|_| is_plain_list) {
            let problem =
                "it is blank, so a length may be missing; fill it in, or pass over blank lines with --format csv";
            return Err(LengthsError::at(line, problem));
        }
        if let Some((first, count)) = blanks.empty_texts.take() {
            blanks.counted.get_or_insert(first);
            for _ in 0..count {
                collector.push_example(Place::Line(first), &table.layout.choice, |_| Ok(Some(Cell::text(""))))?;
            }
        }
        thousands.note(rows);
        if rows.width() == 1 {
            // This says more than that the row's second length is missing.
            thousands.refuse_if_all_were()?;
        }
        ends_in_total = !takes_text && rows.cells.get(0).is_some_and(is_total_label);
        table.check_row().map_err(|problem| LengthsError::at(line, problem))?;
        collector.push_example(Place::Line(line), &table.layout.choice, |place| table.cell(place).map(Some))?;
        has_examples = true;
    }

    thousands.refuse_if_all_were()?;
    collector.warnings.extend(table.layout.choice.warning);
    if let Some(line) = blanks.passed_over.or(blanks.empty_texts.map(|(first, _)| first)) {
        collector.warnings.push(format!("blank rows, such as line {line}, are no examples and have no row number"));
    }
    collector.warnings.extend(blanks.counted.map(text::empty_examples_warning));
    if ends_in_total && collector.drop_total() {
        collector.warnings.push("the last row is the total of the others, and is not counted".to_owned());
    }
    Ok(())
}

/// The lines of blank rows. Those below the last example move no row's number, so each waits for the next example.
#[derive(Default)]
struct Blanks {
    pending: Option<u64>,
    passed_over: Option<u64>,
    /// The first and the number of the waiting rows of separators alone. That is how programs write an example of
    /// empty texts, and loaders give it a row.
    empty_texts: Option<(u64, u64)>,
    counted: Option<u64>,
}

fn is_total_label(cell: &[u8]) -> bool {
    cell.eq_ignore_ascii_case(b"total") || cell.eq_ignore_ascii_case(b"sum")
}

struct Table<R> {
    rows: Rows<R>,
    layout: Layout,
    takes_text: bool,
}

impl<R: Read> Table<R> {
    fn check_row(&mut self) -> Result<(), String> {
        let (found, expected) = (self.rows.width(), self.layout.columns.len());
        if found > expected {
            return Err(format!("it has {found} cells where the table has {expected}; {}", self.remedy_for_width()));
        }
        if self.may_be_several_rows() {
            return Err("a quotation mark joins this line to those below it, but they may be rows of their own; \
                 put the cell in quotation marks and double those inside it, or save the file as JSON Lines"
                .to_owned());
        }
        if self.layout.is_by_meaning { self.check_uncounted_cells() } else { Ok(()) }
    }

    fn remedy_for_width(&self) -> String {
        let written = String::from_utf8_lossy(&self.rows.written);
        if self.takes_text {
            "quote text that holds the separator, or give --format text for one example a line".into()
        } else if number::is_in_thousands(written.trim()) {
            format!("if {} is one length, write it without the mark for thousands", quoted(&written))
        } else {
            "correct it, or remove the row".into()
        }
    }

    /// Whether a row of several lines starts and ends with a line that is a whole row too.
    fn may_be_several_rows(&self) -> bool {
        let Rows { written, separator, .. } = &self.rows;
        let is_whole_row = |line: &[u8]| {
            let cells: Vec<_> = line.split(|byte| byte == separator).collect();
            let is_length = |at: usize| number::length(cells[at], false).is_ok();
            // Commas are common in text, so they alone show nothing.
            let shows_cells =
                || if self.takes_text { *separator == b'\t' } else { self.layout.choice.places().all(is_length) };
            cells.len() > 1 && cells.len() == self.layout.columns.len() && shows_cells()
        };
        let mut lines = written.split(|&byte| byte == b'\n');
        let (Some(first), Some(last)) = (lines.next(), lines.next_back()) else { return false };
        is_whole_row(first) && is_whole_row(last)
    }

    /// A column that was empty in the head, or held only tags, may hold a part of the example further down.
    fn check_uncounted_cells(&mut self) -> Result<(), String> {
        let Layout { columns, choice, .. } = &mut self.layout;
        for at in (0..columns.len()).filter(|&at| choice.places().all(|counted| counted != at)) {
            let cell = String::from_utf8_lossy(self.rows.cells.get(at).unwrap_or_default());
            if columns[at].note(Holds::of_cell(&cell))
                && Choice::new(columns, &[], self.takes_text)?.sides != choice.sides
            {
                return Err(choice::uncounted(columns, vec![at]));
            }
        }
        Ok(())
    }

    fn cell(&self, place: usize) -> Result<Cell, String> {
        let Rows { cells, separator, written, .. } = &self.rows;
        let length = match cells.get(place) {
            Some(cell) if self.takes_text => return text::utf8(cell).map(Cell::text),
            None if self.takes_text => return Err("a cell is missing; add its separator, or remove the row".to_owned()),
            Some(cell @ [b'0', b'0'..=b'9', b'0'..=b'9']) if *separator == b',' && place > 0 => {
                let digits = String::from_utf8_lossy(cell);
                Err(format!(
                    "`,{digits}` may end a number in thousands; write lengths without such marks or leading zeros"
                ))
            }
            cell => number::length(cell.unwrap_or_default(), *separator == b';'),
        };
        length.map(Cell::Length).map_err(|problem| match written.starts_with(b"# ") {
            true => format!("{problem}. If the line is a comment, move it to the top"),
            false => problem,
        })
    }
}

/// Without a header, `1,450` is two lengths or one. Any row such as `12,7` shows that it is two.
struct Thousands {
    is_possible: bool,
    first: Option<(u64, String)>,
}

impl Thousands {
    fn note(&mut self, rows: &Rows<impl Read>) {
        if self.is_possible {
            let written = String::from_utf8_lossy(&rows.written);
            let written = written.trim().trim_end_matches(char::from(rows.separator));
            self.is_possible = rows.width() == 1 || number::is_in_thousands(written);
            if self.is_possible && self.first.is_none() && rows.width() > 1 {
                self.first = Some((rows.line, written.to_owned()));
            }
        }
    }

    fn refuse_if_all_were(&self) -> Result<(), LengthsError> {
        let Some((line, written)) = self.first.as_ref().filter(|_| self.is_possible) else { return Ok(()) };
        let (source, target) = written.split_once([',', ' ']).unwrap_or_default();
        let problem = format!(
            "{} may be one length of {source}{target}, or a source of {source} and a target of {target}; \
             write it without the mark for thousands, or give --columns 1,2",
            quoted(written)
        );
        Err(LengthsError::at(*line, problem))
    }
}
