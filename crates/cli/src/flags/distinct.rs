//! Refuses an output that would replace another output, or an input.

use std::path::{Path, PathBuf};

use crate::error::Error;

/// Each path comes with the name that the user gave it by.
pub(crate) type Named<'a> = (&'a str, Option<&'a Path>);

/// Checks that `output` is none of the `others`, however they are spelt.
pub(crate) fn check(output: Named<'_>, others: &[Named<'_>]) -> Result<(), Error> {
    let (name, Some(path)) = output else { return Ok(()) };
    match others.iter().find(|(_, other)| other.is_some_and(|other| resolved(other) == resolved(path))) {
        Some((other, _)) => Err(Error::bad_input(format!(
            "{name} and {other} are both {}, so one would overwrite the other; give {name} another path",
            path.display()
        ))),
        None => Ok(()),
    }
}

/// An output need not exist yet, but its folder does. A link is followed even then, as writing follows it.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let target = path.read_link().map_or_else(|_| path.clone(), |target| path.with_file_name(target));
    let in_its_folder = || Some(target.parent()?.canonicalize().ok()?.join(target.file_name()?));
    path.canonicalize().ok().or_else(in_its_folder).unwrap_or(path)
}
