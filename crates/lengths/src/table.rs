//! Tables, with or without a header, and with whatever a spreadsheet puts around them.

use std::io::{Read, Take};

use csv::{ByteRecord, Reader, ReaderBuilder};

use crate::collect::{Cell, Collector};
use crate::header::{self, Row};
use crate::{LengthsError, LengthsFormat, columns, number, text};

/// The likeliest first. Spaces come into question only where none of these does.
const SEPARATORS: [u8; 4] = [b'\t', b';', b'|', b','];
/// The header is among so many rows that are not blank.
const HEAD_ROWS: usize = 20;
const SAMPLE_ROWS: usize = 200;
/// A quoted cell may span lines. This lies above their limit, so that a long line is reported as that.
const LONGEST_ROW: u64 = text::LONGEST_LINE as u64 + (1 << 20);

struct Rows<R> {
    reader: Reader<Take<R>>,
    record: ByteRecord,
    separator: u8,
    takes_text: bool,
}

impl<R: Read> Rows<R> {
    fn new(input: R, separator: u8, takes_text: bool) -> Self {
        let mut builder = ReaderBuilder::new();
        // Text between tabs is written as it is, and often starts with a quotation mark.
        builder.has_headers(false).flexible(true).delimiter(separator).quoting(!takes_text || separator != b'\t');
        Self { reader: builder.from_reader(input.take(0)), record: ByteRecord::new(), separator, takes_text }
    }

    /// Moves to the next row that is neither blank nor a comment.
    fn advance(&mut self) -> Result<bool, LengthsError> {
        while self.read_record()? {
            if self.separator == b' ' {
                self.record = self.record.iter().filter(|cell| !cell.is_empty()).collect();
            }
            // The space tells it from a spreadsheet's `#N/A`.
            let is_comment = !self.takes_text && self.record.get(0).is_some_and(|cell| cell.starts_with(b"# "));
            if self.width() > 0 && !is_comment {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read_record(&mut self) -> Result<bool, LengthsError> {
        let line = self.reader.position().line();
        self.reader.get_mut().set_limit(LONGEST_ROW);
        let has_more = self.reader.read_byte_record(&mut self.record).map_err(unreadable)?;
        if self.reader.get_ref().limit() == 0 {
            let most = text::LONGEST_LINE >> 20;
            return Err(LengthsError::at(line, format!("the row is longer than {most} MiB; close its quotation mark")));
        }
        Ok(has_more)
    }

    fn cell(&self, place: usize) -> Result<Cell, String> {
        match self.record.get(place) {
            Some(cell) if self.takes_text => text::utf8(cell).map(|text| Cell::Text(text.to_owned())),
            Some(cell @ [b'0', b'0'..=b'9', b'0'..=b'9']) if self.separator == b',' && place > 0 => {
                let digits = String::from_utf8_lossy(cell);
                Err(format!(
                    "`,{digits}` may end a number in thousands; write lengths without such marks or leading zeros"
                ))
            }
            cell => number::length(cell.unwrap_or_default(), self.separator == b';').map(Cell::Length),
        }
    }

    /// Without the empty cells at the end.
    fn width(&self) -> usize {
        self.record.len() - self.record.iter().rev().take_while(|cell| cell.trim_ascii().is_empty()).count()
    }

    /// Where the row starts. Counted back from its end, because its own position lies before any blank lines.
    fn line(&self) -> u64 {
        let within = self.record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
        self.reader.position().line().saturating_sub(within + 1).max(1)
    }

    fn first(mut self, count: usize) -> Vec<Row> {
        let row = |rows: &Self| {
            let cells =
                rows.record.iter().take(rows.width()).map(|cell| String::from_utf8_lossy(cell).trim().to_owned());
            Row { line: rows.line(), cells: cells.collect() }
        };
        std::iter::from_fn(|| self.advance().is_ok_and(|more| more).then(|| row(&self))).take(count).collect()
    }
}

fn unreadable(error: csv::Error) -> LengthsError {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error.into(),
        other => LengthsError::new(format!("cannot read the table: {other:?}")),
    }
}

pub(crate) fn starts_with_header(sample: &str) -> bool {
    let head = Rows::new(sample.as_bytes(), separator(sample, true), true).first(1);
    head.first().is_some_and(|row| row.cells.len() > 1 && row.is_header(&[]))
}

pub(crate) fn read(
    input: &mut dyn Read,
    sample: &str,
    format: LengthsFormat,
    wanted: &[String],
    collector: &mut Collector,
) -> Result<(), LengthsError> {
    let takes_text = collector.takes_text();
    let separator = if format == LengthsFormat::Tsv { b'\t' } else { separator(sample, takes_text) };
    let head = Rows::new(sample.as_bytes(), separator, takes_text).first(HEAD_ROWS);
    let Some((skipped, names)) = header::find(&head, wanted, takes_text) else { return Ok(()) };
    let (places, warning) = columns::choose(&names, wanted, takes_text).map_err(LengthsError::new)?;
    collector.warnings.extend(warning.into_iter().chain(header::doubt(&head[0], takes_text).filter(|_| skipped == 0)));

    let mut rows = Rows::new(input, separator, takes_text);
    for _ in 0..skipped {
        rows.advance()?;
    }
    let mut ends_in_total = false;
    while rows.advance()? {
        if rows.width() > names.len() {
            let (found, expected) = (rows.width(), names.len());
            let problem = format!("it has {found} cells where the table has {expected}; correct it, or remove the row");
            return Err(LengthsError::at(rows.line(), problem));
        }
        for (side, places) in places.iter().enumerate() {
            let cell = Cell::joined(places.iter().map(|&place| rows.cell(place)));
            collector.push(side, cell.map_err(|problem| LengthsError::at(rows.line(), problem))?)?;
        }
        let is_labelled = |word: &str| rows.record[0].eq_ignore_ascii_case(word.as_bytes());
        ends_in_total = !takes_text && (is_labelled("total") || is_labelled("sum"));
    }
    if ends_in_total && collector.drop_total() {
        collector.warnings.push("the last row is the total of the others, and is not counted".to_owned());
    }
    Ok(())
}

/// The separator that splits the most rows into one number of cells.
fn separator(sample: &str, takes_text: bool) -> u8 {
    let agreeing = |separator: u8| {
        let rows = Rows::new(sample.as_bytes(), separator, takes_text).first(SAMPLE_ROWS);
        // A title may hold any mark, so rows of numbers decide. A separator may also just end each of them.
        let rows: Vec<_> = rows.iter().filter(|row| takes_text || row.has_number()).collect();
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
