//! Writing a page without losing anything.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use batchfit_files::Draft;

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
        with_draft(path.as_ref(), |_| Ok(()))
    }

    /// Writes the page, whole or not at all. It replaces an earlier page, but no other kind of file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), HtmlReportError> {
        with_draft(path.as_ref(), |draft| draft.fill(self.to_string().as_bytes())?.commit())
    }
}

fn with_draft(path: &Path, finish: impl FnOnce(Draft) -> io::Result<()>) -> Result<(), HtmlReportError> {
    let finished = Draft::of(path).and_then(|draft| match fs::metadata(path) {
        Ok(old) if old.len() > 0 && !is_page(&fs::canonicalize(path)?)? => {
            Err(io::Error::other("it exists, and is not an HTML page"))
        }
        _ => finish(draft),
    });
    finished.map_err(|cause| HtmlReportError { path: path.to_owned(), cause })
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
