//! Where batchfit keeps what it caches.

use std::path::PathBuf;

use etcetera::BaseStrategy;

/// The folder of all that batchfit caches.
pub fn cache_folder() -> Option<PathBuf> {
    own_cache(|name| std::env::var(name).ok(), platform_cache())
}

pub(crate) fn own_cache(lookup: impl Fn(&str) -> Option<String>, platform_cache: Option<PathBuf>) -> Option<PathBuf> {
    match lookup("BATCHFIT_CACHE_DIR").as_deref().map(str::trim) {
        None | Some("") => Some(platform_cache?.join("batchfit")),
        Some(folder) => Some(batchfit_files::expand_home(folder)),
    }
}

pub(crate) fn platform_cache() -> Option<PathBuf> {
    etcetera::base_strategy::choose_native_strategy().ok().map(|folders| folders.cache_dir())
}
