//! Who is answered, and with what.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::answer::{Calculator, CommandLine};
use crate::http::{Request, Response};
use crate::key::Key;
use crate::models::Access;
use crate::page;

const LOOPBACK_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];
const JSON: &str = "application/json";

pub(super) struct Site {
    calculator: Calculator,
    key: Key,
    /// Other users can read a browser's command line. So it is started with this, which buys the key only once.
    ticket: Key,
    is_ticket_used: AtomicBool,
}

impl Site {
    pub(super) fn new() -> Result<Self, getrandom::Error> {
        let (key, ticket) = (Key::new()?, Key::new()?);
        Ok(Self { calculator: Calculator::default(), key, ticket, is_ticket_used: AtomicBool::new(false) })
    }

    /// The key is in the path, so that a query or a file's name can be added to the end of the address.
    pub(super) fn keyed_path(&self) -> String {
        format!("/key/{}/", self.key.as_str())
    }

    pub(super) fn opening_path(&self) -> String {
        format!("/open/{}", self.ticket.as_str())
    }

    /// Where a browser that brings `ticket` is sent.
    fn redeem(&self, ticket: &str) -> String {
        let is_valid = self.ticket.matches(ticket) && !self.is_ticket_used.swap(true, Ordering::Relaxed);
        if is_valid { self.keyed_path() } else { "/".to_owned() }
    }

    /// What a request for `path` may read, and the path without its key.
    fn unlock<'a>(&self, path: &'a str) -> (Access, &'a str) {
        let keyed = path.strip_prefix("/key/").and_then(|rest| Some(rest.split_at(rest.find('/')?)));
        match keyed {
            Some((key, rest)) if self.key.matches(key) => (Access::Owner, rest),
            Some((_, rest)) => (Access::Public, rest),
            None => (Access::Public, path),
        }
    }

    pub(super) fn respond<Flags: CommandLine>(&self, request: &mut Request) -> Result<Response, Response> {
        check_caller(request)?;
        request.body_length()?;
        if let (Some(ticket), "GET") = (request.path.strip_prefix("/open/"), request.method.as_str()) {
            return Ok(Response::redirect(self.redeem(ticket)));
        }
        let (access, path) = self.unlock(&request.path);
        match (path, request.method.as_str()) {
            ("/", "GET" | "HEAD") => Ok(Response::ok("text/html", page::html())),
            ("/calculator.js", "GET" | "HEAD") => Ok(Response::ok("text/javascript", include_str!("calculator.js"))),
            ("/" | "/calculator.js", _) => Err(Response::only_allowing("GET, HEAD")),
            ("/estimate", "POST") => self.estimate::<Flags>(request, access),
            ("/estimate", _) => Err(Response::only_allowing("POST")),
            _ => Err(Response::text("404 Not Found", "the calculator is at /")),
        }
    }

    fn estimate<Flags: CommandLine>(&self, request: &mut Request, access: Access) -> Result<Response, Response> {
        // Another site's page may send this type only with a consent that is never given here.
        if !request.header("Content-Type")?.is_some_and(|given| given.to_ascii_lowercase().starts_with(JSON)) {
            return Err(Response::text("415 Unsupported Media Type", format!("send {JSON}")));
        }
        let form = serde_json::from_slice(&request.body()?).map_err(Response::bad_request)?;
        let reply = match self.calculator.answer::<Flags>(&form, access) {
            Ok((html, notes)) => json!({ "html": html.0, "notes": notes }),
            Err(errors) => json!({ "errors": errors }),
        };
        Ok(Response::ok(JSON, reply.to_string()))
    }
}

/// Any site can point its own name at 127.0.0.1, and could then use this server. The port is not checked, because
/// `ssh -L` changes it.
fn check_caller(request: &Request) -> Result<(), Response> {
    let host = request.header("Host")?.unwrap_or_default().to_ascii_lowercase();
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(&*host, |(name, _)| name);
    let is_own_page = request.header("Origin")?.is_none_or(|origin| origin.strip_prefix("http://") == Some(&host));
    if LOOPBACK_NAMES.contains(&name) && is_own_page {
        return Ok(());
    }
    Err(Response::text("403 Forbidden", "the calculator answers only its own page, at 127.0.0.1 or localhost"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ticket_buys_the_key_once() {
        let site = Site::new().unwrap();
        let ticket = site.ticket.as_str();
        assert_eq!(["wrong", ticket, ticket].map(|given| site.redeem(given)), ["/", &site.keyed_path(), "/"]);
    }
}
