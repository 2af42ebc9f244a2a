//! The hub's settings, from the variables that huggingface_hub reads.

use std::path::PathBuf;
use std::time::Duration;

use batchfit_files::expand_home;

use super::cache::Cache;
use super::{Hub, fetch};
use crate::cache_folder::{own_cache, platform_cache};
use crate::json;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT_SECONDS: f64 = 3600.0;

impl Hub {
    pub(crate) fn from_env() -> Self {
        let settings =
            Self::from_variables(|name| std::env::var(name).ok(), etcetera::home_dir().ok(), platform_cache());
        Self { proxy: ureq::Proxy::try_from_env(), observer: crate::HubObserver::current(), ..settings }
    }

    /// Sends no token. The usual caches do not record which files took one, so this keeps a cache of its own.
    pub(crate) fn anonymous(self) -> Self {
        let cache = Cache { standard: None, own: self.cache.own.map(|folder| folder.join("anonymous")) };
        Self { token: None, is_anonymous: true, cache, ..self }
    }

    #[cfg(test)]
    pub(crate) fn with_short_pauses(self) -> Self {
        Self { first_pause: Duration::from_millis(1), ..self }
    }

    pub(crate) fn from_variables(
        lookup: impl Fn(&str) -> Option<String>,
        home: Option<PathBuf>,
        platform_cache: Option<PathBuf>,
    ) -> Self {
        let variable = |name: &str| lookup(name).and_then(|value| non_blank(&value));
        let path = |name: &str| variable(name).map(|value| expand_home(&value));
        let is_set =
            |name: &str| variable(name).is_some_and(|v| ["1", "on", "yes", "true"].contains(&&*v.to_lowercase()));

        // huggingface_hub uses ~/.cache on every platform.
        let user_cache = path("XDG_CACHE_HOME").or_else(|| Some(home?.join(".cache")));
        let hf_home = path("HF_HOME").or_else(|| Some(user_cache?.join("huggingface")));
        let in_hf_home = |name: &str| hf_home.as_ref().map(|folder| folder.join(name));
        let saved_token = || {
            let file = path("HF_TOKEN_PATH").or_else(|| in_hf_home("token"))?;
            non_blank(&batchfit_files::decode(&json::read_file(&file).ok()?)?)
        };
        let own_cache = own_cache(&lookup, platform_cache);
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
        Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            token: variable("HF_TOKEN")
                .or_else(|| variable("HUGGING_FACE_HUB_TOKEN"))
                .or_else(saved_token)
                .filter(|_| !is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            is_anonymous: false,
            offline: ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|v| is_set(v)),
            timeout: variable("HF_HUB_DOWNLOAD_TIMEOUT")
                .and_then(|seconds| seconds.parse::<f64>().ok())
                .filter(|seconds| *seconds > 0.0)
                .map_or(DEFAULT_TIMEOUT, |s| Duration::from_secs_f64(s.min(MAX_TIMEOUT_SECONDS))),
            proxy: None,
            cache: Cache {
                standard: path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).or_else(|| in_hf_home("hub")),
                own: own_cache.map(|folder| folder.join("hub")),
            },
            first_pause: fetch::FIRST_PAUSE,
            patience: fetch::PATIENCE.into(),
            slow_after: fetch::SLOW_AFTER,
            observer: None,
        }
    }
}

fn non_blank(text: &str) -> Option<String> {
    let text = text.trim();
    (!text.is_empty()).then(|| text.to_owned())
}
