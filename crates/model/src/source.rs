//! Decides whether a model's name means a preset, a local file or a hub id.

use std::path::{Path, PathBuf};

use batchfit_files::expand_home;

use crate::config::{CONFIG_FILE, PIPELINE_FILE};
use crate::header::{Format, Store};
use crate::hub::{Hub, HubId};
use crate::{ModelError, presets};

const ADAPTER_FILE: &str = "adapter_config.json";
const WEIGHT_EXTENSIONS: [&str; 7] = ["safetensors", "gguf", "bin", "pt", "pth", "ckpt", "onnx"];

pub(crate) enum Source {
    Preset { name: &'static str, text: &'static str },
    File(PathBuf),
    Hub(HubId),
}

impl Source {
    /// Looks at the disk, never at the network. As in transformers, a local model comes first.
    pub(crate) fn locate(source: &str) -> Result<Self, ModelError> {
        let refuse = |problem: String| ModelError::Source { model: source.to_owned(), problem };
        let choices = || {
            let presets = presets::names().join(", ");
            format!("a config.json, a folder, a hub id (owner/name) or a preset ({presets})")
        };
        if source.trim().is_empty() {
            return Err(refuse(format!("the name is empty. Give {}", choices())));
        }
        let path = expand_home(source);
        if let Some(config) =
            [CONFIG_FILE, PIPELINE_FILE].map(|file| path.join(file)).into_iter().find(|it| it.exists())
        {
            return Ok(Self::File(config));
        }
        if let Some((name, text)) = presets::find(source) {
            return Ok(Self::Preset { name, text });
        }
        match path.try_exists() {
            Ok(true) => return local(path).map_err(refuse),
            Ok(false) => {}
            Err(cause) => return Err(ModelError::Read { path, cause }),
        }
        if source.contains("://") {
            return Err(refuse(format!("it is a URL. Give {}", choices())));
        }
        if is_path_like(source) {
            return Err(refuse("there is no such file or folder. Check the path".into()));
        }
        if let Some(folder) = local_folder(source) {
            return Err(refuse(format!(
                "there is no such file or folder in `{folder}`. Check the path, or write \
                 `{source}@main` if you mean the hub's model"
            )));
        }
        let Some(id) = HubId::parse(source) else {
            return Err(refuse(format!("nothing has that name. Give {}", choices())));
        };
        if !source.contains(['/', '@'])
            && let Some(preset) = presets::near_miss(source)
        {
            return Err(refuse(format!(
                "there is no such preset. Did you mean `{preset}`? A hub id is written owner/name"
            )));
        }
        Ok(Self::Hub(id))
    }
}

/// A place that may hold weights, and the one file in it that the user named.
pub(crate) struct Files {
    pub(crate) store: Store,
    pub(crate) named: Option<(String, Format)>,
}

impl Files {
    /// Leaves presets, config files and every mistake to [`Source::locate`].
    pub(crate) fn locate(source: &str) -> Option<Self> {
        let on_hub = |id| Store::Hub(Box::new(Hub::from_env()), id);
        let path = expand_home(source);
        match Source::locate(source) {
            Ok(Source::Preset { .. }) => None,
            Ok(Source::Hub(id)) => Some(Self { store: on_hub(id), named: None }),
            Err(_) if path.join(ADAPTER_FILE).exists() => None,
            _ if path.is_dir() => Some(Self { store: Store::Folder(path), named: None }),
            _ if path.exists() => Self::naming(Store::Folder(path.parent()?.into()), path.file_name()?.to_str()?),
            _ if local_folder(source).is_some() => None,
            _ => HubId::parse_with_file(source).and_then(|(id, file)| Self::naming(on_hub(id), &file)),
        }
    }

    fn naming(store: Store, file: &str) -> Option<Self> {
        let format = store.format_of(file)?;
        Some(Self { store, named: Some((file.to_owned(), format)) })
    }
}

/// The existing folder that the name starts with, unless a revision says that the hub is meant.
fn local_folder(source: &str) -> Option<&str> {
    let (folder, _) = source.split_once('/')?;
    (!source.contains('@') && Path::new(folder).is_dir()).then_some(folder)
}

/// A path that exists, and is not a folder with a config in it.
fn local(path: PathBuf) -> Result<Source, String> {
    if path.join(ADAPTER_FILE).exists() {
        Err("the folder holds only an adapter. Give the base model that its \
             adapter_config.json names"
            .into())
    } else if path.is_dir() {
        Err("the folder has no config.json. Give the folder that `save_pretrained` wrote".into())
    } else if has_extension(&path, &WEIGHT_EXTENSIONS) {
        Err("the file holds weights. Give the model's config.json, or its folder".into())
    } else {
        Ok(Source::File(path))
    }
}

pub(crate) fn is_path_like(source: &str) -> bool {
    // A revision may hold slashes, as `refs/pr/1` does.
    let name = source.split_once('@').map_or(source, |(name, _)| name);
    let path = Path::new(name);
    name.starts_with(['.', '/', '~'])
        || name.ends_with('/')
        || name.contains(['\\', ':'])
        || name.matches('/').count() > 1
        || has_extension(path, &["json"])
        || has_extension(path, &WEIGHT_EXTENSIONS)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|known| found.eq_ignore_ascii_case(known)))
}
