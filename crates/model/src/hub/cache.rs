//! Copies of hub files on this machine.
//!
//! huggingface_hub's cache is only read. Moving one of its refs to a snapshot that holds a config
//! and no weights would break the user's offline runs, so fetched files go to a folder of our own.

use std::cmp::Reverse;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use tempfile::NamedTempFile;

use super::id::{HubId, is_commit};
use crate::json;

pub(super) struct Cache {
    pub(super) standard: Option<PathBuf>,
    pub(super) own: Option<PathBuf>,
}

impl Cache {
    /// The contents of each copy, newest first.
    pub(super) fn copies(&self, id: &HubId, file: &str) -> impl Iterator<Item = Vec<u8>> {
        let own = self.own_folder(id);
        let folders = [own, self.snapshot(id)].into_iter().flatten();
        let mut paths: Vec<_> = folders.map(|folder| folder.join(file)).collect();
        paths.sort_by_key(|path| Reverse(fs::metadata(path).and_then(|m| m.modified()).ok()));
        paths.into_iter().filter_map(|path| json::read_file(&path).ok())
    }

    pub(super) fn store(&self, id: &HubId, file: &str, bytes: &[u8]) -> io::Result<()> {
        let folder = self.own_folder(id).ok_or(io::ErrorKind::NotFound)?;
        fs::create_dir_all(&folder)?;
        let mut partial = NamedTempFile::new_in(&folder)?;
        partial.write_all(bytes)?;
        partial.persist(folder.join(file))?;
        Ok(())
    }

    fn own_folder(&self, id: &HubId) -> Option<PathBuf> {
        Some(self.own.as_ref()?.join(id.cache_folder()).join(id.escaped_revision()))
    }

    fn snapshot(&self, id: &HubId) -> Option<PathBuf> {
        let repo = self.standard.as_ref()?.join(id.cache_folder());
        if id.is_pinned() {
            return Some(repo.join("snapshots").join(&id.revision));
        }
        let reference = json::read_file(&repo.join("refs").join(&id.revision)).ok()?;
        let commit = str::from_utf8(&reference).ok()?.trim();
        is_commit(commit).then(|| repo.join("snapshots").join(commit))
    }
}
