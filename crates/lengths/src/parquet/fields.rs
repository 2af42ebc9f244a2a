//! What each column of a Parquet file holds, from its schema and its first values.

use std::ops::Range;

use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::errors::Result;
use parquet::file::reader::FileReader;
use parquet::schema::types::{ColumnDescriptor, TypePtr};

use super::leaf::Leaf;
use crate::column::{Column, Holds};

/// So many values show whether a column holds tags or sentences.
const SAMPLE_ROWS: usize = 200;
/// pandas stores an index that is no plain count under this name and a number.
const PANDAS_INDEX: &str = "__index_level_";
/// A list of numbers is a group, a repeated group and the number.
const DEPTH_OF_A_LIST: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Number,
    Text,
    /// A list of numbers.
    Ids,
    /// Any other list or group, such as a conversation.
    Nested,
    /// Such as a date or bytes.
    Other,
}

pub(super) struct Field {
    pub schema: TypePtr,
    pub kind: Kind,
    /// The file stores each of a nested column's innermost values apart. These are their places.
    pub leaves: Range<usize>,
}

/// The file's columns: how each is stored, and what it means.
pub(super) fn of(file: &dyn FileReader) -> Result<(Vec<Field>, Vec<Column>)> {
    let schema = file.metadata().file_metadata().schema_descr();
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    let all_leaves: Vec<_> = (0..schema.num_columns()).collect();
    for leaves in all_leaves.chunk_by(|&one, &next| schema.get_column_root_idx(one) == schema.get_column_root_idx(next))
    {
        let (root, leaf) = (schema.get_column_root_ptr(leaves[0]), schema.column(leaves[0]));
        if root.name().starts_with(PANDAS_INDEX) {
            continue;
        }
        let kind = if leaves.len() == 1 { kind(&leaf) } else { Kind::Nested };
        let mut column = Column::new(root.name());
        match kind {
            // That is the type of a column in which there are only nulls, or only empty lists.
            _ if leaves.len() == 1 && leaf.logical_type_ref() == Some(&LogicalType::Unknown) => {}
            Kind::Number => column.holds.numbers = true,
            Kind::Ids => column.holds.token_ids = true,
            Kind::Nested => column.holds.nested = true,
            Kind::Text => note_first_texts(file, leaves[0], &mut column)?,
            Kind::Other => {}
        }
        fields.push(Field { schema: root, kind, leaves: leaves[0]..leaves[0] + leaves.len() });
        columns.push(column);
    }
    Ok((fields, columns))
}

fn kind(leaf: &ColumnDescriptor) -> Kind {
    let is_plain = matches!(leaf.logical_type_ref(), None | Some(LogicalType::Integer(_) | LogicalType::Unknown));
    let is_number =
        matches!(leaf.physical_type(), Physical::INT32 | Physical::INT64 | Physical::FLOAT | Physical::DOUBLE);
    let is_text = matches!(leaf.converted_type(), ConvertedType::UTF8 | ConvertedType::ENUM | ConvertedType::JSON);
    match (leaf.max_rep_level(), leaf.path().parts().len()) {
        (0, 1) if is_number && is_plain => Kind::Number,
        (0, 1) if is_text => Kind::Text,
        (0, 1) => Kind::Other,
        (1, ..=DEPTH_OF_A_LIST) if is_number && is_plain => Kind::Ids,
        _ => Kind::Nested,
    }
}

fn note_first_texts(file: &dyn FileReader, leaf: usize, column: &mut Column) -> Result<()> {
    let Some(group) = file.metadata().row_groups().iter().position(|group| group.num_rows() > 0) else { return Ok(()) };
    for text in Leaf::open(&*file.get_row_group(group)?, leaf)?.read(SAMPLE_ROWS)?.texts {
        column.note(Holds::of_cell(&String::from_utf8_lossy(text.data())));
    }
    // It may be empty only in its first rows.
    column.holds.text |= column.holds == Holds::default();
    Ok(())
}
