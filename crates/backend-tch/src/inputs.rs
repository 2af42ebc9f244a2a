//! The tensors that a step is given.

use std::ops::Index;

use batchfit_backend::shared::Tensors;
use batchfit_backend::{DType, Input, Trial};
use tch::{Device, Kind, Result, TchError, Tensor};

/// Values are copied in pieces of this many, so that making an input takes little more than the input.
const PIECE: usize = 1 << 14;

/// The tensors of one trial, by position (`inputs[0]`) and by name (`inputs.get("labels")?`).
///
/// They are on the model's device and hold valid values. `f32` inputs follow the model's precision.
#[derive(Debug)]
pub struct Inputs(Tensors<Tensor>);

impl Inputs {
    pub(crate) fn write(trial: &Trial, precision: Kind, device: Device) -> Result<Self> {
        Tensors::of(trial, |input| tensor(input, precision, device)).map(Self)
    }

    /// The input called `name`.
    ///
    /// # Errors
    ///
    /// When there is none. The message lists the names that there are.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        self.0.called(name).map_err(TchError::Torch)
    }

    /// Each input with its name, in the order of the shapes.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.0.iter()
    }

    /// The size being tried, for a model that makes its own data.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// Whether this step trains: the flag for dropout and batch norm.
    pub fn is_training(&self) -> bool {
        self.0.is_training
    }
}

/// Panics past the last input, which ends the search with an error that lists the inputs.
impl Index<usize> for Inputs {
    type Output = Tensor;

    fn index(&self, position: usize) -> &Tensor {
        self.0.at(position).unwrap_or_else(|missing| panic!("{missing}"))
    }
}

/// Says how to give a dtype, if `failure` tells of floats where libtorch wants indices.
pub(crate) fn dtype_advice(trial: &Trial, failure: &str) -> Option<String> {
    /// The words of embeddings, losses, indexing and `gather`.
    const WANTS_INTEGERS: [&str; 5] = [
        "scalar types: Long",
        "expected scalar type Long",
        "used as indices must be",
        "Expected dtype int32",
        "Expected dtype int64",
    ];

    let wants_integers = WANTS_INTEGERS.iter().any(|words| failure.contains(words));
    let input = trial.inputs.iter().find(|input| wants_integers && input.dtype.is_float())?;
    Some(format!(
        "{failure}\nThe model wants integers, and an input is f32 unless its name or its dtype says otherwise, as \
         `{}` is {}. Give the dtype after the shape: `--shapes '{{\"input_ids\": \"(-1, 128), i64\"}}'`",
        input.name, input.dtype
    ))
}

fn kind(input: &Input, precision: Kind) -> Result<Kind> {
    Ok(match input.dtype {
        DType::F64 => Kind::Double,
        DType::F32 => precision,
        DType::F16 => Kind::Half,
        DType::BF16 => Kind::BFloat16,
        DType::I64 => Kind::Int64,
        DType::I32 => Kind::Int,
        DType::I16 => Kind::Int16,
        DType::I8 => Kind::Int8,
        DType::U8 => Kind::Uint8,
        DType::Bool => Kind::Bool,
        dtype => {
            let name = &input.name;
            return Err(TchError::Torch(format!(
                "tch has no {dtype} tensors; give `{name}` another dtype, such as i64"
            )));
        }
    })
}

fn tensor(input: &Input, precision: Kind, device: Device) -> Result<Tensor> {
    let kind = kind(input, precision)?;
    let shape: Vec<i64> = input.shape.iter().map(|&length| i64::try_from(length).unwrap_or(i64::MAX)).collect();
    let tensor = Tensor::f_empty(shape.as_slice(), (kind, device))?;
    let (flat, mut values) = (tensor.f_flatten(0, -1)?, input.values());
    for start in (0..tensor.numel()).step_by(PIECE) {
        let piece: Vec<f64> = values.by_ref().take(PIECE).collect();
        let piece_tensor = Tensor::f_from_slice(&piece)?.f_to_kind(kind)?;
        flat.f_narrow(0, start as i64, piece.len() as i64)?.f_copy_(&piece_tensor)?;
    }
    Ok(tensor)
}
