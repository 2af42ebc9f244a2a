//! Reads and saves the file of a profile.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use batchfit_files::Draft;
use batchfit_plan::Profile;

/// Hundreds of times a profile's size.
const LARGEST_PROFILE: usize = 4 << 20;

/// Where a profile is kept, as by `batchfit profile --out`.
#[derive(Clone, Debug)]
pub struct ProfileFile(PathBuf);

/// A profile's file cannot be read or written. The message names the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ProfileFileError(String);

impl ProfileFile {
    /// The file at `path`, which need not exist yet.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self(path.as_ref().to_owned())
    }

    /// Reads it.
    pub fn load(&self) -> Result<Profile, ProfileFileError> {
        let name = self.0.display();
        let refuse = |cause: &dyn Display| {
            ProfileFileError(format!("cannot read {name}: {cause}. Give what `batchfit profile --out` wrote"))
        };
        let bytes = batchfit_files::read_capped(&self.0, LARGEST_PROFILE).map_err(|error| refuse(&error))?;
        if bytes.len() > LARGEST_PROFILE {
            return Err(refuse(&format!("it is larger than {} MiB", LARGEST_PROFILE >> 20)));
        }
        let text = batchfit_files::decode(&bytes).ok_or_else(|| refuse(&"it is not UTF-8 or UTF-16 text"))?;
        Profile::from_json(&text).map_err(|error| ProfileFileError(format!("{name}: {error}")))
    }

    /// Refuses a path at which [`save`](Self::save) would fail, so that no trials are spent on it.
    pub fn check(&self) -> Result<(), ProfileFileError> {
        self.draft().map(drop)
    }

    /// Writes it whole or not at all. It replaces an earlier profile, and no other kind of file.
    pub fn save(&self, profile: &Profile) -> Result<(), ProfileFileError> {
        let text = profile.to_json() + "\n";
        self.draft()?.fill(text.as_bytes()).and_then(Draft::commit).map_err(|error| self.cannot_write(error))
    }

    fn draft(&self) -> Result<Draft, ProfileFileError> {
        let draft = Draft::of(&self.0).map_err(|error| self.cannot_write(error))?;
        if self.0.metadata().is_ok_and(|old| old.len() > 0) && self.load().is_err() {
            return Err(self.cannot_write("it exists, and is not a profile"));
        }
        Ok(draft)
    }

    fn cannot_write(&self, cause: impl Display) -> ProfileFileError {
        let name = self.0.display();
        ProfileFileError(format!("cannot write {name}: {cause}. Give --out a new file in a folder that exists"))
    }
}
