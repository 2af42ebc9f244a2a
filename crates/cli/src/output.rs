//! Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

pub(crate) use batchfit_report::text::printable;

use crate::caller;
use crate::error::Error;

/// Prints a result. A reader that has gone, such as `head`, is no error.
pub(crate) fn result(text: impl Display) -> Result<(), Error> {
    let text = printable(&text.to_string());
    if let Some(caller) = caller::current() {
        caller.result(&text);
        return Ok(());
    }
    delivered(writeln!(io::stdout(), "{text}"))
}

/// Prints a file's own bytes, unless they would reach a terminal. That gets `text`.
pub(crate) fn verbatim(bytes: &[u8], text: &str) -> Result<(), Error> {
    let mut stdout = io::stdout();
    if stdout.is_terminal() {
        return result(format_args!("\n{}", text.trim_end()));
    }
    delivered(stdout.write_all(bytes).and_then(|()| stdout.flush()))
}

fn delivered(written: io::Result<()>) -> Result<(), Error> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::bad_input(format!("cannot write the result: {error}")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn json(value: &impl serde::Serialize) -> Result<(), Error> {
    result(serde_json::to_string_pretty(value).map_err(Error::bad_input)?)
}

/// Prints a result as JSON or for people. A caller in this process gets both.
pub(crate) fn answer(as_json: bool, value: &impl serde::Serialize, summary: &str) -> Result<(), Error> {
    caller::current().inspect(|caller| caller.summary(&printable(summary)));
    if as_json { json(value) } else { result(summary) }
}

pub(crate) fn progress(text: impl Display) {
    let text = printable(&text.to_string());
    match caller::current() {
        Some(caller) => caller.progress(&text),
        None => _ = writeln!(io::stderr(), "{text}"),
    }
}

pub(crate) fn warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| progress(format_args!("warning: {warning}")));
}

/// Lines of a label and its value, with the values aligned.
pub(crate) fn labelled(rows: Vec<(&str, String)>) -> String {
    table(rows.into_iter().map(|(label, value)| [label.to_owned(), value]))
}

/// Columns aligned on the left, two spaces apart.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    // Not `{:width$}`, which panics beyond 65,535.
    let padded = |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count());
    let line = |row: &[String; N]| row.iter().zip(widths).map(padded).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}
