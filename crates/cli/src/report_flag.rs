//! `--report FILE.html`.

use std::ffi::OsString;
use std::path::PathBuf;

use batchfit::HtmlReport;

use crate::distinct::{self, Named};
use crate::error::Error;
use crate::output;
use crate::units::path_parser;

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

    /// `arguments` are those that followed the program's name. Without any, the page shows no command.
    pub(crate) fn write(
        &self,
        arguments: &[OsString],
        draw: impl FnOnce() -> Result<HtmlReport, Error>,
    ) -> Result<(), Error> {
        let Some(path) = &self.report else { return Ok(()) };
        let program = (!arguments.is_empty()).then(|| "batchfit".into());
        draw()?.with_command(program.iter().chain(arguments)).save(path).map_err(Error::bad_input)?;
        output::progress(format_args!("Wrote {}", path.display()));
        Ok(())
    }
}
