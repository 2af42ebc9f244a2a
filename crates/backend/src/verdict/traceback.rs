//! Follows the layout of Python tracebacks and Rust panics, whatever prefix a launcher or logger gives their lines.

use super::context::{self, CLEAN_UP, ERROR_RECORD, RECOVERY};
use super::text::{Pattern, excerpt};

/// An exception's name and message, after any ranks, timestamps and container names.
static EXCEPTION: Pattern = Pattern::new(concat!(
    r#"(?-i)^(\s*(\[[^\]]*\]:?|\([^)]*\)|\d[\d:.,/TZ+-]*|[\w.-]* *\||Exception in thread "main"))*\s*"#,
    r"(([\w.]*\.)?([A-Z]\w*)?(Error|Exception)(: |:?$)|terminate called|what\(\): |panic: |fatal error: )",
));

/// A frame at the bottom of a stack, which an exception that is caught seldom reaches.
static ENTRY_FRAME: Pattern = Pattern::new(r"in (<module>|_run_module_as_main|_bootstrap)$");

/// Torch adds this prefix in the hook that runs for uncaught exceptions alone.
static UNCAUGHT_IN_RANK: Pattern = Pattern::new(r"\[rank\d+\]: Traceback");

/// How a traceback relates to the one before it.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(super) enum Link {
    #[default]
    Separate,
    /// Raised while the other was in flight, or as the program ended.
    During,
    /// Raised to restate the other.
    From,
}

/// What the heading and frames say about an exception.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Origin {
    pub(super) link: Link,
    pub(super) fate: Fate,
}

/// Whether an exception ended its process, from surely not to surely.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Fate {
    Handled,
    LikelyHandled,
    /// It came without a traceback.
    #[default]
    Unknown,
    LikelyFatal,
    Fatal,
}

/// What a line of output is, within a traceback or outside one.
pub(super) enum LineKind {
    Heading(Origin),
    /// A frame or the source it quotes.
    Frame,
    Exception(Origin),
    Other,
}

#[derive(Debug, Default)]
pub(super) struct Tracebacks {
    /// The last line outside a traceback, which introduces the next one.
    previous: String,
    open: Option<Origin>,
    seen_frame: bool,
    /// Where `File` began on the last frame, while its source lines go on.
    frame_column: Option<usize>,
    after_panic: bool,
}

impl Tracebacks {
    /// The last line outside a traceback.
    pub(super) fn previous(&self) -> &str {
        &self.previous
    }

    pub(super) fn follow(&mut self, line: &str, may_be_exception: bool) -> LineKind {
        if may_be_exception && line.ends_with("Traceback (most recent call last):") {
            let origin = self.origin(line);
            (self.open, self.seen_frame, self.frame_column) = (Some(origin), false, None);
            return LineKind::Heading(origin);
        }
        if self.is_frame(line) {
            return LineKind::Frame;
        }
        let is_panic_message = std::mem::take(&mut self.after_panic);
        if may_be_exception && line.ends_with(':') && line.contains(" panicked at ") {
            self.after_panic = true;
            return LineKind::Frame;
        }
        let ends_frames = self.frame_column.take().is_some() && self.open.is_some();
        self.previous.clear();
        self.previous.push_str(excerpt(line, 0));
        let is_named = may_be_exception && (EXCEPTION.is_in(line) || line.contains(" panicked at "));
        // Other processes write between the frames, so a line without a known name must at least look like one.
        if is_named || is_panic_message || (ends_frames && !context::PROGRESS.is_in(line)) {
            LineKind::Exception(self.open.take().unwrap_or_default())
        } else {
            LineKind::Other
        }
    }

    fn is_frame(&mut self, line: &str) -> bool {
        if line.contains("  File \"") && line.contains("\", line ") {
            self.frame_column = line.find("File \"");
            if let Some(origin) = &mut self.open
                && !std::mem::replace(&mut self.seen_frame, true)
                && origin.fate == Fate::LikelyFatal
                && !ENTRY_FRAME.is_in(line)
            {
                origin.fate = Fate::LikelyHandled;
            }
            return true;
        }
        self.frame_column.is_some_and(|column| {
            line.as_bytes().get(column..column + 2) == Some(b"  ") || line.contains("[Previous line repeated")
        })
    }

    fn origin(&self, heading: &str) -> Origin {
        let before = self.previous.as_str();
        let link = if before.contains("was the direct cause of") {
            Link::From
        } else if before.contains("During handling of the above") || CLEAN_UP.is_in(before) {
            Link::During
        } else {
            Link::Separate
        };
        let fate = if UNCAUGHT_IN_RANK.is_in(heading) {
            Fate::Fatal
        } else if context::is_warning(heading, heading.len()) || before.contains("Exception ignored") {
            Fate::Handled
        } else if RECOVERY.is_in(before) || ERROR_RECORD.is_in(before) || context::is_warning(before, before.len()) {
            Fate::LikelyHandled
        } else {
            Fate::LikelyFatal
        };
        Origin { link, fate }
    }
}
