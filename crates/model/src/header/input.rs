//! The start of a file, read in order and never past a limit.

use std::io::{self, BufRead, BufReader, Read};

/// Several times a header with 260,000 tokens and their merges.
const MAX_HEADER_BYTES: u64 = 64 << 20;
const BUFFER_BYTES: usize = 32 << 10;

/// What is wrong with a file. It completes a sentence that starts with the file's name.
pub(crate) type Problem = String;

pub(crate) struct Input<'a> {
    reader: BufReader<&'a mut dyn Read>,
    position: u64,
    size: u64,
}

impl<'a> Input<'a> {
    /// `size` is that of the whole file, or `u64::MAX` where a server does not tell it.
    pub(crate) fn new(reader: &'a mut dyn Read, size: u64) -> Self {
        Self { reader: BufReader::with_capacity(BUFFER_BYTES, reader), position: 0, size }
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    /// The first bytes, unless they show one of the usual stand-ins for a file.
    pub(super) fn opening(&mut self) -> Result<[u8; 8], Problem> {
        if self.size == 0 {
            return Err("is empty".into());
        }
        let opening = self.array()?;
        if &opening == b"version " {
            return Err("is a Git LFS pointer, whose file `git lfs pull` fetches".into());
        }
        if opening.eq_ignore_ascii_case(b"<!doctyp") || opening.starts_with(b"<html") {
            return Err("is a web page".into());
        }
        Ok(opening)
    }

    /// Refuses a length before anything is read or allocated for it.
    #[inline]
    pub(super) fn expect(&self, length: u64) -> Result<(), Problem> {
        let end = self.position.saturating_add(length);
        if end <= self.size.min(MAX_HEADER_BYTES) { Ok(()) } else { Err(self.overrun(end)) }
    }

    #[cold]
    fn overrun(&self, end: u64) -> Problem {
        if end > self.size {
            format!("is cut short or corrupt: its header needs {end} bytes, and the file has {}", self.size)
        } else {
            too_large()
        }
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Problem> {
        self.advance(N as u64)?;
        let mut bytes = [0; N];
        self.reader.read_exact(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }

    pub(super) fn bytes(&mut self, length: u64) -> Result<Vec<u8>, Problem> {
        self.advance(length)?;
        let mut bytes = vec![0; length as usize];
        self.reader.read_exact(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }

    /// All of a file that holds no weights.
    pub(super) fn whole(&mut self) -> Result<Vec<u8>, Problem> {
        if (MAX_HEADER_BYTES + 1..u64::MAX).contains(&self.size) {
            return Err(too_large());
        }
        let mut bytes = Vec::new();
        self.reader.by_ref().take(MAX_HEADER_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        self.advance(bytes.len() as u64)?;
        Ok(bytes)
    }

    #[inline]
    pub(super) fn skip(&mut self, length: u64) -> Result<(), Problem> {
        self.advance(length)?;
        let mut left = length as usize;
        while left > 0 {
            let step = self.reader.fill_buf().map_err(unreadable)?.len().min(left);
            if step == 0 {
                return Err(unreadable(io::ErrorKind::UnexpectedEof.into()));
            }
            self.reader.consume(step);
            left -= step;
        }
        Ok(())
    }

    #[inline]
    fn advance(&mut self, length: u64) -> Result<(), Problem> {
        self.expect(length)?;
        self.position += length;
        Ok(())
    }
}

fn too_large() -> Problem {
    format!("has a header of more than {} MiB", MAX_HEADER_BYTES >> 20)
}

fn unreadable(error: io::Error) -> Problem {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "is cut short inside its header".into(),
        _ => format!("could not be read ({error})"),
    }
}
