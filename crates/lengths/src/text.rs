//! Bytes as lines of UTF-8, whatever their encoding and their line ends.

use std::io::{self, BufRead, Read};

use crate::LengthsError;
use crate::choice::Choice;
use crate::collect::{Cell, Collector};
use crate::error::Place;

/// Room for a book on one line.
pub(crate) const LONGEST_LINE: usize = 64 << 20;

/// UTF-8 without a byte-order mark, in which every line ends with `\n` alone.
pub(crate) fn normalised(input: &mut dyn Read) -> impl Read {
    LineEnds {
        input: batchfit_files::decoding(input).chain(&b"\n"[..]),
        after_return: false,
        line: 1,
        line_bytes: 0,
        blank_bytes: 0,
    }
}

struct LineEnds<R> {
    input: R,
    after_return: bool,
    line: u64,
    line_bytes: usize,
    /// Since anything but white space was read. A small compressed file may hold gigabytes of it.
    blank_bytes: usize,
}

impl<R> LineEnds<R> {
    /// Turns `\r\n` and `\r` into `\n`, and returns how many bytes are left.
    fn replace_returns(&mut self, bytes: &mut [u8]) -> usize {
        if !self.after_return && !bytes.contains(&b'\r') {
            return bytes.len();
        }
        let mut kept = 0;
        for at in 0..bytes.len() {
            let byte = bytes[at];
            if !(std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n') {
                bytes[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += 1;
            }
        }
        kept
    }
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.input.read(buffer).map_err(|error| placed(error, self.line))?;
            let kept = self.replace_returns(&mut buffer[..count]);
            self.line += buffer[..kept].iter().filter(|&&byte| byte == b'\n').count() as u64;
            self.line_bytes =
                buffer[..kept].iter().rev().position(|&byte| byte == b'\n').unwrap_or(self.line_bytes + kept);
            if self.line_bytes > LONGEST_LINE {
                let problem = format!("it is longer than {} MiB; write one example a line", LONGEST_LINE >> 20);
                return Err(io::Error::other(LengthsError::at(self.line, problem)));
            }
            self.blank_bytes = if buffer[..kept].trim_ascii().is_empty() { self.blank_bytes + kept } else { 0 };
            if self.blank_bytes > LONGEST_LINE {
                let problem = format!("more than {} MiB above it are blank; remove them", LONGEST_LINE >> 20);
                return Err(io::Error::other(LengthsError::at(self.line, problem)));
            }
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}

/// Says at which `line` a compressed file breaks off. The system's own errors have no place in it.
pub(crate) fn placed(error: io::Error, line: u64) -> io::Error {
    if !matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof)
    {
        return error;
    }
    let problem = format!("the file is damaged here or above ({error}); fetch or write it again");
    io::Error::other(LengthsError::at(line, problem))
}

pub(crate) fn refuse_other_kinds(start: &[u8]) -> Result<(), LengthsError> {
    let after_bracket = start.trim_ascii_start().strip_prefix(b"[");
    if after_bracket.is_some_and(|rest| rest.starts_with(b"\n") || rest.trim_ascii_start().starts_with(b"{")) {
        return Err(LengthsError::new("the file is one JSON array; save it as JSON Lines, as `jq -c '.[]'` does"));
    }
    let kind = match start {
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => "a workbook or an archive",
        [0x1f, 0x8b, ..] => "compressed twice",
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => "compressed, and not with gzip",
        _ if start.contains(&0) => "not text",
        _ => return Ok(()),
    };
    Err(LengthsError::new(format!("the file is {kind}; save the lengths as Parquet, or as CSV or JSON Lines in UTF-8")))
}

/// Calls `take` with the number and the text of each line.
pub(crate) fn for_each_line(
    input: &mut dyn BufRead,
    mut take: impl FnMut(u64, &str) -> Result<(), LengthsError>,
) -> Result<(), LengthsError> {
    let (mut bytes, mut line) = (Vec::new(), 0);
    while input.read_until(b'\n', &mut bytes)? > 0 {
        line += 1;
        let text =
            utf8(bytes.strip_suffix(b"\n").unwrap_or(&bytes)).map_err(|problem| LengthsError::at(line, problem))?;
        take(line, text)?;
        bytes.clear();
    }
    Ok(())
}

pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|_| "the text is not UTF-8; save the file in that encoding".to_owned())
}

/// Each line up to the last that has text is an example, so row numbers follow line numbers.
pub(crate) fn read(input: &mut dyn BufRead, collector: &mut Collector) -> Result<(), LengthsError> {
    let whole_line = Choice::in_order([0]);
    let mut next_line = 1;
    let mut first_empty = None;
    for_each_line(input, |line, text| {
        if text.is_empty() {
            return Ok(());
        }
        for empty in next_line..line {
            first_empty.get_or_insert(empty);
            collector.push_example(Place::Line(empty), &whole_line, |_| Ok(Some(Cell::text(""))))?;
        }
        next_line = line + 1;
        collector.push_example(Place::Line(line), &whole_line, |_| Ok(Some(Cell::text(text))))
    })?;
    collector.warnings.extend(first_empty.map(empty_examples_warning));
    Ok(())
}

pub(crate) fn empty_examples_warning(line: u64) -> String {
    format!(
        "empty rows, such as line {line}, are examples and have row numbers; remove them if the data set lacks them"
    )
}
