//! Stands in for the hub's client in a build without the feature `hub`, and refuses every read.

#[allow(dead_code, reason = "only the real client turns an id into addresses")]
mod id;

use std::io::Read;

pub(crate) use self::id::HubId;
use crate::ModelError;

type Parsed<T> = Result<T, ModelError>;

pub(crate) struct Hub;

impl Hub {
    pub(crate) fn from_env() -> Self {
        Self
    }

    pub(crate) fn anonymous(self) -> Self {
        self
    }

    pub(crate) fn read<T>(&self, id: &HubId, _: &str, _: impl Fn(&[u8]) -> Parsed<T>) -> Parsed<T> {
        Err(disabled(id))
    }

    pub(crate) fn read_start<T>(&self, id: &HubId, _: &str, _: impl Fn(&mut dyn Read, u64) -> Parsed<T>) -> Parsed<T> {
        Err(disabled(id))
    }

    pub(crate) fn list(&self, _: &HubId) -> Vec<String> {
        Vec::new()
    }

    pub(crate) fn is_offline(&self) -> bool {
        true
    }

    pub(crate) fn use_only_caches(&mut self) {}
}

fn disabled(id: &HubId) -> ModelError {
    let problem = "no file or preset has that name, and this program was built without the hub's client. Enable \
                   batchfit's cargo feature `hub`, or give the path of the model's folder";
    ModelError::Source { model: id.to_string(), problem: problem.into() }
}
