//! What is kept of a child's output: its last lines, and what they all say about the trial.

use std::collections::{BTreeMap, VecDeque};

use batchfit_backend::protocol::{MARKER, Reply};
use batchfit_backend::verdict::{self, Verdict};
use batchfit_backend::{BackendError, Failure, Outcome, Peak};
use regex::Regex;

const KEPT_LINES: usize = 60;
const KEPT_LINE_BYTES: usize = 1000;
const KEPT_PEAKS: usize = 1 << 14;
/// What Slurm, PBS and LSF say when a job has to wait. Each says something else once it starts.
const QUEUE_NOTICES: [&str; 7] = [
    "queued and waiting for resources",
    "step creation temporarily disabled",
    "step creation still disabled",
    "Waiting for resource configuration",
    "partition configuration not available now",
    "qsub: waiting for job",
    "<<Waiting for dispatch",
];

/// The user's own words for how a program passes and fails.
#[derive(Clone, Debug, Default)]
pub(crate) struct Patterns {
    pub ok: Option<Regex>,
    pub out_of_memory: Option<Regex>,
}

pub(crate) fn compile(pattern: &str) -> Result<Regex, BackendError> {
    Regex::new(pattern).map_err(|error| {
        BackendError::usage(format!("`{pattern}` is not a regular expression; escape its special characters\n{error}"))
    })
}

#[derive(Default)]
pub(crate) struct Log {
    patterns: Patterns,
    reader: verdict::Reader,
    tail: VecDeque<String>,
    out_of_memory_line: Option<String>,
    saw_ok: bool,
    told_of_memory: bool,
    /// What a command's ranks have told of their memory, by pool.
    peaks: BTreeMap<String, Peak>,
}

impl Log {
    pub(crate) fn new(patterns: Patterns) -> Self {
        Self { patterns, ..Self::default() }
    }

    pub(crate) fn push(&mut self, line: &str) {
        if line.trim().is_empty() {
            return;
        }
        let matches = |pattern: &Option<Regex>| pattern.as_ref().is_some_and(|pattern| pattern.is_match(line));
        if self.out_of_memory_line.is_none() && matches(&self.patterns.out_of_memory) {
            self.out_of_memory_line = Some(shorten(line).to_owned());
        }
        self.saw_ok |= matches(&self.patterns.ok);
        self.note_peaks(line);
        self.reader.push_line(line);
        if self.tail.len() == KEPT_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(shorten(line).to_owned());
    }

    fn note_peaks(&mut self, line: &str) {
        // A launcher may put the rank before a line, or join the lines of two ranks.
        let replies =
            line.split(MARKER).skip(1).map(|text| serde_json::Deserializer::from_str(text).into_iter().next());
        for reply in replies {
            let Some(Ok(Reply::Memory { memory })) = reply else { continue };
            self.told_of_memory = true;
            for peak in memory.into_iter().take(KEPT_PEAKS.saturating_sub(self.peaks.len())) {
                let kept = self.peaks.entry(peak.pool.clone()).or_insert(peak.clone());
                kept.peak_bytes = kept.peak_bytes.max(peak.peak_bytes);
            }
        }
    }

    pub(crate) fn peaks(&self) -> impl Iterator<Item = &Peak> {
        self.peaks.values()
    }

    /// Forgets the output so far, which belongs to an earlier trial.
    pub(crate) fn clear(&mut self) {
        *self = Self::new(std::mem::take(&mut self.patterns));
    }

    /// The ok-pattern, if there is one and no line has matched it.
    pub(crate) fn unmatched_pattern(&self) -> Option<&Regex> {
        self.patterns.ok.as_ref().filter(|_| !self.saw_ok)
    }

    /// Whether a rank has told of its memory, as it does after its steps.
    pub(crate) fn told_of_memory(&self) -> bool {
        self.told_of_memory
    }

    /// Whether the last line says that a scheduler keeps the job waiting.
    pub(crate) fn is_queued(&self) -> bool {
        self.tail.back().is_some_and(|line| QUEUE_NOTICES.iter().any(|notice| line.contains(notice)))
    }

    pub(crate) fn ends_in_exception(&self) -> bool {
        self.reader.ends_in_exception()
    }

    /// The failure that the output blames on the size, if there is one.
    pub(crate) fn size_failure(&self) -> Option<Outcome> {
        self.outcome(self.reader.verdict())
    }

    /// The same for a program that ended well or is still at work, so that no exception in the output was fatal.
    pub(crate) fn survived_failure(&self) -> Option<Outcome> {
        self.outcome(self.reader.verdict_if_survived())
    }

    fn outcome(&self, verdict: Option<Verdict>) -> Option<Outcome> {
        match &self.out_of_memory_line {
            Some(line) => Some(Outcome::OutOfMemory(Failure::new(line))),
            None => verdict.and_then(Outcome::from_verdict),
        }
    }

    /// The last lines, after the first error where that has scrolled out of them.
    pub(crate) fn last_words(&self) -> String {
        let scrolled_out = |verdict: &Verdict| !self.tail.iter().any(|line| line.contains(verdict.line.trim()));
        let first_error = self.reader.verdict().filter(scrolled_out).map(|verdict| format!("{}\n[…]", verdict.line));
        first_error.into_iter().chain(self.tail.iter().cloned()).collect::<Vec<_>>().join("\n")
    }
}

/// Whether `outcome` is a failure whose cause is more than suspected.
pub(crate) fn is_certain(outcome: &Outcome) -> bool {
    outcome.failure().is_some_and(|failure| !failure.suspected)
}

pub(crate) fn shorten(line: &str) -> &str {
    &line[..line.floor_char_boundary(KEPT_LINE_BYTES)]
}
