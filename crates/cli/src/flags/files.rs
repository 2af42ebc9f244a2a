//! The flags that say what trials of the user's code may do to files.

use std::path::PathBuf;

use super::values::path_parser;

const FILES: &str = "Your files (trials work in a shadow of this folder, and can write nowhere else)";

#[derive(clap::Args)]
pub(crate) struct FileFlags {
    /// Trials see this folder as empty, so that a run does not resume
    #[arg(long, value_name = "DIR", value_parser = path_parser(), help_heading = FILES)]
    pub empty: Vec<PathBuf>,
    /// Trials really write here
    #[arg(long, value_name = "DIR", value_parser = path_parser(), help_heading = FILES)]
    pub writable: Vec<PathBuf>,
    /// No shadow and no guard: trials write wherever your program does
    #[arg(long, conflicts_with = "empty", help_heading = FILES)]
    pub unguarded: bool,
}

/// Gives the flags to anything that has their three `with_` methods.
macro_rules! with_files {
    ($target:expr, $flags:expr) => {{
        let target = $flags.empty.iter().fold($target, |target, folder| target.with_empty(folder));
        let target = $flags.writable.iter().fold(target, |target, folder| target.with_writable(folder));
        if $flags.unguarded { target.with_unguarded(true) } else { target }
    }};
}
pub(crate) use with_files;
