//! Writes a file beside its place, and then moves it there in one step.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::{Builder, NamedTempFile};

const PREFIX: &str = ".batchfit-";
const SUFFIX: &str = ".tmp";

/// The next content of a user's file. Dropping it changes nothing, so making one tests a path before a long run.
#[derive(Debug)]
pub struct Draft {
    file: NamedTempFile,
    target: PathBuf,
}

impl Draft {
    /// An empty draft for `path`, with the owner and the permissions of the file that is there. A link stays a link.
    pub fn of(path: &Path) -> io::Result<Self> {
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let existing = match fs::metadata(&target) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            found => Some(found?),
        };
        let folder = folder_of(&target);
        let names_folder = target.file_name().is_none() || target.to_string_lossy().ends_with(std::path::is_separator);
        let problem = match &existing {
            _ if names_folder => Some("it names no file"),
            Some(metadata) if !metadata.is_file() => Some("it is a folder, a pipe or a device"),
            Some(metadata) if metadata.permissions().readonly() => Some("it is read-only"),
            None if !folder.is_dir() => Some("its folder does not exist"),
            _ => None,
        };
        if let Some(problem) = problem {
            return Err(io::Error::other(problem));
        }
        let file = match existing {
            // Private until it has the old file's mode, which may be a private one.
            Some(metadata) => like(builder().tempfile_in(folder)?, &metadata)?,
            // Made as any new file is, under the umask: a temporary file's own mode would keep colleagues out.
            None => builder().make_in(folder, |path| File::create_new(path))?,
        };
        Ok(Self { file, target })
    }

    /// Whether a file of this name is one that a killed run left behind.
    pub fn is_leftover(name: &str) -> bool {
        name.starts_with(PREFIX) && name.ends_with(SUFFIX)
    }

    /// Puts `bytes` on the disk.
    pub fn fill(mut self, bytes: &[u8]) -> io::Result<Self> {
        self.file.write_all(bytes)?;
        self.file.as_file().sync_all()?;
        Ok(self)
    }

    /// Takes the file's place.
    pub fn commit(self) -> io::Result<()> {
        Ok(self.file.persist(self.target).map(drop)?)
    }
}

/// Writes a file of a cache, which only its owner may read. It makes the folder, and follows no link in the file's place.
pub fn store(path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder_of(path))?;
    let mut file = builder().tempfile_in(folder_of(path))?;
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}

fn builder() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(PREFIX).suffix(SUFFIX);
    builder
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn like(file: NamedTempFile, old: &Metadata) -> io::Result<NamedTempFile> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Only root may give a file away, but anyone may keep a group that they are in.
        let _ = fchown(&file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(&file, None, Some(old.gid())));
    }
    file.as_file().set_permissions(old.permissions())?;
    Ok(file)
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_draft_changes_nothing_until_it_is_committed_and_keeps_the_link_and_the_mode() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&file, &link).unwrap();

        drop(Draft::of(&link).unwrap().fill(b"dropped").unwrap());
        assert_eq!((fs::read_to_string(&file).unwrap().as_str(), fs::read_dir(&folder).unwrap().count()), ("old", 2));

        Draft::of(&link).unwrap().fill(b"new").unwrap().commit().unwrap();
        assert!(link.is_symlink() && fs::read(&file).unwrap() == b"new");
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);

        store(&link, b"cached").unwrap();
        assert!(!link.is_symlink() && fs::read(&file).unwrap() == b"new");
    }
}
