//! The tensors that a step is given.

use std::ops::Index;

use batchfit_backend::shared::Tensors;
use batchfit_backend::{DType, Input, Mode, Trial};
use candle_core::{Device, Error, Result, Tensor, WithDType};
use half::{bf16, f16};

use crate::buffer;

/// The tensors of one trial, by position (`inputs[0]`) and by name (`inputs.get("labels")?`).
///
/// They are on the model's device and hold valid values. `f32` inputs follow the model's precision, and `bool` ones
/// are `u8`, as Candle's own masks are.
#[derive(Debug)]
pub struct Inputs {
    tensors: Tensors<Tensor>,
    pub(crate) mode: Mode,
    pub(crate) new_tokens: usize,
}

impl Inputs {
    pub(crate) fn write(trial: &Trial, precision: candle_core::DType, device: &Device) -> Result<Self> {
        let tensors = Tensors::of(trial, |input| tensor(input, precision, device))?;
        Ok(Self { tensors, mode: trial.mode, new_tokens: usize::try_from(trial.new_tokens()).unwrap_or(usize::MAX) })
    }

    /// The input called `name`.
    ///
    /// # Errors
    ///
    /// When there is none. The message lists the names that there are.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        self.tensors.called(name).map_err(Error::Msg)
    }

    /// Each input with its name, in the order of the shapes.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.tensors.iter()
    }

    /// The size being tried, for a model that makes its own data.
    pub fn size(&self) -> u64 {
        self.tensors.size
    }

    /// Whether this step trains: the flag for dropout and batch norm.
    pub fn is_training(&self) -> bool {
        self.tensors.is_training
    }
}

/// Panics past the last input, which ends the search with an error that lists the inputs.
impl Index<usize> for Inputs {
    type Output = Tensor;

    fn index(&self, position: usize) -> &Tensor {
        self.tensors.at(position).unwrap_or_else(|missing| panic!("{missing}"))
    }
}

fn tensor(input: &Input, precision: candle_core::DType, device: &Device) -> Result<Tensor> {
    let write = match (input.dtype, precision) {
        (DType::F16, _) | (DType::F32, candle_core::DType::F16) => written::<f16>,
        (DType::BF16, _) | (DType::F32, candle_core::DType::BF16) => written::<bf16>,
        (DType::F32, _) => written::<f32>,
        (DType::F64, _) => written::<f64>,
        (DType::I64, _) => written::<i64>,
        (DType::I32, _) => written::<i32>,
        (DType::I16, _) => written::<i16>,
        (DType::U32, _) => written::<u32>,
        (DType::U8 | DType::Bool, _) => written::<u8>,
        (dtype, _) => {
            candle_core::bail!("Candle has no {dtype} tensors; give `{}` another dtype, such as u8", input.name)
        }
    };
    write(input, device)
}

fn written<T: WithDType>(input: &Input, device: &Device) -> Result<Tensor> {
    let dims: Vec<usize> = input.shape.iter().map(|&length| usize::try_from(length).unwrap_or(usize::MAX)).collect();
    let mut values = buffer::for_shape(&dims)?;
    values.extend(input.values().map(T::from_f64));
    Tensor::from_vec(values, dims, device)
}
