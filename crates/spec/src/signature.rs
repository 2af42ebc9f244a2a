//! The inputs that a model declares, and specs that search one of their axes.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::error::{SpecError, quoted, suggest};
use crate::expr::{Expr, Kind, MAX_LENGTH};
use crate::grammar::is_name;
use crate::spec::Tensor;
use crate::{DType, Fill, ShapeSpec, role};

mod adopt;

const BATCH: &str = "batch_size";

/// The inputs that a model takes, over named axes.
///
/// Neither building nor deserialising one checks it: [`search`](Self::search) and [`adopt`](Self::adopt) do.
///
/// ```
/// # use batchfit_spec as batchfit;
/// use batchfit::{DType, Signature};
///
/// let signature = Signature::new()
///     .with_input("input_ids", DType::I64, ["batch_size", "seq_len"])
///     .with_vocabulary(50257)
///     .with_default_length("seq_len", 128)
///     .with_limit("seq_len", 1024);
/// let spec = signature.search(Some("seq_len"), &[("batch_size".into(), 8)])?;
/// assert_eq!(spec.to_string(), "input_ids: i64 (8, seq_len)");
/// assert_eq!(spec.max_size(), Some(1024));
/// # Ok::<(), batchfit_spec::SpecError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[must_use]
pub struct Signature {
    inputs: Vec<Declared>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    fills: BTreeMap<String, Fill>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vocabulary: Option<u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    defaults: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    limits: BTreeMap<String, u64>,
    /// Axes that are as long as another one unless they are fixed, as a target is as long as its source.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    follows: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
struct Declared {
    name: String,
    /// Where it is left out, the name implies it.
    dtype: Option<DType>,
    #[serde(default)]
    shape: Vec<Extent>,
    /// The model takes it, but it is made only where a spec names it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    optional: bool,
}

impl Declared {
    fn dtype(&self) -> DType {
        self.dtype.unwrap_or_else(|| role::dtype_for(&self.name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(untagged)]
enum Extent {
    Fixed(u64),
    Axis(String),
}

impl Signature {
    /// A signature with no inputs yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input. Each dimension is an axis name or a number, as in `["batch_size", "3", "224", "224"]`.
    pub fn with_input(
        mut self,
        name: impl Into<String>,
        dtype: DType,
        dims: impl IntoIterator<Item: ToString>,
    ) -> Self {
        let extent = |dim: String| dim.parse().map_or(Extent::Axis(dim), Extent::Fixed);
        let shape = dims.into_iter().map(|dim| extent(dim.to_string())).collect();
        self.inputs.push(Declared { name: name.into(), dtype: Some(dtype), shape, optional: false });
        self
    }

    /// Sets what is written into an input, in place of what its name implies.
    pub fn with_fill(mut self, input: impl Into<String>, fill: Fill) -> Self {
        self.fills.insert(input.into(), fill);
        self
    }

    /// Sets the bound of token ids. Labels may be classes instead, so their bound is set with [`with_fill`](Self::with_fill).
    pub fn with_vocabulary(mut self, size: u64) -> Self {
        self.vocabulary = Some(size);
        self
    }

    /// Sets the length of an axis that is neither searched nor fixed. The axis's limit caps it.
    pub fn with_default_length(mut self, axis: impl Into<String>, length: u64) -> Self {
        self.defaults.insert(axis.into(), length);
        self
    }

    /// Sets the longest that the model allows an axis to be.
    pub fn with_limit(mut self, axis: impl Into<String>, length: u64) -> Self {
        self.limits.insert(axis.into(), length);
        self
    }

    /// The names of the axes, in the order of their first use.
    pub fn axes(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        self.required().flat_map(|input| &input.shape).filter_map(Extent::axis).filter(|&a| seen.insert(a)).collect()
    }

    /// A spec that searches `axis`, or the batch if it is `None`. Other axes take their `fixed` length, else their
    /// default.
    ///
    /// The batch is the axis called `batch_size`, else the first; its default is 1, and `batch` also names it. Letter
    /// case is ignored, and `-` may stand for `_`.
    ///
    /// # Errors
    ///
    /// If an axis is unknown, is both searched and fixed, or has no length; if a fixed length is zero or above its
    /// limit; or if the signature itself is malformed.
    pub fn search(&self, axis: Option<&str>, fixed: &[(String, u64)]) -> Result<ShapeSpec, SpecError> {
        self.check()?;
        let axes = Axes::of(self)?;
        let searched = axis.map_or(Ok(axes.batch), |typed| axes.find(typed).map_err(|error| error.within(typed)))?;
        let fixed = self.fixed_lengths(&axes, searched, fixed)?;

        let mut known: BTreeMap<_, _> = fixed.into_iter().map(|(axis, length)| (axis, Expr::whole(length))).collect();
        known.insert(searched, Expr::implied(Kind::Symbol(searched.to_owned())));
        Ok(ShapeSpec {
            text: String::new(),
            tensors: self.required().map(|input| self.tensor(input, &known, axes.batch)).collect::<Result<_, _>>()?,
            rules: Vec::new(),
            axis: Some(searched.to_owned()),
            max_size: self.limits.get(searched).copied(),
        })
    }

    /// The length that `axis` has unless it is fixed, if a required input has that axis.
    pub fn default_length(&self, axis: &str) -> Option<u64> {
        let is_axis = |extent: &Extent| matches!(extent, Extent::Axis(name) if name == axis);
        self.defaults.get(axis).copied().filter(|_| self.required().any(|input| input.shape.iter().any(is_axis)))
    }

    fn required(&self) -> impl Iterator<Item = &Declared> {
        self.inputs.iter().filter(|input| !input.optional)
    }

    /// An input whose axes are as `known` says, or else as the axes that they follow, or else at their defaults.
    fn tensor(&self, input: &Declared, known: &BTreeMap<&str, Expr>, batch: &str) -> Result<Tensor, SpecError> {
        let dim = |extent: &Extent| match extent {
            Extent::Fixed(length) => Ok(Expr::whole(*length)),
            Extent::Axis(axis) => {
                let leader = self.follows.get(axis).unwrap_or(axis);
                let given = known.get(axis.as_str()).or(known.get(leader.as_str())).cloned();
                given.map_or_else(|| self.default_of(leader, batch).map(Expr::whole), Ok)
            }
        };
        let dims = input.shape.iter().map(dim).collect::<Result<_, _>>()?;
        let fill = Some(self.fill_of(&input.name, input.dtype()));
        Ok(Tensor { name: Some(input.name.clone()), dtype: Some(input.dtype()), fill, dims, span: 0..0 })
    }

    fn fixed_lengths<'a>(
        &self,
        axes: &Axes<'a>,
        searched: &str,
        fixed: &[(String, u64)],
    ) -> Result<BTreeMap<&'a str, u64>, SpecError> {
        let mut lengths = BTreeMap::new();
        for &(ref typed, length) in fixed {
            let text = format!("{typed}={length}");
            let axis = axes.find(typed).map_err(|error| error.within(&text))?;
            let limit = self.limits.get(axis).copied().unwrap_or(MAX_LENGTH);
            let error = if axis == searched {
                let help = format!("leave it free, or search another axis; {}", axes.listed());
                SpecError::new(format!("{} is both searched and fixed", quoted(axis)), help)
            } else if length == 0 {
                SpecError::new(format!("{} cannot be 0", quoted(axis)), "use a length of at least 1")
            } else if length > limit {
                over_limit(axis, length, limit)
            } else if let Some(earlier) = lengths.insert(axis, length).filter(|&earlier| earlier != length) {
                SpecError::new(format!("{} is fixed at both {earlier} and {length}", quoted(axis)), "keep one of them")
            } else {
                continue;
            };
            return Err(error.all_of(&text));
        }
        Ok(lengths)
    }

    fn default_of(&self, axis: &str, batch: &str) -> Result<u64, SpecError> {
        let length = self.defaults.get(axis).copied().or((axis == batch).then_some(1)).ok_or_else(|| {
            let help = format!("fix its length, as in {}, or search it", quoted(&format!("{axis}=128")));
            SpecError::new(format!("the model gives {} no default length", quoted(axis)), help)
        })?;
        Ok(self.limits.get(axis).map_or(length, |&limit| length.min(limit)))
    }

    fn fill_of(&self, name: &str, dtype: DType) -> Fill {
        self.fills.get(name).copied().unwrap_or_else(|| role::fill_for(name, dtype, self.vocabulary))
    }

    fn check(&self) -> Result<(), SpecError> {
        let refuse = |fault: String| {
            Err(SpecError::new(format!("the model's signature {fault}"), "correct it where the model declares it"))
        };
        let is_length = |length: u64| (1..=MAX_LENGTH).contains(&length);
        let mut names = HashSet::new();
        for Declared { name, shape, .. } in &self.inputs {
            if !names.insert(name) {
                return refuse(format!("declares {} twice", quoted(name)));
            }
            for extent in shape {
                let written = match extent {
                    Extent::Fixed(length) if !is_length(*length) => length.to_string(),
                    Extent::Axis(axis) if !is_name(axis) => axis.clone(),
                    _ => continue,
                };
                return refuse(format!("gives {} the invalid dimension {}", quoted(name), quoted(&written)));
            }
        }
        match self.defaults.iter().chain(&self.limits).find(|&(_, &length)| !is_length(length)) {
            Some((axis, length)) => refuse(format!("gives {} the invalid length {length}", quoted(axis))),
            None => Ok(()),
        }
    }
}

impl Extent {
    fn axis(&self) -> Option<&str> {
        match self {
            Self::Axis(axis) => Some(axis),
            Self::Fixed(_) => None,
        }
    }
}

/// A signature's axes, found by the names that people type.
struct Axes<'a> {
    names: Vec<&'a str>,
    batch: &'a str,
}

impl<'a> Axes<'a> {
    fn of(signature: &'a Signature) -> Result<Self, SpecError> {
        let names = signature.axes();
        match names.iter().find(|&&name| name == BATCH).or(names.first()) {
            Some(&batch) => Ok(Self { names, batch }),
            None => Err(SpecError::new("the model declares no axis to search", "give its shapes, such as `(-1, 64)`")),
        }
    }

    fn find(&self, typed: &str) -> Result<&'a str, SpecError> {
        let plain = typed.trim().replace('-', "_").to_lowercase();
        let names = || self.names.iter().copied();
        let exact = names().find(|&name| name == typed);
        let loose = || names().find(|name| name.to_lowercase() == plain);
        let batch = (plain == "batch" || plain == BATCH).then_some(self.batch);
        exact.or_else(loose).or(batch).ok_or_else(|| {
            let help = suggest(&plain, names(), "use one of those axes");
            SpecError::new(format!("unknown axis {}: {}", quoted(typed), self.listed()), help).at(&(0..typed.len()))
        })
    }

    fn listed(&self) -> String {
        format!("the model's axes are {}", self.names.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", "))
    }
}

fn over_limit(axis: &str, length: u64, limit: u64) -> SpecError {
    let cause = format!("{} is {length}, above the model's limit of {limit}", quoted(axis));
    SpecError::new(cause, format!("use a length of at most {limit}"))
}
