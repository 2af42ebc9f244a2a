//! A trial's inputs at any batch, source length and target length.

use std::fmt;

use batchfit_spec::{DType, Input, ShapeSpec, Signature};

use crate::{Search, SearchError};

const SOURCE: &str = "seq_len";
const TARGET: &str = "target_len";
/// Attention at a model's full context may take minutes a trial, and little data is that long.
const LONGEST_BY_DEFAULT: u64 = 2048;
const LONGEST_WITHOUT_LIMIT: u64 = 1024;
const TARGET_NAMES: [&str; 4] = ["decoder", "label", "target", "tgt"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Lengths {
    pub source: u32,
    pub target: Option<u32>,
}

impl Lengths {
    pub(super) fn holds(self, other: Self) -> bool {
        self.source >= other.source && self.target >= other.target
    }

    pub(super) fn tokens(self) -> f64 {
        f64::from(self.source) + f64::from(self.target.unwrap_or(0))
    }

    pub(super) fn map(self, change: impl Fn(u32) -> u32) -> Self {
        Self { source: change(self.source), target: self.target.map(change) }
    }
}

impl fmt::Display for Lengths {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.target.map(|length| format!(" + {length}")).unwrap_or_default();
        write!(formatter, "{}{target} tokens", self.source)
    }
}

pub(super) struct Inputs {
    form: Form,
    pub longest: Lengths,
    /// The longest source and target that the model takes.
    pub model_limits: (Option<u32>, Option<u32>),
}

enum Form {
    Axes {
        signature: Signature,
        source: String,
        others: Vec<(String, u64)>,
    },
    /// Given at the longest lengths, which stand in the inputs' second dimension.
    Shapes(ShapeSpec),
}

impl Inputs {
    pub(super) fn new(search: &Search, signature: Option<&Signature>) -> Result<Self, SearchError> {
        let fixed: Vec<_> = search.fixed.iter().map(|(axis, length)| (plain(axis), *length)).collect();
        let given = |axis: &str| fixed.iter().rfind(|(name, _)| name == axis).map(|&(_, length)| length);
        let inputs = match (&search.shapes, signature) {
            (Some(shapes), Some(signature)) => Self::from_shapes(signature.adopt(shapes.clone())?, given(TARGET))?,
            (Some(shapes), None) => Self::from_shapes(shapes.clone(), given(TARGET))?,
            (None, signature) => {
                let signature = signature.cloned().unwrap_or_else(|| token_ids(given(TARGET).is_some()));
                Self::from_axes(signature, search.axis.as_deref(), &fixed)?
            }
        };
        inputs.at(1, inputs.longest)?;
        Ok(inputs)
    }

    fn from_axes(signature: Signature, axis: Option<&str>, fixed: &[(String, u64)]) -> Result<Self, SearchError> {
        let source = axis.map_or(SOURCE.to_owned(), plain);
        let has_target = signature.axes().contains(&TARGET) && source != TARGET;
        let is_length = |name: &str| name == source || (has_target && name == TARGET);
        let others: Vec<_> = fixed.iter().filter(|(name, _)| !is_length(name)).cloned().collect();
        let side = |axis: &str, other: Option<&str>, usual: Option<u32>| {
            let fixed_too: Vec<_> = others.iter().cloned().chain(other.map(|name| (name.to_owned(), 1))).collect();
            let limit = signature.search(Some(axis), &fixed_too)?.max_size();
            let given = fixed.iter().rfind(|(name, _)| name == axis).map(|&(_, length)| length);
            let usual = usual.map_or(limit.map_or(LONGEST_WITHOUT_LIMIT, |_| LONGEST_BY_DEFAULT), u64::from);
            let longest = given.unwrap_or(usual.min(limit.unwrap_or(u64::MAX)));
            Ok::<_, SearchError>((length(longest)?, limit.and_then(|limit| u32::try_from(limit).ok())))
        };
        let (longest_source, source_limit) = side(&source, has_target.then_some(TARGET), None)?;
        let (longest_target, target_limit) =
            has_target.then(|| side(TARGET, Some(&source), Some(longest_source))).transpose()?.unzip();
        Ok(Self {
            longest: Lengths { source: longest_source, target: longest_target },
            model_limits: (source_limit, target_limit.flatten()),
            form: Form::Axes { signature, source, others },
        })
    }

    fn from_shapes(shapes: ShapeSpec, target_len: Option<u64>) -> Result<Self, SearchError> {
        let (one, two) = (shapes.resolve(1)?, shapes.resolve(2)?);
        let second = |input: &Input| input.shape.get(1).copied();
        let is_steady = one.iter().map(second).eq(two.iter().map(second));
        let Some(source) = one.iter().find_map(second).filter(|_| is_steady) else {
            return Err(SearchError::Settings(
                "a profile takes the longest length from the shapes' second dimension, as in `(-1, 512)`; fix it there"
                    .into(),
            ));
        };
        let is_target = |input: &&Input| {
            let is_named_so = TARGET_NAMES.iter().any(|word| input.name.to_lowercase().contains(word));
            second(input).is_some_and(|length| length != source && (is_named_so || Some(length) == target_len))
        };
        let target = one.iter().find(is_target).and_then(second);
        if target_len.is_some_and(|given| Some(given) != target) {
            return Err(SearchError::Settings(
                "with shapes, target-len must be an input's second dimension, and differ from the first input's".into(),
            ));
        }
        let longest = Lengths { source: length(source)?, target: target.map(length).transpose()? };
        Ok(Self { form: Form::Shapes(shapes), longest, model_limits: (None, None) })
    }

    /// The inputs at these lengths with the batch left free, if the model's axes are known.
    pub(super) fn shapes(&self, lengths: Lengths) -> Result<Option<ShapeSpec>, SearchError> {
        let Form::Axes { signature, source, others } = &self.form else { return Ok(None) };
        let target = lengths.target.map(|length| (TARGET.to_owned(), length.into()));
        let fixed: Vec<_> =
            others.iter().cloned().chain([(source.clone(), lengths.source.into())]).chain(target).collect();
        Ok(Some(signature.search(None, &fixed)?))
    }

    pub(super) fn at(&self, size: u64, lengths: Lengths) -> Result<Vec<Input>, SearchError> {
        let Form::Shapes(shapes) = &self.form else {
            return Ok(self.shapes(lengths)?.map(|shapes| shapes.resolve(size)).transpose()?.unwrap_or_default());
        };
        let mut inputs = shapes.resolve(size)?;
        for second in inputs.iter_mut().filter_map(|input| input.shape.get_mut(1)) {
            let sides = [(Some(self.longest.source), Some(lengths.source)), (self.longest.target, lengths.target)];
            let side = sides.into_iter().find(|(longest, _)| longest.map(u64::from) == Some(*second));
            *second = side.and_then(|(_, length)| length).map_or(*second, u64::from);
        }
        Ok(inputs)
    }
}

/// The inputs of a workload that declares none.
fn token_ids(with_target: bool) -> Signature {
    let signature = Signature::new().with_input("input_ids", DType::I64, ["batch_size", SOURCE]);
    if with_target { signature.with_input("labels", DType::I64, ["batch_size", TARGET]) } else { signature }
}

fn plain(axis: &str) -> String {
    axis.trim().replace('-', "_").to_lowercase()
}

fn length(tokens: u64) -> Result<u32, SearchError> {
    let length = u32::try_from(tokens).ok().filter(|&length| length > 0);
    length.ok_or_else(|| SearchError::Settings(format!("a length must lie between 1 and {}, not {tokens}", u32::MAX)))
}
