//! Entry points for the fuzz targets, which have bytes and no files.

use super::{Checkpoint, Format, Input, safetensors};
use crate::{Model, ModelError};

impl Model {
    #[doc(hidden)]
    pub fn from_gguf_bytes(bytes: &[u8]) -> Result<Self, ModelError> {
        from_bytes(Format::Gguf, bytes)
    }

    /// Reads the bytes both as an index and as a file of weights.
    #[doc(hidden)]
    pub fn from_safetensors_bytes(bytes: &[u8]) -> Result<Self, ModelError> {
        let _ = safetensors::read_index(&mut Input::new(&mut { bytes }, bytes.len() as u64));
        from_bytes(Format::Safetensors, bytes)
    }
}

fn from_bytes(format: Format, mut bytes: &[u8]) -> Result<Model, ModelError> {
    let size = bytes.len() as u64;
    let refuse = |problem| ModelError::Header { file: "bytes".into(), problem };
    let mut checkpoint = Checkpoint::new(format);
    let header = format.read(&mut Input::new(&mut bytes, size)).map_err(refuse)?;
    checkpoint.add("bytes", header).map_err(refuse)?;
    checkpoint.describe("bytes")
}
