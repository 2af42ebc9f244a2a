//! As much HTTP as one local page needs, within limits.
//!
//! httparse does the parsing. Servers that limit sizes and times themselves bring an async runtime with them.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Room for the config of a classifier that lists tens of thousands of labels.
pub(super) const MAX_BODY_BYTES: usize = 4 << 20;
/// Browsers send along the cookies of every other program on 127.0.0.1.
const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_HEADERS: usize = 64;
/// For the head to arrive, then for the body, and again for each part of the response to leave.
const PATIENCE: Duration = Duration::from_secs(10);
/// Closing on unread input resets the connection, and the client would never see why it was refused.
const LINGER: Duration = Duration::from_secs(1);

/// The referrer policy keeps the path, and so the key, out of `Referer`. With `no-referrer`, some browsers would also
/// blank the `Origin` that the routes check.
const COMMON_HEADERS: &str = "Connection: close\r\n\
    Cache-Control: no-store\r\n\
    Referrer-Policy: strict-origin\r\n\
    X-Content-Type-Options: nosniff\r\n\
    Content-Security-Policy: default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'\r\n";

/// A request whose body has not been read yet, so that it can be refused first.
pub(super) struct Request {
    pub method: String,
    /// Without the query.
    pub path: String,
    headers: Vec<(String, String)>,
    rest: io::Chain<io::Cursor<Vec<u8>>, Timed>,
}

pub(super) struct Response {
    status: &'static str,
    content_type: &'static str,
    header: Option<(&'static str, String)>,
    body: String,
}

impl Request {
    /// Fails if no whole head arrives, as on the spare connections that browsers open.
    pub(super) fn read(stream: &Arc<TcpStream>) -> io::Result<Result<Self, Response>> {
        let mut input = Timed::new(stream, PATIENCE);
        let (mut received, mut filled) = (vec![0; MAX_HEAD_BYTES], 0);
        loop {
            match input.read(&mut received[filled..])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => filled += count,
            }
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut head = httparse::Request::new(&mut headers);
            let length = match head.parse(&received[..filled]) {
                Ok(httparse::Status::Complete(length)) => length,
                Ok(httparse::Status::Partial) if filled < MAX_HEAD_BYTES => continue,
                Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                    let limit = format!("the address and the headers may take {} KiB", MAX_HEAD_BYTES >> 10);
                    return Ok(Err(Response::text("431 Request Header Fields Too Large", limit)));
                }
                Err(error) => return Ok(Err(Response::bad_request(error))),
            };
            let text =
                |header: &httparse::Header| (header.name.to_owned(), String::from_utf8_lossy(header.value).into());
            return Ok(Ok(Self {
                method: head.method.unwrap_or_default().to_owned(),
                path: head.path.and_then(|target| target.split('?').next()).unwrap_or_default().to_owned(),
                headers: head.headers.iter().map(text).collect(),
                rest: io::Cursor::new(received[length..filled].to_vec()).chain(input),
            }));
        }
    }

    pub(super) fn header(&self, name: &str) -> Result<Option<&str>, Response> {
        let mut values = self.headers.iter().filter(|(found, _)| found.eq_ignore_ascii_case(name));
        match (values.next(), values.next()) {
            (first, None) => Ok(first.map(|(_, value)| value.trim())),
            _ => Err(Response::bad_request(format!("{name} is given twice"))),
        }
    }

    /// The length of the body, if it is known and within the limit.
    pub(super) fn body_length(&self) -> Result<usize, Response> {
        if self.header("Transfer-Encoding")?.is_some() {
            return Err(Response::text("411 Length Required", "give a Content-Length"));
        }
        match self.header("Content-Length")?.map_or(Ok(0), str::parse) {
            Ok(length @ ..=MAX_BODY_BYTES) => Ok(length),
            Ok(_) => {
                Err(Response::text("413 Content Too Large", format!("a request may take {} MiB", MAX_BODY_BYTES >> 20)))
            }
            Err(error) => Err(Response::bad_request(format!("Content-Length: {error}"))),
        }
    }

    pub(super) fn body(&mut self) -> Result<Vec<u8>, Response> {
        let mut body = vec![0; self.body_length()?];
        // The request may have waited for its turn.
        self.rest.get_mut().1.deadline = Instant::now() + PATIENCE;
        self.rest.read_exact(&mut body).map_err(|_| Response::bad_request("the body did not arrive whole"))?;
        Ok(body)
    }
}

impl Response {
    pub(super) fn ok(content_type: &'static str, body: impl Into<String>) -> Self {
        Self { status: "200 OK", content_type, header: None, body: body.into() }
    }

    pub(super) fn text(status: &'static str, message: impl Into<String>) -> Self {
        Self { status, ..Self::ok("text/plain", message) }
    }

    pub(super) fn bad_request(cause: impl std::fmt::Display) -> Self {
        Self::text("400 Bad Request", format!("cannot read the request: {cause}"))
    }

    pub(super) fn only_allowing(methods: &'static str) -> Self {
        let header = Some(("Allow", methods.to_owned()));
        Self { header, ..Self::text("405 Method Not Allowed", format!("use {methods}")) }
    }

    pub(super) fn redirect(path: String) -> Self {
        Self { header: Some(("Location", path)), ..Self::text("303 See Other", "") }
    }

    /// Writes it, and ends the connection.
    pub(super) fn send(&self, stream: &Arc<TcpStream>, with_body: bool) -> io::Result<()> {
        let Self { status, content_type, header, body } = self;
        let header = header.as_ref().map(|(name, value)| format!("{name}: {value}\r\n")).unwrap_or_default();
        let (length, body) = (body.len(), if with_body { body.as_str() } else { "" });
        let message = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}; charset=utf-8\r\nContent-Length: {length}\r\n\
             {header}{COMMON_HEADERS}\r\n{body}"
        );
        stream.set_write_timeout(Some(PATIENCE))?;
        (&**stream).write_all(message.as_bytes())?;
        stream.shutdown(Shutdown::Write)?;
        io::copy(&mut Timed::new(stream, LINGER), &mut io::sink()).map(drop)
    }
}

/// Reads until a deadline. A timeout on each read would let a trickle hold a thread for ever.
struct Timed {
    stream: Arc<TcpStream>,
    deadline: Instant,
}

impl Timed {
    fn new(stream: &Arc<TcpStream>, patience: Duration) -> Self {
        Self { stream: Arc::clone(stream), deadline: Instant::now() + patience }
    }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A timeout of zero is an error, which is what a deadline that has passed should be.
        self.stream.set_read_timeout(Some(self.deadline.saturating_duration_since(Instant::now())))?;
        (&*self.stream).read(buffer)
    }
}
