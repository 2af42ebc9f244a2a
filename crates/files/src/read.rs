//! Reads files that may be huge or endless, and turns their bytes into text.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// Stops one byte past `limit`, which is enough to refuse an endless input.
pub fn read_capped(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    // A pipe that the shell set up has a writer. Opening any other could wait for ever.
    let is_from_the_shell = ["/dev/stdin", "/dev/fd", "/proc/self/fd"].iter().any(|pipe| path.starts_with(pipe));
    let file = if is_from_the_shell { File::open(path)? } else { open_regular(path)?.0 };
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// An ordinary file, and its size.
pub fn open_regular(path: &Path) -> io::Result<(File, u64)> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is a folder, a pipe or a device, not a file"));
    }
    Ok((File::open(path)?, metadata.len()))
}

/// UTF-8, or UTF-16 that starts with a byte-order mark, as text without the mark. `None` for anything else.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // A zero byte is valid UTF-8, but text files have none.
    (!is_malformed && !text.contains('\0')).then_some(text)
}

/// As [`decode`], for a stream. Invalid UTF-8 passes through, so that the caller can name the line that it is on.
pub fn decoding(input: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}
