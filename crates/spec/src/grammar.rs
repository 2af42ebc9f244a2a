//! Text to syntax. What the syntax means is decided in `lower`.
//!
//! ```text
//! spec    = (list | shape) ... rules        commas between shapes are optional
//! list    = "(" shape, ... ")"              square brackets do as well, here and in a shape
//! shape   = "(" sum, ... ")"
//! rules   = name "=" sum, ...
//! sum     = product (("+" | "-") product)...
//! product = factor (("*" | "/") factor)...  "*" may be left out after a number, as in 2b
//! factor  = ("+" | "-") factor | number | name | "(" sum ")"
//! ```

use winnow::Parser;
use winnow::ascii::{digit0, digit1};
use winnow::combinator::{alt, opt, peek, preceded};
use winnow::error::ParserError;
use winnow::stream::{LocatingSlice, Location, Stateful};
use winnow::token::{one_of, take_while};

use crate::DType;
use crate::error::{SpecError, quoted};
use crate::expr::{Expr, Kind, Op, Span, decimal};
use crate::spec::{Rule, Tensor};

const MAX_NESTING: usize = 32;
const SHAPE_HELP: &str = "write a shape in brackets, such as `(-1, 64)` or `(b, 64), b=-1`";

/// A piece of the spec: all of it, or one string of the dict form.
#[derive(Clone, Debug)]
pub(crate) struct Piece<'a> {
    pub(crate) text: &'a str,
    /// Where the piece is written. If escapes make that longer than `text`, errors point at all of it.
    pub(crate) place: Span,
}

type Stream<'a> = Stateful<LocatingSlice<&'a str>, Piece<'a>>;
type Parsed<T> = Result<T, Fault>;

/// Keeps winnow's traits off the public error. It is empty when a token merely does not match.
#[derive(Debug)]
struct Fault(Option<SpecError>);

impl ParserError<Stream<'_>> for Fault {
    type Inner = Self;

    fn from_input(_: &Stream<'_>) -> Self {
        Self(None)
    }

    fn is_backtrack(&self) -> bool {
        self.0.is_none()
    }

    fn into_inner(self) -> Parsed<Self> {
        Ok(self)
    }
}

impl SpecError {
    /// Ends the parse: no other alternative is tried.
    fn fault(self) -> Fault {
        Fault(Some(self))
    }
}

impl<'a> Piece<'a> {
    /// Unnamed shapes, then rules.
    pub(crate) fn spec(self) -> Result<(Vec<Tensor>, Vec<Rule>), SpecError> {
        self.parse(|i| {
            let mut tensors = Vec::new();
            while tensors.is_empty() || matches!(next(i), Some('(' | '[')) {
                if starts_list(i) {
                    tensors.extend(bracketed(i, shape)?.0);
                } else {
                    tensors.push(shape(i)?);
                }
                eat(i, ',');
            }
            Ok((tensors, rules(i)?))
        })
    }

    /// A shape, then perhaps a dtype.
    pub(crate) fn entry(self) -> Result<Tensor, SpecError> {
        self.parse(|i| {
            let mut tensor = shape(i)?;
            if eat(i, ',') && next(i).is_some() {
                let (word, span) = take_while(1.., |c| !is_space(c) && c != ',').with_span().parse_next(i)?;
                tensor.dtype = Some(word.parse::<DType>().map_err(|error| error.at(&locate(i, span)).fault())?);
            }
            match next(i) {
                None => Ok(tensor),
                Some(_) => Err(expected(i, "the end of the input", "write a shape and a dtype, as in `(b, t), int`")),
            }
        })
    }

    pub(crate) fn rules(self) -> Result<Vec<Rule>, SpecError> {
        self.parse(rules)
    }

    fn parse<T>(self, parser: impl FnOnce(&mut Stream<'a>) -> Parsed<T>) -> Result<T, SpecError> {
        let mut stream = Stateful { input: LocatingSlice::new(self.text), state: self };
        parser(&mut stream).map_err(|fault| fault.0.unwrap_or_else(|| mismatch(&mut stream, "a word", SHAPE_HELP)))
    }
}

/// Tells `((-1, 3), (-1, 4))`, a list, from `((b+1)*2, 3)`, a shape, by the first item.
fn starts_list(i: &Stream) -> bool {
    let ahead = &mut i.clone();
    let square = eat(ahead, '[');
    if !square && !eat(ahead, '(') {
        return false;
    }
    if !eat(ahead, '(') {
        return next(ahead) == Some('[');
    }
    let arithmetic = sum(ahead, 0).is_ok() && eat(ahead, ')');
    !arithmetic || (square && matches!(next(ahead), Some(',' | ']')))
}

fn shape(i: &mut Stream) -> Parsed<Tensor> {
    let (dims, span) = bracketed(i, |i| sum(i, 0))?;
    Ok(Tensor::new(dims, span))
}

/// One or more items between matching brackets, with an optional trailing comma.
fn bracketed<'a, T>(i: &mut Stream<'a>, item: impl Fn(&mut Stream<'a>) -> Parsed<T>) -> Parsed<(Vec<T>, Span)> {
    let close = if next(i) == Some('[') { ']' } else { ')' };
    let start = i.current_token_start();
    if !eat(i, '(') && !eat(i, '[') {
        return Err(expected(i, "a shape", SHAPE_HELP));
    }
    let mut items = Vec::new();
    let mut separated = true;
    while !eat(i, close) {
        if next(i).is_none() {
            let error = SpecError::new("this bracket is never closed", format!("close it with `{close}`"));
            return Err(error.at(&locate(i, start..start + 1)).fault());
        }
        if !separated {
            let help = "put commas between dimensions, and close the shape before any rule";
            return Err(expected(i, &format!("`,` or `{close}`"), help));
        }
        items.push(item(i)?);
        separated = eat(i, ',');
    }
    let span = locate(i, start..i.previous_token_end());
    if items.is_empty() {
        return Err(SpecError::new("a shape needs at least one dimension", SHAPE_HELP).at(&span).fault());
    }
    Ok((items, span))
}

fn rules(i: &mut Stream) -> Parsed<Vec<Rule>> {
    let help = "rules follow the shapes, with commas between them, as in `(b, t), t=2b, b=-1`";
    let mut rules = Vec::new();
    while next(i).is_some() {
        let Some((name, span)) = opt(name.with_span()).parse_next(i)? else {
            return Err(expected(i, "the name of a symbol", help));
        };
        if !eat(i, '=') {
            return Err(expected(i, &format!("`=` after {}", quoted(name)), help));
        }
        rules.push(Rule { name: name.to_owned(), span: locate(i, span), value: sum(i, 0)? });
        if !eat(i, ',') && next(i).is_some() {
            return Err(expected(i, "`,` or an operator", help));
        }
    }
    Ok(rules)
}

fn sum(i: &mut Stream, depth: usize) -> Parsed<Expr> {
    let first = product(i, depth)?;
    let mut rest = Vec::new();
    while let Some(op) = opt(preceded(spaces, alt(('+'.value(Op::Add), '-'.value(Op::Sub))))).parse_next(i)? {
        rest.push((op, product(i, depth)?));
    }
    Ok(chain(first, rest))
}

fn product(i: &mut Stream, depth: usize) -> Parsed<Expr> {
    let first = factor(i, depth)?;
    let mut rest: Vec<(Op, Expr)> = Vec::new();
    loop {
        let after_number = ends_in_number(rest.last().map_or(&first, |(_, operand)| operand));
        let implied = peek(one_of(move |c| after_number && (c == '(' || starts_name(c)))).value(Op::Mul);
        let written = preceded(spaces, alt(('*'.value(Op::Mul), '/'.value(Op::Div))));
        match opt(alt((implied, written))).parse_next(i)? {
            Some(op) => rest.push((op, factor(i, depth)?)),
            None => return Ok(chain(first, rest)),
        }
    }
}

fn factor(i: &mut Stream, depth: usize) -> Parsed<Expr> {
    spaces(i)?;
    let start = i.current_token_start();
    if depth > MAX_NESTING {
        let cause = format!("brackets and signs are nested more than {MAX_NESTING} deep");
        return Err(SpecError::new(cause, "give the inner part a rule of its own").at(&found(i).1).fault());
    }
    let kind = if eat(i, '+') {
        factor(i, depth + 1)?.kind
    } else if eat(i, '-') {
        Kind::Negate(factor(i, depth + 1)?.into())
    } else if eat(i, '(') {
        let inner = sum(i, depth + 1)?;
        if !eat(i, ')') {
            return Err(expected(i, "`)`", "a dimension is one value; a list holds only shapes, and no other lists"));
        }
        Kind::Group(inner.into())
    } else if let Some((written, span)) = opt(number.with_span()).parse_next(i)? {
        if matches!(written.as_bytes(), [b'0', b'0'..=b'9', ..]) {
            let help = "write a number without leading zeros, and without a comma for thousands";
            return Err(SpecError::new(format!("{} starts with a zero", quoted(written)), help)
                .at(&locate(i, span))
                .fault());
        }
        let value = decimal(written).ok_or_else(|| {
            SpecError::new(format!("{} has too many digits", quoted(written)), "a number has at most 38 digits")
                .at(&locate(i, span))
                .fault()
        })?;
        Kind::Number { value, written: written.to_owned() }
    } else if let Some(name) = opt(name).parse_next(i)? {
        Kind::Symbol(name.to_owned())
    } else {
        return Err(expected(i, "a number or a name", "write a value such as `64`, `-1`, `b` or `2b+1`"));
    };
    Ok(Expr { kind, span: locate(i, start..i.previous_token_end()) })
}

fn chain(first: Expr, rest: Vec<(Op, Expr)>) -> Expr {
    match rest.last() {
        Some((_, last)) => Expr { span: first.span.start..last.span.end, kind: Kind::Chain(first.into(), rest) },
        None => first,
    }
}

fn ends_in_number(expr: &Expr) -> bool {
    match &expr.kind {
        Kind::Negate(inner) => ends_in_number(inner),
        kind => matches!(kind, Kind::Number { .. }),
    }
}

fn number<'a>(i: &mut Stream<'a>) -> Parsed<&'a str> {
    let mantissa = alt(((digit1, opt(('.', digit0))).void(), ('.', digit1).void()));
    let exponent = (one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1);
    (mantissa, opt(exponent)).take().parse_next(i)
}

fn name<'a>(i: &mut Stream<'a>) -> Parsed<&'a str> {
    (one_of(starts_name), take_while(0.., continues_name)).take().parse_next(i)
}

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(starts_name) && text.chars().all(continues_name)
}

fn starts_name(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

fn continues_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// A byte-order mark counts, since a spec may come from a file.
pub(crate) fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

fn spaces(i: &mut Stream) -> Parsed<()> {
    take_while(0.., is_space).void().parse_next(i)
}

/// Skips spaces and looks at what follows.
fn next(i: &mut Stream) -> Option<char> {
    spaces(i).ok()?;
    i.chars().next()
}

fn eat(i: &mut Stream, token: char) -> bool {
    preceded(spaces, token).parse_peek(i.clone()).map(|(rest, _)| *i = rest).is_ok()
}

fn locate(i: &Stream, span: Span) -> Span {
    let Piece { text, place } = &i.state;
    if text.len() == place.len() { place.start + span.start..place.start + span.end } else { place.clone() }
}

/// The next word or character, described and located.
fn found(i: &mut Stream) -> (String, Span) {
    let first = next(i);
    let start = i.current_token_start();
    let word = i.find(|c| !continues_name(c)).unwrap_or(i.len());
    let length = word.max(first.map_or(0, char::len_utf8));
    let described = if length == 0 { "nothing".to_owned() } else { quoted(&i[..length]) };
    (described, locate(i, start..start + length))
}

fn mismatch(i: &mut Stream, what: &str, help: &str) -> SpecError {
    let (described, span) = found(i);
    SpecError::new(format!("expected {what}, found {described}"), help).at(&span)
}

fn expected(i: &mut Stream, what: &str, help: &str) -> Fault {
    mismatch(i, what, help).fault()
}
