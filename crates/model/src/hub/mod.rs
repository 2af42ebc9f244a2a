//! Fetches a small file of a model, or the start of a large one, from the Hugging Face hub, or from a cache.

mod cache;
mod fetch;
mod id;
mod range;
mod redirect;
mod settings;
#[cfg(test)]
mod tests;

use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use self::cache::Cache;
use self::fetch::Fetch;
pub(crate) use self::id::HubId;
use self::range::Ranges;
use crate::HubObserver;
use crate::config::CONFIG_FILE;
use crate::error::excerpt;
use crate::{ModelError, json};

/// The name under which the list of a model's files is cached. No file that is fetched starts with a dot.
const LISTING: &str = ".files.json";

/// Not `Debug`, so that the token cannot reach a log.
pub(crate) struct Hub {
    endpoint: String,
    token: Option<String>,
    /// Whether the user's token and caches are withheld from whoever asks.
    is_anonymous: bool,
    /// The variable that forbids the network, if one does.
    offline: Option<&'static str>,
    timeout: Duration,
    proxy: Option<Proxy>,
    cache: Cache,
    first_pause: Duration,
    /// How much longer pauses between tries may take, in all.
    patience: Mutex<Duration>,
    slow_after: Duration,
    observer: Option<HubObserver>,
}

impl Hub {
    /// Reads `file` through `parse`. Only what parses is cached, so a proxy's login page never is.
    pub(crate) fn read<T: Send>(
        &self,
        id: &HubId,
        file: &str,
        parse: impl Fn(&[u8]) -> Result<T, ModelError> + Sync,
    ) -> Result<T, ModelError> {
        self.read_from(id, &id.file_path(file), file, parse)
    }

    /// Hands `parse` the file and its size, and fetches little more than it reads.
    pub(crate) fn read_start<T: Send>(
        &self,
        id: &HubId,
        file: &str,
        parse: impl Fn(&mut dyn Read, u64) -> Result<T, ModelError> + Sync,
    ) -> Result<T, ModelError> {
        let cached = || self.cache.starts(id, file).find_map(|(mut start, size)| parse(&mut start, size).ok());
        self.fetch_or_cached(id, file, cached, |fetch| {
            let mut ranges = Ranges::open(fetch)?;
            let size = ranges.size;
            let parsed = parse(&mut ranges, size).map_err(|error| ranges.failure.take().unwrap_or(error))?;
            let _ = self.cache.store_start(id, file, size, &ranges.received);
            Ok(parsed)
        })
    }

    /// The names of the model's files: those that the hub lists, or else those in the standard cache.
    pub(crate) fn list(&self, id: &HubId) -> Vec<String> {
        let parse = |bytes: &[u8]| {
            let malformed = |problem| ModelError::Malformed { model: id.to_string(), problem };
            let listing = json::parse(bytes).map_err(malformed)?;
            let files = listing.get("siblings").and_then(|files| files.as_array());
            let files = files.ok_or_else(|| malformed("lists no files".into()))?;
            let names = files.iter().filter_map(|file| file["rfilename"].as_str());
            Ok(names.filter(|name| id::is_file_name(name)).map(str::to_owned).collect())
        };
        self.read_from(id, &id.listing_path(), LISTING, parse).unwrap_or_else(|_| self.cache.standard_files(id))
    }

    pub(crate) fn is_offline(&self) -> bool {
        self.offline.is_some()
    }

    /// Spares further waits on a hub that has already failed.
    pub(crate) fn use_only_caches(&mut self) {
        self.offline.get_or_insert("an earlier failure");
    }

    fn read_from<T: Send>(
        &self,
        id: &HubId,
        path: &str,
        file: &str,
        parse: impl Fn(&[u8]) -> Result<T, ModelError> + Sync,
    ) -> Result<T, ModelError> {
        let cached = || self.cache.copies(id, file).find_map(|bytes| parse(&bytes).ok());
        self.fetch_or_cached(id, file, cached, |fetch| {
            let response = fetch.get(path, None)?;
            if response.status() != 200 {
                return Err(self.refusal(id, file, &response));
            }
            let bytes = json::read_capped(response.into_body().into_reader())
                .map_err(|error| self.network_failure(id, error.into()))?;
            let parsed = parse(&bytes)?;
            // A cache that cannot be written costs only the next offline run.
            let _ = self.cache.store(id, file, &bytes);
            Ok(parsed)
        })
    }

    /// A cached commit needs no request. Otherwise the cache stands in for a hub that fails.
    fn fetch_or_cached<T: Send>(
        &self,
        id: &HubId,
        file: &str,
        cached: impl Fn() -> Option<T> + Sync,
        work: impl FnOnce(&Fetch) -> Result<T, ModelError> + Send,
    ) -> Result<T, ModelError> {
        if id.is_pinned()
            && let Some(parsed) = cached()
        {
            return Ok(parsed);
        }
        // A model that has no config is cached as the list of its files, and their headers.
        let is_cached =
            || cached().is_some() || (file == CONFIG_FILE && self.cache.copies(id, LISTING).next().is_some());
        match self.fetch(id, file, &is_cached, work) {
            Err(error @ (ModelError::NotOnHub { .. } | ModelError::Field { .. } | ModelError::Interrupted { .. })) => {
                Err(error)
            }
            Err(error) => cached().ok_or(error),
            parsed => parsed,
        }
    }

    fn check_settings(&self, id: &HubId) -> Result<(), ModelError> {
        if let Some(variable) = self.offline {
            return Err(ModelError::Unreachable {
                model: id.to_string(),
                problem: format!("{variable} forbids the network. Unset it for one run"),
            });
        }
        if self.token.as_ref().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(ModelError::AccessDenied {
                model: id.to_string(),
                problem: "the hub token holds spaces or other characters that no token has. \
                          Set HF_TOKEN to the token alone"
                    .into(),
            });
        }
        Ok(())
    }

    fn agent(&self) -> Agent {
        #[allow(deprecated, reason = "ring lacks post-quantum keys, but builds with only a C compiler")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            // The system's store holds the certificates of company proxies.
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .build();
        Agent::config_builder()
            .tls_config(tls)
            .proxy(self.proxy.clone())
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false)
            // `follow` does this, so that it decides where the token goes.
            .max_redirects(0)
            .user_agent(concat!("batchfit/", env!("CARGO_PKG_VERSION")))
            .build()
            .new_agent()
    }

    /// The endpoint without a user name or a password, for messages.
    fn shown_endpoint(&self) -> &str {
        self.endpoint.rsplit('@').next().unwrap_or_default()
    }

    fn network_failure(&self, id: &HubId, error: ureq::Error) -> ModelError {
        let hub = self.shown_endpoint();
        let problem = match error {
            ureq::Error::Timeout(_) => format!(
                "{hub} did not answer within {:?}. Check the network, raise HF_HUB_DOWNLOAD_TIMEOUT",
                self.timeout
            ),
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                format!("`{hub}` is not a usable address. Set HF_ENDPOINT to a full http(s) URL")
            }
            error => format!("{hub} could not be reached ({error}). Check the network, HF_ENDPOINT and HTTPS_PROXY"),
        };
        ModelError::Unreachable { model: id.to_string(), problem }
    }

    fn refusal(&self, id: &HubId, file: &str, response: &Response<Body>) -> ModelError {
        let status = response.status().as_u16();
        let code = response.headers().get("x-error-code").and_then(|code| code.to_str().ok());
        let hub = self.shown_endpoint();
        let sign_in = match self.token {
            Some(_) => "check that your token (HF_TOKEN or `hf auth login`) is valid and may read it",
            None if self.is_anonymous => "open the link that `batchfit serve` printed, whose key unlocks your token",
            None => "set HF_TOKEN or run `hf auth login`",
        };
        let denied = |problem| ModelError::AccessDenied { model: id.to_string(), problem };
        let missing = |problem| ModelError::NotOnHub { model: id.to_string(), problem };
        match (status, code) {
            (_, Some("GatedRepo")) => {
                denied(format!("the model is gated. Accept its terms at {hub}/{}, then {sign_in}", id.repo))
            }
            (_, Some("RevisionNotFound")) => missing(format!(
                "the model has no revision `{}`. Give a branch, a tag or a commit after the `@`",
                id.revision
            )),
            (_, Some("EntryNotFound")) | (404, None) if file != CONFIG_FILE => {
                missing(format!("{hub} has no file `{}` for this model. Check the spelling", excerpt(file)))
            }
            (_, Some("EntryNotFound")) => missing(format!(
                "the model has no {file}. For an adapter or a GGUF copy, give the model that it \
                 was made from"
            )),
            // The hub does not tell a stranger whether a model is private or absent.
            (401 | 403, _) => denied(format!(
                "the model is private, or {hub} has none of that name (HTTP {status}). Check the \
                 spelling; if it is private, {sign_in}"
            )),
            (404, _) => missing(format!(
                "there is no such file, folder or preset, and {hub} has no such model. Check the \
                 spelling; if it is private, {sign_in}"
            )),
            _ => ModelError::Unreachable {
                model: id.to_string(),
                problem: format!("{hub} answered with HTTP {status}. Try again later"),
            },
        }
    }
}
