//! What the backend needs from each kind of model.

use batchfit_backend::{BackendError, Outcome, Trial};
use tch::{Result, Tensor};

use crate::Inputs;

pub(crate) trait Model {
    /// The tensors whose sum is the loss.
    fn forward(&mut self, inputs: &Inputs) -> Result<Vec<Tensor>>;

    /// Looks at a trial before any tensor is made: an error if the inputs are wrong, or the limit that they pass.
    fn check(&self, _trial: &Trial) -> std::result::Result<Option<Outcome>, BackendError> {
        Ok(None)
    }

    /// Whether training may leave some variables without a gradient.
    fn allows_unused_variables(&self) -> bool {
        false
    }
}

/// What a forward pass may return: a `Tensor`, or a `tch::Result<Tensor>`.
pub trait ForwardOutput: sealed::IntoResult {}

impl ForwardOutput for Tensor {}
impl ForwardOutput for Result<Tensor> {}

mod sealed {
    use tch::{Result, Tensor};

    pub trait IntoResult {
        fn into_result(self) -> Result<Tensor>;
    }

    impl IntoResult for Tensor {
        fn into_result(self) -> Result<Tensor> {
            Ok(self)
        }
    }

    impl IntoResult for Result<Tensor> {
        fn into_result(self) -> Result<Tensor> {
            self
        }
    }
}

/// A user's own forward pass.
pub(crate) struct Closure<F>(pub(crate) F);

impl<F: FnMut(&Inputs) -> O, O: ForwardOutput> Model for Closure<F> {
    fn forward(&mut self, inputs: &Inputs) -> Result<Vec<Tensor>> {
        Ok(vec![(self.0)(inputs).into_result()?])
    }
}
