//! Copies of hub files on this machine.
//!
//! huggingface_hub's cache is only read. Moving one of its refs to a snapshot that holds a config
//! and no weights would break the user's offline runs, so fetched files go to a folder of our own.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use super::id::{HubId, escape, is_commit};
use crate::json;

pub(super) struct Cache {
    pub(super) standard: Option<PathBuf>,
    pub(super) own: Option<PathBuf>,
}

impl Cache {
    /// The contents of each copy, newest first.
    pub(super) fn copies(&self, id: &HubId, file: &str) -> impl Iterator<Item = Vec<u8>> {
        self.paths(id, file, file).into_iter().filter_map(|(path, _)| json::read_file(&path).ok())
    }

    /// Each copy of a large file or of its start, newest first, with the size of the whole file.
    pub(super) fn starts(&self, id: &HubId, file: &str) -> impl Iterator<Item = (File, u64)> {
        self.paths(id, file, &start_name(file)).into_iter().filter_map(|(path, is_own)| {
            let (mut opened, mut size) = batchfit_files::open_regular(&path).ok()?;
            if is_own {
                let mut prefix = [0; 8];
                opened.read_exact(&mut prefix).ok()?;
                size = u64::from_le_bytes(prefix);
            }
            Some((opened, size))
        })
    }

    pub(super) fn standard_files(&self, id: &HubId) -> Vec<String> {
        let entries = self.snapshot(id).and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten();
        entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect()
    }

    pub(super) fn store(&self, id: &HubId, file: &str, bytes: &[u8]) -> io::Result<()> {
        let folder = self.own_folder(id).ok_or(io::ErrorKind::NotFound)?;
        batchfit_files::store(&folder.join(escape(file)), bytes)
    }

    pub(super) fn store_start(&self, id: &HubId, file: &str, size: u64, start: &[u8]) -> io::Result<()> {
        self.store(id, &start_name(file), &[&size.to_le_bytes(), start].concat())
    }

    /// Where copies may be, newest first, and whether each is in our own folder.
    fn paths(&self, id: &HubId, standard_name: &str, own_name: &str) -> Vec<(PathBuf, bool)> {
        let own = self.own_folder(id).map(|folder| (folder.join(escape(own_name)), true));
        let standard = self.snapshot(id).map(|folder| (folder.join(standard_name), false));
        let mut paths: Vec<_> = own.into_iter().chain(standard).collect();
        paths.sort_by_key(|(path, _)| Reverse(fs::metadata(path).and_then(|m| m.modified()).ok()));
        paths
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

fn start_name(file: &str) -> String {
    format!("{file}.start")
}
