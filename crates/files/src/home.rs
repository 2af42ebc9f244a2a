//! Paths as people type them.

use std::path::{Path, PathBuf};

/// Replaces a leading `~/`, which shells leave alone in `--model=~/m` and in quoted variables.
pub fn expand_home(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
