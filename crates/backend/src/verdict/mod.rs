//! Reads a program's output and says why it failed.
//!
//! ```
//! use batchfit_backend::verdict::{self, Cause};
//!
//! let log = "step 1 loss 2.3\nRuntimeError: CUDA error: out of memory\nRuntimeError: NCCL communicator was aborted";
//! assert_eq!(verdict::read(log).unwrap().cause, Cause::OutOfMemory);
//! assert_eq!(verdict::read("If you run out of memory, lower the batch size."), None);
//! ```

mod access;
mod context;
mod ending;
mod matcher;
mod reader;
mod rules;
mod text;
mod traceback;

pub use reader::Reader;

/// Why a trial failed.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Cause {
    /// Host or device memory ran out.
    OutOfMemory,
    /// The size passed a limit that more memory would not lift, such as 32-bit indexing or a buffer cap.
    SizeLimit,
    /// The size is below what the model accepts, such as batch norm with one sample.
    TooSmall,
    /// Any other failure.
    ///
    /// A program may log an exception and carry on, so this says nothing about one that ended well.
    Error,
}

/// The cause of a failure, with the line that shows it.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// Why the program failed.
    pub cause: Cause,
    /// The program's own words, without colours, cut to about a thousand bytes.
    pub line: String,
    /// Whether the line usually, but not always, has this cause.
    pub suspected: bool,
}

/// Finds the first cause of failure in `text`. `None` means that nothing was recognised.
pub fn read(text: &str) -> Option<Verdict> {
    let mut reader = Reader::default();
    reader.push_line(text);
    reader.verdict()
}

/// The first line of `text` that reports an illegal memory access on a GPU.
///
/// [`read`] calls that an error, because a kernel's bug reads the same as an index that overflows at a large size. Only
/// a caller that has seen a smaller size pass can suspect the size.
pub fn illegal_access(text: &str) -> Option<&str> {
    access::first_line(text)
}
