//! Reads a config from its file, and replaces that file atomically.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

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
        let bytes = read_capped(path).map_err(|error| {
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
        let target = fs::canonicalize(&self.path)?;
        let metadata = fs::metadata(&target)?;
        let folder = target.parent().filter(|_| metadata.is_file()).ok_or(io::Error::other("it is not a file"))?;
        let mut new = tempfile::Builder::new().prefix(".batchfit-").suffix(".tmp").tempfile_in(folder)?;
        new.write_all(bytes)?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root may give a file away, but anyone may keep a group that they are in.
            let _ = fchown(&new, Some(metadata.uid()), Some(metadata.gid()))
                .or_else(|_| fchown(&new, None, Some(metadata.gid())));
        }
        new.as_file().set_permissions(metadata.permissions())?;
        new.as_file().sync_all()?;
        // A probe takes minutes, which is time enough to edit the file.
        if read_capped(&target)? != self.document.to_bytes() {
            return Err(io::Error::other("it has changed since it was read; resolve it again"));
        }
        new.persist(&target)?;
        Ok(())
    }
}

/// Stops one byte past the limit, which is enough to refuse an endless input.
fn read_capped(path: &Path) -> io::Result<Vec<u8>> {
    // A pipe that the shell set up has a writer. Opening any other could wait for ever.
    let is_from_the_shell = ["/dev/stdin", "/dev/fd", "/proc/self/fd"].iter().any(|pipe| path.starts_with(pipe));
    if !is_from_the_shell && !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is a folder, a pipe or a device, not a file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
