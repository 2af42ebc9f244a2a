//! The folder that trials take for the working folder. It is built once, and each trial's changes are undone: a trial
//! that saw the last one's checkpoint would resume from it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use walkdir::WalkDir;

use super::plan::{Entry, Layout, Plan};
use super::scratch::remove;
use crate::platform;

/// The most that is copied for a write whose path the program did not name.
const MOST_GUESSED_BYTES: u64 = 8 << 30;

#[derive(Debug)]
pub(super) struct Shadow {
    root: PathBuf,
    plan: Plan,
    /// Each entry as it was made, by its real path.
    made: HashMap<PathBuf, Stamp>,
    /// What a warm worker changed while it loaded.
    kept: BTreeSet<PathBuf>,
    has_guessed: bool,
    has_mirrored: bool,
}

/// Tells whether a trial has touched an entry.
#[derive(Debug, PartialEq, Eq)]
enum Stamp {
    Folder(Permissions),
    File(Permissions, u64, Option<SystemTime>),
    Link(Option<PathBuf>),
}

impl Shadow {
    /// Nothing is made before the first [`reset`](Self::reset).
    pub(super) fn plan(root: PathBuf, layout: Layout, scratch: &Path) -> Self {
        let (made, kept) = Default::default();
        Self { root, plan: Plan::new(layout, scratch), made, kept, has_guessed: false, has_mirrored: false }
    }

    pub(super) fn working_folder(&self) -> PathBuf {
        self.place_of(&self.plan.layout.folder)
    }

    /// Where the real `path` lies in the shadow.
    pub(super) fn place_of(&self, path: &Path) -> PathBuf {
        self.root.iter().chain(path.iter().skip(1)).collect()
    }

    /// The same, unless that lies behind a link and so is the real file. It makes the folders above it.
    pub(super) fn own_place_of(&self, path: &Path) -> Option<PathBuf> {
        let parent = path.parent()?;
        let nearest = parent.ancestors().find_map(|above| self.plan.entries.get(above))?;
        let place = (*nearest == Entry::Folder).then(|| self.place_of(path))?;
        fs::create_dir_all(place.parent()?).ok().map(|()| place)
    }

    pub(super) fn is_seen_empty(&self, folder: &Path) -> bool {
        self.plan.layout.empty.iter().any(|empty| empty == folder)
    }

    /// The real path that a place in the shadow stands for.
    pub(super) fn real_path(&self, place: &Path) -> Option<PathBuf> {
        Some(Path::new(&Component::RootDir).join(place.strip_prefix(&self.root).ok()?))
    }

    pub(super) fn with_real_paths(&self, message: &str) -> String {
        message.replace(&*self.root.to_string_lossy(), "")
    }

    /// Makes it as the real folder is.
    pub(super) fn reset(&mut self) -> io::Result<()> {
        self.kept.clear();
        self.changes().iter().try_for_each(|path| self.restore(path))?;
        // Programs choose the newest run by the time of its folder, which any change inside it has moved.
        let is_own_folder =
            |(path, entry): &(&PathBuf, &Entry)| **entry == Entry::Folder && path.starts_with(&self.plan.layout.folder);
        for (folder, _) in self.plan.entries.iter().filter(is_own_folder) {
            let _ = copy_time(folder, &self.place_of(folder));
        }
        Ok(())
    }

    /// Mirrors the working folder's linked folders from the next reset on, as far as they are not too large for that, and
    /// says whether there were any. It does so once.
    pub(super) fn mirror_linked_folders(&mut self) -> bool {
        if std::mem::replace(&mut self.has_mirrored, true) {
            return false;
        }
        let before = self.plan.entries.clone();
        self.plan.widen_all();
        self.forget_replanned(&before)
    }

    /// A sentence for an error, if the program saw links in place of folders.
    pub(super) fn note_on_links(&self) -> String {
        let names: Vec<_> = self.plan.linked_folders().iter().take(3).map(|path| path.display().to_string()).collect();
        match names.join(", ").as_str() {
            "" => String::new(),
            names => format!(
                "\n\nTrials see {names} as a link, because it is too large to mirror. If the program walks a folder above \
                 it and missed its files, point the program at the folder itself."
            ),
        }
    }

    /// Has the next reset make again what is planned otherwise than `before`, and says whether anything is.
    fn forget_replanned(&mut self, before: &BTreeMap<PathBuf, Entry>) -> bool {
        self.made.retain(|path, _| before.get(path) == self.plan.entries.get(path));
        *before != self.plan.entries
    }

    pub(super) fn keep_changes(&mut self) {
        self.kept = self.changes();
    }

    /// Undoes what has changed since [`keep_changes`](Self::keep_changes), and says whether anything had. New folders
    /// stay, because a program makes the folder for its logs only once.
    pub(super) fn undo_later_changes(&mut self) -> io::Result<bool> {
        let mut changes = self.changes();
        let is_folder = |path: &Path| self.place_of(path).symlink_metadata().is_ok_and(|found| found.is_dir());
        changes.retain(|path| !path.ancestors().any(|above| self.is_kept(above, path)) && !is_folder(path));
        changes.iter().try_for_each(|path| self.restore(path))?;
        Ok(!changes.is_empty())
    }

    /// What lay in a folder that the worker removed while loading stays removed.
    fn is_kept(&self, above: &Path, path: &Path) -> bool {
        self.kept.contains(above) && (above == path || self.plan.entries.contains_key(path))
    }

    /// Turns the links that lead to the real `paths` into copies, from the next reset on, and says whether there were
    /// any. Where the paths are only guessed, the newest large files are copied too: outputs are newer than inputs.
    pub(super) fn copy_for_writing(&mut self, paths: &[PathBuf], is_certain: bool) -> bool {
        if !is_certain && std::mem::replace(&mut self.has_guessed, true) {
            return false;
        }
        let before = self.plan.entries.clone();
        for path in paths {
            while let Some(folder) = self.plan.link_to(path).filter(|link| link.is_dir()) {
                self.plan.widen(&folder);
            }
        }
        // A program that writes one shard of a checkpoint goes on to the next.
        let is_named =
            |file: &PathBuf| paths.iter().any(|it| it.parent() == file.parent() && it.extension() == file.extension());
        let mut files: Vec<_> = self.plan.linked_files().filter(|(file, _)| !is_certain || is_named(file)).collect();
        files.sort_by_key(|(file, found)| (!paths.contains(file), std::cmp::Reverse(found.modified().ok())));
        let mut room = platform::free_bytes(&self.root) / 2;
        let mut copies = Vec::new();
        for (file, found) in files {
            if !paths.contains(file) {
                room = room.min(MOST_GUESSED_BYTES);
            }
            if let Some(less) = room.checked_sub(found.len()) {
                room = less;
                copies.push((file.clone(), Entry::Copy));
            }
        }
        self.plan.entries.extend(copies);
        self.forget_replanned(&before)
    }

    /// The real paths at which the shadow differs from its plan. A folder comes before what it holds.
    fn changes(&self) -> BTreeSet<PathBuf> {
        let mut changes: BTreeSet<_> = self.plan.entries.keys().cloned().collect();
        let mut changed_folder: Option<PathBuf> = None;
        for found in WalkDir::new(&self.root).follow_root_links(false).into_iter().flatten() {
            let Some(path) = self.real_path(found.path()) else { continue };
            // Restoring a folder empties it, so all that it holds has to be made again.
            let is_lost = changed_folder.as_ref().is_some_and(|folder| path.starts_with(folder));
            if !is_lost && self.made.get(&path).is_some_and(|made| Some(made) == Stamp::of(found.path()).as_ref()) {
                changes.remove(&path);
                continue;
            }
            if !is_lost && found.file_type().is_dir() {
                changed_folder = Some(path.clone());
            }
            changes.insert(path);
        }
        changes
    }

    fn restore(&mut self, path: &Path) -> io::Result<()> {
        let place = self.place_of(path);
        remove(&place)?;
        match self.plan.entries.get(path) {
            None => return Ok(()),
            Some(Entry::Folder) => fs::create_dir(&place)?,
            Some(Entry::Link) => platform::link(path, &place)?,
            Some(Entry::OwnLink(target)) => platform::link(target, &place)?,
            // A file that cannot be read, or for which there is no room, is still there for a trial to find.
            Some(Entry::Copy) => {
                copy(path, &place).or_else(|_| remove(&place).and_then(|()| platform::link(path, &place)))?
            }
        }
        self.made.extend(Stamp::of(&place).map(|stamp| (path.to_owned(), stamp)));
        Ok(())
    }
}

/// Programs choose the newest checkpoint, and trust their caches, by the time of a file.
fn copy(file: &Path, place: &Path) -> io::Result<()> {
    fs::copy(file, place)?;
    copy_time(file, place)
}

fn copy_time(real: &Path, place: &Path) -> io::Result<()> {
    File::open(place)?.set_modified(real.metadata()?.modified()?)
}

impl Stamp {
    fn of(place: &Path) -> Option<Self> {
        let found: Metadata = place.symlink_metadata().ok()?;
        Some(match found.file_type() {
            kind if kind.is_dir() => Self::Folder(found.permissions()),
            kind if kind.is_symlink() => Self::Link(fs::read_link(place).ok()),
            _ => Self::File(found.permissions(), found.len(), found.modified().ok()),
        })
    }
}
