//! `--report FILE.html`.

use std::path::PathBuf;

use batchfit::HtmlReport;

use super::distinct::{self, Named};
use super::values::path_parser;
use crate::context::Context;
use crate::error::Error;
use crate::output::Answer;

#[derive(clap::Args)]
pub(crate) struct ReportFlag {
    /// Also write the result, with its charts, as one self-contained page
    #[arg(long, value_name = "FILE.html", value_parser = path_parser(), help_heading = "Output")]
    report: Option<PathBuf>,
}

impl ReportFlag {
    pub(crate) fn is_given(&self) -> bool {
        self.report.is_some()
    }

    /// Refuses a bad path, or one of the command's `other_files`, so that no long run is spent on it.
    pub(crate) fn check(&self, other_files: &[Named<'_>]) -> Result<(), Error> {
        distinct::check(("--report", self.report.as_deref()), other_files)?;
        self.report.as_ref().map_or(Ok(()), HtmlReport::check_path).map_err(Error::bad_input)
    }

    /// Writes the page, if one is asked for, and tells of that in `answer`.
    pub(crate) fn write(
        &self,
        answer: Answer,
        context: &Context<'_>,
        draw: impl FnOnce() -> Result<HtmlReport, Error>,
    ) -> Answer {
        let Some(path) = &self.report else { return answer };
        // No command could name the model of a caller in Python, so its page shows none.
        let program = context.is_typed().then(|| "batchfit".into());
        let save = |page: HtmlReport| page.with_command(program.iter().chain(context.typed)).save(path);
        match draw().and_then(|page| save(page).map_err(Error::bad_input)) {
            Ok(()) => answer.with_aside(format!("Wrote {}", path.display())),
            Err(error) => answer.with_error(error),
        }
    }
}
