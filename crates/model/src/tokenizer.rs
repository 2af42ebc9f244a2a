//! Finds a model's tokenizer.json, locally or on the hub.

use std::io::{self, Read};

use batchfit_files::{decode, expand_home};

use crate::ModelError;
use crate::hub::{Hub, HubId};

const FILE: &str = "tokenizer.json";
/// Several times the largest in use.
const MAX_BYTES: u64 = 128 << 20;

/// The text of a tokenizer.json, given its path, its folder or a hub id.
pub fn tokenizer_file(source: &str) -> Result<String, ModelError> {
    read(source, None)
}

/// The text of the file with this `name` beside that tokenizer, if there is one.
pub fn file_beside_tokenizer(source: &str, name: &str) -> Result<Option<String>, ModelError> {
    match read(source, Some(name)) {
        Err(ModelError::NotOnHub { .. }) => Ok(None),
        Err(ModelError::Read { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some),
    }
}

fn read(source: &str, other_name: Option<&str>) -> Result<String, ModelError> {
    let path = expand_home(source);
    let id = HubId::parse(source).filter(|_| !path.exists() && !source.ends_with(".json"));
    let own_path = if path.is_dir() { path.join(FILE) } else { path };
    let path = other_name.map_or(own_path.clone(), |name| own_path.with_file_name(name));
    let unreadable = |cause| ModelError::Read { path: path.clone(), cause };
    let parse = |file: &mut dyn Read, size| read_whole(file, size).map_err(unreadable);
    match id {
        Some(id) => Hub::from_env().read_start(&id, other_name.unwrap_or(FILE), parse),
        None => {
            batchfit_files::open_regular(&path).map_err(unreadable).and_then(|(mut file, size)| parse(&mut file, size))
        }
    }
}

/// `size` is `u64::MAX` where a server does not tell it.
fn read_whole(file: &mut dyn Read, size: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    match file.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        read if read > MAX_BYTES => Err(io::Error::other(format!("it is larger than {} MiB", MAX_BYTES >> 20))),
        read if read < size && size < u64::MAX => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => decode(&bytes).map(String::from).ok_or_else(|| io::Error::other("it is not UTF-8 text")),
    }
}
