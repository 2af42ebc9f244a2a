//! Host buffers for tensors.

use candle_core::{Error, Result};

/// An empty buffer with room for every element of a tensor. Too large a one is an error instead of an abort.
pub(crate) fn for_shape<T>(dims: &[usize]) -> Result<Vec<T>> {
    let elements = dims.iter().fold(1_usize, |product, &length| product.saturating_mul(length));
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(elements).map_err(|_| {
        Error::Msg(format!("memory allocation of {} bytes failed", elements.saturating_mul(size_of::<T>())))
    })?;
    Ok(buffer)
}
