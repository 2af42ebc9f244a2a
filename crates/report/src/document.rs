//! A whole page.

use std::env::consts::{ARCH, OS};
use std::ffi::OsStr;
use std::fmt;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::command;
use crate::parts::{self, Fact};
use crate::text::printable;

/// The colours, the type, and the styles of every part of a result.
pub const STYLE: &str = include_str!("style.css");
/// Forbids scripts and requests, in case some text from a trial is not escaped.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// A result as one self-contained page. [`save`](Self::save) writes it, and `to_string` gives its text.
#[derive(Clone, Debug)]
#[must_use]
pub struct HtmlReport {
    kind: &'static str,
    subject: String,
    body: Markup,
    facts: Vec<Fact>,
    command: Vec<String>,
}

impl HtmlReport {
    pub(crate) fn new(kind: &'static str, subject: &str, body: Markup, mut facts: Vec<Fact>) -> Self {
        facts.push(("Written by", format!("batchfit {} on {OS} {ARCH}", env!("CARGO_PKG_VERSION"))));
        Self { kind, subject: printable(subject), body, facts, command: Vec::new() }
    }

    /// Shows the program and the arguments that gave the result. Of any program but `batchfit`, all arguments are left
    /// out that are not its script and do not carry the size, because they may be secrets.
    pub fn with_command(self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let words = words.into_iter().map(|word| printable(&word.as_ref().to_string_lossy()));
        Self { command: command::shown(&words.collect::<Vec<_>>()), ..self }
    }
}

impl fmt::Display for HtmlReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    title { (self.subject) " · batchfit " (self.kind) }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    main .report .stack {
                        header {
                            p .muted { "batchfit " (self.kind) }
                            h1 { (self.subject) }
                        }
                        (self.body)
                        (parts::facts(&self.facts))
                        @if !self.command.is_empty() {
                            section {
                                h2 { "The command" }
                                (command::block(&self.command))
                            }
                        }
                    }
                }
            }
        };
        writeln!(formatter, "{}", page.0)
    }
}
