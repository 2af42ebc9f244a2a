//! Reads a config from its file, and replaces that file atomically.

use std::io;
use std::path::{Path, PathBuf};

use batchfit_files::{Draft, read_capped};

use crate::document::MAX_BYTES;
use crate::{ConfigError, Document};

/// A config as it was on disk.
#[derive(Clone, Debug)]
pub struct ConfigFile {
    path: PathBuf,
    document: Document,
}

impl ConfigFile {
    /// Reads and parses the file.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let name = path.display().to_string();
        let bytes = read_capped(path, MAX_BYTES).map_err(|error| {
            ConfigError::new(format!("cannot read {name}: {error}. Check the path and its permissions"))
        })?;
        Ok(Self { path: path.to_owned(), document: Document::parse(&name, &bytes)? })
    }

    /// What it held.
    pub fn document(&self) -> &Document {
        &self.document
    }

    /// Replaces the file with `changed`, so that at every moment it is whole, old or new. A link stays a link.
    pub fn replace(&self, changed: &Document) -> Result<(), ConfigError> {
        self.write(&changed.to_bytes()).map_err(|error| {
            ConfigError::new(format!("cannot replace {}, which is left as it was: {error}", self.path.display()))
        })
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let draft = Draft::of(&self.path)?.fill(bytes)?;
        // A probe takes minutes, which is time enough to edit the file.
        if read_capped(&self.path, MAX_BYTES)? != self.document.to_bytes() {
            return Err(io::Error::other("it has changed since it was read; resolve it again"));
        }
        draft.commit()
    }
}
