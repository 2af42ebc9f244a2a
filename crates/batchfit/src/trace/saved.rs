//! Remembers traces. Unlike a search's bounds they are trusted, so each knows the files that it was made from.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use batchfit_backend::Run;
use serde::{Deserialize, Serialize};

use crate::Cache;
use crate::cache::prune;

const MAX_ENTRY_BYTES: usize = 64 << 20;
/// One may take a few megabytes.
const MAX_ENTRIES: usize = 200;
/// They choose the Python and its libraries.
const CHOOSING_VARIABLES: [&str; 5] = ["PATH", "PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV"];
/// They differ from one command to the next.
const PASSING_VARIABLES: [&str; 3] = ["_", "OLDPWD", "SHLVL"];

#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    pub subject: Subject,
    /// As the worker sent it.
    pub recorded: String,
    sources: Vec<(PathBuf, Option<Stamp>)>,
}

/// What was traced.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Subject {
    pub model: String,
    pub family: String,
    pub framework: String,
    /// The lengths of the inputs, with their defaults filled in.
    pub lengths: Run,
}

/// A file's size, and when it last changed.
type Stamp = (u64, SystemTime);

/// The traces of one question, by batch and by whether they accumulate.
pub(super) struct Shelf {
    folder: Option<PathBuf>,
    question: DefaultHasher,
    /// A file that is newer may have changed after it was read.
    opened_at: SystemTime,
}

impl Shelf {
    /// The user's own code may read any variable. Only a hash of them is kept, in the file's name.
    pub(super) fn new(cache: &Cache, question: &str, runs_users_code: bool) -> Self {
        let matters = |name: &str| match runs_users_code {
            true => !PASSING_VARIABLES.contains(&name),
            false => CHOOSING_VARIABLES.iter().any(|start| name.starts_with(start)),
        };
        let mut variables: Vec<_> = std::env::vars_os().filter(|(name, _)| matters(&name.to_string_lossy())).collect();
        variables.sort();
        let mut hasher = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), question, variables).hash(&mut hasher);
        Self { folder: cache.folder_of_traces(), question: hasher, opened_at: SystemTime::now() }
    }

    pub(super) fn get(&self, key: (u64, bool)) -> Option<Saved> {
        let bytes = batchfit_files::read_capped(&self.path(key)?, MAX_ENTRY_BYTES).ok()?;
        let saved: Saved = serde_json::from_slice(&bytes).ok()?;
        saved.sources.iter().all(|(path, then)| stamp(path) == *then).then_some(saved)
    }

    pub(super) fn put(&self, key: (u64, bool), subject: Subject, recorded: String, sources: Vec<PathBuf>) -> Saved {
        let sources: Vec<_> = sources.into_iter().map(|path| (path.clone(), stamp(&path))).collect();
        let is_settled = sources.iter().flat_map(|(_, stamp)| stamp).all(|(_, changed)| *changed < self.opened_at);
        let saved = Saved { subject, recorded, sources };
        if let (true, Some(path), Some(folder), Ok(bytes)) =
            (is_settled, self.path(key), &self.folder, serde_json::to_vec(&saved))
        {
            // A cache that cannot be written costs only time.
            let _ = batchfit_files::store(&path, &bytes).and_then(|()| prune(folder, MAX_ENTRIES));
        }
        saved
    }

    fn path(&self, key: (u64, bool)) -> Option<PathBuf> {
        let mut hasher = self.question.clone();
        key.hash(&mut hasher);
        Some(self.folder.as_ref()?.join(format!("{:016x}.json", hasher.finish())))
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    let metadata = path.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}
