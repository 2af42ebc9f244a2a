//! Finds, in a program's last words, the write that was refused. The kernel tells only the program.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use batchfit_backend::command_line::script_of;

use super::shadow::Shadow;
use super::{Guard, absolute};
use crate::platform;

/// How the guard's refusal reads in the languages' errors, in lower case.
const REFUSED: [&str; 11] = [
    "permission denied",
    "permissiondenied",
    "permissionerror",
    "accessdenied",
    "eacces",
    "operation not permitted",
    "invalid cross-device link",
    "readonly database",
    "unable to open database file",
    "not writable",
    "rmtree on a symbolic link",
];
const QUOTES: [char; 5] = ['\'', '"', '`', '‘', '’'];

pub(super) struct Refusal {
    /// The real paths that the program could have written to, but for the guard.
    pub paths: Vec<PathBuf>,
    /// Whether the error itself named them. `torch.save`'s names none.
    pub is_certain: bool,
}

pub(super) fn find(message: &str, args: &[OsString], shadow: &Shadow, guard: &Guard) -> Option<Refusal> {
    let tells_of_refusal = |line: &&str| REFUSED.iter().any(|words| line.to_lowercase().contains(words));
    let lines: Vec<_> = message.lines().filter(tells_of_refusal).collect();
    let guarded = |name: &str| guarded_path(name, shadow, guard);
    if lines.is_empty() {
        return None;
    }
    // A line names the program first, and the file that it could not write last.
    if let Some(path) = lines.iter().rev().find_map(|line| names_in(line).into_iter().rev().find_map(guarded)) {
        return Some(Refusal { paths: vec![path], is_certain: true });
    }
    let script = script_of(args);
    let args = args.iter().filter(|&arg| Some(arg) != script).filter_map(|arg| arg.to_str()?.rsplit('=').next());
    // A traceback quotes the line of code that failed, and in it perhaps the path.
    let code = message.lines().filter(|line| !line.contains("File \"")).flat_map(quoted);
    let mut paths: Vec<_> = args.chain(code).filter_map(guarded).collect();
    paths.dedup();
    Some(Refusal { paths, is_certain: false })
}

fn quoted(line: &str) -> impl Iterator<Item = &str> {
    line.split(QUOTES).skip(1).step_by(2)
}

/// What may be paths: the text in quotes if there is any, since a path may hold spaces, and each word.
fn names_in(line: &str) -> Vec<&str> {
    let words = line.split_whitespace().map(|word| word.trim_matches(|letter| ":,;()[]".contains(letter)));
    words.filter(|word| !word.contains(QUOTES)).chain(quoted(line)).collect()
}

/// The real path that a trial reaches by `name`, if only the guard keeps it from writing there.
fn guarded_path(name: &str, shadow: &Shadow, guard: &Guard) -> Option<PathBuf> {
    let path = absolute(&shadow.working_folder(), Path::new(name));
    let (existing, real) = path.ancestors().find_map(|above| Some((above, above.canonicalize().ok()?)))?;
    let rest = path.strip_prefix(existing).ok()?;
    let whole = if rest.as_os_str().is_empty() { real.clone() } else { real.join(rest) };
    (!name.is_empty() && !guard.allows(&real) && platform::may_write(&real)).then_some(whole)
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths = self.paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" or ");
        match (self.is_certain, paths.as_str()) {
            (true, paths) => write!(formatter, "Its write to {paths} was refused")?,
            (false, "") => write!(formatter, "That may be a write that was refused")?,
            (false, paths) => write!(formatter, "That may be a write to {paths} that was refused")?,
        }
        formatter.write_str(
            ": trials may write only to a shadow of the working folder, so that your files stay as they are. Point the \
             program's output at {tmp}, an empty folder for each trial; or give --empty DIR to show trials an empty \
             stand-in for a folder; or --writable DIR to let them really write there.",
        )
    }
}
