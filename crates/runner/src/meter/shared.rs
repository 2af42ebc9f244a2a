//! The shared memory that a trial makes. It is in no process's resident size unless it is mapped, and what has a name
//! outlives the trial. Only Linux shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::pace::Pace;
use crate::platform::{self, file_use};

/// Where `shm_open` and `sem_open` keep their objects.
const FOLDER: &str = "/dev/shm";
const UNNAMED: &str = "/memfd:";
const SEGMENTS: &str = "/proc/sysvipc/shm";

#[derive(Debug)]
pub(crate) struct SharedMemory {
    inodes_before: BTreeSet<u64>,
    segments_before: BTreeSet<i32>,
    folder_changed_at: Option<SystemTime>,
    /// Every process that has belonged to the trial.
    pids: BTreeSet<u32>,
    /// The objects that are new, and that the trial was seen to hold. Another program's are new too.
    named: BTreeMap<u64, PathBuf>,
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
            inodes_before: named_objects().into_keys().collect(),
            segments_before: segments().iter().map(|segment| segment.id).collect(),
            folder_changed_at: folder_changed_at(),
            pids: BTreeSet::new(),
            named: BTreeMap::new(),
            mapped_bytes: 0,
            unmapped_bytes: 0,
            pace: Pace::leisurely(),
        }
    }

    /// What the trial's objects hold beyond the `resident_bytes` of shared memory that its processes show.
    pub(super) fn bytes_beyond(&self, resident_bytes: u64) -> u64 {
        self.unmapped_bytes + self.mapped_bytes.saturating_sub(resident_bytes)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Path> {
        self.named.values().map(PathBuf::as_path)
    }

    pub(super) fn sample(&mut self, pids: &BTreeSet<u32>) {
        self.pids.extend(pids);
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
        let mut new = named_objects();
        new.retain(|inode, _| !self.inodes_before.contains(inode));
        let mut sizes: BTreeMap<u64, u64> = pids.iter().flat_map(|&pid| open_objects(pid)).collect();
        sizes.retain(|inode, _| !self.inodes_before.contains(inode));
        let has_objects = !(new.is_empty() && sizes.is_empty());
        let mapped: BTreeSet<u64> = pids.iter().filter(|_| has_objects).flat_map(|&pid| mapped_objects(pid)).collect();

        new.retain(|inode, _| self.named.contains_key(inode) || sizes.contains_key(inode) || mapped.contains(inode));
        self.named = new;
        sizes.extend(self.named.values().filter_map(|path| file_use(path)).map(|file| (file.inode, file.bytes)));
        let files = sizes.iter().map(|(inode, &bytes)| (mapped.contains(inode), bytes));
        let objects: Vec<_> = files.chain(self.own_segments().map(|it| (it.is_attached, it.bytes))).collect();
        let total = |is_mapped: bool| objects.iter().filter(|it| it.0 == is_mapped).map(|it| it.1).sum();
        (self.mapped_bytes, self.unmapped_bytes) = (total(true), total(false));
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
        segments().into_iter().filter(|it| self.pids.contains(&it.creator) && !self.segments_before.contains(&it.id))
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
