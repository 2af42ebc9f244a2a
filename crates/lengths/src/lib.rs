//! Reads examples' lengths from CSV, TSV, JSON Lines or plain text, as programs and spreadsheets save them.
//!
//! This crate is internal to batchfit. Only what `batchfit` exports is stable.
//!
//! ```
//! use batchfit_lengths::LengthsReader;
//!
//! let read = LengthsReader::new().read("Source;Target\r\n12;7\r\n\r\n30;9\r\n".as_bytes())?;
//! assert_eq!((read.lengths.source(), read.lengths.target()), (&[12, 30][..], Some(&[7, 9][..])));
//! # Ok::<(), batchfit_lengths::LengthsError>(())
//! ```

mod choice;
mod collect;
mod column;
mod detect;
mod error;
mod format;
mod head;
mod header;
mod json_lines;
mod layout;
mod names;
mod number;
mod rows;
mod table;
mod text;
#[cfg(feature = "tokenizer")]
mod tokenizer;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

pub use crate::collect::LengthsFile;
use crate::collect::{Collector, CountTokens};
pub use crate::error::LengthsError;
pub use crate::format::LengthsFormat;

/// How much of the start is looked at to tell the format, the separator and the header.
const START_BYTES: u64 = 64 << 10;

/// Reads one or two lengths for each example. What could be read in two ways is an error.
#[derive(Clone, Default)]
#[must_use]
pub struct LengthsReader {
    format: LengthsFormat,
    columns: Vec<String>,
    count_tokens: Option<CountTokens>,
}

impl LengthsReader {
    /// A reader of numbers, which finds the format and the columns by itself.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the format.
    pub fn with_format(self, format: LengthsFormat) -> Self {
        Self { format, ..self }
    }

    /// Names the source's column, and then the target's if there is one. A table's columns also go by number, from 1,
    /// and `a+b` counts two as one.
    pub fn with_columns(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { columns: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Reads text instead of numbers, and counts its tokens, special ones included. `source` is a tokenizer.json, a
    /// folder that has one, or a hub id.
    #[cfg(feature = "tokenizer")]
    pub fn with_tokenizer(self, source: &str) -> Result<Self, LengthsError> {
        Ok(Self { count_tokens: Some(tokenizer::load(source)?), ..self })
    }

    /// Reads a file. Errors start with its path.
    pub fn read_file(&self, path: impl AsRef<Path>) -> Result<LengthsFile, LengthsError> {
        let path = path.as_ref();
        let format = match path.extension().and_then(|ending| ending.to_str()?.parse().ok()) {
            _ if self.format != LengthsFormat::Auto => self.format,
            // Spreadsheets save tables as `.txt` too.
            Some(LengthsFormat::Text) | None => LengthsFormat::Auto,
            Some(format) if self.count_tokens.is_some() => format,
            // Numbers show their own separator, whatever the file is called.
            Some(LengthsFormat::Csv | LengthsFormat::Tsv) => LengthsFormat::Csv,
            Some(_) => LengthsFormat::Auto,
        };
        let reader = self.clone().with_format(format);
        File::open(path).map_err(LengthsError::from).and_then(|file| reader.read(file)).map_err(|error| error.of(path))
    }

    /// Reads UTF-8 or UTF-16 to its end.
    pub fn read(&self, mut input: impl Read) -> Result<LengthsFile, LengthsError> {
        self.read_any(&mut input)
    }

    /// Not generic, so that it is compiled with this crate's optimisation.
    fn read_any(&self, input: &mut dyn Read) -> Result<LengthsFile, LengthsError> {
        if self.columns.len() > 2 {
            return Err(LengthsError::new("name one column for the source, or two for the source and the target"));
        }
        let (mut input, mut start) = (BufReader::new(text::normalised(input)), Vec::new());
        input.by_ref().take(START_BYTES).read_to_end(&mut start)?;
        input.read_until(b'\n', &mut start)?;
        text::refuse_other_kinds(&start)?;
        let (sample, mut whole) = (String::from_utf8_lossy(&start), start.as_slice().chain(input));
        let mut collector = Collector::new(self.count_tokens.clone());
        let format = match self.format {
            LengthsFormat::Auto => detect::format(&sample, &self.columns, collector.takes_text())?,
            LengthsFormat::Csv if !collector.takes_text() && detect::is_json(&sample, false) => LengthsFormat::Jsonl,
            format => format,
        };
        match format {
            LengthsFormat::Jsonl => json_lines::read(&mut whole, &self.columns, &mut collector)?,
            LengthsFormat::Text if collector.takes_text() => text::read(&mut whole, &mut collector)?,
            format => table::read(&mut whole, &sample, format, &self.columns, &mut collector)?,
        }
        collector.finish()
    }
}

impl std::fmt::Debug for LengthsReader {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("LengthsReader");
        fields.field("format", &self.format).field("columns", &self.columns).finish_non_exhaustive()
    }
}
