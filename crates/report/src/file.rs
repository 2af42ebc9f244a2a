//! Writing a page without losing anything.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::HtmlReport;

/// A report cannot be written where it was asked for. The message names the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the report to {}: {cause}. Give a new .html file in a folder that you may write to", path.display())]
pub struct HtmlReportError {
    path: PathBuf,
    cause: io::Error,
}

impl HtmlReport {
    /// Fails if [`save`](Self::save) would, and changes nothing. Call it before a long search.
    pub fn check_path(path: impl AsRef<Path>) -> Result<(), HtmlReportError> {
        with_draft(path.as_ref(), |_, _| Ok(()))
    }

    /// Writes the page, whole or not at all. It replaces an earlier page, but no other kind of file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), HtmlReportError> {
        with_draft(path.as_ref(), |mut draft, target| {
            draft.write_all(self.to_string().as_bytes())?;
            draft.as_file().sync_all()?;
            draft.persist(target).map(drop).map_err(|error| error.error)
        })
    }
}

/// Hands `finish` an empty file beside the one that `path` leads to, and that one's path.
fn with_draft(path: &Path, finish: impl FnOnce(NamedTempFile, &Path) -> io::Result<()>) -> Result<(), HtmlReportError> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let finished = draft_beside(&target).and_then(|draft| finish(draft, &target));
    finished.map_err(|cause| HtmlReportError { path: path.to_owned(), cause })
}

fn draft_beside(target: &Path) -> io::Result<NamedTempFile> {
    let existing = match fs::metadata(target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        found => Some(found?),
    };
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let names_folder = target.file_name().is_none() || target.to_string_lossy().ends_with(std::path::is_separator);
    let problem = match &existing {
        _ if names_folder => Some("it names no file"),
        Some(metadata) if !metadata.is_file() => Some("it is a folder, a pipe or a device"),
        Some(metadata) if metadata.permissions().readonly() => Some("it is read-only"),
        Some(metadata) if metadata.len() > 0 && !is_page(target)? => Some("it exists, and is not an HTML page"),
        None if !folder.is_dir() => Some("its folder does not exist"),
        _ => None,
    };
    if let Some(problem) = problem {
        return Err(io::Error::other(problem));
    }
    // Made as any new file is, under the umask: a temporary file's own mode would keep colleagues out.
    let draft = tempfile::Builder::new().prefix(".batchfit-").make_in(folder, |path| File::create_new(path))?;
    if let Some(metadata) = existing {
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    Ok(draft)
}

fn is_page(path: &Path) -> io::Result<bool> {
    const START: &[u8] = b"<!doctype html";
    if path.extension().is_some_and(|found| ["html", "htm"].iter().any(|known| found.eq_ignore_ascii_case(known))) {
        return Ok(true);
    }
    let mut start = Vec::new();
    File::open(path)?.take(START.len() as u64).read_to_end(&mut start)?;
    Ok(start.eq_ignore_ascii_case(START))
}
