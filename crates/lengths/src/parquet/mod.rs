//! Reads Parquet. Only the columns that count are decoded, and every row is an example or an error.

mod fields;
mod leaf;

use std::fmt::Display;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::schema::types::Type;
use serde_json::Value;

use self::fields::{Field, Kind};
use self::leaf::{Leaf, MOST_IDS, NULL, Rows};
use crate::choice::Choice;
use crate::collect::{Cell, Collector, MAX_EXAMPLES, too_many};
use crate::column::Column;
use crate::error::{Place, quoted};
use crate::text::LONGEST_LINE;
use crate::value::{self, IGNORED_LABEL, Object};
use crate::{LengthsError, chat, names};

/// How a Parquet file starts.
pub(crate) const MAGIC: &[u8] = b"PAR1";
/// Rows are decoded so many at a time, or fewer if they hold more values than this.
const ROWS_AT_ONCE: usize = 4096;
const VALUES_AT_ONCE: usize = 1 << 20;

pub(crate) fn read(file: File, wanted: &[String], collector: &mut Collector) -> Result<(), LengthsError> {
    let mut row = 0;
    // The library's decoders trust what a page says of itself.
    let read = catch_unwind(AssertUnwindSafe(|| read_rows(file, wanted, collector, &mut row)));
    read.unwrap_or_else(|_| Err(damaged(row, "a page makes no sense")))
}

fn damaged(row: u64, cause: impl Display) -> LengthsError {
    Place::Row(row).refuse(format!("the file cannot be read from here on ({cause}); fetch or write it again"))
}

fn read_rows(file: File, wanted: &[String], collector: &mut Collector, row: &mut u64) -> Result<(), LengthsError> {
    let file = SerializedFileReader::new(file).map_err(|error| damaged(0, error))?;
    let rows = u64::try_from(file.metadata().file_metadata().num_rows()).map_err(|error| damaged(0, error))?;
    if rows > MAX_EXAMPLES as u64 {
        return Err(too_many(MAX_EXAMPLES));
    }
    if rows == 0 {
        return Ok(());
    }
    let (fields, columns) = fields::of(&file).map_err(|error| damaged(0, error))?;
    let choice = Choice::new(&columns, wanted, collector.takes_text()).map_err(LengthsError::new)?;
    let may_repeat = wanted.is_empty() && choice.places().map(|at| &columns[at].name).eq(["input_ids", "labels"]);
    let mut table = Table { fields, columns, choice, collector, row, labels_repeat_inputs: may_repeat };
    table.check_kinds()?;
    for index in 0..file.num_row_groups() {
        let group = file.get_row_group(index).map_err(|error| damaged(*table.row, error))?;
        table.read_group(&*group)?;
    }
    if *table.row != rows {
        return Err(damaged(*table.row, format!("it should have {rows} rows")));
    }
    if may_repeat {
        table.collector.settle_labels(table.labels_repeat_inputs);
    }
    table.collector.warnings.extend(table.choice.warning);
    Ok(())
}

struct Table<'a> {
    fields: Vec<Field>,
    columns: Vec<Column>,
    choice: Choice,
    collector: &'a mut Collector,
    /// The next to read.
    row: &'a mut u64,
    labels_repeat_inputs: bool,
}

impl Table<'_> {
    fn check_kinds(&self) -> Result<(), LengthsError> {
        for at in self.choice.places() {
            let problem = match self.fields[at].kind {
                Kind::Other => "holds neither lengths, token ids nor text; name the columns with --columns",
                Kind::Ids if names::names_a_count(&self.columns[at].name) => {
                    "holds lists where one length belongs; write one example a row"
                }
                Kind::Nested if !self.collector.takes_text() => {
                    "holds no lengths; for messages, give --tokenizer and so its chat template"
                }
                _ => continue,
            };
            return Err(LengthsError::new(format!("{} {problem}", quoted(&self.columns[at].name))));
        }
        Ok(())
    }

    fn read_group(&mut self, group: &dyn RowGroupReader) -> Result<(), LengthsError> {
        let rows = usize::try_from(group.metadata().num_rows()).map_err(|error| damaged(*self.row, error))?;
        let chunks = self.choice.places().flat_map(|at| self.fields[at].leaves.clone());
        let chunks: Vec<_> = chunks.map(|leaf| group.metadata().column(leaf)).collect();
        let in_a_row = |total: Option<i64>| total.unwrap_or(0).max(0) as usize / rows.max(1);
        let values = in_a_row(chunks.iter().map(|chunk| chunk.num_values()).max());
        if values > MOST_IDS || in_a_row(chunks.iter().map(|chunk| chunk.uncompressed_size()).max()) > LONGEST_LINE {
            let problem =
                format!("rows from here on are longer than {} MiB; write one example a row", LONGEST_LINE >> 20);
            return Err(Place::Row(*self.row).refuse(problem));
        }
        let is_tokenized = self.choice.places().all(|at| self.fields[at].kind == Kind::Ids);
        if self.collector.takes_text() && !is_tokenized {
            self.read_texts(group)
        } else {
            self.read_lengths(group, rows, (VALUES_AT_ONCE / values.max(1)).clamp(1, ROWS_AT_ONCE))
        }
    }

    /// Column by column, which is many times faster than making a record of each row.
    fn read_lengths(&mut self, group: &dyn RowGroupReader, rows: usize, at_once: usize) -> Result<(), LengthsError> {
        let places: Vec<_> = self.choice.places().collect();
        let leaves = places.iter().map(|&at| Leaf::open(group, self.fields[at].leaves.start));
        let mut leaves: Vec<_> = leaves.collect::<Result<_, _>>().map_err(|error| damaged(*self.row, error))?;
        for start in (0..rows).step_by(at_once) {
            let count = at_once.min(rows - start);
            let read = leaves.iter_mut().map(|leaf| leaf.read_exactly(count));
            let read: Vec<Rows> = read.collect::<Result<_, _>>().map_err(|error| damaged(*self.row, error))?;
            for index in 0..count {
                let cell = |place: usize| {
                    let rows = &read[places.iter().take_while(|&&other| other != place).count()];
                    let length =
                        rows.length(index).map_err(|it| format!("{} {it}", quoted(&self.columns[place].name)))?;
                    Ok(Some(Cell::Length(length)))
                };
                self.collector.push_example(Place::Row(*self.row), &self.choice, cell)?;
                self.labels_repeat_inputs = self.labels_repeat_inputs
                    && value::repeats(read[0].numbers(index), read[1].numbers(index), &IGNORED_LABEL.into());
                *self.row += 1;
            }
        }
        match leaves.iter_mut().all(Leaf::is_at_its_end) {
            true => Ok(()),
            false => Err(damaged(*self.row, "a column has more rows than the others")),
        }
    }

    fn read_texts(&mut self, group: &dyn RowGroupReader) -> Result<(), LengthsError> {
        let is_needed = |at: &usize| {
            let is_for_the_template =
                [chat::TOOLS, chat::TEMPLATE_VARIABLES].contains(&self.columns[*at].name.as_str());
            is_for_the_template || self.choice.places().any(|counted| counted == *at)
        };
        let needed = (0..self.fields.len()).filter(is_needed).map(|at| self.fields[at].schema.clone()).collect();
        let projection = Type::group_type_builder(group.metadata().schema_descr().name()).with_fields(needed).build();
        let records = projection.and_then(|projection| group.get_row_iter(Some(projection)));
        for record in records.map_err(|error| damaged(*self.row, error))? {
            let record = record.map_err(|error| damaged(*self.row, error))?;
            let example: Object =
                record.get_column_iter().map(|(name, it)| (name.clone(), it.to_json_value())).collect();
            let cell = |place: usize| {
                let column = &self.columns[place];
                match example.get(&column.name).unwrap_or(&Value::Null) {
                    // Many examples have no system prompt.
                    Value::Null if column.meaning.subject.starts_with("system") => Ok(None),
                    Value::Null => Err(format!("{} {NULL}", quoted(&column.name))),
                    Value::String(text) if text.len() > LONGEST_LINE => {
                        Err(format!("it is longer than {} MiB; write one example a row", LONGEST_LINE >> 20))
                    }
                    value => value::cell_in(&example, column, value, true),
                }
            };
            self.collector.push_example(Place::Row(*self.row), &self.choice, cell)?;
            *self.row += 1;
        }
        Ok(())
    }
}
