//! A table's column or a JSON key: its name, and the kinds of value seen in it.

use crate::names::{Meaning, Role};
use crate::number;

/// A few words in a script that has no spaces.
const LONGEST_TAG_BYTES: usize = 24;

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub name: String,
    pub meaning: Meaning,
    pub holds: Holds,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Holds {
    pub numbers: bool,
    pub text: bool,
    /// Text that is more than a tag such as `wiki` or a URL.
    pub sentences: bool,
    pub token_ids: bool,
    /// Other lists and objects, such as a conversation.
    pub nested: bool,
}

impl Holds {
    pub(crate) fn of_cell(cell: &str) -> Self {
        if number::is_numeric(cell.trim()) { Self { numbers: true, ..Self::default() } } else { Self::of_text(cell) }
    }

    pub(crate) fn of_text(text: &str) -> Self {
        let sentences =
            text.split_whitespace().nth(2).is_some() || (text.len() > LONGEST_TAG_BYTES && !text.is_ascii());
        Self { text: !text.trim().is_empty(), sentences, ..Self::default() }
    }
}

impl Column {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), meaning: Meaning::of(name), holds: Holds::default() }
    }

    /// Notes a value, and says whether its kind is new in this column.
    pub(crate) fn note(&mut self, value: Holds) -> bool {
        let before = self.holds;
        self.holds.numbers |= value.numbers;
        self.holds.text |= value.text;
        self.holds.sentences |= value.sentences;
        self.holds.token_ids |= value.token_ids;
        self.holds.nested |= value.nested;
        self.holds != before
    }

    pub(crate) fn role(&self) -> Role {
        match self.meaning.role {
            Role::Label if self.holds.sentences || self.holds.token_ids => Role::Target,
            Role::Tag if self.holds.sentences => Role::Unknown,
            Role::Label | Role::Tag => Role::Metadata,
            role => role,
        }
    }

    pub(crate) fn holds_only_numbers(&self) -> bool {
        self.holds == Holds { numbers: true, ..Holds::default() }
    }

    /// Whether it holds the kind of value that is being read: text with a tokenizer, and else lengths.
    pub(crate) fn is_readable(&self, takes_text: bool) -> bool {
        let Holds { numbers, text, token_ids, nested, .. } = self.holds;
        let is_named_part = self.meaning.is_part_of_an_example();
        if takes_text {
            // An answer may well be empty, or `42`.
            text || nested || (!self.meaning.is_length && (is_named_part || token_ids))
        } else {
            numbers
                || token_ids
                || self.meaning.is_length
                || (nested && !is_named_part)
                || (is_named_part && !text && !nested)
        }
    }
}
