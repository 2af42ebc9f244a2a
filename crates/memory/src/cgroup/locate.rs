//! Finds the folders of this process's memory cgroups.

use std::path::{Component, Path, PathBuf};

use super::read_text;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Version {
    V1,
    V2,
}

struct Mount {
    version: Version,
    /// The cgroup that appears at `point`.
    cgroup: PathBuf,
    point: PathBuf,
}

/// Every visible level, from this process's own cgroups up to the top of their mounts.
pub(super) fn levels(root: &Path) -> Vec<(Version, PathBuf)> {
    let mounts: Vec<Mount> = read_text(&root.join("proc/self/mountinfo")).lines().filter_map(parse_mount).collect();
    let mut levels = Vec::new();
    for (version, own) in read_text(&root.join("proc/self/cgroup")).lines().filter_map(parse_membership) {
        for mount in mounts.iter().filter(|mount| mount.version == version) {
            let top = root.join(mount.point.strip_prefix("/").unwrap_or(&mount.point));
            if let Some(below) = path_in_mount(own, mount, &top) {
                levels.extend(below.ancestors().map(|level| (version, top.join(level))));
            }
        }
    }
    levels
}

/// Where the cgroup `own` lies below the mount's folder `top`. `None` if the mount shows another branch.
fn path_in_mount(own: &Path, mount: &Mount, top: &Path) -> Option<PathBuf> {
    let is_parent = |part: &Component| *part == Component::ParentDir;
    if let Ok(below) = own.strip_prefix(&mount.cgroup) {
        return (!below.components().any(|part| is_parent(&part))).then(|| below.to_owned());
    }
    // A mount made outside this cgroup namespace shows as "/../..": the names between are hidden, so look for them.
    let hidden_levels = mount.cgroup.components().filter(is_parent).count();
    if hidden_levels == 0 || mount.cgroup.file_name().is_some() {
        return None;
    }
    let mut folders = vec![top.to_owned()];
    for _ in 0..hidden_levels {
        let entries = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
        folders = entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    }
    let (own, pid) = (own.strip_prefix("/").ok()?, std::process::id().to_string());
    let holds_us = |folder: &PathBuf| read_text(&folder.join("cgroup.procs")).lines().any(|line| line == pid);
    let found = folders.iter().map(|folder| folder.join(own)).find(holds_us);
    // Failing that, the top of the mount is still an ancestor.
    Some(found.and_then(|folder| Some(folder.strip_prefix(top).ok()?.to_owned())).unwrap_or_default())
}

/// Reads `ID:CONTROLLERS:PATH`.
fn parse_membership(line: &str) -> Option<(Version, &Path)> {
    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
    let version =
        if controllers.is_empty() { Version::V2 } else { names_memory(controllers).then_some(Version::V1)? };
    Some((version, Path::new(path)))
}

/// Reads `ID PARENT DEVICE ROOT POINT OPTIONS [TAGS] - TYPE SOURCE OPTIONS`.
fn parse_mount(line: &str) -> Option<Mount> {
    let (place, kind) = line.split_once(" - ")?;
    let mut kind = kind.split(' ');
    let version = match kind.next()? {
        "cgroup2" => Version::V2,
        "cgroup" if names_memory(kind.nth(1)?) => Version::V1,
        _ => return None,
    };
    let mut paths = place.split(' ').skip(3).map(unescape);
    Some(Mount { version, cgroup: paths.next()?, point: paths.next()? })
}

fn names_memory(list: &str) -> bool {
    list.split(',').any(|name| name == "memory")
}

/// Undoes the kernel's four escapes. The backslash comes last, so that what it yields is not read again.
fn unescape(field: &str) -> PathBuf {
    field.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\").into()
}
