//! Where a model's files are: in a folder, or on the hub.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Format, Input, Problem, gguf};
use crate::hub::{Hub, HubId};
use crate::{ModelError, json};

/// More names than this in one folder are not looked at.
const MAX_LISTED: usize = 100_000;

pub(crate) enum Store {
    Folder(PathBuf),
    Hub(Box<Hub>, HubId),
}

impl Store {
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self, Self::Hub(..))
    }

    /// Reads all of a small file.
    pub(crate) fn read<T: Send>(
        &self,
        file: &str,
        parse: impl Fn(&[u8]) -> Result<T, ModelError> + Sync,
    ) -> Result<T, ModelError> {
        match self {
            Self::Folder(folder) => {
                let path = folder.join(file);
                parse(&json::read_file(&path).map_err(|cause| ModelError::Read { path, cause })?)
            }
            Self::Hub(hub, id) => hub.read(id, file, parse),
        }
    }

    /// Reads as much of a file as `parse` asks for.
    pub(super) fn read_start<T: Send>(
        &self,
        file: &str,
        parse: impl Fn(&mut Input) -> Result<T, Problem> + Sync,
    ) -> Result<T, ModelError> {
        let parse = |reader: &mut dyn Read, size| {
            parse(&mut Input::new(reader, size)).map_err(|problem| self.refuse(file, problem))
        };
        match self {
            Self::Folder(folder) => {
                let path = folder.join(file);
                let (mut opened, size) =
                    batchfit_files::open_regular(&path).map_err(|cause| ModelError::Read { path, cause })?;
                parse(&mut opened, size)
            }
            Self::Hub(hub, id) => hub.read_start(id, file, parse),
        }
    }

    /// Whether the error only says that a file is not there.
    pub(crate) fn lacks(&self, error: &ModelError) -> bool {
        match (self, error) {
            (_, ModelError::NotOnHub { .. }) => true,
            (_, ModelError::Read { cause, .. }) => cause.kind() == io::ErrorKind::NotFound,
            (Self::Hub(hub, _), ModelError::Unreachable { .. }) => hub.is_offline(),
            _ => false,
        }
    }

    /// The names of its files, sorted, as far as they can be had.
    pub(crate) fn list(&self) -> Vec<String> {
        let mut names = match self {
            Self::Folder(folder) => {
                let entries = fs::read_dir(folder.join(".")).into_iter().flatten().flatten().take(MAX_LISTED);
                entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
            }
            Self::Hub(hub, id) => hub.list(id),
        };
        names.sort();
        names
    }

    /// Goes by the name, or by the first bytes of a local file, since Ollama's have no extension.
    pub(crate) fn format_of(&self, file: &str) -> Option<Format> {
        let opens_as_gguf = |path: &Path| {
            let mut magic = [0; 4];
            batchfit_files::open_regular(path).and_then(|(mut file, _)| file.read_exact(&mut magic)).is_ok()
                && &magic == gguf::MAGIC
        };
        Format::from_name(file).or_else(|| {
            matches!(self, Self::Folder(folder) if opens_as_gguf(&folder.join(file))).then_some(Format::Gguf)
        })
    }

    /// The file, as a user would name it.
    pub(super) fn show(&self, file: &str) -> String {
        match self {
            Self::Folder(folder) => folder.join(file).display().to_string(),
            Self::Hub(_, id) => id.show_file(file),
        }
    }

    pub(super) fn refuse(&self, file: &str, problem: Problem) -> ModelError {
        ModelError::Header { file: self.show(file), problem }
    }
}
