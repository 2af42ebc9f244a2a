//! Exit codes, and errors as the user sees them.

use std::fmt::{self, Display};

use batchfit::{
    BackendError, ErrorKind, EstimateError, ModelError, ProfileFileError, ResolveError, SearchError, SpecError,
    TraceError,
};
use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic};

/// An exit code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the manual has their table")]
pub enum Status {
    #[default]
    Answer = 0,
    NoAnswer = 1,
    BadInput = 2,
    WorkloadFailed = 3,
    Interrupted = 130,
}

#[derive(Debug)]
pub(crate) struct Error {
    pub status: Status,
    pub message: String,
}

impl Error {
    pub(crate) fn bad_input(message: impl Display) -> Self {
        Self { status: Status::BadInput, message: message.to_string() }
    }
}

impl From<BackendError> for Error {
    fn from(error: BackendError) -> Self {
        SearchError::from(error).into()
    }
}

impl From<SearchError> for Error {
    fn from(error: SearchError) -> Self {
        match error {
            SearchError::Spec(error) => error.into(),
            SearchError::Backend { size, error, .. } if error.kind() != ErrorKind::Usage => {
                let when = size.map_or("while loading".to_owned(), |size| format!("at size {size}"));
                let message = format!("the workload failed {when}, and not for lack of memory:\n{error}");
                Self { status: Status::WorkloadFailed, message }
            }
            SearchError::NoEffect { message, .. } => Self { status: Status::WorkloadFailed, message },
            other => Self::bad_input(other),
        }
    }
}

impl From<clap::Error> for Error {
    /// For a caller in this process, who has no use for the usage.
    fn from(error: clap::Error) -> Self {
        let text = error.to_string();
        let cause = text.split("\n\nUsage:").next().and_then(|text| text.split("\n\nFor more").next());
        Self::bad_input(cause.unwrap_or_default().trim_start_matches("error: "))
    }
}

impl From<ModelError> for Error {
    fn from(error: ModelError) -> Self {
        Self::bad_input(error)
    }
}

impl From<EstimateError> for Error {
    fn from(error: EstimateError) -> Self {
        Self::bad_input(error)
    }
}

impl From<TraceError> for Error {
    fn from(error: TraceError) -> Self {
        match error {
            TraceError::Workload(error) => error.into(),
            TraceError::Interrupted => Self { status: Status::Interrupted, message: error.to_string() },
            other => Self::bad_input(other),
        }
    }
}

impl From<SpecError> for Error {
    fn from(error: SpecError) -> Self {
        let mut diagnostic = MietteDiagnostic::new(error.to_string());
        diagnostic.help = error.help().map(str::to_owned);
        diagnostic.labels = error.span().map(|span| vec![LabeledSpan::underline(span)]);
        let report = miette::Report::new(diagnostic).with_source_code(error.text().to_owned());
        let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor()).with_wrap_lines(false);
        let drawn = fmt::from_fn(|formatter| handler.render_report(formatter, report.as_ref())).to_string();
        Self::bad_input(drawn.trim_start().trim_start_matches('×').trim_start())
    }
}

impl From<ResolveError> for Error {
    fn from(error: ResolveError) -> Self {
        match error {
            ResolveError::Search(error) => error.into(),
            ResolveError::Interrupted => TraceError::Interrupted.into(),
            ResolveError::Model(error) => Self::bad_input(format!("{error}\n--model overrides the config's model.")),
            other => Self::bad_input(other),
        }
    }
}

impl From<ProfileFileError> for Error {
    fn from(error: ProfileFileError) -> Self {
        Self::bad_input(error)
    }
}
