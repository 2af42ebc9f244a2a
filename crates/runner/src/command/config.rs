//! Gives a trial a copy of the program's config, with the size in it.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use batchfit_backend::BackendError;
use batchfit_config::{ConfigFile, Document, Key};

use crate::platform;
use crate::workspace::{Workspace, real_parent};

/// Which file holds the size, and where.
#[derive(Clone, Debug, Default)]
pub(super) struct ConfigRules {
    pub file: Option<PathBuf>,
    pub size_keys: Vec<String>,
    pub tmp_keys: Vec<String>,
}

#[derive(Debug)]
pub(super) struct ConfigCopy {
    /// The real file, which is only ever read.
    pub path: PathBuf,
    document: Document,
    size_keys: Vec<Key>,
    tmp_keys: Vec<Key>,
}

impl ConfigRules {
    /// Reads the file, and refuses what could not be set in it.
    pub(super) fn read(&self) -> Result<Option<ConfigCopy>, BackendError> {
        let file = match (&self.file, self.size_keys.is_empty() && self.tmp_keys.is_empty()) {
            (None, true) => return Ok(None),
            (Some(file), false) => file,
            (None, false) => return Err(BackendError::usage("a key needs the file that it is in; give --config FILE")),
            (Some(_), true) => return Err(BackendError::usage("say where the size is in --config, with --key PATH")),
        };
        let document = ConfigFile::read(file).map_err(BackendError::usage)?.document().clone();
        let keys = |paths: &[String]| paths.iter().map(|path| Key::new(path)).collect::<Vec<_>>();
        let path = real_parent(&std::env::current_dir().unwrap_or_default(), file);
        let copy = ConfigCopy { path, document, size_keys: keys(&self.size_keys), tmp_keys: keys(&self.tmp_keys) };
        // A misspelt key would be added, and the program would go on with the value that it had.
        for key in copy.size_keys.iter().chain(&copy.tmp_keys) {
            copy.document.require(key).map_err(BackendError::usage)?;
        }
        copy.with(1, Path::new("tmp"))?;
        Ok(Some(copy))
    }
}

/// Sets the time of the last access far back, so that a later one shows. Where reading leaves no trace, it is set to now.
fn mark_unread(path: &Path) {
    let set = |time| fs::File::open(path)?.set_times(fs::FileTimes::new().set_accessed(time));
    let shows_reading = set(UNIX_EPOCH).and_then(|()| fs::read(path)).is_ok() && was_read(path);
    let _ = set(if shows_reading { UNIX_EPOCH } else { SystemTime::now() });
}

/// Whether the copy at `path` has been read, as far as the file system tells.
pub(super) fn was_read(path: &Path) -> bool {
    path.metadata().and_then(|copy| copy.accessed()).ok() != Some(UNIX_EPOCH)
}

impl ConfigCopy {
    /// The config's own text values, any of which may be a secret.
    pub(super) fn texts(&self) -> Vec<String> {
        self.document.texts()
    }

    pub(super) fn holds_size(&self) -> bool {
        !self.size_keys.is_empty()
    }

    /// Writes the copy for a trial of `size`, and returns its path. In a shadow it takes the real file's place, so that a
    /// program that finds its config by itself gets it too.
    pub(super) fn write(&self, size: u64, workspace: &Workspace) -> Result<PathBuf, BackendError> {
        let bytes = self.with(size, &workspace.tmp())?.to_bytes();
        let written =
            workspace.shadow_of(&self.path).map_or_else(|| self.among_its_neighbours(workspace), Ok).and_then(|path| {
                // What is there may be a link to the real file.
                fs::remove_file(&path)
                    .or_else(|error| if path.symlink_metadata().is_ok() { Err(error) } else { Ok(()) })?;
                fs::write(&path, &bytes)?;
                mark_unread(&path);
                Ok(path)
            });
        written.map_err(|error| {
            BackendError::usage(format!(
                "cannot copy {}: {error}; set TMPDIR to a folder that has room",
                self.path.display()
            ))
        })
    }

    /// A config may include the files beside it.
    fn among_its_neighbours(&self, workspace: &Workspace) -> io::Result<PathBuf> {
        let folder = workspace.notes().join("config");
        fs::create_dir(&folder)?;
        for neighbour in self.path.parent().into_iter().flat_map(fs::read_dir).flatten().flatten() {
            let _ = platform::link(&neighbour.path(), &folder.join(neighbour.file_name()));
        }
        Ok(folder.join(self.path.file_name().unwrap_or_default()))
    }

    fn with(&self, size: u64, tmp: &Path) -> Result<Document, BackendError> {
        let sized = self.size_keys.iter().try_fold(self.document.clone(), |it, key| it.with_number(key, size, key));
        let pointed =
            |sized| self.tmp_keys.iter().try_fold(sized, |it: Document, key| it.with_text(key, &tmp.to_string_lossy()));
        sized.and_then(pointed).map_err(BackendError::usage)
    }
}
