//! Follows redirects, and decides which requests carry the token.
//!
//! ureq can follow them itself, but it would send the token to every port of the hub's host.

use std::io::{self, Read};

use iri_string::types::{UriAbsoluteStr, UriReferenceStr};
use ureq::http::{Response, Uri};
use ureq::{Agent, Body};

use super::{Hub, HubId};
use crate::ModelError;
use crate::error::excerpt;

const MAX_REDIRECTS: usize = 10;
const MAX_REDIRECT_BODY: u64 = 64 << 10;

impl Hub {
    /// The response at the end of any redirects.
    pub(super) fn follow(
        &self,
        agent: &Agent,
        id: &HubId,
        path: &str,
        range: Option<&str>,
    ) -> Result<Response<Body>, ModelError> {
        let misbehaving = |what: &str| ModelError::Unreachable {
            model: id.to_string(),
            problem: format!("{} {what}. Check HF_ENDPOINT", self.shown_endpoint()),
        };
        let first = Uri::try_from(format!("{}/{path}", self.endpoint))
            .map_err(|error| self.network_failure(id, ureq::Error::Http(error.into())))?;
        let mut address = first.clone();
        // Stays set if the chain returns, or another server could choose what is fetched with the token.
        let mut left_for = None;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = agent.get(&address);
            if let Some(range) = range {
                request = request.header("Range", range).header("Accept-Encoding", "identity");
            }
            if let (Some(token), None) = (&self.token, &left_for) {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let response = request.call().map_err(|error| self.network_failure(id, error))?;
            if let (401, Some(_), Some(elsewhere)) = (response.status().as_u16(), &self.token, &left_for) {
                return Err(ModelError::AccessDenied {
                    model: id.to_string(),
                    problem: format!(
                        "{} redirects to {elsewhere}, which asks for a token (HTTP 401). The token goes only to \
                         HF_ENDPOINT; if you trust that address, set HF_ENDPOINT to it",
                        self.shown_endpoint()
                    ),
                });
            }
            let Some(location) = response.headers().get("location").filter(|_| response.status().is_redirection())
            else {
                return Ok(response);
            };
            let next = location.to_str().ok().and_then(|location| resolve(&address, location));
            address = next.ok_or_else(|| misbehaving("redirects to something that is no http(s) address"))?;
            if origin(&address) != origin(&first) {
                left_for = left_for.or_else(|| origin(&address).map(|origin| excerpt(&origin)));
            } else if left_for.is_none() {
                // A mirror's user name and password are part of the endpoint, and not of its redirects.
                let mut parts = address.clone().into_parts();
                parts.authority = first.authority().cloned();
                address = Uri::from_parts(parts).unwrap_or(address);
            }
            // Reading to the very end hands the connection back for the next request.
            let _ = io::copy(&mut response.into_body().into_reader().take(MAX_REDIRECT_BODY), &mut io::sink());
        }
        Err(misbehaving(&format!("redirects more than {MAX_REDIRECTS} times")))
    }
}

/// The scheme, host and port in one spelling, if the address is http(s).
fn origin(address: &Uri) -> Option<String> {
    let scheme = address.scheme_str()?.to_ascii_lowercase();
    let usual_port = match scheme.as_str() {
        "http" => 80,
        "https" => 443,
        _ => return None,
    };
    let (host, port) = (address.host()?.to_ascii_lowercase(), address.port_u16().unwrap_or(usual_port));
    Some(if port == usual_port { format!("{scheme}://{host}") } else { format!("{scheme}://{host}:{port}") })
}

fn resolve(base: &Uri, location: &str) -> Option<Uri> {
    // A whole address is taken as it is: a signed one may hold characters that the standard forbids.
    let whole = Uri::try_from(location).ok().filter(|address| address.scheme().is_some());
    let relative = || {
        let base = format!("{}{}", origin(base)?, base.path());
        let resolved = UriReferenceStr::new(location).ok()?.resolve_against(UriAbsoluteStr::new(&base).ok()?);
        Uri::try_from(resolved.to_string()).ok()
    };
    whole.or_else(relative).filter(|address| origin(address).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_scheme_host_and_port_are_the_hub() {
        let base = Uri::from_static("https://user:secret@hub.example/acme/net/config.json");
        let is_hub = |location| resolve(&base, location).map(|address| origin(&address) == origin(&base));
        for location in ["/renamed", "other.json", "../../../x?a=//b", "//hub.example/x", "HTTPS://HUB.example:443/a|b"]
        {
            assert_eq!(is_hub(location), Some(true), "{location}");
        }
        for location in [
            "http://hub.example/x",
            "http://hub.example:443/x",
            "//hub.example:8443/x",
            "https://cdn.hub.example/x",
            "https://hub.example@other.example/x",
        ] {
            assert_eq!(is_hub(location), Some(false), "{location}");
        }
        for location in ["ftp://hub.example/x", "file:///x", "a b"] {
            assert_eq!(is_hub(location), None, "{location}");
        }
    }
}
