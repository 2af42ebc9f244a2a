//! Decodes one column of numbers, of texts or of lists of numbers, some rows at a time.

use std::ops::Range;

use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::RowGroupReader;
use parquet::schema::types::ColumnDescPtr;

use crate::number;
use crate::text::LONGEST_LINE;
use crate::value::EMPTY_LIST;

pub(super) const NULL: &str = "is null; fill it in, or remove the example";
const NULL_IN_LIST: &str = "has a null among its token ids; fill it in, or remove the example";
/// So many token ids are as long as the longest line.
pub(super) const MOST_IDS: usize = LONGEST_LINE / size_of::<u32>();

pub(super) struct Leaf {
    reader: ColumnReader,
    column: ColumnDescPtr,
}

/// Parquet keeps no value for a null or an empty list, and tells of each entry in two levels instead.
#[derive(Default)]
struct Levels {
    /// How many of the optional and repeated things around the value are there. At the most, so is the value.
    definition: Vec<i16>,
    /// 0 where a row begins.
    repetition: Vec<i16>,
}

#[derive(Default)]
pub(super) struct Rows {
    /// Of each row, the places of its values, or why it has none.
    spans: Vec<Result<Range<usize>, &'static str>>,
    are_lists: bool,
    numbers: Vec<f64>,
    pub texts: Vec<ByteArray>,
}

impl Leaf {
    pub(super) fn open(group: &dyn RowGroupReader, place: usize) -> Result<Self> {
        Ok(Self { reader: group.get_column_reader(place)?, column: group.metadata().schema_descr().column(place) })
    }

    pub(super) fn read_exactly(&mut self, count: usize) -> Result<Rows> {
        let rows = self.read(count)?;
        if rows.spans.len() == count { Ok(rows) } else { Err(ParquetError::General("a column ends too soon".into())) }
    }

    pub(super) fn is_at_its_end(&mut self) -> bool {
        self.read(1).is_ok_and(|rows| rows.spans.is_empty())
    }

    pub(super) fn read(&mut self, most: usize) -> Result<Rows> {
        let mut rows = Rows { are_lists: self.column.max_rep_level() > 0, ..Rows::default() };
        let mut levels = Levels::default();
        match &mut self.reader {
            ColumnReader::Int32ColumnReader(reader) => rows.numbers.extend(levels.read(reader, most)?.map(f64::from)),
            ColumnReader::Int64ColumnReader(reader) => {
                rows.numbers.extend(levels.read(reader, most)?.map(|it| it as f64))
            }
            ColumnReader::FloatColumnReader(reader) => rows.numbers.extend(levels.read(reader, most)?.map(f64::from)),
            ColumnReader::DoubleColumnReader(reader) => rows.numbers.extend(levels.read(reader, most)?),
            ColumnReader::ByteArrayColumnReader(reader) => rows.texts.extend(levels.read(reader, most)?),
            _ => return Err(ParquetError::General("a column holds neither numbers nor text".into())),
        }
        rows.spans = self.spans(&levels, rows.numbers.len() + rows.texts.len());
        Ok(rows)
    }

    fn spans(&self, levels: &Levels, values: usize) -> Vec<Result<Range<usize>, &'static str>> {
        let (with_value, with_item) = (self.column.max_def_level(), self.column.repeated_ancestor_def_level());
        if with_value == 0 {
            return (0..values).map(|at| Ok(at..at + 1)).collect();
        }
        let (mut spans, mut next) = (Vec::<Result<Range<usize>, _>>::new(), 0);
        for (entry, &level) in levels.definition.iter().enumerate() {
            if levels.repetition.get(entry).is_none_or(|&level| level == 0) {
                spans.push(Ok(next..next));
            }
            next += usize::from(level == with_value);
            if let Some(span) = spans.last_mut() {
                match span {
                    Ok(span) if level == with_value => span.end = next,
                    Ok(_) if with_item > 0 && level >= with_item => *span = Err(NULL_IN_LIST),
                    Ok(_) if level + 1 == with_item => *span = Err(EMPTY_LIST),
                    Ok(_) => *span = Err(NULL),
                    Err(_) => {}
                }
            }
        }
        spans
    }
}

impl Levels {
    /// Returns the values of at `most` so many rows.
    fn read<T: DataType>(&mut self, reader: &mut ColumnReaderImpl<T>, most: usize) -> Result<std::vec::IntoIter<T::T>> {
        let mut values = Vec::new();
        reader.read_records(most, Some(&mut self.definition), Some(&mut self.repetition), &mut values)?;
        Ok(values.into_iter())
    }
}

impl Rows {
    /// An error goes on from the column's name.
    pub(super) fn length(&self, row: usize) -> Result<u32, String> {
        let span = self.spans[row].clone()?;
        let length = match (self.numbers.get(span.start), self.texts.get(span.start)) {
            _ if span.len() > MOST_IDS => Err(format!("more than {MOST_IDS} token ids; write one example a row")),
            _ if self.are_lists => Ok(span.len() as u32),
            (Some(&number), _) => number::whole(number, number),
            (_, text) => number::length(text.map_or(&[], ByteArray::data), false),
        };
        length.map_err(|problem| format!("has no length: {problem}"))
    }

    pub(super) fn numbers(&self, row: usize) -> &[f64] {
        self.spans[row].clone().ok().and_then(|span| self.numbers.get(span)).unwrap_or_default()
    }
}
