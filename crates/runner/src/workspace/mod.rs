//! Where trials of a user's program run, so that they leave the user's files as they were.
//!
//! A trial works in a shadow of the working folder, and a guard refuses its writes anywhere else. The shadow alone
//! would not do: absolute paths, and its links to large files, lead back to the real ones.

mod caches;
mod guard;
mod launchers;
mod plan;
mod refusal;
mod scratch;
mod shadow;
mod uploads;

use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use batchfit_backend::command_line::script_of;
use batchfit_backend::{BackendError, ErrorKind, Outcome};

use self::caches::Caches;
pub(crate) use self::guard::Guard;
pub(crate) use self::launchers::{hides_its_queue, launcher_in, mentions_launcher};
use self::scratch::Scratch;
use self::shadow::Shadow;
use crate::launch::Launch;

/// Why this system cannot keep a trial off files, if it cannot.
pub fn why_unguarded() -> Option<String> {
    guard::why_unavailable()
}

pub(crate) const TMP_PLACEHOLDER: &str = "{tmp}";
/// Devices, shared memory, and a process's settings for itself.
const SYSTEM_FOLDERS: [&str; 2] = ["/dev", "/proc"];

/// What the user has said about a program's files.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileRules {
    pub empty: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub unguarded: bool,
}

/// The folders of one search. Dropping it removes them.
#[derive(Debug)]
pub(crate) struct Workspace {
    guarded: Option<Guarded>,
    scratch: Scratch,
}

#[derive(Debug)]
struct Guarded {
    shadow: Shadow,
    guard: Guard,
    caches: Caches,
    /// Places for which an argument's absolute path is turned into the shadow's.
    renamed: Vec<PathBuf>,
    stops_launchers: bool,
}

impl Workspace {
    /// `uses_tmp` says that the program is pointed at `{tmp}`, and so may run where no guard reaches. `config` is a file
    /// that trials are to get a copy of.
    pub(crate) fn open(
        rules: &FileRules,
        launch: &Launch,
        uses_tmp: bool,
        config: Option<&Path>,
    ) -> Result<Self, BackendError> {
        let folder = env::current_dir().map_err(|error| {
            BackendError::usage(format!("cannot read the working folder: {error}; change to one that exists"))
        })?;
        let obstacle = if rules.unguarded { None } else { obstacle(launch, &folder) };
        if let Some(obstacle) = obstacle.as_ref().filter(|_| !uses_tmp) {
            return Err(out_of_reach(obstacle));
        }
        let is_guarded = !rules.unguarded && obstacle.is_none();
        if !is_guarded && !rules.empty.is_empty() && launch.is_users {
            let why = obstacle.unwrap_or_else(|| "--unguarded is given".to_owned());
            return Err(BackendError::usage(format!(
                "--empty needs a shadow of the working folder, and there is none, because {why}; point the program \
                 at {TMP_PLACEHOLDER} instead"
            )));
        }
        let scratch = Scratch::new(&folder).map_err(cannot_prepare)?;
        uploads::install_hook(&scratch).map_err(cannot_prepare)?;
        let guarded = is_guarded.then(|| Guarded::open(rules, launch, &folder, &scratch, config)).transpose()?;
        let guarded = guarded.map(|guarded| Guarded { stops_launchers: !uses_tmp, ..guarded });
        if guarded.as_ref().is_some_and(|guarded| guarded.stops_launchers) {
            launchers::install_stand_ins(&scratch, launch).map_err(cannot_prepare)?;
        }
        Ok(Self { guarded, scratch })
    }

    /// Undoes all that earlier processes did here.
    pub(crate) fn reset(&mut self) -> Result<(), BackendError> {
        self.scratch.clear_trial().map_err(cannot_prepare)?;
        self.guarded.as_mut().map_or(Ok(()), |guarded| guarded.shadow.reset()).map_err(cannot_prepare)
    }

    /// The command that starts `launch` here, under [`guard`](Self::guard).
    pub(crate) fn command(&self, launch: &Launch) -> Command {
        let mut launch = launch.clone();
        launch.fill(TMP_PLACEHOLDER, &self.tmp().to_string_lossy());
        uploads::switch_off(&mut launch, &self.scratch);
        let Some(Guarded { shadow, guard, caches, renamed, stops_launchers }) = &self.guarded else {
            return launch.command(Command::new(&launch.program));
        };
        launch.rename_paths(|path| {
            let path = real_parent(Path::new(""), path);
            let is_within =
                |place: &PathBuf| path == *place || (shadow.is_seen_empty(place) && path.starts_with(place));
            renamed.iter().any(is_within).then(|| shadow.place_of(&path))
        });
        if *stops_launchers {
            launch.put_first("PATH", &self.scratch.stand_ins());
        }
        let mut command = launch.command(guard.command(&launch.program));
        command.current_dir(shadow.working_folder()).env("PWD", shadow.working_folder());
        command.envs(["TMPDIR", "TMP", "TEMP"].map(|name| (name, self.scratch.temporary_files())));
        command.envs(caches.variables());
        command
    }

    pub(crate) fn guard(&self) -> Option<&Guard> {
        self.guarded.as_ref().map(|guarded| &guarded.guard)
    }

    /// What `{tmp}` stands for.
    pub(crate) fn tmp(&self) -> PathBuf {
        self.scratch.output()
    }

    /// A folder for batchfit's own files about one trial.
    pub(crate) fn notes(&self) -> PathBuf {
        self.scratch.notes()
    }

    /// Where a stand-in for the real file `path` can be put, if trials see a shadow of its folder.
    pub(crate) fn shadow_of(&self, path: &Path) -> Option<PathBuf> {
        self.guarded.as_ref().and_then(|guarded| guarded.shadow.own_place_of(path))
    }

    /// Keeps what a worker wrote while it loaded, for as long as it lives.
    pub(crate) fn keep_changes(&mut self) {
        self.guarded.iter_mut().for_each(|guarded| guarded.shadow.keep_changes());
    }

    /// Undoes what the last trial of a warm worker wrote, and says whether there was anything.
    pub(crate) fn undo_trial(&mut self) -> Result<bool, BackendError> {
        self.guarded.as_mut().map_or(Ok(false), |guarded| guarded.shadow.undo_later_changes()).map_err(cannot_prepare)
    }

    /// Fails if the program has tried to hand its work to a launcher that the guard does not reach.
    pub(crate) fn check_launchers(&self) -> Result<(), BackendError> {
        launchers::stopped(&self.scratch).map_or(Ok(()), |name| Err(out_of_reach(&launchers::why_out_of_reach(&name))))
    }

    /// The shadow is gone by the time that a failure's message is read.
    pub(crate) fn with_real_paths(&self, outcome: Outcome) -> Outcome {
        let Some(Guarded { shadow, .. }) = &self.guarded else { return outcome };
        outcome.with_message(|message| shadow.with_real_paths(message))
    }

    /// Looks into a trial's error. `Ok` means that a link in the shadow may have been the cause, and is now a copy: run the
    /// trial again.
    pub(crate) fn recover(&mut self, error: BackendError, launch: &Launch) -> Result<(), BackendError> {
        let Some(Guarded { shadow, guard, .. }) = self.guarded.as_mut().filter(|_| error.kind() == ErrorKind::Workload)
        else {
            return Err(error);
        };
        let message = error.to_string();
        let Some(refusal) = refusal::find(&message, &launch.args, shadow, guard) else {
            // A program that walks a tree does not follow a link to a folder, and so may have missed its data.
            if shadow.mirror_linked_folders() {
                return Ok(());
            }
            return Err(BackendError::workload(shadow.with_real_paths(&message) + &shadow.note_on_links()));
        };
        if shadow.copy_for_writing(&refusal.paths, refusal.is_certain) {
            return Ok(());
        }
        Err(BackendError::workload(shadow.with_real_paths(&format!("{message}\n\n{refusal}"))))
    }
}

impl Guarded {
    fn open(
        rules: &FileRules,
        launch: &Launch,
        folder: &Path,
        scratch: &Scratch,
        config: Option<&Path>,
    ) -> Result<Self, BackendError> {
        let named = |paths: &[PathBuf]| paths.iter().map(|path| absolute(folder, path)).collect::<Vec<_>>();
        let (empty, writable) = (named(&rules.empty), named(&rules.writable));
        if let Some(path) = empty.iter().find(|path| folder.starts_with(path) || path.is_file()) {
            return Err(BackendError::usage(format!(
                "--empty cannot be {}; name the folder that holds the run's checkpoints",
                path.display()
            )));
        }
        if let Some(path) = empty.iter().find(|path| writable.iter().any(|open| path.starts_with(open))) {
            return Err(BackendError::usage(format!(
                "{} is under --writable, so trials see it as it is; drop --empty or --writable",
                path.display()
            )));
        }
        for path in writable.iter().filter(|path| !path.exists()) {
            fs::create_dir_all(path).map_err(|error| {
                BackendError::usage(format!("cannot make {}: {error}; check the path of --writable", path.display()))
            })?;
        }
        let caches = Caches::find(launch, folder, &scratch.caches());
        let system = SYSTEM_FOLDERS.iter().map(PathBuf::from);
        let open = system.chain([scratch.path().to_owned()]).chain(caches.folders()).chain(writable.iter().cloned());
        let guard = Guard::new(open);
        let layout_places: Vec<_> = empty
            .iter()
            .map(PathBuf::as_path)
            .chain(config)
            .chain(config.and_then(Path::parent))
            .map(Path::to_owned)
            .collect();
        let layout = plan::Layout { folder: folder.to_owned(), empty, writable, config: config.map(Path::to_owned) };
        let shadow = Shadow::plan(scratch.shadow(), layout, scratch.path());
        let renamed = renamed_places(launch, &layout_places, folder);
        Ok(Self { shadow, guard, caches, renamed, stops_launchers: false })
    }
}

/// The `special` places of the shadow, and the scripts in the working `folder`: a script finds its config and its output
/// beside itself. Any other absolute path means the real place.
fn renamed_places(launch: &Launch, special: &[PathBuf], folder: &Path) -> Vec<PathBuf> {
    let words = [Some(&launch.program), script_of(&launch.args)].into_iter().flatten().map(Path::new);
    let is_script =
        |path: &&Path| path.extension().is_some_and(|ending| ["py", "sh"].iter().any(|known| ending == *known));
    let scripts = words.filter(is_script).filter(|path| real_parent(folder, path).starts_with(folder));
    scripts.map(|path| real_parent(folder, path)).chain(special.iter().cloned()).collect()
}

/// `path` from `folder`, in a parent that is named without links, as the working folder is.
pub(crate) fn real_parent(folder: &Path, path: &Path) -> PathBuf {
    let path = absolute(folder, path);
    let resolved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    resolved().unwrap_or(path)
}

/// Why no guard can protect `folder` from `launch`, if none can.
fn obstacle(launch: &Launch, folder: &Path) -> Option<String> {
    let in_shared_memory = || {
        SYSTEM_FOLDERS
            .iter()
            .find(|open| folder.starts_with(open))
            .map(|open| format!("{open} has to stay open to them"))
    };
    launcher_in(launch).map(launchers::why_out_of_reach).or_else(guard::why_unavailable).or_else(in_shared_memory)
}

fn out_of_reach(obstacle: &str) -> BackendError {
    BackendError::usage(format!(
        "trials run your program many times, and cannot be kept off your files, because {obstacle}. Point the \
         program's output at {TMP_PLACEHOLDER}, an empty folder for each trial; or give --unguarded to let trials write \
         wherever the program does"
    ))
}

fn cannot_prepare(error: io::Error) -> BackendError {
    BackendError::usage(format!(
        "cannot prepare the trials' scratch folder in {}: {error}; set TMPDIR to a folder that has room",
        env::temp_dir().display()
    ))
}

/// `path` from `folder`, without `.` and `..`. Links stay as they are, because the program names them too.
fn absolute(folder: &Path, path: &Path) -> PathBuf {
    let mut whole = PathBuf::new();
    for part in folder.join(path).components() {
        match part {
            Component::ParentDir => _ = whole.pop(),
            part => whole.push(part),
        }
    }
    whole
}
