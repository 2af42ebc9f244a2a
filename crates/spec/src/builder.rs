//! Specs from Rust values. They are written out as text and parsed, so both forms share every check, and an error
//! has something to point into.

use std::ops::{Add, Div, Mul, Sub};

use serde_json::Value;

use crate::dict::RULES_KEY;
use crate::error::{SpecError, quoted};
use crate::expr::Op;
use crate::grammar::is_name;
use crate::{DType, ShapeSpec};

/// One dimension: a number, a symbol's name, or arithmetic (`+ - * /`) on them.
///
/// As in text, `-1` alone is the searched size and `-1.5` a multiple of it. A float stands for the decimal that it
/// prints as, so `0.1` is exactly one tenth.
#[derive(Clone, Debug)]
pub struct Dim {
    text: Result<String, SpecError>,
    precedence: Precedence,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Precedence {
    Sum,
    Product,
    Atom,
}

impl Dim {
    /// The symbol called `name`. A `&str` converts to the same; this is for the left of an operator.
    pub fn symbol(name: &str) -> Self {
        Self::atom(is_name(name), name, "is not a symbol's name", "use a letter or `_`, then letters, digits or `_`")
    }

    fn atom(valid: bool, text: &str, cause: &str, help: &str) -> Self {
        let error = || SpecError::new(format!("{} {cause}", quoted(text)), help).all_of(text);
        Self { text: valid.then(|| text.to_owned()).ok_or_else(error), precedence: Precedence::Atom }
    }

    fn apply(self, op: Op, precedence: Precedence, right: Self) -> Self {
        let bracket = |dim: Self, needed: bool| dim.text.map(|text| if needed { format!("({text})") } else { text });
        let (left_needs, right_needs) = (self.precedence < precedence, right.precedence <= precedence);
        let text = bracket(self, left_needs).and_then(|left| Ok(format!("{left}{op}{}", bracket(right, right_needs)?)));
        Self { text, precedence }
    }
}

impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Self::symbol(name)
    }
}

macro_rules! dim_from_numbers {
    ($($number:ty)*) => {$(
        impl From<$number> for Dim {
            fn from(number: $number) -> Self {
                let text = number.to_string();
                Self::atom(!text.contains(char::is_alphabetic), &text, "is not a dimension", "use a finite number")
            }
        }
    )*};
}
dim_from_numbers!(i32 i64 u32 u64 usize f32 f64);

macro_rules! dim_operators {
    ($($op:ident $method:ident $precedence:ident,)*) => {$(
        impl<T: Into<Dim>> $op<T> for Dim {
            type Output = Self;

            fn $method(self, right: T) -> Self {
                self.apply(Op::$op, Precedence::$precedence, right.into())
            }
        }
    )*};
}
dim_operators!(Add add Sum, Sub sub Sum, Mul mul Product, Div div Product,);

/// The dimensions of one tensor. A tuple of up to eight, an array or a `Vec` converts to it.
#[derive(Clone, Debug)]
pub struct Shape(Vec<Dim>);

impl Shape {
    fn text(self) -> Result<String, SpecError> {
        let dims = self.0.into_iter().map(|dim| dim.text).collect::<Result<Vec<_>, _>>()?;
        Ok(format!("({})", dims.join(", ")))
    }
}

impl<T: Into<Dim>> From<Vec<T>> for Shape {
    fn from(dims: Vec<T>) -> Self {
        Self(dims.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Dim>, const N: usize> From<[T; N]> for Shape {
    fn from(dims: [T; N]) -> Self {
        Vec::from(dims).into()
    }
}

macro_rules! shape_from_tuples {
    () => {};
    ($($T:ident $dim:ident)+) => {
        impl<$($T: Into<Dim>),+> From<($($T,)+)> for Shape {
            fn from(($($dim,)+): ($($T,)+)) -> Self {
                Self(vec![$($dim.into()),+])
            }
        }
        shape_from_tuples!(@shorter $($T $dim)+);
    };
    (@shorter $First:ident $first:ident $($rest:ident)*) => { shape_from_tuples!($($rest)*); };
}
shape_from_tuples!(A a B b C c D d E e F f G g H h);

/// Builds a [`ShapeSpec`] from Rust values. Mistakes are reported by [`build`](Self::build).
///
/// ```
/// # use batchfit_spec as batchfit;
/// use batchfit::{DType, Dim, ShapeSpec};
///
/// let spec = ShapeSpec::builder()
///     .input("input_ids", ("b", "t"))
///     .typed_input("audio", DType::F16, ("b", Dim::symbol("t") * 160, 2))
///     .rule("t", Dim::symbol("b") * 1.5)
///     .search("b")
///     .build()?;
/// assert_eq!(spec.resolve(4)?[1].to_string(), "audio: f16 (4, 960, 2)");
/// # Ok::<(), batchfit_spec::SpecError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ShapeSpecBuilder {
    unnamed: Vec<Shape>,
    named: Vec<(String, Option<DType>, Shape)>,
    rules: Vec<(Dim, Dim)>,
}

impl ShapeSpec {
    /// One unnamed tensor, such as `ShapeSpec::tuple((-1, 4, -1.5, 16))`.
    ///
    /// # Errors
    ///
    /// As for the same tuple in [`parse`](Self::parse).
    pub fn tuple(shape: impl Into<Shape>) -> Result<Self, SpecError> {
        Self::builder().tensor(shape).build()
    }

    /// Starts a spec with several tensors, symbols or names.
    pub fn builder() -> ShapeSpecBuilder {
        ShapeSpecBuilder::default()
    }
}

impl ShapeSpecBuilder {
    /// Adds an unnamed tensor.
    pub fn tensor(mut self, shape: impl Into<Shape>) -> Self {
        self.unnamed.push(shape.into());
        self
    }

    /// Adds a named input whose dtype is inferred from its name.
    pub fn input(mut self, name: impl Into<String>, shape: impl Into<Shape>) -> Self {
        self.named.push((name.into(), None, shape.into()));
        self
    }

    /// Adds a named input of the given dtype.
    pub fn typed_input(mut self, name: impl Into<String>, dtype: DType, shape: impl Into<Shape>) -> Self {
        self.named.push((name.into(), Some(dtype), shape.into()));
        self
    }

    /// Gives a symbol its value. Rules may come in any order.
    pub fn rule(mut self, symbol: &str, value: impl Into<Dim>) -> Self {
        self.rules.push((symbol.into(), value.into()));
        self
    }

    /// Makes `symbol` the searched size.
    pub fn search(self, symbol: &str) -> Self {
        self.rule(symbol, -1)
    }

    /// Checks the spec.
    ///
    /// # Errors
    ///
    /// As for [`ShapeSpec::parse`], and if some tensors have names and others do not.
    pub fn build(self) -> Result<ShapeSpec, SpecError> {
        let rules = self.rules.into_iter().map(|(symbol, value)| Ok(format!("{}={}", symbol.text?, value.text?)));
        if self.named.is_empty() {
            let parts = self.unnamed.into_iter().map(Shape::text).chain(rules).collect::<Result<Vec<_>, _>>()?;
            return ShapeSpec::parse(&parts.join(", "));
        }
        if !self.unnamed.is_empty() {
            return Err(SpecError::new("named and unnamed tensors are mixed", "name all of them, or none"));
        }
        let mut entries = Vec::new();
        for (name, dtype, shape) in self.named {
            let dtype = dtype.map(|dtype| format!(", {dtype}")).unwrap_or_default();
            entries.push(format!(r#"{}: "{}{dtype}""#, Value::from(name), shape.text()?));
        }
        entries.push(format!(r#""{RULES_KEY}": "{}""#, rules.collect::<Result<Vec<_>, _>>()?.join(", ")));
        ShapeSpec::parse(&format!("{{{}}}", entries.join(", ")))
    }
}
