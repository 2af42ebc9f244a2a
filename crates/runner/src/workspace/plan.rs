//! Chooses what a shadow holds a copy of, and what it only links to.
//!
//! The shadow mirrors the whole path from the root, so that `../data` is found too. A folder is mirrored whole or is one
//! link, because programs that walk a data set do not follow links to folders inside it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

/// What is copied before the first trial. More would cost time, and few programs write to a larger folder or file.
const FIRST: Allowance = Allowance { entries: 20_000, bytes: 256 << 20 };
/// What is mirrored of a linked folder once a trial has tried to write there.
const ON_DEMAND: Allowance = Allowance { entries: 200_000, ..FIRST };

#[derive(Clone, Copy)]
struct Allowance {
    entries: usize,
    bytes: u64,
}

/// The places that a shadow treats apart, by their absolute paths.
#[derive(Debug)]
pub(super) struct Layout {
    pub folder: PathBuf,
    pub empty: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub config: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Entry {
    Folder,
    Copy,
    /// To the real file or folder, which the guard makes read-only.
    Link,
    /// A link of the user's own, with its target as written.
    OwnLink(PathBuf),
}

/// What stands in the shadow for each real path. A folder comes before what it holds.
#[derive(Debug)]
pub(super) struct Plan {
    pub entries: BTreeMap<PathBuf, Entry>,
    pub layout: Layout,
    scratch: PathBuf,
}

impl Plan {
    pub(super) fn new(layout: Layout, scratch: &Path) -> Self {
        let (folder, config) = (layout.folder.clone(), layout.config.clone());
        let mut plan = Self { entries: BTreeMap::new(), layout, scratch: scratch.to_owned() };
        plan.open_path(&folder);
        plan.mirror(&folder, FIRST);
        for parent in plan.layout.empty.clone().iter().chain(&config).filter_map(|path| path.parent()) {
            // Opening a linked data set would leave a folder of links, so it is mirrored instead.
            if let Some(link) = plan.link_to(parent) {
                plan.mirror(&link, ON_DEMAND);
            }
            plan.open_path(parent);
        }
        plan.apply_layout();
        plan
    }

    /// The link through which a trial reaches the real `path`, if it is one that could be a copy.
    pub(super) fn link_to(&self, path: &Path) -> Option<PathBuf> {
        let link = path.ancestors().find(|above| self.entries.get(*above) == Some(&Entry::Link))?;
        (link.starts_with(&self.layout.folder) && !self.is_writable(link)).then(|| link.to_owned())
    }

    /// Mirrors the linked `folder`.
    pub(super) fn widen(&mut self, folder: &Path) {
        self.mirror(folder, ON_DEMAND);
        self.apply_layout();
    }

    /// Mirrors those of the [`linked_folders`](Self::linked_folders) that can be mirrored whole.
    pub(super) fn widen_all(&mut self) {
        let found = self.small_folders(self.linked_folders(), ON_DEMAND.entries);
        self.add(found, ON_DEMAND);
        self.apply_layout();
    }

    /// The folders of the working folder that are links, but for those that hold tools and not data.
    pub(super) fn linked_folders(&self) -> Vec<PathBuf> {
        let is_tools = |folder: &Path| {
            folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with('.'))
                || ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"].iter().any(|marker| folder.join(marker).exists())
        };
        let links = self.entries.iter().filter(|(path, entry)| **entry == Entry::Link && self.link_to(path).is_some());
        links.map(|(path, _)| path.clone()).filter(|path| path.is_dir() && !is_tools(path)).collect()
    }

    /// The files of the working folder that are too large to have been copied.
    pub(super) fn linked_files(&self) -> impl Iterator<Item = (&PathBuf, fs::Metadata)> {
        let links = self.entries.iter().filter(|(path, entry)| **entry == Entry::Link && self.link_to(path).is_some());
        links.filter_map(|(path, _)| Some((path, path.metadata().ok().filter(fs::Metadata::is_file)?)))
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.layout.writable.iter().any(|writable| path.starts_with(writable))
    }

    /// Makes a folder of `folder` and of each above it, with links to all else that they hold.
    fn open_path(&mut self, folder: &Path) {
        // Trials really write in these, and so have to meet the real ones.
        for step in folder.ancestors().filter(|step| !self.is_writable(step)).collect::<Vec<_>>() {
            if self.entries.insert(step.to_owned(), Entry::Folder) != Some(Entry::Folder) {
                for child in self.children(step) {
                    self.entries.entry(child.into_path()).or_insert(Entry::Link);
                }
            }
        }
    }

    fn children(&self, folder: &Path) -> Vec<walkdir::DirEntry> {
        let children = WalkDir::new(folder).min_depth(1).max_depth(1).into_iter().flatten();
        children.filter(|child| child.path() != self.scratch).collect()
    }

    fn mirror(&mut self, folder: &Path, allowance: Allowance) {
        self.entries.insert(folder.to_owned(), Entry::Folder);
        let (folders, mut found): (Vec<_>, _) =
            self.children(folder).into_iter().partition(|it| it.file_type().is_dir());
        self.entries.extend(folders.iter().map(|child| (child.path().to_owned(), Entry::Link)));
        let left = allowance.entries.saturating_sub(found.len());
        found.extend(self.small_folders(folders.into_iter().map(walkdir::DirEntry::into_path).collect(), left));
        self.add(found, allowance);
    }

    /// Plans what was `found`, with copies of the smallest files.
    fn add(&mut self, found: Vec<walkdir::DirEntry>, allowance: Allowance) {
        let mut files = Vec::new();
        for child in found {
            let entry = match child.file_type() {
                kind if kind.is_dir() => Entry::Folder,
                kind if kind.is_symlink() => fs::read_link(child.path()).map_or(Entry::Link, Entry::OwnLink),
                _ => Entry::Link,
            };
            if child.file_type().is_file() && !self.is_writable(child.path()) {
                files.extend(child.metadata().map(|file| (file.len(), child.path().to_owned())));
            }
            self.entries.insert(child.into_path(), entry);
        }
        files.sort_unstable();
        let mut room = allowance.bytes;
        for (bytes, path) in files.into_iter().take(allowance.entries) {
            let Some(less) = room.checked_sub(bytes) else { break };
            room = less;
            self.entries.insert(path, Entry::Copy);
        }
    }

    /// All that is in those of `folders` that fit in `room` entries together. Each gets an equal share, and what the
    /// small ones leave goes to the rest, so no large one is ever read to its end.
    fn small_folders(&self, mut folders: Vec<PathBuf>, mut room: usize) -> Vec<walkdir::DirEntry> {
        folders.retain(|folder| !self.layout.empty.contains(folder) && !self.is_writable(folder));
        let (mut found, mut last_share) = (Vec::new(), 0);
        while let Some(share) = room.checked_div(folders.len()).filter(|&share| share > last_share) {
            folders.retain(|folder| {
                let walk = WalkDir::new(folder).into_iter().filter_entry(|entry| entry.path() != self.scratch);
                // A folder that cannot be listed whole stays a link, where the trial meets the same error.
                let listed = walk.take(share + 1).collect::<Result<Vec<_>, _>>().ok();
                let Some(entries) = listed.filter(|entries| entries.len() <= share) else { return true };
                room -= entries.len();
                found.extend(entries);
                false
            });
            last_share = share + share / 4;
        }
        found
    }

    fn apply_layout(&mut self) {
        let Self { entries, layout, .. } = self;
        let mut replace = |place: &PathBuf, entry: Entry| {
            // Beyond a link, the real place is reached anyway.
            if place.parent().is_some_and(|parent| entries.get(parent) == Some(&Entry::Folder)) {
                entries.retain(|path, _| !path.starts_with(place));
                entries.insert(place.clone(), entry);
            }
        };
        layout.empty.iter().for_each(|folder| replace(folder, Entry::Folder));
        layout.writable.iter().for_each(|place| replace(place, Entry::Link));
    }
}
