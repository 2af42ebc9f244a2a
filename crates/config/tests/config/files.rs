//! Replacing a file.

use std::fs;
use std::path::Path;

use batchfit_config::{ConfigError, ConfigFile, Key};

fn set(file: &ConfigFile, size: u64) -> Result<(), ConfigError> {
    file.replace(&file.document().with_number(&Key::new("batch"), size, &Key::default())?)
}

fn saved(folder: &Path, text: &str) -> std::path::PathBuf {
    let path = folder.join("a.yaml");
    fs::write(&path, text).unwrap();
    path
}

#[test]
#[cfg(unix)]
fn permissions_and_links_stay() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (saved(folder.path(), "batch: auto\n"), folder.path().join("link.yaml"));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("a.yaml", &link).unwrap();
    set(&ConfigFile::read(&link).unwrap(), 8).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "batch: 8\n");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
    assert!(link.is_symlink() && fs::read_dir(folder.path()).unwrap().count() == 2);
}

#[test]
fn an_edit_made_meanwhile_is_not_lost() {
    let folder = tempfile::tempdir().unwrap();
    let file = ConfigFile::read(&saved(folder.path(), "batch: auto\n")).unwrap();
    let path = saved(folder.path(), "batch: auto\nlr: 3\n");
    assert!(set(&file, 8).unwrap_err().to_string().contains("it has changed since it was read"));
    assert_eq!(fs::read_to_string(path).unwrap(), "batch: auto\nlr: 3\n");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

/// What a reader finds at some moment is what a kill at that moment would leave.
#[test]
#[cfg(unix)]
fn the_file_is_whole_at_every_moment() {
    let (folder, padding) = (tempfile::tempdir().unwrap(), "#".repeat(50_000));
    let path = saved(folder.path(), &format!("batch: 10\n{padding}"));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (11..30).for_each(|size| set(&ConfigFile::read(&path).unwrap(), size).unwrap()));
        while !writer.is_finished() {
            assert_eq!(fs::read(&path).unwrap().len(), "batch: 10\n".len() + padding.len());
        }
    });
    assert!(fs::read_to_string(&path).unwrap().starts_with("batch: 29\n"));
}
