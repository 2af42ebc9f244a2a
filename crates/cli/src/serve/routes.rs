//! Who is answered, and with what.

use serde_json::json;

use super::answer::Calculator;
use super::http::{Request, Response};
use super::page;

const LOOPBACK_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];
const JSON: &str = "application/json";

#[derive(Default)]
pub(super) struct Site {
    calculator: Calculator,
}

impl Site {
    pub(super) fn respond(&self, request: &mut Request) -> Result<Response, Response> {
        check_caller(request)?;
        request.body_length()?;
        match (request.path.as_str(), request.method.as_str()) {
            ("/", "GET" | "HEAD") => Ok(Response::ok("text/html", page::html())),
            ("/calculator.js", "GET" | "HEAD") => Ok(Response::ok("text/javascript", include_str!("calculator.js"))),
            ("/" | "/calculator.js", _) => Err(Response::only_allowing("GET, HEAD")),
            ("/estimate", "POST") => self.estimate(request),
            ("/estimate", _) => Err(Response::only_allowing("POST")),
            _ => Err(Response::text("404 Not Found", "the calculator is at /")),
        }
    }

    fn estimate(&self, request: &mut Request) -> Result<Response, Response> {
        // Another site's page may send this type only with a consent that is never given here.
        if !request.header("Content-Type")?.is_some_and(|given| given.to_ascii_lowercase().starts_with(JSON)) {
            return Err(Response::text("415 Unsupported Media Type", format!("send {JSON}")));
        }
        let question = serde_json::from_slice(&request.body()?).map_err(Response::bad_request)?;
        let reply = match self.calculator.answer(&question) {
            Ok(html) => json!({ "html": html.0 }),
            Err(errors) => json!({ "errors": errors }),
        };
        Ok(Response::ok(JSON, reply.to_string()))
    }
}

/// Any site can point its own name at 127.0.0.1, and would then read private models with the user's hub token. The port
/// is not checked, because `ssh -L` changes it.
fn check_caller(request: &Request) -> Result<(), Response> {
    let host = request.header("Host")?.unwrap_or_default().to_ascii_lowercase();
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(&*host, |(name, _)| name);
    let is_own_page = request.header("Origin")?.is_none_or(|origin| origin.strip_prefix("http://") == Some(&host));
    if LOOPBACK_NAMES.contains(&name) && is_own_page {
        return Ok(());
    }
    Err(Response::text("403 Forbidden", "the calculator answers only its own page, at 127.0.0.1 or localhost"))
}
