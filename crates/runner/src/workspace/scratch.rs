//! The temporary folder that holds all that a search's trials write.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

use crate::platform::{self, Sweeper};

#[derive(Debug)]
pub(super) struct Scratch {
    path: PathBuf,
    _sweeper: Option<Sweeper>,
}

impl Scratch {
    /// Searches from one `working_folder` get one name while it is free, because libraries key their caches by path: a
    /// data set would otherwise be prepared and stored again for each search.
    pub(super) fn new(working_folder: &Path) -> io::Result<Self> {
        let mut hasher = DefaultHasher::new();
        working_folder.hash(&mut hasher);
        // Short, because a socket's path may have only about a hundred bytes.
        let name = format!("batchfit-{:06x}", hasher.finish() >> 40);
        let make = |random_letters| tempfile::Builder::new().prefix(&name).rand_bytes(random_letters).tempdir();
        let folder = make(0).or_else(|_| make(4))?;
        platform::give_all_rights(folder.path())?;
        // The guard and the program's own messages see it without links.
        let path = if cfg!(unix) { folder.keep().canonicalize()? } else { folder.keep() };
        Ok(Self { _sweeper: Sweeper::start(&path), path })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn shadow(&self) -> PathBuf {
        self.path.join("shadow")
    }

    pub(super) fn caches(&self) -> PathBuf {
        self.path.join("caches")
    }

    pub(super) fn hook(&self) -> PathBuf {
        self.path.join("hook")
    }

    pub(super) fn stand_ins(&self) -> PathBuf {
        self.path.join("bin")
    }

    pub(super) fn output(&self) -> PathBuf {
        self.path.join("out")
    }

    pub(super) fn temporary_files(&self) -> PathBuf {
        self.path.join("tmp")
    }

    pub(super) fn notes(&self) -> PathBuf {
        self.path.join("notes")
    }

    /// Empties the folders that each trial gets anew.
    pub(super) fn clear_trial(&self) -> io::Result<()> {
        for folder in [self.output(), self.temporary_files(), self.notes()] {
            remove(&folder)?;
            fs::create_dir_all(&folder)?;
        }
        Ok(())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = remove(&self.path);
    }
}

/// Removes whatever is at `path`, even folders that a trial made read-only. It never follows a link.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(_) => Ok(()),
        Ok(found) if !found.is_dir() => fs::remove_file(path),
        Ok(_) => fs::remove_dir_all(path).or_else(|_| {
            open_up(path);
            fs::remove_dir_all(path)
        }),
    }
}

fn open_up(folder: &Path) {
    let _ = platform::give_all_rights(folder);
    let children = WalkDir::new(folder).min_depth(1).max_depth(1).into_iter().flatten();
    children.filter(|child| child.file_type().is_dir()).for_each(|child| open_up(child.path()));
}
