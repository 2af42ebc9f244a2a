//! The parts of a user's command that may be shown and stored. Any other may be a secret.

use std::ffi::OsStr;
use std::path::Path;

/// What stands for the size in an argument.
pub const SIZE_PLACEHOLDERS: [&str; 2] = ["{batch}", "{size}"];
/// What stands for the copy of a config that holds the size.
pub const CONFIG_PLACEHOLDER: &str = "{config}";

/// The first argument that names a file, such as `train.py`.
pub fn script_of<T: AsRef<OsStr>>(args: &[T]) -> Option<&T> {
    args.iter().find(|arg| Path::new(arg).is_file())
}

/// Whether the size reaches the program through `word`.
pub fn carries_size(word: &str) -> bool {
    SIZE_PLACEHOLDERS.iter().chain([&CONFIG_PLACEHOLDER]).any(|placeholder| word.contains(placeholder))
}
