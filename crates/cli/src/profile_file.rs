//! Reads and saves the file of a profile.

use std::fmt::Display;
use std::io;
use std::path::Path;

use batchfit::Profile;
use batchfit_files::Draft;

use crate::error::Error;
use crate::output;

/// Hundreds of times a profile's size.
const LARGEST_PROFILE: usize = 4 << 20;

pub(crate) fn read(path: &Path) -> Result<Profile, Error> {
    let name = path.display();
    let refuse = |cause: &dyn Display| {
        Error::bad_input(format!("cannot read {name}: {cause}. Give what `batchfit profile --out` wrote"))
    };
    let bytes = batchfit_files::read_capped(path, LARGEST_PROFILE).map_err(|error| refuse(&error))?;
    if bytes.len() > LARGEST_PROFILE {
        return Err(refuse(&format!("it is larger than {} MiB", LARGEST_PROFILE >> 20)));
    }
    let text = batchfit_files::decode(&bytes).ok_or_else(|| refuse(&"it is not UTF-8 or UTF-16 text"))?;
    Profile::from_json(&text).map_err(|error| Error::bad_input(format!("{name}: {error}")))
}

pub(crate) fn save(profile: &Profile, path: &Path) -> Result<(), Error> {
    let text = profile.to_json() + "\n";
    draft(path)?.fill(text.as_bytes()).and_then(Draft::commit).map_err(|error| cannot_write(path, &error))?;
    output::progress(format_args!("Saved {}.", path.display()));
    Ok(())
}

/// It replaces an earlier profile, and no other kind of file.
pub(crate) fn draft(path: &Path) -> Result<Draft, Error> {
    let draft = Draft::of(path).map_err(|error| cannot_write(path, &error))?;
    if path.metadata().is_ok_and(|old| old.len() > 0) && read(path).is_err() {
        return Err(cannot_write(path, &io::Error::other("it exists, and is not a profile")));
    }
    Ok(draft)
}

fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    Error::bad_input(format!("cannot write {}: {cause}. Give --out a new file in a folder that exists", path.display()))
}
