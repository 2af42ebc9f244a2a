//! Chooses the columns that make up an example. One that may belong to it is counted or refused, never left out.

use crate::chat;
use crate::column::{Column, Holds};
use crate::error::quoted;
use crate::names::{self, Role};

const LISTED: usize = 12;

/// The source or the target: the places of its columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    /// Parts of one sequence.
    Joined(Vec<usize>),
    /// Sequences of their own, which are padded to the longest.
    Alternatives(Vec<usize>),
}

impl Side {
    pub(crate) fn places(&self) -> &[usize] {
        let (Self::Joined(places) | Self::Alternatives(places)) = self;
        places
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Choice {
    /// The source, and then the target if there is one.
    pub sides: Vec<Side>,
    pub warning: Option<String>,
}

impl Choice {
    /// The columns that `--columns` names, or else those that their names and values point to.
    pub(crate) fn new(columns: &[Column], wanted: &[String], takes_text: bool) -> Result<Self, String> {
        let choice = if wanted.is_empty() { by_meaning(columns, takes_text)? } else { as_wanted(columns, wanted)? };
        let is_numbers = |at: usize| columns[at].holds_only_numbers();
        let has_lengths = choice.places().any(|at| is_numbers(at) && columns[at].meaning.is_length);
        if takes_text && (has_lengths || (wanted.is_empty() && choice.places().all(is_numbers))) {
            let numbers = listed(columns, choice.places().filter(|&at| is_numbers(at)));
            return Err(format!(
                "there are numbers and no text in {numbers}; leave out --tokenizer, or name the text with --columns"
            ));
        }
        Ok(choice)
    }

    /// One side for each of these columns.
    pub(crate) fn in_order(places: impl IntoIterator<Item = usize>) -> Self {
        Self { sides: places.into_iter().map(|at| Side::Joined(vec![at])).collect(), warning: None }
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = usize> {
        self.sides.iter().flat_map(Side::places).copied()
    }

    /// How many sequences the model is given for each example.
    pub(crate) fn sequences(&self) -> u32 {
        match self.sides.last() {
            Some(Side::Alternatives(places)) => u32::try_from(places.len()).unwrap_or(u32::MAX),
            _ => 1,
        }
    }
}

fn listed(columns: &[Column], places: impl IntoIterator<Item = usize>) -> String {
    places.into_iter().take(LISTED).map(|at| quoted(&columns[at].name)).collect::<Vec<_>>().join(", ")
}

fn as_wanted(columns: &[Column], wanted: &[String]) -> Result<Choice, String> {
    let place = |wanted: &str| {
        let numbered = || wanted.trim().parse::<usize>().ok()?.checked_sub(1).filter(|&at| at < columns.len());
        let found = columns.iter().position(|column| names::is_called(&column.name, wanted)).or_else(numbered);
        let all = || listed(columns, 0..columns.len());
        found.ok_or_else(|| format!("there is no column {}; use one of {}", quoted(wanted), all()))
    };
    let places = |side: &String| place(side).map(|at| vec![at]).or_else(|_| side.split('+').map(place).collect());
    let sides = wanted.iter().map(|side| places(side).map(Side::Joined)).collect::<Result<_, _>>()?;
    Ok(Choice { sides, warning: None })
}

fn by_meaning(columns: &[Column], takes_text: bool) -> Result<Choice, String> {
    let candidates = candidates(columns, takes_text);
    let having = |roles: &[Role]| -> Vec<usize> {
        candidates.iter().copied().filter(|&at| roles.contains(&columns[at].role())).collect()
    };
    let preamble = having(&[Role::Preamble]);
    let mut source = having(&[Role::ModelInput, Role::Whole, Role::Source]);
    let answers = having(&[Role::Target, Role::Alternative]);
    let unknown = having(&[Role::Unknown]);

    let is_length = |at: usize| columns[at].meaning.is_length;
    // Such as `en_tokens`, or the language's code alone. Any other name may stand for an id.
    let is_a_side = |at: usize| is_length(at) || columns[at].name.len() == 2;
    let has_source = !source.is_empty() || !preamble.is_empty();
    match unknown[..] {
        [] => {}
        [only] if !has_source && (answers.is_empty() || is_length(only) || takes_text) => source.push(only),
        [first, second] if candidates.len() == 2 && is_a_side(first) && is_a_side(second) => {
            return Ok(Choice::in_order(unknown));
        }
        _ if unknown.len() == candidates.len() => return Err(cannot_tell(columns, candidates)),
        _ => return Err(uncounted(columns, unknown)),
    }
    // Beside `prompt`, a `text` may be another part of the example or the whole of it.
    if candidates.is_empty() || (source.len() > 1 && !having(&[Role::Whole]).is_empty()) {
        return Err(cannot_tell(columns, 0..columns.len()));
    }
    let left_out = unmeasured_parts(columns, &candidates, takes_text);
    if !left_out.is_empty() {
        return Err(uncounted(columns, left_out));
    }

    let has_alternatives = answers.len() > 1 && !having(&[Role::Alternative]).is_empty();
    let warning = if has_alternatives {
        Some(format!(
            "each example counts as {} sequences, of its prompt and the longest of {}; --columns counts it another way",
            answers.len(),
            listed(columns, answers.iter().copied())
        ))
    } else {
        [&source, &answers].into_iter().find(|side| side.len() > 1).map(|side| {
            let added = listed(columns, side.iter().copied());
            format!("{added} are added up; if the model is not given them all, name the columns with --columns")
        })
    };
    let answers = if has_alternatives { Side::Alternatives(answers) } else { Side::Joined(answers) };
    let sides = [Side::Joined([preamble, source].concat()), answers];
    Ok(Choice { sides: sides.into_iter().filter(|side| !side.places().is_empty()).collect(), warning })
}

/// The columns that may take positions of their own in the model.
fn candidates(columns: &[Column], takes_text: bool) -> Vec<usize> {
    let in_question = || (0..columns.len()).filter(|&at| columns[at].role() != Role::Metadata);
    let mut readable: Vec<_> = in_question().filter(|&at| columns[at].is_readable(takes_text)).collect();
    if readable.is_empty() {
        // Reading their cells then gives the error that says what is wrong with them.
        readable = in_question().collect();
    }
    let is_redundant = |at: usize| {
        readable.iter().any(|&other| other != at && is_covered_by(&columns[at], &columns[other], takes_text))
    };
    readable.iter().copied().filter(|&at| !is_redundant(at)).collect()
}

/// Whether `column` adds nothing to an example that has `other`.
fn is_covered_by(column: &Column, other: &Column, takes_text: bool) -> bool {
    let is_input = |column: &Column| matches!(column.role(), Role::Whole | Role::Preamble | Role::Source);
    let (subject, other_subject) = (column.meaning.subject.as_str(), other.meaning.subject.as_str());
    let is_class = subject == "labels" && !column.meaning.is_length && column.holds_only_numbers();
    let is_for_the_template = |column: &Column| [chat::TOOLS, chat::TEMPLATE_VARIABLES].contains(&column.name.as_str());
    let is_conversation = column.holds.nested && ["messages", "conversation", "conversations"].contains(&subject);
    match other.role() {
        Role::ModelInput if is_input(column) || is_conversation => true,
        // It is counted with the conversation.
        role if is_for_the_template(column) => {
            role == Role::ModelInput || (other.holds.nested && !is_for_the_template(other))
        }
        _ if is_class => takes_text || other.holds.token_ids,
        Role::Unknown if is_origin(column) => other.holds.sentences || !takes_text,
        Role::Preamble if is_origin(column) => other_subject == "instruction",
        role if is_origin(column) => role != Role::Target && !is_origin(other),
        // A decoder's input is its labels, one position later.
        Role::Target if subject == "decoder input" => other_subject == "labels",
        Role::Alternative if column.role() == Role::Alternative && subject.contains("labels") => {
            !other_subject.contains("labels")
        }
        // Some texts are numbers, as the answer `42` is. Their length is in the other column.
        role if !takes_text && other.meaning.is_length && !column.meaning.is_length => {
            subject == other_subject || (column.holds.text && [role, Role::Whole].contains(&column.role()))
        }
        _ => false,
    }
}

/// A `source` that holds only tags says where an example came from.
fn is_origin(column: &Column) -> bool {
    let holds_only_tags = Holds { text: false, ..column.holds } == Holds::default();
    column.meaning.subject == "source" && !column.meaning.is_length && holds_only_tags
}

/// The parts that are there only as the other kind of value, such as a `response` in words beside `prompt_len`.
fn unmeasured_parts(columns: &[Column], counted: &[usize], takes_text: bool) -> Vec<usize> {
    let is_counted = |role: Role| counted.iter().any(|&at| columns[at].role() == role);
    if !takes_text && (is_counted(Role::ModelInput) || is_counted(Role::Whole)) {
        return Vec::new();
    }
    let is_unmeasured = |column: &Column| match column.role() {
        Role::Source if is_counted(Role::Whole) || is_counted(Role::Unknown) || is_origin(column) => false,
        Role::Alternative => counted.iter().all(|&at| columns[at].meaning.subject != column.meaning.subject),
        role @ (Role::Preamble | Role::Source | Role::Target) => !is_counted(role),
        _ => false,
    };
    (0..columns.len()).filter(|&at| !columns[at].is_readable(takes_text) && is_unmeasured(&columns[at])).collect()
}

fn cannot_tell(columns: &[Column], places: impl IntoIterator<Item = usize>) -> String {
    format!(
        "the source and the target cannot be told among {}; name the columns with --columns, as in a or a,b or a+b,c",
        listed(columns, places)
    )
}

pub(crate) fn uncounted(columns: &[Column], places: Vec<usize>) -> String {
    let problem = format!("{} may belong to the example, and would not be counted", listed(columns, places.clone()));
    if places.iter().any(|&at| columns[at].holds.nested) {
        return format!(
            "{problem}; name all that counts with --columns, and give --tokenizer for the chat template of messages"
        );
    }
    format!("{problem}; name all that counts with --columns, as in a or a,b or a+b,c")
}
