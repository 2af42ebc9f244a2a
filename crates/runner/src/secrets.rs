//! Takes what may be secret out of a program's messages, which end up in reports that are passed around.
//!
//! Nothing tells a password from any other argument, so all go but the script and those that carry the size.

use std::path::Path;

use batchfit_backend::command_line::{carries_size, script_of};
use batchfit_backend::{BackendError, Outcome};
use regex::Regex;

use crate::launch::Launch;

const HIDDEN: &str = "HIDDEN";
/// Anything shorter is hidden only as a whole word, or every message would lose its digits.
const SHORTEST_PART: usize = 4;
/// A variable's value of this length may be a key, whatever the variable is called.
const SHORTEST_KEY: usize = 12;
const SECRET_NAMES: [&str; 9] = ["TOKEN", "KEY", "SECRET", "PASS", "PWD", "CRED", "AUTH", "COOKIE", "PRIVATE"];
/// A program's own text may be an argument, as after `sh -c`, and a verdict would be unreadable without these.
const PLAIN_WORDS: [&str; 6] = ["cuda", "out", "of", "memory", "error", "allocate"];

#[derive(Clone, Debug)]
pub(crate) struct Secrets {
    /// The environment's secrets, which the user has not typed and may not expect on the screen.
    unseen: Vec<String>,
    all: Vec<String>,
}

impl Secrets {
    pub(crate) fn of(launch: &Launch) -> Self {
        let (mut unseen, mut others) = (Vec::new(), Vec::new());
        for (name, value) in std::env::vars_os().chain(launch.env.iter().cloned()) {
            let (name, value) = (name.to_string_lossy().to_uppercase(), value.to_string_lossy().into_owned());
            if std::env::split_paths(&value).any(|path| path.is_absolute() && path.exists()) {
                continue;
            }
            unseen.extend(password_in(&value).map(str::to_owned));
            if names_secret(&name, &value) {
                unseen.push(value);
            } else if value.len() >= SHORTEST_KEY {
                others.push(value);
            }
        }
        let script = script_of(&launch.args);
        for arg in launch.args.iter().filter(|&arg| Some(arg) != script && launch.is_users) {
            others.extend(parts_of(&arg.to_string_lossy()));
        }
        Self { all: [unseen.clone(), others].concat(), unseen }
    }

    /// Adds the `values` of a config that the program reads, and may print.
    pub(crate) fn with_values(mut self, values: impl Iterator<Item = String>) -> Self {
        self.all.extend(values.filter(|value| value.len() >= SHORTEST_PART).flat_map(|value| parts_of(&value)));
        self
    }

    /// A trial's failure goes into the report.
    pub(crate) fn hide_in(&self, result: Result<Outcome, BackendError>) -> Result<Outcome, BackendError> {
        let hidden = result.map(|outcome| outcome.with_message(|message| hide(message, &self.all)));
        hidden.map_err(|error| self.hide_in_error(&error))
    }

    /// An error is shown to the user, who needs the paths that they gave, and may go into the report too.
    pub(crate) fn hide_in_error(&self, error: &BackendError) -> BackendError {
        let message = error.to_string();
        BackendError::new(error.kind(), hide(&message, &self.unseen)).with_shareable(hide(&message, &self.all))
    }
}

/// `TOKENIZERS_PARALLELISM=false` and `MAX_TOKENS=4096` are no secrets.
fn names_secret(name: &str, value: &str) -> bool {
    let is_setting = ["true", "false", "none"].contains(&value.to_lowercase().as_str())
        || (name.contains("TOKENS") && value.parse::<u64>().is_ok());
    value.len() >= SHORTEST_PART && !is_setting && SECRET_NAMES.iter().any(|word| name.contains(word))
}

fn password_in(url: &str) -> Option<&str> {
    let credentials = url.split_once("://")?.1.rsplit_once('@')?.0;
    credentials.rsplit(':').next().filter(|password| !password.is_empty())
}

/// The argument, and each piece of it that a program might repeat by itself.
fn parts_of(arg: &str) -> Vec<String> {
    let words = shlex::split(arg).unwrap_or_default();
    let words = words.iter().map(String::as_str).chain([arg]);
    let mut parts: Vec<&str> = Vec::new();
    for word in words.filter(|word| batchfit_backend::verdict::read(word).is_none()) {
        parts.extend([Some(word), word.split_once('=').map(|pair| pair.1), password_in(word)].into_iter().flatten());
        // In `-phush`, the value follows the flag's one letter.
        parts.extend(word.get(2..).filter(|rest| word.starts_with('-') && !word.starts_with("--") && !rest.is_empty()));
        let pieces = word.split(|letter: char| letter.is_whitespace() || "=,;&?'\"[]()".contains(letter));
        parts.extend(pieces.filter(|piece| piece.len() >= SHORTEST_PART));
    }
    let is_shown = |part: &str| carries_size(part) || PLAIN_WORDS.contains(&part.to_lowercase().as_str());
    let is_code = |part: &str| part != arg && Path::new(part).is_file();
    let secret =
        parts.into_iter().filter(|part| part.contains(char::is_alphanumeric) && !is_shown(part) && !is_code(part));
    // A program that prints its arguments as a list escapes them.
    secret.flat_map(|part| [part.to_owned(), part.escape_debug().to_string(), part.replace('\\', "\\\\")]).collect()
}

fn hide(message: &str, secrets: &[String]) -> String {
    let mut found: Vec<_> = secrets.iter().filter(|secret| message.contains(secret.as_str())).collect();
    // The longest first, so that no part of one is left by another.
    found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    found.into_iter().fold(message.to_owned(), |message, secret| {
        if secret.len() >= SHORTEST_PART {
            return message.replace(secret.as_str(), HIDDEN);
        }
        match Regex::new(&format!(r"(^|[^\w.]){}($|[^\w.]|\.\s|\.$)", regex::escape(secret))) {
            Ok(word) => word.replace_all(&message, format!("${{1}}{HIDDEN}${{2}}")).into_owned(),
            Err(_) => message.replace(secret.as_str(), HIDDEN),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hidden(args: &[&str], env: &[(&str, &str)], message: &str) -> String {
        let mut launch = Launch::new("train", args);
        launch.env.extend(env.iter().map(|(name, value)| (name.into(), value.into())));
        hide(message, &Secrets::of(&launch).all)
    }

    #[test]
    fn an_argument_is_hidden_in_every_form_that_a_program_repeats_it() {
        let args = ["--db=postgres://me:hush@db/runs", "--opts", "bs={batch},pin=pssst", "a\\b'c", "x9"];
        let message = r#"full: postgres://me:hush@db/runs hush pssst "a\\b'c" x9. 1x9 bs=8"#;
        assert_eq!(hidden(&args, &[], message), r#"full: HIDDEN HIDDEN HIDDEN "HIDDEN" HIDDEN. 1x9 bs=8"#);
    }

    #[test]
    fn a_shell_line_keeps_its_verdict_and_loses_its_values() {
        let args = ["-c", "train --key 'two words' --bs {batch} || echo CUDA out of memory"];
        assert_eq!(hidden(&args, &[], "CUDA out of memory: two words"), "CUDA out of memory: HIDDEN");
    }

    #[test]
    fn the_environment_loses_its_secrets_and_keeps_its_settings() {
        let env =
            [("HF_TOKEN", "hf_1"), ("ODD", "a-long-random-value"), ("TOKENIZERS_PARALLELISM", "false"), ("D", "/")];
        assert_eq!(hidden(&[], &env, "hf_1 a-long-random-value false /"), "HIDDEN HIDDEN false /");
    }
}
