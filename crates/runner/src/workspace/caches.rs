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

/// What libraries make inside a cache. They stay open where the cache itself holds the user's own folders.
const LIBRARY_FOLDERS: [&str; 6] = ["huggingface", "hub", "xet", "torch", "torch_extensions", "triton"];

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
                caches.folders.push(folder);
            }
            if named.is_none() && default.is_some() && !usual.as_ref().is_some_and(|folder| folder.is_dir()) {
                let _ = fs::create_dir_all(spare.join(variable));
                caches.moved.push((variable, spare.join(variable)));
            }
            caches.folders.extend(usual);
        }
        let own: Vec<_> =
            [Some(working_folder), home.as_deref()].into_iter().flatten().flat_map(fs::canonicalize).collect();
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

/// A cache that was pointed at one of the user's `own` folders, or above it, must not open that.
fn safe_parts(cache: &Path, own: &[PathBuf]) -> Vec<PathBuf> {
    let is_safe = |folder: &PathBuf| folder.canonicalize().is_ok_and(|it| !own.iter().any(|own| own.starts_with(&it)));
    match cache.to_owned() {
        whole if is_safe(&whole) => vec![whole],
        _ => LIBRARY_FOLDERS.iter().map(|name| cache.join(name)).filter(is_safe).collect(),
    }
}
