//! The models that requests name.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use batchfit_model::{Model, ModelError};

const MAX_REMEMBERED: usize = 64;
/// Long enough that the hub is not asked at every keystroke, and short enough that a changed config soon shows.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);

/// Which of the hub's models a request may read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Access {
    /// It has the key, and so the use of the hub token and the caches.
    Owner,
    Public,
}

#[derive(Default)]
pub(super) struct Models {
    recent: Mutex<HashMap<(Access, String), (Instant, Model)>>,
}

impl Models {
    pub(super) fn named(&self, name: &str, access: Access) -> Result<Model, ModelError> {
        let recent = || {
            let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
            recent.retain(|_, (read_at, _)| read_at.elapsed() < REMEMBERED_FOR);
            recent
        };
        let entry = (access, name.to_owned());
        if let Some((_, model)) = recent().get(&entry) {
            return Ok(model.clone());
        }
        let model = match access {
            Access::Owner => Model::from_name(name)?,
            Access::Public => Model::from_public_name(name)?,
        };
        let mut recent = recent();
        if recent.len() < MAX_REMEMBERED {
            recent.insert(entry, (Instant::now(), model.clone()));
        }
        Ok(model)
    }
}
