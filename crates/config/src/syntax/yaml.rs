//! YAML, as leniently as PyYAML reads it, since the tools use that. An alias becomes a marked copy of what it refers to.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, StrInput, StructureStyle};

use super::{Problem, Tree, check_depth};
use crate::node::{Entry, Node, Value};

/// Aliases of aliases make a short text into any number of values.
const MAX_COPIED_VALUES: usize = 100_000;
/// The text is parsed again for each of these.
const MAX_CLOSE_COMMENTS: usize = 32;

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchored: HashMap<usize, Node>,
    aliased: HashSet<usize>,
    copied: usize,
    include: Option<usize>,
    /// Where a comment follows a quote or a bracket with no space, if that has stopped the parser.
    close_comment: Option<usize>,
}

pub(super) fn parse(text: &str) -> Result<Tree, Problem> {
    let (mut text, mut blanked) = (text.to_owned(), 0);
    loop {
        let (anchored, aliased, copied, include, close_comment) = Default::default();
        let parser = Parser::new_from_str(&text);
        let mut reader = Reader { text: &text, parser, anchored, aliased, copied, include, close_comment };
        let tree = read(&mut reader);
        let Some(start) = reader.close_comment.filter(|_| blanked < MAX_CLOSE_COMMENTS) else { return tree };
        drop(reader);
        // PyYAML takes such a comment. Spaces in its place leave every value where it is.
        let length = text[start..].find(['\r', '\n']).unwrap_or(text.len() - start);
        text.replace_range(start..start + length, &" ".repeat(length));
        blanked += 1;
    }
}

fn read(reader: &mut Reader<'_>) -> Result<Tree, Problem> {
    let mut root = Node::new(Value::Null, 0..0);
    loop {
        match reader.next()? {
            None => return Ok(Tree { root, aliased: std::mem::take(&mut reader.aliased), include: reader.include }),
            Some((Event::DocumentStart { .. }, _)) => match reader.node(0)? {
                None | Some(Node { value: Value::Null, .. }) => {}
                Some(document) if matches!(root.value, Value::Null) => root = document,
                Some(_) => return Err("holds several YAML documents; keep the config in a file of its own".into()),
            },
            _ => {}
        }
    }
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Option<(Event<'a>, Range<usize>)>, Problem> {
        match self.parser.next().transpose() {
            Ok(next) => Ok(next.map(|(event, span)| (event, span.byte_range().unwrap_or_default()))),
            Err(error) => {
                let is_comment = |&start: &usize| self.text.get(start..).is_some_and(|rest| rest.starts_with('#'));
                if matches!(error.kind(), ErrorKind::CommentNotSeparated) {
                    self.close_comment = error.marker().byte_offset().filter(is_comment);
                }
                Err(format!("is not valid YAML: line {}: {}", error.marker().line(), error.info()))
            }
        }
    }

    /// The next value, or `None` at the end of a list or a table.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        let Some((event, mut span)) = self.next()? else { return Ok(None) };
        if self.include.is_none() && includes_a_file(&event) {
            self.include = Some(span.start);
        }
        if let Event::Scalar { style, tag, .. } = &event {
            let written = after_properties(self.text.get(span.clone()).unwrap_or_default());
            span.start = span.end - written.len();
            span.end = span.start + if tag.is_some() { 0 } else { written_length(written, *style) };
        }
        let (value, anchor) = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, span, depth).map(Some),
            Event::Scalar { value, style: ScalarStyle::Plain { .. }, anchor_id, .. } if is_null(&value) => {
                (Value::Null, anchor_id)
            }
            Event::Scalar { value, anchor_id, .. } => (Value::Scalar(value.as_ref().into()), anchor_id),
            Event::SequenceStart { anchor_id, .. } => (Value::List(self.items(depth + 1)?), anchor_id),
            Event::MappingStart { anchor_id, style, .. } => {
                let in_braces = style == StructureStyle::Flow;
                (Value::Table { entries: pair_up(self.items(depth + 1)?), in_braces }, anchor_id)
            }
            _ => return Ok(None),
        };
        let node = Node { anchor, ..Node::new(value, span) };
        if anchor != 0 {
            self.count_copy(&node, depth)?;
            self.anchored.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Node>, Problem> {
        check_depth(depth)?;
        std::iter::from_fn(|| self.node(depth).transpose()).collect()
    }

    fn alias(&mut self, anchor: usize, span: Range<usize>, depth: usize) -> Result<Node, Problem> {
        let original = self.anchored.get(&anchor).ok_or("has an alias inside the value that it refers to")?;
        let copy = Node { span, is_alias: true, ..original.clone() };
        self.count_copy(&copy, depth)?;
        self.aliased.insert(anchor);
        Ok(copy)
    }

    fn count_copy(&mut self, node: &Node, depth: usize) -> Result<(), Problem> {
        check_depth(depth)?;
        self.copied += 1;
        if self.copied > MAX_COPIED_VALUES {
            return Err(format!("has aliases that stand for more than {MAX_COPIED_VALUES} values; remove some"));
        }
        match &node.value {
            Value::List(items) => items.iter().try_for_each(|item| self.count_copy(item, depth + 1)),
            _ => node.entries().iter().try_for_each(|entry| self.count_copy(&entry.node, depth + 1)),
        }
    }
}

fn includes_a_file(event: &Event<'_>) -> bool {
    event.tag().is_some_and(|tag| ["inc", "import"].iter().any(|start| tag.suffix().starts_with(start)))
}

/// The parser's span of a value starts at its anchor or tag.
fn after_properties(mut written: &str) -> &str {
    while written.starts_with(['&', '!', '#']) {
        let is_comment = written.starts_with('#');
        let end = written.find(|next: char| if is_comment { next == '\n' } else { next.is_ascii_whitespace() });
        written = written[end.unwrap_or(written.len())..].trim_ascii_start();
    }
    written
}

/// The parser's span of a quoted value takes in the comment after it. A block of text, like a value with a tag, gets no
/// length, as no number can take its place.
fn written_length(written: &str, style: ScalarStyle) -> usize {
    let (quote, escape) = match style {
        ScalarStyle::Plain { .. } => return written.len(),
        ScalarStyle::SingleQuoted { .. } => (b'\'', b'\''),
        ScalarStyle::DoubleQuoted { .. } => (b'"', b'\\'),
        _ => return 0,
    };
    let mut rest = written.as_bytes().get(1..).unwrap_or_default();
    loop {
        rest = match *rest {
            [first, second, ..] if first == escape && (second == quote || second == escape) => &rest[2..],
            [first, ..] if first == quote => return written.len() - rest.len() + 1,
            [] => return 0,
            _ => &rest[1..],
        };
    }
}

fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

fn pair_up(items: Vec<Node>) -> Vec<Entry> {
    let mut items = items.into_iter();
    let entry = || {
        let (key, node) = (items.next()?, items.next()?);
        let name = if let Value::Scalar(name) = key.value { name } else { "".into() };
        Some(Entry { name, name_span: key.span, node })
    };
    std::iter::from_fn(entry).collect()
}
