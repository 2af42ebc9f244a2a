//! The one representation that every form is lowered to.

use std::collections::HashSet;
use std::fmt;

use crate::error::SpecError;
use crate::expr::{Bindings, Expr, Kind, MAX_LENGTH, Span};
use crate::{DType, Fill, Input, role};

/// A model's inputs as a function of one searched size.
///
/// Get one from text with [`parse`](Self::parse), from Rust values with [`tuple`](Self::tuple) or
/// [`builder`](Self::builder), or from a model's [`Signature`](crate::Signature).
#[derive(Clone, Debug)]
pub struct ShapeSpec {
    /// What spans point into.
    pub(crate) text: String,
    pub(crate) tensors: Vec<Tensor>,
    /// Each rule comes after those that it uses. The searched symbol has none.
    pub(crate) rules: Vec<Rule>,
    pub(crate) axis: Option<String>,
    pub(crate) max_size: Option<u64>,
}

/// What is `None` was not stated, and is inferred when the spec is resolved.
#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    pub(crate) name: Option<String>,
    pub(crate) dtype: Option<DType>,
    pub(crate) fill: Option<Fill>,
    pub(crate) dims: Vec<Expr>,
    pub(crate) span: Span,
}

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub(crate) name: String,
    /// The place of the name.
    pub(crate) span: Span,
    pub(crate) value: Expr,
}

/// The symbols that depend on the searched size.
pub(crate) struct Varying<'a>(HashSet<&'a str>);

impl ShapeSpec {
    /// The inputs at one size. Halves round to even, and a derived dimension is at least 1.
    ///
    /// # Errors
    ///
    /// If `size` is zero, or the arithmetic overflows or divides by zero at this size.
    pub fn resolve(&self, size: u64) -> Result<Vec<Input>, SpecError> {
        if !(1..=MAX_LENGTH).contains(&size) {
            return Err(SpecError::new(format!("{size} is not a valid size"), "use a size from 1 to 2^63 - 1"));
        }
        let inputs = self.bind(size).and_then(|bindings| {
            let resolve = |(at, tensor): (usize, &Tensor)| {
                let shape = tensor.dims.iter().map(|dim| dim.length(&bindings)).collect::<Result<Vec<_>, _>>()?;
                let (name, dtype) = self.name_and_dtype(at);
                let input = Input::new(name, dtype, shape);
                Ok(Input { fill: tensor.fill.unwrap_or(input.fill), ..input })
            };
            self.tensors.iter().enumerate().map(resolve).collect()
        });
        inputs.map_err(|error| error.within(&self.text))
    }

    /// The name of the searched symbol, or `None` where the size is a tuple's `-1`.
    pub fn axis(&self) -> Option<&str> {
        self.axis.as_deref()
    }

    /// The largest size that the model's own axis limits allow, if they limit it.
    pub fn max_size(&self) -> Option<u64> {
        self.max_size
    }

    pub(crate) fn bind(&self, size: u64) -> Result<Bindings<'_>, SpecError> {
        let mut bindings = Bindings { size, symbols: self.axis().map(|axis| (axis, size)).into_iter().collect() };
        for rule in &self.rules {
            let length = rule.value.length(&bindings)?;
            bindings.symbols.insert(&rule.name, length);
        }
        Ok(bindings)
    }

    pub(crate) fn varying_symbols(&self) -> Varying<'_> {
        let mut varying = Varying(self.axis().into_iter().collect());
        for rule in &self.rules {
            if varying.feed(&rule.value) {
                varying.0.insert(&rule.name);
            }
        }
        varying
    }

    fn name_and_dtype(&self, at: usize) -> (String, DType) {
        let tensor = &self.tensors[at];
        let numbered = || if self.tensors.len() == 1 { "x".to_owned() } else { format!("x{at}") };
        let name = tensor.name.clone().unwrap_or_else(numbered);
        let dtype = tensor.dtype.unwrap_or_else(|| role::dtype_for(&name));
        (name, dtype)
    }
}

impl Tensor {
    pub(crate) fn new(dims: Vec<Expr>, span: Span) -> Self {
        Self { name: None, dtype: None, fill: None, dims, span }
    }
}

impl Rule {
    pub(crate) fn whole_span(&self) -> Span {
        self.span.start..self.value.span.end
    }
}

impl Varying<'_> {
    /// Whether `value` depends on the searched size.
    pub(crate) fn feed(&self, value: &Expr) -> bool {
        value.mentions_size() || value.symbols().iter().any(|(name, _)| self.0.contains(name))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.value)
    }
}

/// One line for people to read, such as `x: f32 (b, t, 45) where t=1.5*b`.
impl fmt::Display for ShapeSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let varying = self.varying_symbols();
        let mut fixed = Bindings::default();
        for rule in self.rules.iter().filter(|rule| !varying.feed(&rule.value)) {
            if let Ok(length) = rule.value.length(&fixed) {
                fixed.symbols.insert(&rule.name, length);
            }
        }
        let show = |value: &Expr| with_numbers(value, &fixed).to_string();
        for (at, tensor) in self.tensors.iter().enumerate() {
            let (name, dtype) = self.name_and_dtype(at);
            let dims: Vec<String> = tensor.dims.iter().map(show).collect();
            write!(f, "{}{name}: {dtype} ({})", if at == 0 { "" } else { ", " }, dims.join(", "))?;
        }
        for (at, rule) in self.rules.iter().filter(|rule| !fixed.symbols.contains_key(rule.name.as_str())).enumerate() {
            write!(f, "{}{}={}", if at == 0 { " where " } else { ", " }, rule.name, show(&rule.value))?;
        }
        Ok(())
    }
}

/// `value` with each fixed symbol replaced by its length.
fn with_numbers(value: &Expr, fixed: &Bindings) -> Expr {
    let replace = |inner: &Expr| with_numbers(inner, fixed);
    Expr::implied(match &value.kind {
        Kind::Symbol(name) if fixed.symbols.contains_key(name.as_str()) => {
            return Expr::whole(fixed.symbols[name.as_str()]);
        }
        Kind::Negate(inner) => Kind::Negate(replace(inner).into()),
        Kind::Group(inner) => Kind::Group(replace(inner).into()),
        Kind::Chain(first, rest) => {
            Kind::Chain(replace(first).into(), rest.iter().map(|(op, operand)| (*op, replace(operand))).collect())
        }
        leaf => leaf.clone(),
    })
}
