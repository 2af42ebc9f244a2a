//! YAML. An alias becomes a marked copy of what it refers to.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::{Problem, Tree, check_depth};
use crate::node::{Entry, Node, Value};

/// Aliases of aliases make a short text into any number of values.
const MAX_COPIED_VALUES: usize = 100_000;

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    /// The parser counts characters. This holds the byte at which each starts.
    offsets: Vec<usize>,
    anchored: HashMap<usize, Node>,
    aliased: HashSet<usize>,
    copied: usize,
    include: Option<usize>,
}

pub(super) fn parse(text: &str) -> Result<Tree, Problem> {
    let offsets = text.char_indices().map(|(offset, _)| offset).collect();
    let (anchored, aliased) = Default::default();
    let mut reader =
        Reader { text, parser: Parser::new_from_str(text), offsets, anchored, aliased, copied: 0, include: None };
    let mut root = Node::new(Value::Null, 0..0);
    loop {
        match reader.next()?.0 {
            Event::StreamEnd => return Ok(Tree { root, aliased: reader.aliased, include: reader.include }),
            Event::DocumentStart(_) => match reader.node(0)? {
                None | Some(Node { value: Value::Null, .. }) => {}
                Some(document) if matches!(root.value, Value::Null) => root = document,
                Some(_) => return Err("holds several YAML documents; keep the config in a file of its own".into()),
            },
            _ => {}
        }
    }
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Range<usize>), Problem> {
        let Some(next) = self.parser.next_event() else { return Ok((Event::StreamEnd, 0..0)) };
        let (event, span) =
            next.map_err(|error| format!("is not valid YAML: line {}: {}", error.marker().line(), error.info()))?;
        let byte = |character: usize| self.offsets.get(character).copied().unwrap_or(self.text.len());
        Ok((event, byte(span.start.index())..byte(span.end.index().max(span.start.index()))))
    }

    /// The next value, or `None` at the end of a list or a table.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        let (event, mut span) = self.next()?;
        if self.include.is_none() && includes_a_file(&event) {
            self.include = Some(span.start);
        }
        if let Event::Scalar(_, style, _, tag) = &event {
            let written = after_properties(&self.text[span.clone()]);
            span.start = span.end - written.len();
            span.end = span.start + if tag.is_some() { 0 } else { written_length(written, *style) };
        }
        let (value, anchor) = match event {
            Event::Alias(anchor) => return self.alias(anchor, span, depth).map(Some),
            Event::Scalar(text, ScalarStyle::Plain, anchor, _) if is_null(&text) => (Value::Null, anchor),
            Event::Scalar(text, _, anchor, _) => (Value::Scalar(text.as_ref().into()), anchor),
            Event::SequenceStart(anchor, _) => (Value::List(self.items(depth + 1)?), anchor),
            Event::MappingStart(anchor, _) => {
                let in_braces = after_properties(&self.text[span.start..]).starts_with('{');
                (Value::Table { entries: pair_up(self.items(depth + 1)?), in_braces }, anchor)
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
    let (Event::Scalar(.., tag) | Event::SequenceStart(_, tag) | Event::MappingStart(_, tag)) = event else {
        return false;
    };
    tag.as_ref().is_some_and(|tag| ["inc", "import"].iter().any(|start| tag.suffix.starts_with(start)))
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
        ScalarStyle::Plain => return written.len(),
        ScalarStyle::SingleQuoted => (b'\'', b'\''),
        ScalarStyle::DoubleQuoted => (b'"', b'\\'),
        ScalarStyle::Literal | ScalarStyle::Folded => return 0,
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
