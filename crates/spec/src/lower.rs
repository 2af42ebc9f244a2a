//! Text to a checked [`ShapeSpec`]: one searched size, every name bound, rules in an order that can be evaluated.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::str::FromStr;

use crate::dict;
use crate::error::{SpecError, quoted, suggest};
use crate::expr::{Bindings, Expr, Kind, Op, Span};
use crate::grammar::{Piece, is_space};
use crate::spec::{Rule, ShapeSpec, Tensor};

const MAX_TEXT_BYTES: usize = 64 * 1024;
const SEARCH_HELP: &str = "write `-1` for it, as in `(-1, 64)`, or name it, as in `(b, 64), b=-1`";

impl ShapeSpec {
    /// Reads a tuple, a list of tuples, shapes with symbols and rules, or a JSON object of named inputs.
    ///
    /// # Errors
    ///
    /// If the text is malformed, longer than 64 KiB or nested more than 32 deep; if it does not search exactly one
    /// size; or if a name is unbound, has two rules or depends on itself.
    pub fn parse(text: &str) -> Result<Self, SpecError> {
        if text.len() > MAX_TEXT_BYTES {
            let cause = format!("the spec is {} bytes long, and the limit is {MAX_TEXT_BYTES}", text.len());
            return Err(SpecError::new(cause, "pass only the shapes and their rules"));
        }
        let syntax = if text.trim_start_matches(is_space).starts_with('{') {
            dict::parse(text)
        } else {
            Piece { text, place: 0..text.len() }.spec()
        };
        syntax.and_then(|(tensors, rules)| lower(text, tensors, rules)).map_err(|error| error.within(text))
    }
}

impl FromStr for ShapeSpec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        Self::parse(text)
    }
}

fn lower(text: &str, mut tensors: Vec<Tensor>, rules: Vec<Rule>) -> Result<ShapeSpec, SpecError> {
    if tensors.is_empty() {
        return Err(SpecError::new("the spec has no inputs", r#"add one, such as "x": "(b, 64)""#).all_of(text));
    }
    let (searched, rules) = split_searched(without_repeats(rules)?)?;
    lower_negative_dims(&mut tensors, searched.as_ref())?;
    let values = || tensors.iter().flat_map(|tensor| &tensor.dims).chain(rules.iter().map(|rule| &rule.value));
    values().try_for_each(check_is_length)?;
    let defined: Vec<&str> = searched.iter().chain(&rules).map(|rule| rule.name.as_str()).collect();
    let has_search = searched.is_some() || values().any(Expr::mentions_size);
    check_bound(values(), &defined, has_search)?;
    if !has_search {
        return Err(SpecError::new("no dimension is searched", SEARCH_HELP).all_of(text));
    }

    let axis = searched.as_ref().map(|rule| rule.name.clone());
    let spec = ShapeSpec { text: text.to_owned(), tensors, rules: in_order(rules)?, axis, max_size: None };
    let varying = spec.varying_symbols();
    match searched {
        Some(rule) if !spec.tensors.iter().flat_map(|tensor| &tensor.dims).any(|dim| varying.feed(dim)) => {
            let cause = format!("{} is searched, but no shape depends on it", quoted(&rule.name));
            Err(SpecError::new(cause, "use it in a shape, or search another symbol").at(&rule.span))
        }
        _ => Ok(spec),
    }
}

/// The same rule twice is harmless; two different rules for a name conflict.
fn without_repeats(rules: Vec<Rule>) -> Result<Vec<Rule>, SpecError> {
    let mut seen = HashMap::new();
    let mut kept = Vec::new();
    for rule in rules {
        let written = rule.to_string();
        match seen.insert(rule.name.clone(), written.clone()) {
            None => kept.push(rule),
            Some(earlier) if earlier == written => {}
            Some(earlier) => {
                let cause = format!("{} conflicts with {}", quoted(&written), quoted(&earlier));
                return Err(SpecError::new(cause, "keep one rule for each symbol").at(&rule.whole_span()));
            }
        }
    }
    Ok(kept)
}

fn split_searched(rules: Vec<Rule>) -> Result<(Option<Rule>, Vec<Rule>), SpecError> {
    let (mut searched, rules): (Vec<_>, _) = rules.into_iter().partition(|rule| rule.value.is_minus_one());
    if let [first, second, ..] = searched.as_slice() {
        let cause = format!("both {} and {} are searched", quoted(&first.name), quoted(&second.name));
        let help =
            format!("search one and tie the other to it: {}", quoted(&format!("{}={}", second.name, first.name)));
        return Err(SpecError::new(cause, help).at(&second.whole_span()));
    }
    Ok((searched.pop(), rules))
}

/// Turns `-1` into the searched size, and `-1.5` into that multiple of it.
fn lower_negative_dims(tensors: &mut [Tensor], searched: Option<&Rule>) -> Result<(), SpecError> {
    let has_minus_one = tensors.iter().flat_map(|tensor| &tensor.dims).any(Expr::is_minus_one);
    for dim in tensors.iter_mut().flat_map(|tensor| &mut tensor.dims) {
        let Some((_, multiple)) = dim.negated_number() else { continue };
        let written = quoted(&dim.to_string());
        if let Some(Rule { name, .. }) = searched {
            let instead = if dim.is_minus_one() { name.clone() } else { format!("{multiple}*{name}") };
            let cause = format!("{written} cannot be a dimension when {} is searched", quoted(name));
            return Err(SpecError::new(cause, format!("write {} instead", quoted(&instead))).at(&dim.span));
        }
        if !has_minus_one {
            let cause = format!("{written} is a multiple of the searched size, but no dimension is searched");
            return Err(SpecError::new(cause, SEARCH_HELP).at(&dim.span));
        }
        let size = Expr { kind: Kind::Size, span: dim.span.clone() };
        dim.kind =
            if dim.is_minus_one() { Kind::Size } else { Kind::Chain(multiple.clone().into(), vec![(Op::Mul, size)]) };
    }
    Ok(())
}

/// Rounding is for values that are derived. One that is written as zero, negative or a fraction is a mistake.
fn check_is_length(value: &Expr) -> Result<(), SpecError> {
    let refuse = |cause: &str, help: &str| {
        Err(SpecError::new(format!("{} {cause}", quoted(&value.to_string())), help).at(&value.span))
    };
    if matches!(value.sign()?, Some(Ordering::Less | Ordering::Equal)) {
        return refuse("is never positive", "a dimension is at least 1; in a rule, write a multiple as `2b`");
    }
    match &value.kind {
        Kind::Number { written, .. } if !written.bytes().all(|byte| byte.is_ascii_digit()) => refuse(
            "is not written as a whole number",
            "a fixed size is plain digits; a multiple of the searched size is `-1.5` in a tuple, or `1.5b`",
        ),
        Kind::Number { .. } => value.length(&Bindings::default()).map(drop),
        _ => Ok(()),
    }
}

fn check_bound<'a>(
    values: impl Iterator<Item = &'a Expr>,
    defined: &[&str],
    has_search: bool,
) -> Result<(), SpecError> {
    let known: HashSet<_> = defined.iter().collect();
    let Some((name, span)) = values.flat_map(Expr::symbols).find(|(name, _)| !known.contains(name)) else {
        return Ok(());
    };
    let mut advice = format!("give it a rule, such as {}", quoted(&format!("{name}=8")));
    if !has_search {
        advice += &format!(", or search it with {}", quoted(&format!("{name}=-1")));
    }
    let help = suggest(name, defined.iter().copied(), &advice);
    Err(SpecError::new(format!("{} has no value", quoted(name)), help).at(span))
}

/// Puts each rule after those that it uses. The walk keeps its own stack, since a chain of rules may be long.
fn in_order(rules: Vec<Rule>) -> Result<Vec<Rule>, SpecError> {
    let index: HashMap<&str, usize> = rules.iter().enumerate().map(|(at, rule)| (rule.name.as_str(), at)).collect();
    let uses = |at: usize| rules[at].value.symbols().into_iter();
    let (mut entered, mut placed) = (vec![false; rules.len()], vec![false; rules.len()]);
    let mut ordered = Vec::new();
    for root in 0..rules.len() {
        if std::mem::replace(&mut entered[root], true) {
            continue;
        }
        let mut path = vec![(root, uses(root))];
        while let Some((current, remaining)) = path.last_mut() {
            let Some((name, span)) = remaining.next() else {
                placed[*current] = true;
                ordered.push(rules[*current].clone());
                path.pop();
                continue;
            };
            let Some(&used) = index.get(name).filter(|&&used| !placed[used]) else { continue };
            if std::mem::replace(&mut entered[used], true) {
                let names = path.iter().map(|(at, _)| rules[*at].name.as_str()).skip_while(|&step| step != name);
                return Err(cycle(names.chain([name]).collect(), span));
            }
            path.push((used, uses(used)));
        }
    }
    Ok(ordered)
}

fn cycle(names: Vec<&str>, span: &Span) -> SpecError {
    let cause = format!("the rules form a cycle: {}", quoted(&names.join(" -> ")));
    SpecError::new(cause, "give one of them a number, or tie it to the searched symbol").at(span)
}
