//! Follows whether the output, as far as it goes, ends in an exception that the main thread did not catch.

use super::context::{PROGRESS, RECOVERY};
use super::text::{Pattern, any_of};
use super::traceback::{Fate, LineKind, Origin};

/// How many lines after its first may belong to an exception's message. More are taken for ordinary output.
const MESSAGE_LINES: u8 = 20;

/// What Python writes before a traceback that does not end the main thread.
static SURVIVED: Pattern = Pattern::new(any_of!(
    r"exception ignored|--- logging error ---|error in atexit|exception in (thread|callback) ",
    r"(?-i:\bProcess [\w:-]+:$)",
));

/// What comes before a traceback that an exception carries in its message, as those of workers and groups do.
static CARRIED: Pattern = Pattern::new(r":$|\+-{16} \d+ -{16}$");

/// The start of a Rust panic or a Java exception in the main thread.
static MAIN_THREAD: Pattern = Pattern::new(r#"(?-i)thread 'main'( \(\d+\))? panicked at |Exception in thread "main" "#);

/// The same in any thread.
static ANY_THREAD: Pattern = Pattern::new(r"(?-i) panicked at |Exception in thread ");

/// A frame of a Java, Rust or C++ stack, which follows the message and may be of any length.
static STACK_FRAME: Pattern = Pattern::new(r"(\t|  )(at \S|\d+: +\S|\.\.\. \d+ more)|frame #\d+: |caused by: ");

/// Signs of work that are too weak to overturn a verdict, but unlike the rest of a message.
static ACTIVITY: Pattern = Pattern::new(any_of!(
    r"\d%\||(^|[ \[])\d+/\d+([ \]:]|$)",
    r"(^|[\]:] )((still )?(training|running|evaluating|validating|processing|working|waiting|saving)|saved|done|finished)\b",
));

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
enum Stage {
    #[default]
    Running,
    /// Between the heading of a traceback and its exception.
    Frames,
    /// Between a panic's heading and its message.
    Panic,
    /// In a traceback that is part of an exception's message, and so shares its fate.
    Carried {
        uncaught: bool,
    },
    Message {
        uncaught: bool,
        lines_left: u8,
    },
}

#[derive(Debug, Default)]
pub(super) struct Ending {
    stage: Stage,
    /// Whether the program said that it deals with the current exception, or with the first in its chain.
    announced: bool,
    /// Whether Hydra reported it. Hydra catches an exception only to shorten its traceback and exit.
    shortened: bool,
}

impl Ending {
    pub(super) fn is_uncaught_exception(&self) -> bool {
        matches!(self.stage, Stage::Message { uncaught: true, .. })
    }

    /// Takes a traceback's heading, and the line before it.
    pub(super) fn start_traceback(&mut self, heading: &str, before: &str, origin: Origin) {
        let survived = SURVIVED.is_in(before);
        if let Stage::Message { uncaught, .. } = self.stage
            && !survived
        {
            if before.contains("he above exception") {
                self.stage = Stage::Frames;
                return;
            }
            if heading.contains("Original Traceback")
                || (origin.fate >= Fate::LikelyFatal && CARRIED.is_in(before) && uncaught)
            {
                self.stage = Stage::Carried { uncaught };
                return;
            }
        }
        self.shortened = before.contains("Error executing job with overrides");
        self.announced = survived || (origin.fate < Fate::LikelyFatal && !self.shortened);
        self.stage = Stage::Frames;
    }

    /// Takes any other line.
    pub(super) fn follow(&mut self, line: &str, kind: &LineKind, may_be_exception: bool) {
        let message = |uncaught| Stage::Message { uncaught, lines_left: MESSAGE_LINES };
        let is_frame = matches!(kind, LineKind::Frame);
        self.stage = match (self.stage, kind) {
            (Stage::Frames, LineKind::Exception(origin)) => {
                message(!self.announced && (self.shortened || origin.fate >= Fate::LikelyFatal))
            }
            (Stage::Carried { uncaught }, LineKind::Exception(_)) => message(uncaught),
            _ if may_be_exception && ANY_THREAD.is_in(line) => match (MAIN_THREAD.is_in(line), is_frame) {
                (true, true) => Stage::Panic,
                (true, false) => message(true),
                (false, _) => Stage::Running,
            },
            (Stage::Panic, _) => message(true),
            (Stage::Message { uncaught, lines_left }, _) if !is_frame && !STACK_FRAME.is_in(line) => {
                // Ranks that fail together interleave their lines, so an exception's own line is no sign of life.
                let is_alive = matches!(kind, LineKind::Other)
                    && [&PROGRESS, &RECOVERY, &ACTIVITY].iter().any(|sign| sign.is_in(line));
                match lines_left.checked_sub(1) {
                    Some(lines_left) if !is_alive => Stage::Message { uncaught, lines_left },
                    _ => Stage::Running,
                }
            }
            (stage, _) => stage,
        };
    }
}
