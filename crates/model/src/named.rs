//! Reads a model by a name that may come from a stranger.

use crate::header::{Format, Store};
use crate::hub::{Hub, HubId};
use crate::load::{from_file, from_store};
use crate::source::is_path_like;
use crate::{Model, ModelConfig, ModelError, presets};

impl Model {
    /// As [`Model::load`], for presets and the hub alone. The name is never taken for a local path, so a server may pass
    /// on what a request says.
    ///
    /// # Errors
    ///
    /// When the name is neither a preset nor a hub id, or the hub's model cannot be read.
    pub fn from_name(name: &str) -> Result<Self, ModelError> {
        Self::from_name_on(name, Hub::from_env)
    }

    /// As [`Model::from_name`], without the hub token and without the caches that it may have filled.
    #[doc(hidden)]
    pub fn from_public_name(name: &str) -> Result<Self, ModelError> {
        Self::from_name_on(name, || Hub::from_env().anonymous())
    }

    fn from_name_on(name: &str, hub: fn() -> Hub) -> Result<Self, ModelError> {
        if let Some((preset, text)) = presets::find(name) {
            return Self::from_config(&ModelConfig::from_json(preset, text)?);
        }
        let on_hub = |id| Store::Hub(Box::new(hub()), id);
        if let Some((id, file)) = HubId::parse_with_file(name)
            && let Some(format) = Format::from_name(&file)
        {
            return from_file(name, &on_hub(id), &file, format);
        }
        let near_miss = presets::near_miss(name).filter(|_| !name.contains(['/', '@']));
        let problem = match (HubId::parse(name).filter(|_| !is_path_like(name)), near_miss) {
            (Some(id), None) => return from_store(name, on_hub(id)),
            (_, Some(preset)) => format!("there is no such preset. Did you mean `{preset}`?"),
            (None, None) => "no path or URL is read here. Give a hub id (owner/name) or a preset".to_owned(),
        };
        Err(ModelError::Source { model: name.to_owned(), problem })
    }
}
