//! Weighs the lines of a whole log against each other.

use super::context::{CLEAN_UP, COMPLAINT, CONTROL_FLOW, GUESSES_FOLLOW, LIST_ITEM, PROGRESS, RECOVERY, SLURM};
use super::ending::Ending;
use super::matcher::Candidates;
use super::rules::Meaning;
use super::text::{excerpt, without_colours};
use super::traceback::{Fate, LineKind, Link, Origin, Tracebacks};
use super::{Cause, Verdict};

/// How many lines after its first an exception's message may still name its cause.
const MESSAGE_LINES: u8 = 12;

/// Reads output as it arrives, in bounded memory.
///
/// The first cause wins over its fallout, and a definite cause over a suspected one. An exception stops counting as
/// the first cause once the program shows that it carried on.
#[derive(Debug, Default)]
pub struct Reader {
    tracebacks: Tracebacks,
    ending: Ending,
    definite: Option<Verdict>,
    standing: Option<StandingError>,
    suspected: Option<Verdict>,
    /// Whether the latest exception was a suspected cause, so that one chained to it is its fallout.
    suspicion_in_flight: bool,
    /// A shortage that programs often survive, until this one shows that it did.
    survivable: Option<Verdict>,
    /// Whether the last line was an item in a list of guesses at a cause.
    in_guesses: bool,
    /// Fallout or a handled exception: reported when nothing better is known.
    last_resort: Option<Verdict>,
    /// The best evidence against the size, even if an error came before it.
    despite_errors: Option<Verdict>,
    /// Whether a launcher has seen a process fail, and so has reason to kill the others.
    ended: bool,
}

/// An error that the program has not been seen to survive.
#[derive(Debug)]
struct StandingError {
    verdict: Verdict,
    fate: Fate,
    message_lines_left: u8,
}

impl Reader {
    /// Reads one line, with or without its line ending. Several at once are read in turn.
    pub fn push_line(&mut self, line: &str) {
        // Progress bars redraw after a carriage return, and an error may follow on the same line.
        for line in line.split('\n').flat_map(|line| line.split('\r')) {
            let line = without_colours(line);
            let line = line.trim_end();
            if !is_blank(line) {
                self.read_line(line);
            }
        }
    }

    /// The verdict on what was read so far. `None` means that nothing was recognised.
    ///
    /// It takes the program to have died. A shortage that programs often survive, such as a limit that was touched "at
    /// some point", is then the suspected cause if nothing else explains the death.
    pub fn verdict(&self) -> Option<Verdict> {
        let standing = self.standing.as_ref().map(|error| &error.verdict);
        let survivable = self.survivable.as_ref().filter(|_| !self.ended);
        let weaker = self.suspected.as_ref().or(survivable).or(self.last_resort.as_ref());
        self.definite.as_ref().or(standing).or(weaker).cloned()
    }

    /// The verdict on a program that is known to have survived its exceptions, as by an exit code of 0. It is never
    /// [`Cause::Error`], and no exception hides a failure that the size caused.
    pub fn verdict_if_survived(&self) -> Option<Verdict> {
        self.definite.as_ref().or(self.despite_errors.as_ref()).cloned()
    }

    /// Whether the output so far ends in a complete exception that the main thread seems not to have caught: a Python
    /// traceback, a Rust panic or a Java exception. Such a program has failed, even if another thread keeps it alive.
    ///
    /// Later output can turn this false again, so let a running program fall silent before acting on it.
    pub fn ends_in_exception(&self) -> bool {
        self.ending.is_uncaught_exception()
    }

    fn read_line(&mut self, line: &str) {
        let candidates = Candidates::of(line);
        let previous = self.tracebacks.previous();
        let guesses_follow = previous.ends_with(':') && GUESSES_FOLLOW.is_in(previous);
        self.in_guesses = (self.in_guesses || guesses_follow) && LIST_ITEM.is_in(line);
        let kind = self.tracebacks.follow(line, candidates.may_be_exception());
        match kind {
            LineKind::Heading(origin) => self.ending.start_traceback(line, self.tracebacks.previous(), origin),
            _ => self.ending.follow(line, &kind, candidates.may_be_exception()),
        }
        if self.definite.is_none() {
            self.weigh(line, kind, candidates);
        }
    }

    fn weigh(&mut self, line: &str, kind: LineKind, candidates: Candidates) {
        let exception = match kind {
            LineKind::Heading(origin) => return self.start_traceback(origin.link),
            LineKind::Frame => return,
            LineKind::Exception(origin) => Some(origin),
            LineKind::Other => None,
        };
        let found = if self.in_guesses { None } else { candidates.meaning(line) };
        if self.survivable.is_some() && found.is_none() && outlives_shortage(line) {
            self.survivable = None;
        }
        if exception.is_none() && !matches!(found, Some((Meaning::Fallout | Meaning::Ended | Meaning::Killed, _))) {
            self.watch_for_life(line);
        }
        let Some((meaning, at)) = found.or(exception.map(|_| (Meaning::Error, 0))) else { return };
        let verdict = |cause, suspected| Verdict { cause, line: excerpt(line, at).trim().to_owned(), suspected };
        match meaning {
            Meaning::Harmless => {}
            Meaning::Survivable if exception.is_some() => self.suspect(verdict(Cause::OutOfMemory, true), exception),
            Meaning::Survivable => self.survivable = Some(verdict(Cause::OutOfMemory, true)),
            Meaning::Definite(cause) => {
                if self.outranks_standing(exception) {
                    self.definite = Some(verdict(cause, false));
                } else {
                    self.note_despite_errors(&verdict(cause, false));
                }
            }
            Meaning::Suspected(cause) => self.suspect(verdict(cause, true), exception),
            Meaning::Killed => {
                if self.standing.is_none() && !self.ended {
                    self.suspect(verdict(Cause::OutOfMemory, true), exception);
                }
            }
            Meaning::Ended | Meaning::Fallout => {
                self.ended |= meaning == Meaning::Ended;
                if let Some(error) = self.standing.as_mut().filter(|_| self.ended) {
                    (error.fate, error.message_lines_left) = (Fate::Fatal, 0);
                }
                self.last_resort.get_or_insert_with(|| verdict(Cause::Error, false));
            }
            Meaning::Error => self.note_error(verdict(Cause::Error, false), exception.unwrap_or_default()),
        }
    }

    fn start_traceback(&mut self, link: Link) {
        let Some(error) = &mut self.standing else { return };
        error.message_lines_left = 0;
        let survived = match link {
            Link::Separate => matches!(error.fate, Fate::LikelyHandled | Fate::Unknown),
            Link::During => CONTROL_FLOW.is_in(&error.verdict.line),
            Link::From => false,
        };
        if survived {
            self.dismiss_standing();
        }
    }

    fn watch_for_life(&mut self, line: &str) {
        let Some(error) = &mut self.standing else { return };
        error.message_lines_left = error.message_lines_left.saturating_sub(1);
        if error.fate == Fate::Fatal && error.message_lines_left == 0 {
            return;
        }
        if CLEAN_UP.is_in(line) {
            error.message_lines_left = 0;
            error.fate = error.fate.max(Fate::LikelyFatal);
        } else if error.fate != Fate::Fatal && (PROGRESS.is_in(line) || RECOVERY.is_in(line)) {
            self.dismiss_standing();
        }
    }

    fn dismiss_standing(&mut self) {
        self.last_resort = self.standing.take().map(|error| error.verdict);
    }

    /// Whether a cause found now comes first: no error stands before it, that error was likely handled, or
    /// the cause explains it.
    fn outranks_standing(&self, exception: Option<Origin>) -> bool {
        self.standing.as_ref().is_none_or(|error| match exception {
            Some(origin) if origin.link != Link::Separate => origin.link == Link::From,
            Some(_) => error.fate == Fate::LikelyHandled,
            None => error.fate == Fate::LikelyHandled || error.message_lines_left > 0,
        })
    }

    fn suspect(&mut self, verdict: Verdict, exception: Option<Origin>) {
        self.note_despite_errors(&verdict);
        if self.outranks_standing(exception) {
            self.standing = None;
            self.suspicion_in_flight |= exception.is_some();
            self.suspected.get_or_insert(verdict);
        }
    }

    fn note_despite_errors(&mut self, verdict: &Verdict) {
        let weight = |verdict: &Verdict| (!verdict.suspected, verdict.suspected && verdict.cause == Cause::OutOfMemory);
        if self.despite_errors.as_ref().is_none_or(|known| weight(verdict) > weight(known)) {
            self.despite_errors = Some(verdict.clone());
        }
    }

    fn note_error(&mut self, verdict: Verdict, origin: Origin) {
        self.suspicion_in_flight &= origin.link != Link::Separate;
        if self.standing.is_some() || self.suspicion_in_flight {
            return;
        }
        if origin.fate == Fate::Handled || (origin.fate != Fate::Fatal && RECOVERY.is_in(&verdict.line)) {
            self.last_resort = Some(verdict);
        } else {
            self.standing = Some(StandingError { verdict, fate: origin.fate, message_lines_left: MESSAGE_LINES });
        }
    }
}

/// Whether a line shows that the program went on after a shortage, or gives its own reason for stopping.
fn outlives_shortage(line: &str) -> bool {
    (PROGRESS.is_in(line) || COMPLAINT.is_in(line)) && !SLURM.is_in(line)
}

/// Whether a line is empty but for a prefix such as `[rank1]:`.
fn is_blank(line: &str) -> bool {
    line.is_empty() || (line.starts_with('[') && line.ends_with("]:") && !line.contains(' '))
}
