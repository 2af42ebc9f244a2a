//! Passes over a module's parameters.

use burn::module::{Module, ModuleMapper, ModuleVisitor, Param, ParamId};
use burn::optim::GradientsParams;
use burn::tensor::{DType, Tensor};

use crate::failure;

/// How many parameters an error names.
const NAMES_SHOWN: usize = 8;

/// Makes every parameter, which Burn would otherwise leave to its first use, and gives it the type `dtype`.
pub(crate) fn materialise<M: Module>(module: M, dtype: DType) -> M {
    struct Cast(DType);

    impl ModuleMapper for Cast {
        fn map_float<const D: usize>(&mut self, parameter: Param<Tensor<D>>) -> Param<Tensor<D>> {
            parameter.map(|tensor| {
                // Quantised weights stay as they are.
                if tensor.dtype() == self.0 || !tensor.dtype().is_float() {
                    return tensor;
                }
                let trains = tensor.is_require_grad();
                tensor.set_require_grad(false).cast(self.0).set_require_grad(trains)
            })
        }
    }

    module.map(&mut Cast(dtype))
}

/// Each parameter, flattened, under its path in the module.
pub(crate) fn flattened(module: &impl Module) -> Vec<(String, Tensor<1>)> {
    #[derive(Default)]
    struct Flatten(Vec<(String, Tensor<1>)>);

    impl Visit for Flatten {
        fn visit<const D: usize>(&mut self, path: &[String], _: ParamId, tensor: Tensor<D>) {
            self.0.push((path.join("."), tensor.without_autodiff().reshape([-1])));
        }
    }

    walk(module, Flatten::default()).0
}

/// A written tensor as large as each parameter that trains.
pub(crate) fn like_gradients(module: &impl Module) -> Vec<Tensor<1>> {
    struct Copies(Vec<Tensor<1>>);

    impl Visit for Copies {
        fn visit<const D: usize>(&mut self, _: &[String], _: ParamId, tensor: Tensor<D>) {
            if tensor.is_require_grad() {
                // The weights still have a name for the values, so the sum cannot be made in place.
                self.0.push(tensor.without_autodiff().reshape([-1]) + 1.0);
            }
        }
    }

    walk(module, Copies(Vec::new())).0
}

/// Reads a value that depends on every parameter. A GPU tells of a tensor that it could not write only when that
/// tensor, or one computed from it, is read.
pub(crate) fn read_back(module: &impl Module) -> Result<(), String> {
    struct Corners(Option<Tensor<1>>);

    impl Visit for Corners {
        fn visit<const D: usize>(&mut self, _: &[String], _: ParamId, tensor: Tensor<D>) {
            if tensor.shape().num_elements() == 0 || !tensor.dtype().is_float() {
                return;
            }
            let corner = tensor.without_autodiff().slice([(); D].map(|()| 0..1)).reshape([1]).cast(DType::F32);
            self.0 = Some(match self.0.take() {
                Some(sum) => sum + corner,
                None => corner,
            });
        }
    }

    walk(module, Corners(None)).0.map_or(Ok(()), |sum| failure::read_back(sum).map(drop))
}

/// Refuses a step in which a parameter that should train got no gradient: it needed less memory than real training.
pub(crate) fn require_gradients(module: &impl Module, gradients: &GradientsParams) -> Result<(), String> {
    struct Missed<'a> {
        gradients: &'a GradientsParams,
        trainable: usize,
        names: Vec<String>,
    }

    impl Visit for Missed<'_> {
        fn visit<const D: usize>(&mut self, path: &[String], id: ParamId, tensor: Tensor<D>) {
            if tensor.is_require_grad() {
                self.trainable += 1;
                if self.gradients.get::<D>(id).is_none() {
                    self.names.push(path.join("."));
                }
            }
        }
    }

    let Missed { trainable, names, .. } = walk(module, Missed { gradients, trainable: 0, names: Vec::new() });
    if trainable == 0 {
        return Err("the model has no parameter to train; freeze fewer of them, or use the mode `infer`".to_owned());
    }
    if names.is_empty() {
        return Ok(());
    }
    let mut shown = names[..names.len().min(NAMES_SHOWN)].join(", ");
    if names.len() > NAMES_SHOWN {
        shown += &format!(" and {} more", names.len() - NAMES_SHOWN);
    }
    Err(format!(
        "{} of {trainable} parameters got no gradient, so a trial would overstate the batch: {shown}\n\
         Check that the loss depends on them, with no `detach` on the way. If they are not meant to train, call \
         `no_grad` on their module.",
        names.len()
    ))
}

/// A [`ModuleVisitor`] that is told where each float parameter is.
trait Visit {
    fn visit<const D: usize>(&mut self, path: &[String], id: ParamId, tensor: Tensor<D>);
}

fn walk<V: Visit>(module: &impl Module, visitor: V) -> V {
    struct Walk<V> {
        path: Vec<String>,
        visitor: V,
    }

    impl<V: Visit> ModuleVisitor for Walk<V> {
        fn enter_module(&mut self, name: &str, _container: &str) {
            self.path.push(name.to_owned());
        }

        fn exit_module(&mut self, _name: &str, _container: &str) {
            self.path.pop();
        }

        fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
            self.visitor.visit(&self.path, parameter.id, parameter.val());
        }
    }

    let mut walk = Walk { path: Vec::new(), visitor };
    module.visit(&mut walk);
    walk.visitor
}
