//! libtorch's errors as text that a person can read.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tch::TchError;

/// Where a C++ backtrace starts.
const BACKTRACE_MARKS: [&str; 2] = ["\nException raised from ", "\nframe #0"];
/// Underlines the failing operation in each frame of a TorchScript traceback.
const HERE: &str = "<--- HERE";
/// How much of that operation is quoted.
const OPERATION_CHARS: usize = 120;

/// Runs `work`, and gives its error or panic as text: tch's calls panic unless their names start with `f_`.
pub(crate) fn attempt<T>(work: impl FnOnce() -> tch::Result<T>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(TchError::Torch(text))) => Err(readable(&text)),
        Ok(Err(other)) => Err(other.to_string()),
        Err(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
            let text = text.unwrap_or("the model panicked without a message");
            Err(readable(&unwrapped(text).unwrap_or_else(|| text.to_owned())))
        }
    }
}

/// The text inside the `Torch("…")` that `unwrap` prints.
fn unwrapped(panic: &str) -> Option<String> {
    let mut escaped = panic.split_once("Torch(\"")?.1.strip_suffix("\")")?.chars();
    let mut text = String::new();
    while let Some(character) = escaped.next() {
        text.push(match character {
            '\\' => match escaped.next()? {
                'n' => '\n',
                't' | 'r' => ' ',
                other => other,
            },
            other => other,
        });
    }
    Some(text)
}

fn readable(text: &str) -> String {
    let end = BACKTRACE_MARKS.iter().filter_map(|mark| text.find(mark)).min().unwrap_or(text.len());
    let text = text[..end].trim();
    script_cause(text).unwrap_or_else(|| text.to_owned())
}

/// The cause, which follows pages of TorchScript's tracebacks, and the innermost operation.
fn script_cause(text: &str) -> Option<String> {
    let (_, traceback) = text.split_once("Traceback of TorchScript")?;
    let (frames, rest) = traceback.rsplit_once(HERE).unwrap_or(("", traceback));
    let cause: Vec<_> = rest.lines().skip_while(|line| !names_an_exception(line)).collect();
    let cause = Some(cause.join("\n")).filter(|cause| !cause.is_empty())?;
    Some(match frames.lines().nth_back(1) {
        Some(line) => {
            format!("{cause}\nin TorchScript, at `{}`", line.trim().chars().take(OPERATION_CHARS).collect::<String>())
        }
        None => cause,
    })
}

/// As in `RuntimeError: …` and `builtins.ValueError: …`. Source lines are indented, and frames have brackets.
fn names_an_exception(line: &str) -> bool {
    line.split_once(": ").is_some_and(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || "._".contains(c)))
}
