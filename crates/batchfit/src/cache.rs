//! Remembers where searches ended, so that the next one starts there.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use batchfit_backend::{Description, Mode, Pool, TrialBackend};
use batchfit_files::Draft;
use batchfit_search::{Event, Hint, Report, Search, SearchError};
use serde::{Deserialize, Serialize};

const SCHEMA: u32 = 1;
const RESULTS: &str = "results";
const TRACES: &str = "traces";
const MAX_ENTRY_BYTES: usize = 64 << 10;
/// Beyond this, the entries that were used longest ago go.
const MAX_ENTRIES: usize = 1000;

/// The results of earlier searches, by workload, inputs, settings, device, budget and versions.
///
/// A remembered result only chooses the first sizes to try, so a stale one cannot give a wrong answer. Each is a file
/// that is replaced atomically, so any number of processes may share a cache. One that cannot be read or written is
/// passed over.
#[derive(Clone, Debug)]
pub struct Cache {
    folder: Option<PathBuf>,
}

/// One remembered search.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CacheEntry {
    /// The model's name, or else the program's.
    pub workload: String,
    /// The framework that ran the trials.
    pub framework: Option<String>,
    /// The device that ran them.
    pub device: Option<String>,
    /// Whether the steps trained.
    pub mode: Mode,
    /// The shapes that were searched.
    pub shapes: Option<String>,
    /// The memory that trials could fill.
    pub memory: Vec<Pool>,
    /// The largest size that passed.
    pub largest: Option<u64>,
    /// The smallest size that was too large.
    pub smallest_failed: Option<u64>,
    /// When the search last ran, in seconds since 1970.
    pub saved_at: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    schema: u32,
    #[serde(flatten)]
    entry: CacheEntry,
    hint: Hint,
}

impl Default for Cache {
    fn default() -> Self {
        Self { folder: batchfit_model::cache_folder().map(|folder| folder.join(RESULTS)) }
    }
}

impl Cache {
    /// The cache in `$BATCHFIT_CACHE_DIR`, or else in `batchfit` in the platform's cache folder.
    pub fn new() -> Self {
        Self::default()
    }

    /// The cache that `$BATCHFIT_CACHE_DIR` would give if it named `folder`.
    pub fn in_folder(folder: impl AsRef<Path>) -> Self {
        Self { folder: Some(folder.as_ref().join(RESULTS)) }
    }

    /// A cache that remembers nothing.
    pub fn disabled() -> Self {
        Self { folder: None }
    }

    /// Where the entries are.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    pub(crate) fn folder_of_traces(&self) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.with_file_name(TRACES))
    }

    /// [`Search::run`], starting from what is remembered of `backend`, and remembering the result. A backend without an
    /// [`identity`](TrialBackend::identity) is searched afresh.
    pub fn run(&self, search: &Search, backend: &mut dyn TrialBackend) -> Result<Report, SearchError> {
        self.run_with(search, backend, |_| {})
    }

    /// Like [`run`](Self::run), and tells `observe` of the progress.
    pub fn run_with(
        &self,
        search: &Search,
        backend: &mut dyn TrialBackend,
        mut observe: impl FnMut(Event<'_>),
    ) -> Result<Report, SearchError> {
        let (Some(folder), Some(workload), Some(settings)) = (&self.folder, backend.identity(), search.identity())
        else {
            return search.run_with(backend, observe);
        };
        let program = workload.lines().next().unwrap_or_default().to_owned();
        let (in_folder, question) = (folder.clone(), (workload, settings));
        let path_for = move |description: &Description| in_folder.join(file_name(&question, description));
        let hint_path = path_for.clone();
        let search = search.clone().with_hint(move |description| Some(read(&hint_path(description))?.hint));

        let mut loaded = None;
        let report = search.run_with(backend, |event| {
            if let Event::Ready { description, shapes, .. } = &event {
                loaded = Some((path_for(description), shapes.map(ToString::to_string)));
            }
            observe(event);
        })?;
        if let Some(((path, shapes), hint)) = loaded.zip(report.hint) {
            let stored = Stored { schema: SCHEMA, entry: CacheEntry::of(&report, program, shapes), hint };
            // A cache that cannot be written costs only time.
            let _ = write(&path, &stored).and_then(|()| prune(folder, MAX_ENTRIES));
        }
        Ok(report)
    }

    /// The entries that can be read, the newest first.
    pub fn list(&self) -> Vec<CacheEntry> {
        let paths = self.folder.iter().flat_map(|folder| own_files(folder).unwrap_or_default());
        let saved = paths.filter(|path| path.extension().is_some_and(|ending| ending == "json"));
        let mut entries: Vec<_> = saved.filter_map(|path| Some(read(&path)?.entry)).collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.saved_at));
        entries
    }

    /// Removes every entry and every trace, damaged ones too, and says how many there were.
    pub fn clear(&self) -> io::Result<usize> {
        let folders = self.folder.iter().cloned().chain(self.folder_of_traces());
        let paths = folders.map(|folder| own_files(&folder)).collect::<io::Result<Vec<_>>>()?.concat();
        paths.iter().try_for_each(|path| remove(path))?;
        Ok(paths.len())
    }
}

impl CacheEntry {
    fn of(report: &Report, program: String, shapes: Option<String>) -> Self {
        let Report { model, framework, device, mode, memory, largest, smallest_failed, .. } = report.clone();
        let saved_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let workload = model.unwrap_or(program);
        Self { workload, framework, device, mode, shapes, memory, largest, smallest_failed, saved_at }
    }
}

/// A hash, so that no argument of a command is kept: it may be a secret. The hash may change with the compiler, and two
/// may be equal; either costs a few trials.
fn file_name(question: &(String, String), description: &Description) -> String {
    let Description { framework, device, model, parameters, memory, .. } = description;
    // What is free differs a little from run to run, and the budget that was asked for is in the question.
    let gibibytes = |pool: &Pool| (pool.name != Pool::HOST).then_some(pool.capacity_bytes >> 30);
    let pools: Vec<_> = memory.iter().map(|pool| (&pool.name, gibibytes(pool))).collect();
    let mut hasher = DefaultHasher::new();
    (env!("CARGO_PKG_VERSION"), question, framework, device, model, parameters, pools).hash(&mut hasher);
    format!("{:016x}.json", hasher.finish())
}

fn read(path: &Path) -> Option<Stored> {
    let bytes = batchfit_files::read_capped(path, MAX_ENTRY_BYTES).ok()?;
    serde_json::from_slice(&bytes).ok().filter(|stored: &Stored| stored.schema == SCHEMA)
}

fn write(path: &Path, stored: &Stored) -> io::Result<()> {
    batchfit_files::store(path, &serde_json::to_vec_pretty(stored)?)
}

pub(crate) fn prune(folder: &Path, most: usize) -> io::Result<()> {
    let mut paths = own_files(folder)?;
    let surplus = paths.len().saturating_sub(most);
    if surplus > 0 {
        paths.sort_by_cached_key(|path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok());
    }
    paths[..surplus].iter().try_for_each(|path| remove(path))
}

/// Entries, and what killed runs left of theirs. The folder may be one in which the user keeps results too.
fn own_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_own = |name: &str| name.strip_suffix(".json").is_some_and(is_hash) || Draft::is_leftover(name);
    let entries = match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        entries => entries?.flatten(),
    };
    let files = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_own) && !entry.path().is_dir());
    Ok(files.map(|entry| entry.path()).collect())
}

/// Another run may have removed it already.
fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
