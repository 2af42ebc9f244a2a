//! Splits a table into rows, and sees that no stray quotation mark makes one of several.

use std::collections::VecDeque;
use std::io::{self, Read};

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use crate::{LengthsError, text};

/// A quoted cell may span lines. This lies above their limit, so that a long line is reported as that.
const LONGEST_ROW: usize = text::LONGEST_LINE + (1 << 20);
/// Bytes of finished rows are dropped so many at a time.
const DROPPED_AT_ONCE: usize = 64 << 10;

/// Keeps what was read, because the CSV reader forgives bad quoting and does not tell of it.
struct Recording<R> {
    input: R,
    bytes: Vec<u8>,
    /// Where in `bytes` the row that is being read starts.
    row_start: usize,
}

impl<R> Recording<R> {
    fn is_full(&self) -> bool {
        self.bytes.len() - self.row_start > LONGEST_ROW
    }
}

impl<R: Read> Read for Recording<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = if self.is_full() { 0 } else { self.input.read(buffer)? };
        self.bytes.extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}

pub(crate) struct Rows<R> {
    reader: Reader<Recording<R>>,
    /// Lines that the reader took for one row, each with its number.
    unjoined: VecDeque<(u64, Vec<u8>)>,
    pub separator: u8,
    /// The current row's cells.
    pub cells: ByteRecord,
    /// The current row as the file has it.
    pub written: Vec<u8>,
    /// Where the current row starts.
    pub line: u64,
    /// Whether an empty line stands right above the current row.
    pub follows_empty_line: bool,
}

impl<R: Read> Rows<R> {
    pub(crate) fn new(input: R, separator: u8) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(separator).terminator(Terminator::Any(b'\n'));
        Self {
            reader: builder.from_reader(Recording { input, bytes: Vec::new(), row_start: 0 }),
            unjoined: VecDeque::new(),
            separator,
            cells: ByteRecord::new(),
            written: Vec::new(),
            line: 0,
            follows_empty_line: false,
        }
    }

    /// Moves to the next row, and says whether there is one. An empty line is no row.
    pub(crate) fn advance(&mut self) -> Result<bool, LengthsError> {
        if self.unjoined.is_empty() {
            if !self.read_record()? {
                return Ok(false);
            }
            if self.written.contains(&b'"') && !self.is_well_quoted() {
                self.unjoin()?;
            }
        }
        if let Some((line, written)) = self.unjoined.pop_front() {
            self.cells = written.split(|&byte| byte == self.separator).collect();
            self.line = line;
            self.written = written;
        }
        if self.separator == b' ' && self.written != b"\"\"" {
            self.cells = self.cells.iter().filter(|cell| !cell.is_empty()).collect();
        }
        Ok(true)
    }

    fn read_record(&mut self) -> Result<bool, LengthsError> {
        let start = self.reader.position().clone();
        let has_more = self.reader.read_byte_record(&mut self.cells).map_err(unreadable)?;
        let length = (self.reader.position().byte() - start.byte()) as usize;
        let recording = self.reader.get_mut();
        let read = &recording.bytes[recording.row_start..][..length];
        let empty_lines = read.iter().take_while(|&&byte| byte == b'\n').count();
        self.line = start.line() + empty_lines as u64;
        self.follows_empty_line = empty_lines > 0;
        if recording.is_full() {
            let problem = format!("the row is longer than {} MiB; close its quotation mark", text::LONGEST_LINE >> 20);
            return Err(LengthsError::at(self.line, problem));
        }
        let line_ends = read[empty_lines..].iter().rev().take_while(|&&byte| byte == b'\n').count();
        self.written.clear();
        self.written.extend_from_slice(&read[empty_lines..length - line_ends]);
        recording.row_start += length;
        if recording.row_start > DROPPED_AT_ONCE {
            recording.bytes.drain(..std::mem::take(&mut recording.row_start));
        }
        Ok(has_more)
    }

    /// Whether each cell that opens with a quotation mark closes with one, and doubles those in between.
    fn is_well_quoted(&self) -> bool {
        let mut rest = &self.written[..];
        self.cells.iter().all(|cell| {
            let is_quoted = rest.starts_with(b"\"");
            let marks = if is_quoted { 2 + cell.iter().filter(|&&byte| byte == b'"').count() } else { 0 };
            let Some((written, after)) = rest.split_at_checked(cell.len() + marks) else { return false };
            rest = after.get(1..).unwrap_or_default();
            (!is_quoted || written.ends_with(b"\"")) && after.first().is_none_or(|&byte| byte == self.separator)
        })
    }

    /// Takes the quotation marks of a badly quoted row as text. Between tabs, text is often written just as it is.
    fn unjoin(&mut self) -> Result<(), LengthsError> {
        if self.separator != b'\t' && self.written.contains(&b'\n') && !self.written.starts_with(b"#") {
            let problem = "a quotation mark opens a cell and does not close it; \
                put that cell in quotation marks, and double those inside it";
            return Err(LengthsError::at(self.line, problem));
        }
        let lines = (self.line..).zip(self.written.split(|&byte| byte == b'\n'));
        self.unjoined.extend(lines.filter(|(_, line)| !line.is_empty()).map(|(at, line)| (at, line.to_vec())));
        Ok(())
    }

    /// Without the empty cells at the end.
    pub(crate) fn width(&self) -> usize {
        self.cells.len() - self.cells.iter().rev().take_while(|cell| cell.trim_ascii().is_empty()).count()
    }

    /// Whether the row is only separators and spaces. `""` is not blank: it is how programs write an empty cell.
    pub(crate) fn is_blank(&self) -> bool {
        self.width() == 0 && !self.written.contains(&b'"')
    }
}

fn unreadable(error: csv::Error) -> LengthsError {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error.into(),
        other => LengthsError::new(format!("cannot read the table: {other:?}")),
    }
}
