//! The tensors that a step is given.

use batchfit_backend::shared::Tensors;
use batchfit_backend::{Input, Trial};
use burn::tensor::{Bool, DType, Device, Element, Int, Tensor, TensorData, bf16, f16};

use crate::device::Target;
use crate::failure;

/// The tensors of one trial, by position (`inputs.float::<2>(0)`) and by name (`inputs.int::<1>("labels")`).
///
/// They are on the model's device and hold valid values. `f32` inputs follow the model's precision, and integers have
/// the device's own type. Asking for an input that is missing, or of another kind or rank, panics as Burn's own
/// operations do, which ends the search with an error that says what is there.
#[derive(Debug)]
pub struct Inputs {
    tensors: Tensors<(Input, Flat)>,
    device: Device,
}

/// An input's name or its position. A `&str` and a `usize` both convert to it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum InputKey<'a> {
    /// The name that the shapes give it.
    Name(&'a str),
    /// Its place among the shapes, from 0.
    Position(usize),
}

/// A Burn tensor's rank is part of its type, so inputs are kept flat until the model says which rank it expects.
#[derive(Debug)]
enum Flat {
    Float(Tensor<1>),
    Int(Tensor<1, Int>),
    Bool(Tensor<1, Bool>),
}

impl Inputs {
    pub(crate) fn write(trial: &Trial, precision: DType, target: &Target) -> Result<Self, String> {
        let device = target.device_for(trial.mode);
        let write = |input: &Input| Ok((input.clone(), Flat::write(input, precision, &device, target.buffer_cap)?));
        Ok(Self { tensors: Tensors::of::<String>(trial, write)?, device })
    }

    /// A float input of rank `D`.
    pub fn float<'a, const D: usize>(&self, key: impl Into<InputKey<'a>>) -> Tensor<D> {
        match self.find(key.into()) {
            (input, Flat::Float(flat)) => flat.clone().reshape(dims::<D>(input)),
            (input, _) => wrong_kind(input, "a float"),
        }
    }

    /// An integer input of rank `D`.
    pub fn int<'a, const D: usize>(&self, key: impl Into<InputKey<'a>>) -> Tensor<D, Int> {
        match self.find(key.into()) {
            (input, Flat::Int(flat)) => flat.clone().reshape(dims::<D>(input)),
            (input, _) => wrong_kind(input, "an integer"),
        }
    }

    /// A boolean input of rank `D`.
    pub fn bool<'a, const D: usize>(&self, key: impl Into<InputKey<'a>>) -> Tensor<D, Bool> {
        match self.find(key.into()) {
            (input, Flat::Bool(flat)) => flat.clone().reshape(dims::<D>(input)),
            (input, _) => wrong_kind(input, "a bool"),
        }
    }

    /// Whether there is such an input.
    pub fn contains<'a>(&self, key: impl Into<InputKey<'a>>) -> bool {
        self.get(key.into()).is_ok()
    }

    /// The device for any tensor that the step makes itself. It has autodiff in training.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The size being tried, for a model that makes its own data.
    pub fn size(&self) -> u64 {
        self.tensors.size
    }

    /// Whether this step trains. Burn's dropout and batch norm know this by themselves.
    pub fn is_training(&self) -> bool {
        self.device.is_autodiff()
    }

    /// An input of any kind as floats of `dtype`, because masks are written in all of them.
    pub(crate) fn as_float<const D: usize>(&self, name: &str, dtype: DType) -> Option<Tensor<D>> {
        let (input, flat) = self.get(name.into()).ok()?;
        let floats = match flat {
            Flat::Float(flat) => flat.clone(),
            Flat::Int(flat) => flat.clone().float(),
            Flat::Bool(flat) => flat.clone().float(),
        };
        Some(floats.cast(dtype).reshape(dims::<D>(input)))
    }

    fn get(&self, key: InputKey<'_>) -> Result<&(Input, Flat), String> {
        match key {
            InputKey::Name(name) => self.tensors.called(name),
            InputKey::Position(position) => self.tensors.at(position),
        }
    }

    fn find(&self, key: InputKey<'_>) -> &(Input, Flat) {
        self.get(key).unwrap_or_else(|missing| panic!("{missing}"))
    }
}

impl<'a> From<&'a str> for InputKey<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

impl From<usize> for InputKey<'_> {
    fn from(position: usize) -> Self {
        Self::Position(position)
    }
}

fn wrong_kind(input: &Input, expected: &str) -> ! {
    panic!("the model takes `{}` as {expected} tensor, but its dtype is {}", input.name, input.dtype)
}

/// Burn has no rank 0, so a scalar has the shape `[1]`.
fn dims<const D: usize>(input: &Input) -> [usize; D] {
    let shape = if input.shape.is_empty() { &[1] } else { &input.shape[..] };
    match <[u64; D]>::try_from(shape) {
        Ok(dims) => dims.map(|length| length as usize),
        Err(_) => panic!("the model takes `{}` with {D} dimensions, but its shape is {:?}", input.name, input.shape),
    }
}

impl Flat {
    fn write(input: &Input, precision: DType, device: &Device, cap: Option<u64>) -> Result<Self, String> {
        use batchfit_backend::DType as Given;

        let dtype = match input.dtype {
            Given::Bool => return Ok(Self::Bool(Tensor::from_data(data::<bool>(input, cap)?, device))),
            Given::F32 => precision,
            Given::F16 => DType::F16,
            Given::BF16 => DType::BF16,
            Given::F64 => DType::F64,
            _ => device.settings().int_dtype.into(),
        };
        if !device.supports_dtype(dtype) {
            return Err(format!("this device has no {} tensors; give `{}` another dtype", input.dtype, input.name));
        }
        let values = match dtype {
            DType::F16 => data::<f16>(input, cap),
            DType::BF16 => data::<bf16>(input, cap),
            DType::F32 => data::<f32>(input, cap),
            DType::F64 => data::<f64>(input, cap),
            DType::I64 => data::<i64>(input, cap),
            _ => data::<i32>(input, cap),
        }?;
        Ok(if dtype.is_float() {
            Self::Float(Tensor::from_data(values, (device, dtype)))
        } else {
            Self::Int(Tensor::from_data(values, (device, dtype)))
        })
    }
}

/// The input's values on the host. Too many of them are an error instead of an abort.
fn data<E: Element>(input: &Input, cap: Option<u64>) -> Result<TensorData, String> {
    let elements = input.elements().unwrap_or(u64::MAX);
    let bytes = elements.saturating_mul(size_of::<E>() as u64);
    if let Some(cap) = cap.filter(|&cap| bytes > cap) {
        return Err(failure::past_buffer_cap(bytes, cap));
    }
    let (mut values, length) = (Vec::new(), usize::try_from(elements).unwrap_or(usize::MAX));
    values.try_reserve_exact(length).map_err(|_| format!("memory allocation of {bytes} bytes failed"))?;
    values.extend(input.values().map(E::from_elem));
    Ok(TensorData::new(values, [length]))
}
