//! Tells a TorchScript file from the other files that PyTorch users have.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use batchfit_backend::BackendError;

use crate::message::attempt;
use crate::native::script;

/// The way from a model in Python to a file that loads.
pub(crate) const HOW_TO_TRACE: &str = "`torch.jit.trace(model, example_inputs).save(\"model.pt\")`";

const SAVED: &str = "was written by `torch.save`, so it holds a state dict or a pickled model, and none of the model's \
                     code. Build the model in Python";
const EXPORTED: &str =
    "is a `torch.export` program (.pt2), which tch cannot load. Take the model that it was made from";
const SAFETENSORS: &str = "is a safetensors file, which holds only weights. Give its config.json as the model, or \
                           build the model in Python";
const UNKNOWN: &str = "is not a TorchScript file. Take the model in Python";

/// Refuses anything but a TorchScript archive, and says what to do instead. No weights are read.
pub(crate) fn check(path: &Path) -> Result<(), BackendError> {
    let refuse = |what: &str| {
        Err(BackendError::usage(format!(
            "{} {what} and save it with {HOW_TO_TRACE}, or search your own script: \
             `batchfit find -- COMMAND {{batch}}`",
            path.display()
        )))
    };
    match first_bytes(path)?.as_slice() {
        [b'P', b'K', 3, 4, ..] => {
            let records = attempt(|| script::records(path)).map_err(|cause| unreadable(path, &cause))?;
            let has = |name: &str| records.iter().any(|record| record == name);
            if has("constants.pkl") {
                Ok(())
            } else if has("archive_format") || has("serialized_exported_program.json") {
                refuse(EXPORTED)
            } else {
                refuse(if has("data.pkl") { SAVED } else { UNKNOWN })
            }
        }
        // The length of a JSON header, and its first character.
        [_, _, _, _, 0, 0, 0, 0, b'{'] => refuse(SAFETENSORS),
        // A pickle's protocol, as `torch.save` wrote before it used zip.
        [0x80, 2..=5, ..] => refuse(SAVED),
        _ => refuse(UNKNOWN),
    }
}

/// An archive that libtorch gave up on.
pub(crate) fn unreadable(path: &Path, cause: &str) -> BackendError {
    BackendError::usage(format!(
        "libtorch {} cannot load {}. The file may be damaged, or need a newer libtorch or operators from another \
         library; save it again with {HOW_TO_TRACE}.\n{cause}",
        crate::native::version(),
        path.display()
    ))
}

fn first_bytes(path: &Path) -> Result<Vec<u8>, BackendError> {
    let read = || {
        // Opening a pipe would wait for its writer.
        if !path.metadata()?.is_file() {
            return Err(std::io::Error::other("it is not a file"));
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(9).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().map_err(|error| {
        BackendError::usage(format!("cannot read {}: {error}; give the path of a TorchScript file", path.display()))
    })
}
