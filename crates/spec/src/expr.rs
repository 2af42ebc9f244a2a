//! Arithmetic on dimensions, in exact checked fractions.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use num_traits::{CheckedAdd, CheckedDiv, CheckedMul, CheckedSub, Zero};

use crate::error::{SpecError, quoted};

pub(crate) type Fraction = num_rational::Ratio<i128>;
pub(crate) type Span = Range<usize>;

/// Frameworks index with signed 64-bit integers.
pub(crate) const MAX_LENGTH: u64 = i64::MAX as u64;

#[derive(Clone, Debug)]
pub(crate) struct Expr {
    pub(crate) kind: Kind,
    pub(crate) span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Number {
        value: Fraction,
        written: String,
    },
    Symbol(String),
    /// The searched size where it has no name: the `-1` of a tuple.
    Size,
    Negate(Box<Expr>),
    Group(Box<Expr>),
    /// Operators of one precedence, from left to right. It is flat so that a long sum is not a deep tree.
    Chain(Box<Expr>, Vec<(Op, Expr)>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Op {
    Add,
    Sub,
    Mul,
    Div,
}

/// What the symbols stand for at one size.
#[derive(Default)]
pub(crate) struct Bindings<'a> {
    pub(crate) size: u64,
    pub(crate) symbols: HashMap<&'a str, u64>,
}

impl Expr {
    /// An expression that was written nowhere.
    pub(crate) fn implied(kind: Kind) -> Self {
        Self { kind, span: 0..0 }
    }

    pub(crate) fn whole(length: u64) -> Self {
        Self::implied(Kind::Number { value: i128::from(length).into(), written: length.to_string() })
    }

    /// The value as a dimension: halves round to even, and it is at least 1.
    pub(crate) fn length(&self, bindings: &Bindings) -> Result<u64, SpecError> {
        let rounded = round_half_to_even(self.value(bindings)?).max(1);
        u64::try_from(rounded).ok().filter(|&length| length <= MAX_LENGTH).ok_or_else(|| self.overflow(bindings))
    }

    fn value(&self, bindings: &Bindings) -> Result<Fraction, SpecError> {
        match &self.kind {
            Kind::Number { value, .. } => Ok(*value),
            Kind::Size => Ok(i128::from(bindings.size).into()),
            Kind::Symbol(name) => match bindings.symbols.get(name.as_str()) {
                Some(&length) => Ok(i128::from(length).into()),
                None => Err(SpecError::new(format!("{} has no value", quoted(name)), "give it a rule").at(&self.span)),
            },
            Kind::Negate(inner) => Ok(-inner.value(bindings)?),
            Kind::Group(inner) => inner.value(bindings),
            Kind::Chain(first, rest) => rest.iter().try_fold(first.value(bindings)?, |left, (op, operand)| {
                let right = operand.value(bindings)?;
                let result = match op {
                    Op::Add => left.checked_add(&right),
                    Op::Sub => left.checked_sub(&right),
                    Op::Mul => left.checked_mul(&right),
                    Op::Div if right.is_zero() => return Err(operand.division_by_zero(bindings)),
                    Op::Div => left.checked_div(&right),
                };
                // `i128::MIN` has no negation.
                result.filter(|value| *value.numer() != i128::MIN).ok_or_else(|| self.overflow(bindings))
            }),
        }
    }

    /// How the value compares with zero at every size, where that is plain from its form.
    pub(crate) fn sign(&self) -> Result<Option<Ordering>, SpecError> {
        if self.is_constant() {
            return Ok(Some(self.value(&Bindings::default())?.numer().cmp(&0)));
        }
        match &self.kind {
            Kind::Negate(inner) => Ok(inner.sign()?.map(Ordering::reverse)),
            Kind::Group(inner) => inner.sign(),
            Kind::Chain(first, rest) => {
                // Leading constants are taken together, so that `1-1-b` is judged as `(1-1)-b` is.
                let constants = rest.iter().take_while(|(_, operand)| operand.is_constant()).count();
                let (leading, rest) = rest.split_at(if first.is_constant() { constants } else { 0 });
                let start = match leading {
                    [] => first.sign()?,
                    _ => Self { kind: Kind::Chain(first.clone(), leading.to_vec()), span: self.span.clone() }.sign()?,
                };
                rest.iter().try_fold(start, |left, (op, operand)| match (op, operand.sign()?) {
                    (Op::Div, Some(Ordering::Equal)) => Err(operand.division_by_zero(&Bindings::default())),
                    (op, right) => Ok(op.sign(left, right)),
                })
            }
            Kind::Number { .. } | Kind::Symbol(_) | Kind::Size => Ok(Some(Ordering::Greater)),
        }
    }

    fn is_constant(&self) -> bool {
        self.symbols().is_empty() && !self.mentions_size()
    }

    /// The number that this negates, if it is only that: `1.5` for `-1.5`.
    pub(crate) fn negated_number(&self) -> Option<(Fraction, &Self)> {
        match &self.kind {
            Kind::Group(inner) => inner.negated_number(),
            Kind::Negate(inner) => match inner.kind {
                Kind::Number { value, .. } if !value.is_zero() => Some((value, inner)),
                _ => None,
            },
            _ => None,
        }
    }

    pub(crate) fn is_minus_one(&self) -> bool {
        self.negated_number().is_some_and(|(value, _)| value == 1.into())
    }

    /// Each use of a symbol, in the order written.
    pub(crate) fn symbols(&self) -> Vec<(&str, &Span)> {
        let mut symbols = Vec::new();
        self.visit_leaves(&mut |leaf| {
            if let Kind::Symbol(name) = &leaf.kind {
                symbols.push((name.as_str(), &leaf.span));
            }
        });
        symbols
    }

    pub(crate) fn mentions_size(&self) -> bool {
        let mut found = false;
        self.visit_leaves(&mut |leaf| found |= matches!(leaf.kind, Kind::Size));
        found
    }

    fn visit_leaves<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        match &self.kind {
            Kind::Negate(inner) | Kind::Group(inner) => inner.visit_leaves(visit),
            Kind::Chain(first, rest) => {
                first.visit_leaves(visit);
                rest.iter().for_each(|(_, operand)| operand.visit_leaves(visit));
            }
            Kind::Number { .. } | Kind::Symbol(_) | Kind::Size => visit(self),
        }
    }

    fn overflow(&self, bindings: &Bindings) -> SpecError {
        let cause = format!("{} overflows{}", quoted(&self.to_string()), bindings.at_size());
        SpecError::new(cause, "use smaller numbers: a dimension is at most 2^63 - 1").at(&self.span)
    }

    fn division_by_zero(&self, bindings: &Bindings) -> SpecError {
        SpecError::new(format!("division by zero{}", bindings.at_size()), "divide by something that is never zero")
            .at(&self.span)
    }
}

impl Op {
    /// The sign of the result, from the signs of the operands. `None` is unknown.
    fn sign(self, left: Option<Ordering>, right: Option<Ordering>) -> Option<Ordering> {
        use Ordering::{Equal, Greater, Less};
        match (self, left, right) {
            (Self::Sub, ..) => Self::Add.sign(left, right.map(Ordering::reverse)),
            (Self::Add, Some(Equal), other) | (Self::Add, other, Some(Equal)) => other,
            (Self::Add, ..) => left.filter(|_| left == right),
            (_, Some(Equal), _) | (_, _, Some(Equal)) => Some(Equal),
            _ => Some(if left? == right? { Greater } else { Less }),
        }
    }
}

impl Bindings<'_> {
    /// Constants are checked with no size bound.
    fn at_size(&self) -> String {
        if self.size == 0 { String::new() } else { format!(" at size {}", self.size) }
    }
}

fn round_half_to_even(value: Fraction) -> i128 {
    let (numerator, denominator) = value.into_raw();
    let (floor, above) = (numerator.div_euclid(denominator), numerator.rem_euclid(denominator));
    match above.cmp(&(denominator - above)) {
        Ordering::Less => floor,
        Ordering::Equal => floor + (floor & 1),
        Ordering::Greater => floor + 1,
    }
}

/// The exact value of an unsigned decimal such as `12`, `.5` or `1e-1`, or `None` if it overflows.
pub(crate) fn decimal(written: &str) -> Option<Fraction> {
    let (mantissa, exponent) = written.split_once(['e', 'E']).unwrap_or((written, "0"));
    let (whole, decimals) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let decimals = decimals.trim_end_matches('0');
    let digits: i128 = format!("0{whole}{decimals}").parse().ok()?;
    let exponent = exponent.parse::<i32>().ok()?.checked_sub(decimals.len().try_into().ok()?)?;
    let scale = 10i128.checked_pow(exponent.unsigned_abs())?;
    Some(if exponent < 0 { Fraction::new(digits, scale) } else { digits.checked_mul(scale)?.into() })
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
        })
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Number { written, .. } | Kind::Symbol(written) => f.write_str(written),
            Kind::Size => f.write_str("size"),
            Kind::Negate(inner) => write!(f, "-{inner}"),
            Kind::Group(inner) => write!(f, "({inner})"),
            Kind::Chain(first, rest) => {
                write!(f, "{first}")?;
                rest.iter().try_for_each(|(op, operand)| write!(f, "{op}{operand}"))
            }
        }
    }
}
