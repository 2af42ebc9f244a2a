//! A model's parameters, and which of them are trained.

use std::collections::HashSet;

use tch::nn::VarStore;
use tch::{Kind, Result, Tensor};

/// The parameters of one model, in order of name. Buffers, such as batch norm's statistics, are not among them.
pub(crate) struct Weights {
    parameters: Vec<(String, Tensor)>,
    /// The first frozen prefix that no parameter has: most likely a typing mistake.
    pub(crate) unmatched_prefix: Option<String>,
}

impl Weights {
    /// Casts the floats among the parameters and buffers to `kind`, in place, so that the model sees it.
    pub(crate) fn new(mut parameters: Vec<(String, Tensor)>, buffers: &[(String, Tensor)], kind: Kind) -> Result<Self> {
        let _no_graph = tch::no_grad_guard();
        for (_, tensor) in parameters.iter().chain(buffers) {
            if tensor.f_is_floating_point()? && tensor.f_kind()? != kind {
                tensor.shallow_clone().f_set_data(&tensor.f_to_kind(kind)?)?;
            }
        }
        parameters.sort_by(|(left, _), (right, _)| left.cmp(right));
        Ok(Self { parameters, unmatched_prefix: None })
    }

    pub(crate) fn of_store(store: &VarStore, kind: Kind) -> Result<Self> {
        // A store lists what it trains without the names.
        let trained: HashSet<_> = store.trainable_variables().iter().map(Tensor::data_ptr).collect();
        let (parameters, buffers): (Vec<_>, Vec<_>) =
            store.variables().into_iter().partition(|(_, tensor)| trained.contains(&tensor.data_ptr()));
        Self::new(parameters, &buffers, kind)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.parameters.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    pub(crate) fn trainable(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.iter().filter(|(_, tensor)| tensor.requires_grad())
    }

    /// The number of parameters, frozen ones included.
    pub(crate) fn count(&self) -> u64 {
        self.iter().map(|(_, tensor)| tensor.numel() as u64).sum()
    }

    pub(crate) fn freeze(&mut self, prefix: String) {
        let mut matched = false;
        for (_, tensor) in self.iter().filter(|(name, _)| is_under(name, &prefix)) {
            let _ = tensor.set_requires_grad(false);
            matched = true;
        }
        if !matched {
            self.unmatched_prefix.get_or_insert(prefix);
        }
    }
}

/// Whole parts only, so that `layer.1` does not take in `layer.10`.
fn is_under(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix.trim_end_matches('.')).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
