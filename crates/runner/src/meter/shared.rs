//! The shared memory that a trial makes. It is in no process's resident size unless it is mapped, and what has a name
//! outlives the trial. Only Linux shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::WalkDir;

use crate::pace::Pace;
use crate::platform::{self, file_use};

/// Where `shm_open` and `sem_open` keep their objects.
const FOLDER: &str = "/dev/shm";
const UNNAMED: &str = "/memfd:";
/// A data set that someone keeps there is not read to its end.
const DEEPEST_FILE: usize = 3;
const MOST_FILES: usize = 10_000;
const SEGMENTS: &str = "/proc/sysvipc/shm";

#[derive(Debug)]
pub(crate) struct SharedMemory {
    began: SystemTime,
    named_before: BTreeMap<u64, PathBuf>,
    segments_before: BTreeSet<i32>,
    folder_changed_at: Option<SystemTime>,
    /// Every process that has belonged to the trial, with the bytes that it has written to any file.
    written: BTreeMap<u32, u64>,
    /// The objects that are new, and that the trial was seen to hold. Another program's are new too.
    named: BTreeMap<u64, PathBuf>,
    mapped_at_last_look: BTreeSet<u64>,
    mapped_bytes: u64,
    unmapped_bytes: u64,
    pace: Pace,
}

/// A System V segment.
struct Segment {
    id: i32,
    creator: u32,
    is_attached: bool,
    bytes: u64,
}

impl SharedMemory {
    /// Made before the trial starts.
    pub(super) fn begin() -> Self {
        Self {
            began: SystemTime::now(),
            named_before: named_objects(),
            segments_before: segments().iter().map(|segment| segment.id).collect(),
            folder_changed_at: folder_changed_at(),
            written: BTreeMap::new(),
            named: BTreeMap::new(),
            mapped_at_last_look: BTreeSet::new(),
            mapped_bytes: 0,
            unmapped_bytes: 0,
            pace: Pace::leisurely(),
        }
    }

    /// What the trial's objects hold beyond the `resident_bytes` of shared memory that its processes show.
    pub(super) fn bytes_beyond(&self, resident_bytes: u64) -> u64 {
        self.unmapped_bytes + self.mapped_bytes.saturating_sub(resident_bytes)
    }

    /// Whether some object is counted apart from the resident sizes, and so twice if it has been mapped since.
    pub(super) fn counts_unmapped(&self) -> bool {
        self.unmapped_bytes > 0
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Path> {
        self.named.values().map(PathBuf::as_path)
    }

    pub(super) fn sample(&mut self, pids: &BTreeSet<u32>) {
        pids.iter().for_each(|&pid| _ = self.written.entry(pid).or_default());
        // A new object is looked at at once, while its maker still holds it.
        let changed_at = folder_changed_at();
        if std::mem::replace(&mut self.folder_changed_at, changed_at) != changed_at || self.pace.is_due() {
            let mut pace = std::mem::replace(&mut self.pace, Pace::leisurely());
            pace.time(|| self.look(pids));
            self.pace = pace;
        }
    }

    /// Finds what the processes `pids` hold now.
    pub(crate) fn look(&mut self, pids: &BTreeSet<u32>) {
        for &pid in pids {
            let written = self.written.entry(pid).or_default();
            *written = written_bytes(pid).unwrap_or(*written);
        }
        let mut new = named_objects();
        // A name that was there is the user's, even if the trial has put another file under it.
        new.retain(|inode, path| !self.named_before.iter().any(|before| before.0 == inode || before.1 == path));
        let mut sizes: BTreeMap<u64, u64> = pids.iter().flat_map(|&pid| open_objects(pid)).collect();
        sizes.retain(|inode, _| !self.named_before.contains_key(inode));
        let has_objects = !(new.is_empty() && sizes.is_empty());
        let mapped: BTreeSet<u64> = pids.iter().filter(|_| has_objects).flat_map(|&pid| mapped_objects(pid)).collect();

        new.retain(|inode, _| self.named.contains_key(inode) || sizes.contains_key(inode) || mapped.contains(inode));
        self.named = new;
        sizes.extend(self.named.values().filter_map(|path| file_use(path)).map(|file| (file.inode, file.bytes)));
        // The pages of a mapping that is being torn down are still in the resident size.
        let is_mapped = |inode| mapped.contains(inode) || self.mapped_at_last_look.contains(inode);
        let files = sizes.iter().map(|(inode, &bytes)| (is_mapped(inode), bytes));
        let objects: Vec<_> = files.chain(self.own_segments().map(|it| (it.is_attached, it.bytes))).collect();
        let total = |is_mapped: bool| objects.iter().filter(|it| it.0 == is_mapped).map(|it| it.1).sum::<u64>();
        (self.mapped_bytes, self.unmapped_bytes) = (total(true), total(false) + self.closed_bytes(&sizes));
        self.mapped_at_last_look = mapped;
    }

    /// A file that is written and closed between two looks cannot be told from another program's. It is never removed,
    /// but it counts as far as the trial has written that much.
    fn closed_bytes(&self, counted: &BTreeMap<u64, u64>) -> u64 {
        let files = WalkDir::new(FOLDER).max_depth(DEEPEST_FILE).into_iter().flatten().take(MOST_FILES);
        let is_recent =
            |file: &walkdir::DirEntry| file.metadata().ok().and_then(|it| it.modified().ok()) >= Some(self.began);
        let recent = files.filter(is_recent).filter_map(|file| file_use(file.path()));
        let bytes: u64 = recent.filter(|file| !counted.contains_key(&file.inode)).map(|file| file.bytes).sum();
        bytes.min(self.written.values().sum())
    }

    /// Removes what the trial has left, once its processes are dead. What a living process holds is that one's.
    pub(crate) fn remove(&mut self) {
        for segment in self.own_segments().filter(|segment| !segment.is_attached) {
            platform::remove_segment(segment.id);
        }
        let mut left = std::mem::take(&mut self.named);
        left.retain(|&inode, path| file_use(path).is_some_and(|file| file.inode == inode));
        for pid in living_processes().filter(|_| !left.is_empty()).collect::<Vec<_>>() {
            for inode in open_objects(pid).map(|object| object.0).chain(mapped_objects(pid)) {
                left.remove(&inode);
            }
        }
        left.values().for_each(|path| _ = fs::remove_file(path));
    }

    fn own_segments(&self) -> impl Iterator<Item = Segment> {
        segments()
            .into_iter()
            .filter(|it| self.written.contains_key(&it.creator) && !self.segments_before.contains(&it.id))
    }
}

fn folder_changed_at() -> Option<SystemTime> {
    fs::metadata(FOLDER).and_then(|folder| folder.modified()).ok()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn named_objects() -> BTreeMap<u64, PathBuf> {
    entries(FOLDER).map(|entry| entry.path()).filter_map(|path| Some((file_use(&path)?.inode, path))).collect()
}

fn written_bytes(pid: u32) -> Option<u64> {
    let counts = fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
    counts.lines().find_map(|line| line.strip_prefix("wchar: "))?.parse().ok()
}

fn living_processes() -> impl Iterator<Item = u32> {
    entries("/proc").filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Files in the folder's own folders are ordinary files that someone keeps there.
fn is_object(path: &Path) -> bool {
    path.parent() == Some(Path::new(FOLDER)) || path.to_string_lossy().starts_with(UNNAMED)
}

/// The inode and the size of each object that the process has open.
fn open_objects(pid: u32) -> impl Iterator<Item = (u64, u64)> {
    let descriptors = entries(format!("/proc/{pid}/fd")).map(|entry| entry.path());
    let objects = descriptors.filter(|link| fs::read_link(link).is_ok_and(|target| is_object(&target)));
    objects.filter_map(|link| file_use(&link)).map(|file| (file.inode, file.bytes))
}

fn mapped_objects(pid: u32) -> Vec<u64> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let inode = |line: &str| {
        let path = Path::new(&line[line.find('/')?..]);
        line.split_ascii_whitespace().nth(4).filter(|_| is_object(path))?.parse().ok()
    };
    String::from_utf8_lossy(&maps).lines().filter_map(inode).collect()
}

fn segments() -> Vec<Segment> {
    let table = fs::read_to_string(SEGMENTS).unwrap_or_default();
    let mut rows = table.lines().map(|line| line.split_ascii_whitespace().collect::<Vec<_>>());
    let headings = rows.next().unwrap_or_default();
    let segment = |row: Vec<&str>| {
        let cell = |name: &str| row.get(headings.iter().position(|heading| *heading == name)?);
        Some(Segment {
            id: cell("shmid")?.parse().ok()?,
            creator: cell("cpid")?.parse().ok()?,
            is_attached: *cell("nattch")? != "0",
            bytes: cell("rss")?.parse().ok()?,
        })
    };
    rows.filter_map(segment).collect()
}
