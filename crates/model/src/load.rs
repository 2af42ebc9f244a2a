//! Reads a model from wherever its name points.

use crate::config::{CONFIG_FILE, PIPELINE_FILE};
use crate::header::{Checkpoint, Format, Store};
use crate::hub::Hub;
use crate::source::{Files, Source};
use crate::{Model, ModelConfig, ModelError, json};

/// Beside a config, more shards than this are not worth their requests.
const MAX_EXTRA_REQUESTS: usize = 32;

impl ModelConfig {
    /// Reads a preset, a config.json, a folder that holds one, or a hub id (`owner/name`, with an
    /// optional `@revision`). Only a hub id uses the network, and only for its config. `timm:NAME` is a model of timm.
    ///
    /// # Errors
    ///
    /// When the source cannot be found or read, or its config is malformed or makes no sense.
    pub fn load(source: &str) -> Result<Self, ModelError> {
        if let Some(name) = source.strip_prefix("timm:") {
            return Self::from_json(source, &serde_json::json!({ "architecture": name }).to_string());
        }
        match Source::locate(source)? {
            Source::Preset { name, text } => Self::from_json(name, text),
            Source::File(path) => match json::read_file(&path) {
                Ok(bytes) => Self::from_bytes(source, &bytes),
                Err(cause) => Err(ModelError::Read { path, cause }),
            },
            Source::Hub(id) => {
                let hub = Hub::from_env();
                let read = |file| hub.read(&id, file, |bytes| Self::from_bytes(source, bytes));
                match read(CONFIG_FILE) {
                    Err(error) if matches!(error, ModelError::NotOnHub { .. }) || hub.is_offline() => {
                        read(PIPELINE_FILE).map_err(|_| error)
                    }
                    read => read,
                }
            }
        }
    }
}

impl Model {
    /// Reads a model's config or its weights' headers, and never the weights.
    ///
    /// `source` is anything that [`ModelConfig::load`] takes; a safetensors file or index, or a GGUF file; a folder or
    /// a hub id with those and no config; or such a file on the hub (`owner/name/file.gguf`, with an optional
    /// `@revision`).
    ///
    /// # Errors
    ///
    /// When the source cannot be found or read, is malformed or past a limit, or holds several models.
    pub fn load(source: &str) -> Result<Self, ModelError> {
        match Files::locate(source) {
            Some(Files { store, named: Some((file, format)) }) => from_file(source, &store, &file, format),
            Some(Files { store, named: None }) => from_store(source, store),
            None => Self::from_config(&ModelConfig::load(source)?),
        }
    }
}

pub(crate) fn from_file(source: &str, store: &Store, file: &str, format: Format) -> Result<Model, ModelError> {
    let checkpoint = Checkpoint::read(store, file, format)?;
    if format == Format::Gguf {
        return checkpoint.describe(source);
    }
    let folder = file.rfind('/').map_or("", |slash| &file[..=slash]);
    match store.read(&format!("{folder}{CONFIG_FILE}"), |bytes| ModelConfig::from_bytes(source, bytes)) {
        Ok(config) => {
            let mut model = Model::from_config(&config)?;
            checkpoint.complete(&mut model);
            Ok(model)
        }
        Err(error) if store.lacks(&error) || is_out_of_reach(&error) => checkpoint.describe(source),
        Err(error) => Err(error),
    }
}

pub(crate) fn from_store(source: &str, store: Store) -> Result<Model, ModelError> {
    let read = store.read(CONFIG_FILE, |bytes| Ok((ModelConfig::from_bytes(source, bytes)?, is_stub(bytes))));
    let holds_gguf = || store.list().iter().any(|file| Format::from_name(file) == Some(Format::Gguf));
    match read {
        Ok((config, true)) if holds_gguf() => match Checkpoint::find(source, &store, usize::MAX)? {
            Some(checkpoint) => checkpoint.describe(source),
            None => Model::from_config(&config),
        },
        Ok((config, _)) => with_config(&config, &store),
        Err(error) if store.lacks(&error) || is_out_of_reach(&error) => without_config(source, store, error),
        Err(error) => Err(error),
    }
}

fn with_config(config: &ModelConfig, store: &Store) -> Result<Model, ModelError> {
    let mut model = Model::from_config(config)?;
    if store.is_remote() && model.stored.quantization.is_none() {
        return Ok(model);
    }
    let max_files = if store.is_remote() { MAX_EXTRA_REQUESTS } else { usize::MAX };
    match Checkpoint::find(config.name(), store, max_files) {
        Ok(Some(checkpoint)) => checkpoint.complete(&mut model),
        Ok(None) => {}
        Err(ModelError::Header { file, problem }) => {
            model.warnings.push(format!("only the config was used, because {file} {problem}"));
        }
        Err(ModelError::Source { problem, .. }) => {
            model.warnings.push(format!("only the config was used, because {problem}"));
        }
        Err(error @ ModelError::Interrupted { .. }) => return Err(error),
        Err(error) => model.warnings.push(format!("only the config was used: {error}")),
    }
    Ok(model)
}

/// `error` says why there is no config.
fn without_config(source: &str, mut store: Store, error: ModelError) -> Result<Model, ModelError> {
    if let Store::Hub(hub, _) = &mut store
        && is_out_of_reach(&error)
    {
        hub.use_only_caches();
    }
    match Checkpoint::find(source, &store, usize::MAX)? {
        Some(checkpoint) => checkpoint.describe(source),
        None if store.is_remote() => Err(error),
        None => Err(ModelError::Source {
            model: source.to_owned(),
            problem: "the folder has no config.json, safetensors or GGUF file. Give the folder that \
                      `save_pretrained` wrote"
                .into(),
        }),
    }
}

fn is_out_of_reach(error: &ModelError) -> bool {
    matches!(error, ModelError::Unreachable { .. } | ModelError::AccessDenied { .. })
}

/// Many GGUF copies come with a config that names only the family, whose defaults describe another model.
fn is_stub(config: &[u8]) -> bool {
    json::parse(config).is_ok_and(|fields| fields.len() == 1)
}
