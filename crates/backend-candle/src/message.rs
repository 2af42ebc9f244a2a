//! Candle's errors as text.

use candle_core::Error;

/// The error's own words, without the backtrace that Candle appends when `RUST_BACKTRACE` is set.
pub(crate) fn of(error: &Error) -> String {
    match error {
        Error::WithBacktrace { inner, .. } => of(inner),
        Error::Context { inner, context } => format!("{context}: {}", of(inner)),
        Error::WithPath { inner, path } => format!("{}: {}", path.display(), of(inner)),
        Error::WrappedContext { wrapped, context } => {
            format!("{context}: {}", wrapped.downcast_ref::<Error>().map_or_else(|| wrapped.to_string(), of))
        }
        other => other.to_string(),
    }
}
