//! The libraries' caches, which trials may write to: without them each would download and compile everything anew.

use std::fs;
use std::path::{Path, PathBuf};

use crate::launch::Launch;

/// A cache's variable, and where it is if that is not set. `~` is the home folder; one with no place is in `~/.cache`.
const CACHES: [(&str, Option<&str>); 27] = [
    ("XDG_CACHE_HOME", Some("~/.cache")),
    ("HF_HOME", None),
    ("HF_HUB_CACHE", None),
    ("HUGGINGFACE_HUB_CACHE", None),
    ("HF_DATASETS_CACHE", None),
    ("HF_MODULES_CACHE", None),
    ("HF_ASSETS_CACHE", None),
    ("HF_XET_CACHE", None),
    ("HF_METRICS_CACHE", None),
    ("TRANSFORMERS_CACHE", None),
    ("SENTENCE_TRANSFORMERS_HOME", None),
    ("TIKTOKEN_CACHE_DIR", None),
    ("TORCH_HOME", None),
    ("TORCH_EXTENSIONS_DIR", None),
    ("PYTORCH_KERNEL_CACHE_PATH", None),
    ("JAX_COMPILATION_CACHE_DIR", None),
    ("PYTHONPYCACHEPREFIX", None),
    ("UV_CACHE_DIR", None),
    ("PIP_CACHE_DIR", None),
    ("MPLCONFIGDIR", None),
    ("TORCHINDUCTOR_CACHE_DIR", Some(NOWHERE)),
    ("NUMBA_CACHE_DIR", Some(NOWHERE)),
    ("TRITON_CACHE_DIR", Some("~/.triton")),
    ("CUDA_CACHE_PATH", Some("~/.nv")),
    ("CUPY_CACHE_DIR", Some("~/.cupy")),
    ("KERAS_HOME", Some("~/.keras")),
    ("MIOPEN_USER_DB_PATH", Some("~/.config/miopen")),
];
/// For a cache whose own place is beside the code, or among a trial's temporary files.
const NOWHERE: &str = "";
/// Caches that no variable moves, or that are of no use unless they are there already.
const IN_HOME: [&str; 5] = ["Library/Caches", "nltk_data", "tensorflow_datasets", ".cargo/registry", ".cargo/git"];

/// What libraries make inside a cache. Only these stay open where the cache also holds the user's own files.
const LIBRARY_FOLDERS: [&str; 10] =
    ["huggingface", "torch", "torch_extensions", "triton", "hub", "datasets", "modules", "xet", "assets", "metrics"];
/// These are often pointed at a whole disk, which then holds anything.
const HOMES: [&str; 2] = ["HF_HOME", "TORCH_HOME"];
/// What else their libraries keep there.
const LIBRARY_FILES: [&str; 6] = ["token", "stored_tokens", "accelerate", "evaluate", "transformers", "kernels"];

#[derive(Debug)]
pub(super) struct Caches {
    folders: Vec<PathBuf>,
    /// Caches that have no folder yet get one that lasts for the search, so that none is made in the user's home.
    moved: Vec<(&'static str, PathBuf)>,
}

impl Caches {
    /// `spare` is a folder for those that are moved.
    pub(super) fn find(launch: &Launch, working_folder: &Path, spare: &Path) -> Self {
        let home = launch.variable("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
        let in_home = |place: &str| Some(home.as_ref()?.join(place));
        let mut caches = Self { folders: IN_HOME.into_iter().filter_map(in_home).collect(), moved: Vec::new() };
        for (variable, default) in CACHES {
            let named = launch.variable(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
            let usual = default.and_then(|place| in_home(place.strip_prefix("~/")?));
            // Downloads are worth keeping, so the folder for all caches is made as any library would make it.
            let wanted = named.clone().or(usual.clone().filter(|_| variable == CACHES[0].0));
            // A relative one is in the shadow.
            if let Some(folder) = wanted.filter(|folder| folder.is_absolute()) {
                let _ = fs::create_dir_all(&folder);
                if HOMES.contains(&variable) && holds_other_files(&folder) {
                    caches.folders.extend(library_folders(&folder));
                } else {
                    caches.folders.push(folder);
                }
            }
            if named.is_none() && default.is_some() && !usual.as_ref().is_some_and(|folder| folder.is_dir()) {
                let _ = fs::create_dir_all(spare.join(variable));
                caches.moved.push((variable, spare.join(variable)));
            }
            caches.folders.extend(usual);
        }
        let linked = fs::read_dir(working_folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let named = launch.args.iter().filter_map(|arg| arg.to_str()?.rsplit('=').next()).map(PathBuf::from);
        let places =
            linked.filter(|path| path.is_symlink()).chain(named).chain([working_folder.to_owned()]).chain(home);
        let own: Vec<_> = places.flat_map(fs::canonicalize).collect();
        caches.folders = caches.folders.iter().flat_map(|cache| safe_parts(cache, &own)).collect();
        caches
    }

    pub(super) fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.folders.iter().cloned()
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.moved.iter().map(|(variable, folder)| (*variable, folder.as_path()))
    }
}

/// A cache must not open one of the user's `own` places: their home, their working folder, and what that links to or the
/// command names. A model or a data set that the command names inside a library's folder is that library's.
fn safe_parts(cache: &Path, own: &[PathBuf]) -> Vec<PathBuf> {
    let Ok(cache) = cache.canonicalize() else { return Vec::new() };
    let is_librarys = |place: &Path| place.iter().any(|name| ["huggingface", "hub"].iter().any(|known| name == *known));
    let exposes = |folder: &Path| own.iter().any(|place| place.starts_with(folder) && !is_librarys(place));
    if !exposes(&cache) {
        return vec![cache];
    }
    LIBRARY_FOLDERS.iter().map(|name| cache.join(name)).filter(|folder| !exposes(folder)).collect()
}

fn holds_other_files(cache: &Path) -> bool {
    let is_known =
        |name: &str| name.starts_with('.') || LIBRARY_FOLDERS.contains(&name) || LIBRARY_FILES.contains(&name);
    fs::read_dir(cache).into_iter().flatten().flatten().any(|entry| !is_known(&entry.file_name().to_string_lossy()))
}

/// A library could not make its own folder in a cache that is closed, so the one for downloads is made here.
fn library_folders(cache: &Path) -> impl Iterator<Item = PathBuf> {
    let _ = fs::create_dir(cache.join("hub"));
    LIBRARY_FOLDERS.iter().map(|name| cache.join(name))
}
