//! Keeps trials out of the user's experiment trackers and off the hub. A guard on files does not reach the network.

use std::{fs, io};

use super::scratch::Scratch;
use crate::launch::Launch;

macro_rules! sources {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../hook/", $name)))),+] };
}

/// These replace the user's own values, which are meant for the real run.
const SWITCHES: [(&str, &str); 10] = [
    ("WANDB_MODE", "disabled"),
    ("COMET_START_ONLINE", "0"),
    ("COMET_MODE", "offline"),
    ("NEPTUNE_MODE", "offline"),
    ("CLEARML_OFFLINE_MODE", "1"),
    ("SWANLAB_MODE", "disabled"),
    ("DVC_STUDIO_OFFLINE", "true"),
    ("DVCLIVE_TEST", "true"),
    ("MLFLOW_ALLOW_FILE_STORE", "true"),
    (NO_IMPLICIT_TOKEN, "1"),
];
const NO_IMPLICIT_TOKEN: &str = "HF_HUB_DISABLE_IMPLICIT_TOKEN";
/// Trackers with no switch record in a folder instead, which goes with the trial.
const FOLDERS: [&str; 4] = ["MLFLOW_TRACKING_URI", "TRACKIO_DIR", "COMET_OFFLINE_DIRECTORY", "CLEARML_CACHE_DIR"];
/// These name a run or a server, which a trial must not join.
const REMOVED: [&str; 8] = [
    "MLFLOW_RUN_ID",
    "MLFLOW_EXPERIMENT_ID",
    "MLFLOW_REGISTRY_URI",
    "TRACKIO_SPACE_ID",
    "TRACKIO_SERVER_URL",
    "TRACKIO_DATASET_ID",
    "TRACKIO_BUCKET_ID",
    "TRACKIO_WEBHOOK_URL",
];

/// Writes the modules that every Python loads at its start, once their folder is on its path.
pub(super) fn install_hook(scratch: &Scratch) -> io::Result<()> {
    fs::create_dir(scratch.hook())?;
    let sources = sources!("sitecustomize.py", "_batchfit_steps.py", "_batchfit_uploads.py");
    sources.iter().try_for_each(|(name, text)| fs::write(scratch.hook().join(name), text))
}

pub(super) fn switch_off(launch: &mut Launch, scratch: &Scratch) {
    // Without its token a program cannot upload. Where the hook stops uploads itself, it gives the token back.
    if launch.variable(NO_IMPLICIT_TOKEN).is_none() {
        launch.env.push(("BATCHFIT_HID_TOKEN".into(), "1".into()));
    }
    launch.env.extend(SWITCHES.map(|(name, value)| (name.into(), value.into())));
    launch.env.extend(FOLDERS.map(|name| (name.into(), scratch.notes().join(name.to_lowercase()).into())));
    launch.unset.extend(REMOVED);
    launch.put_first("PYTHONPATH", &scratch.hook());
}
