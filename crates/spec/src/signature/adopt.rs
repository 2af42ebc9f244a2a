//! Fitting a user's own spec to a model's signature.

use std::collections::BTreeMap;

use super::{BATCH, Declared, Extent, Signature, over_limit};
use crate::error::{SpecError, quoted};
use crate::expr::{Expr, Kind, MAX_LENGTH};
use crate::{ShapeSpec, role};

/// A value of the spec that is the length of one of the model's limited axes.
struct Limited<'a> {
    value: Expr,
    axis: &'a str,
    limit: u64,
}

impl Signature {
    /// Completes a user's own spec with what the model knows.
    ///
    /// Unnamed tensors take the model's input names in order. Every tensor takes the model's fill and vocabulary, and
    /// its dtype unless it states one. Where the searched size feeds a limited axis, the limit sets
    /// [`max_size`](ShapeSpec::max_size). An input that the spec leaves out, such as the labels, is added if
    /// the others or the defaults tell its shape.
    ///
    /// # Errors
    ///
    /// If the spec has more unnamed tensors than the model has inputs, or is above a limit even at size 1; or if the
    /// signature itself is malformed.
    pub fn adopt(&self, mut spec: ShapeSpec) -> Result<ShapeSpec, SpecError> {
        self.check()?;
        for (at, tensor) in spec.tensors.iter_mut().enumerate() {
            let name = match (&tensor.name, self.inputs.get(at)) {
                (Some(name), _) | (None, Some(Declared { name, .. })) => name.clone(),
                (None, None) if self.inputs.is_empty() => continue,
                (None, None) => return Err(self.too_many_tensors().at(&tensor.span).within(&spec.text)),
            };
            let declared = self.declared(&name).map(Declared::dtype);
            let dtype = tensor.dtype.or(declared).unwrap_or_else(|| role::dtype_for(&name));
            tensor.fill = Some(self.fill_of(&name, dtype));
            tensor.dtype = Some(dtype);
            tensor.name = Some(name);
        }
        self.complete(&mut spec);
        let largest = largest_size(&spec, &self.limited_values(&spec)).map_err(|error| error.within(&spec.text))?;
        spec.max_size = largest.into_iter().chain(spec.max_size).min();
        Ok(spec)
    }

    fn complete(&self, spec: &mut ShapeSpec) {
        let mut known = BTreeMap::new();
        for tensor in &spec.tensors {
            let Some(input) = tensor.name.as_deref().and_then(|name| self.declared(name)) else { continue };
            let extra = tensor.dims.len().saturating_sub(input.shape.len());
            let pairs = input.shape.iter().zip(&tensor.dims[extra..]);
            for (axis, dim) in pairs.filter_map(|(extent, dim)| Some((extent.axis()?, dim))) {
                known.entry(axis).or_insert_with(|| dim.clone());
            }
        }
        // Inputs that share no axis with the spec's are another way to call the model, as ids are beside embeddings.
        let is_missing = |input: &&Declared| {
            spec.tensors.iter().all(|tensor| tensor.name.as_ref() != Some(&input.name))
                && input.shape.iter().filter_map(Extent::axis).any(|axis| known.contains_key(axis))
        };
        let missing = self.required().filter(is_missing).filter_map(|input| self.tensor(input, &known, BATCH).ok());
        let missing: Vec<_> = missing.collect();
        spec.tensors.extend(missing);
    }

    fn declared(&self, name: &str) -> Option<&Declared> {
        self.inputs.iter().find(|input| input.name == name)
    }

    fn too_many_tensors(&self) -> SpecError {
        let names: Vec<String> = self.inputs.iter().map(|input| quoted(&input.name)).collect();
        SpecError::new(
            format!("the spec has more tensors than the model has inputs: {}", names.join(", ")),
            "give at most one shape for each input, in that order",
        )
    }

    /// Dimensions that stand where the model has a limited axis, and symbols that are named after one.
    fn limited_values(&self, spec: &ShapeSpec) -> Vec<Limited<'_>> {
        let limited = |axis: &str, value: &Expr| {
            let (axis, &limit) = self.limits.get_key_value(axis)?;
            Some(Limited { value: value.clone(), axis, limit })
        };
        let mut values = Vec::new();
        for tensor in &spec.tensors {
            let declared = tensor.name.as_deref().and_then(|name| self.declared(name));
            // Extra dimensions lead, as in (documents, batch, length).
            if let Some(input) = declared.filter(|input| input.shape.len() <= tensor.dims.len()) {
                let pairs = input.shape.iter().rev().zip(tensor.dims.iter().rev());
                values.extend(pairs.filter_map(|(extent, dim)| limited(extent.axis()?, dim)));
            }
            for (name, span) in tensor.dims.iter().flat_map(Expr::symbols) {
                values.extend(limited(name, &Expr { kind: Kind::Symbol(name.to_owned()), span: span.clone() }));
            }
        }
        values
    }
}

/// The size before the first that breaks a limit, found by doubling and then halving.
fn largest_size(spec: &ShapeSpec, limited: &[Limited]) -> Result<Option<u64>, SpecError> {
    // Arithmetic that fails at some size is for `resolve` to report, if that size is ever tried.
    let broken_at = |size: u64| {
        let bindings = spec.bind(size).ok()?;
        limited.iter().find_map(|Limited { value, axis, limit }| {
            let length = value.length(&bindings).ok().filter(|length| length > limit)?;
            Some(over_limit(axis, length, *limit).at(&value.span))
        })
    };
    if let Some(error) = broken_at(1) {
        return Err(error);
    }
    let mut doublings = (1..MAX_LENGTH.ilog2()).map(|power| 1 << power);
    let Some(mut broken) = doublings.find(|&size| broken_at(size).is_some()) else { return Ok(None) };
    let mut allowed = broken / 2;
    while broken - allowed > 1 {
        let middle = allowed.midpoint(broken);
        if broken_at(middle).is_some() { broken = middle } else { allowed = middle }
    }
    Ok(Some(allowed))
}
