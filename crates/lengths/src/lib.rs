//! Reads examples' lengths from Parquet, CSV, TSV, JSON Lines or plain text, as programs and spreadsheets save them.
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

mod chat;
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
mod parquet;
mod rows;
mod table;
#[cfg(feature = "tokenizer")]
mod template;
mod text;
#[cfg(feature = "tokenizer")]
mod tokenizer;
mod value;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;

pub use crate::collect::LengthsFile;
use crate::collect::{Collector, Tokenizer};
pub use crate::error::LengthsError;
pub use crate::format::LengthsFormat;

/// How much of the start is looked at to tell the format, the separator and the header.
const START_BYTES: u64 = 64 << 10;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
/// Parquet is read from its end, so a stream of it is first copied into a temporary file, up to this size.
const LONGEST_PARQUET_STREAM: u64 = 1 << 30;

/// Reads one or two lengths for each example. What could be read in two ways is an error.
#[derive(Clone, Default)]
#[must_use]
pub struct LengthsReader {
    format: LengthsFormat,
    columns: Vec<String>,
    tokenizer: Option<Arc<dyn Tokenizer>>,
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

    /// Reads text instead of numbers, and counts its tokens, special ones included. Messages go through the chat
    /// template. `source` is a tokenizer.json, a folder that has one, or a hub id.
    #[cfg(feature = "tokenizer")]
    pub fn with_tokenizer(self, source: &str) -> Result<Self, LengthsError> {
        Ok(Self { tokenizer: Some(Arc::new(tokenizer::ModelTokenizer::load(source)?)), ..self })
    }

    /// Reads a file. Errors start with its path.
    pub fn read_file(&self, path: impl AsRef<Path>) -> Result<LengthsFile, LengthsError> {
        let path = path.as_ref();
        let is_gzip = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz"));
        let unpacked = if is_gzip { path.with_extension("") } else { path.to_owned() };
        let format = match unpacked.extension().and_then(|ending| ending.to_str()?.parse().ok()) {
            _ if self.format != LengthsFormat::Auto => self.format,
            // Spreadsheets save tables as `.txt` too.
            Some(LengthsFormat::Text) | None => LengthsFormat::Auto,
            Some(format) if self.tokenizer.is_some() => format,
            // Numbers show their own separator, whatever the file is called.
            Some(LengthsFormat::Csv | LengthsFormat::Tsv) => LengthsFormat::Csv,
            Some(_) => LengthsFormat::Auto,
        };
        self.clone().with_format(format).read_opened(path).map_err(|error| error.of(path))
    }

    /// Reads Parquet, or text in UTF-8 or UTF-16, to its end. Either may be gzipped.
    pub fn read(&self, mut input: impl Read) -> Result<LengthsFile, LengthsError> {
        self.read_any(&mut input)
    }

    fn read_opened(&self, path: &Path) -> Result<LengthsFile, LengthsError> {
        let file = File::open(path)?;
        let magic = first_bytes(&mut &file)?;
        if magic == parquet::MAGIC && file.metadata()?.is_file() {
            return self.read_parquet(file);
        }
        self.read_any(&mut magic.as_slice().chain(file))
    }

    /// Not generic, so that it is compiled with this crate's optimisation.
    fn read_any(&self, input: &mut dyn Read) -> Result<LengthsFile, LengthsError> {
        let magic = first_bytes(input)?;
        let mut whole = magic.as_slice().chain(input);
        if magic.starts_with(GZIP_MAGIC) {
            self.read_unpacked(&mut MultiGzDecoder::new(whole))
        } else {
            self.read_unpacked(&mut whole)
        }
    }

    fn read_unpacked(&self, input: &mut dyn Read) -> Result<LengthsFile, LengthsError> {
        let magic = first_bytes(input).map_err(|error| text::placed(error, 1))?;
        let mut whole = magic.as_slice().chain(input);
        if magic != parquet::MAGIC {
            return self.read_text(&mut whole);
        }
        let mut copy = tempfile::tempfile()?;
        if io::copy(&mut whole.take(LONGEST_PARQUET_STREAM + 1), &mut copy)? > LONGEST_PARQUET_STREAM {
            let most = LONGEST_PARQUET_STREAM >> 30;
            return Err(LengthsError::new(format!(
                "Parquet of more than {most} GiB is read only from a plain file; name that"
            )));
        }
        self.read_parquet(copy)
    }

    fn read_parquet(&self, file: File) -> Result<LengthsFile, LengthsError> {
        let mut collector = self.collector()?;
        parquet::read(file, &self.columns, &mut collector)?;
        collector.finish()
    }

    fn collector(&self) -> Result<Collector, LengthsError> {
        if self.columns.len() > 2 {
            return Err(LengthsError::new("name one column for the source, or two for the source and the target"));
        }
        Ok(Collector::new(self.tokenizer.clone()))
    }

    fn read_text(&self, input: &mut dyn Read) -> Result<LengthsFile, LengthsError> {
        let mut collector = self.collector()?;
        let (mut input, mut start) = (BufReader::new(text::normalised(input)), Vec::new());
        input.by_ref().take(START_BYTES).read_to_end(&mut start)?;
        input.read_until(b'\n', &mut start)?;
        text::refuse_other_kinds(&start)?;
        let (sample, mut whole) = (String::from_utf8_lossy(&start), start.as_slice().chain(input));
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

/// As many as tell Parquet and gzip from text.
fn first_bytes(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(parquet::MAGIC.len() as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl std::fmt::Debug for LengthsReader {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("LengthsReader");
        fields.field("format", &self.format).field("columns", &self.columns).finish_non_exhaustive()
    }
}
