//! Reads the start of a large file on the hub, a range at a time.

use std::io::{self, Read, Take};

use ureq::BodyReader;

use super::Fetch;
use crate::ModelError;

/// Enough for most safetensors headers. Later ranges grow, since a GGUF header holds a tokenizer.
const FIRST_RANGE: u64 = 64 << 10;
const LARGEST_RANGE: u64 = 2 << 20;
/// Twice what the largest header takes, so that a server cannot keep us asking.
const MAX_REQUESTS: usize = 72;

pub(super) struct Ranges<'a> {
    fetch: &'a Fetch<'a>,
    body: Option<Take<BodyReader<'static>>>,
    /// Whether the server ignored the range. The file then streams, and is dropped where the header ends.
    is_streaming: bool,
    requests: usize,
    /// That of the whole file, or `u64::MAX` if the server does not tell.
    pub(super) size: u64,
    /// All that was read, for the cache.
    pub(super) received: Vec<u8>,
    /// Why reading stopped, which an `io::Error` would not carry through a parser.
    pub(super) failure: Option<ModelError>,
}

impl<'a> Ranges<'a> {
    pub(super) fn open(fetch: &'a Fetch<'a>) -> Result<Self, ModelError> {
        let mut ranges = Self {
            fetch,
            body: None,
            is_streaming: false,
            requests: 0,
            size: u64::MAX,
            received: Vec::new(),
            failure: None,
        };
        ranges.request(FIRST_RANGE)?;
        Ok(ranges)
    }

    fn request(&mut self, length: u64) -> Result<(), ModelError> {
        let Fetch { hub, id, file, .. } = *self.fetch;
        let start = self.received.len() as u64;
        let misbehaving = || ModelError::Unreachable {
            model: id.to_string(),
            problem: format!("{} did not send the bytes that were asked for. Check HF_ENDPOINT", hub.shown_endpoint()),
        };
        self.requests += 1;
        if self.requests > MAX_REQUESTS {
            return Err(misbehaving());
        }
        let range = format!("bytes={start}-{}", start + length - 1);
        let response = self.fetch.get(&id.file_path(file), Some(&range))?;
        match response.status().as_u16() {
            206 => {
                let range = response.headers().get("content-range").and_then(|value| value.to_str().ok());
                let (_, size) =
                    range.and_then(content_range).filter(|(first, _)| *first == start).ok_or_else(misbehaving)?;
                self.size = size;
                self.body = Some(response.into_body().into_reader().take(length));
            }
            200 => {
                self.size = response.body().content_length().unwrap_or(u64::MAX);
                let mut body = response.into_body().into_reader().take(start);
                io::copy(&mut body, &mut io::sink()).map_err(|error| hub.network_failure(id, error.into()))?;
                body.set_limit(u64::MAX);
                (self.body, self.is_streaming) = (Some(body), true);
            }
            416 => (self.size, self.body) = (start, None),
            _ => return Err(hub.refusal(id, file, &response)),
        }
        Ok(())
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<usize, ModelError> {
        loop {
            let Some(body) = &mut self.body else { return Ok(0) };
            let count =
                body.read(buffer).map_err(|error| self.fetch.hub.network_failure(self.fetch.id, error.into()))?;
            self.received.extend_from_slice(&buffer[..count]);
            let position = self.received.len() as u64;
            if count > 0 || buffer.is_empty() || self.is_streaming || position >= self.size {
                return Ok(count);
            }
            // Reading to the very end hands the connection back for the next request.
            let _ = body.get_mut().read(&mut [0]);
            self.request((3 * position).clamp(FIRST_RANGE, LARGEST_RANGE))?;
        }
    }
}

impl Read for Ranges<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill(buffer).map_err(|error| io::Error::other(self.failure.insert(error).to_string()))
    }
}

/// The first byte and the file's size, from `bytes 0-99/1234`.
fn content_range(value: &str) -> Option<(u64, u64)> {
    let (range, size) = value.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().unwrap_or(u64::MAX)))
}
