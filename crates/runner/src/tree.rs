//! Finds every process that a child started, even those that left its process group, as torchrun's ranks do.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use batchfit_memory::other_vendors_gpu;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use crate::pace::Pace;
use crate::workspace::{Guard, mentions_launcher};

const SHORTEST_SCAN_INTERVAL: Duration = Duration::from_millis(20);
/// A process that does not die in this time is stuck in the kernel, and waiting longer would not help.
const KILL_PATIENCE: Duration = Duration::from_secs(10);
/// How long to wait for a process that may be a member to show its environment.
const DOUBT_PATIENCE: Duration = Duration::from_millis(200);

/// An environment variable that only one child and its descendants have. It finds the orphans among them.
pub(crate) struct Mark(String);

impl Mark {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        // A process in a container may have the same id as this one.
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        Self(format!("BATCHFIT_TREE_{}_{time:X}_{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    /// As it stands in an environment.
    pub(crate) fn entry(&self) -> String {
        format!("{}=1", self.0)
    }
}

#[derive(Debug)]
pub(crate) struct Tree {
    root: Pid,
    mark: OsString,
    system: System,
    /// Each member's start time, which tells it from a later process with the same id.
    members: HashMap<Pid, u64>,
    next_scan: Instant,
    showed_work: bool,
    other_vendors_gpu: Option<&'static str>,
    libraries_pace: Pace,
}

impl Tree {
    pub(crate) fn spawn(mut command: Command, guard: Option<&Guard>, mark: &Mark) -> io::Result<(Child, Self)> {
        let system = System::new().map_err(|error| io::Error::other(format!("cannot list processes: {error:?}")))?;
        command.env(&mark.0, "1");
        let child = match guard {
            Some(guard) => guard.spawn(command)?,
            None => command.spawn()?,
        };
        let (root, next_scan) = (Pid::from_u32(child.id()), Instant::now() + SHORTEST_SCAN_INTERVAL);
        let (members, showed_work, other_vendors_gpu) = Default::default();
        let (mark, libraries_pace) = (mark.entry().into(), Pace::rarely());
        Ok((child, Self { root, mark, system, members, next_scan, showed_work, other_vendors_gpu, libraries_pace }))
    }

    pub(crate) fn pids(&self) -> BTreeSet<u32> {
        self.members.keys().chain([&self.root]).map(|pid| pid.as_u32()).collect()
    }

    /// Whether any member has been more than a launcher that waits for work elsewhere.
    pub(crate) fn showed_work(&self) -> bool {
        self.showed_work
    }

    /// The maker of a GPU other than NVIDIA's, if any member has been seen to use one.
    pub(crate) fn other_vendors_gpu(&self) -> Option<&'static str> {
        self.other_vendors_gpu
    }

    /// Whether a launcher was among the living members at the last scan.
    pub(crate) fn has_launcher(&self) -> bool {
        let members = self.members.keys().filter_map(|pid| self.system.process(*pid));
        let mut living = members.filter(|process| process.status() != ProcessStatus::Zombie);
        living.any(|process| mentions_launcher(&process.name().to_string_lossy()))
    }

    /// Scans if it is time to, which on a machine with many processes is less often. Returns whether it did.
    pub(crate) fn scan_if_due(&mut self) -> bool {
        let began = Instant::now();
        if began < self.next_scan {
            return false;
        }
        self.scan();
        if self.other_vendors_gpu.is_none() && self.libraries_pace.is_due() {
            let pids = self.pids();
            self.other_vendors_gpu = self.libraries_pace.time(|| pids.into_iter().find_map(other_vendors_gpu));
        }
        self.next_scan = Instant::now() + SHORTEST_SCAN_INTERVAL.max(began.elapsed() * 10).min(Duration::from_secs(1));
        true
    }

    /// Returns whether a member may have been missed: a process has no environment while it starts a program.
    pub(crate) fn scan(&mut self) -> bool {
        let basics = ProcessRefreshKind::nothing().without_tasks();
        self.system.refresh_processes_specifics(ProcessesToUpdate::All, true, basics);
        let began = self.system.process(self.root).map_or(u64::MAX, sysinfo::Process::start_time);
        let began = self.members.values().fold(began, |earliest, &start| earliest.min(start));
        let younger = self.system.processes().values().filter(|process| process.start_time() >= began);
        let younger: Vec<Pid> = younger.map(sysinfo::Process::pid).collect();
        let with_environment = basics.with_environ(UpdateKind::OnlyIfNotSet);
        let with_environment =
            if self.showed_work { with_environment } else { with_environment.with_cmd(UpdateKind::Always) };
        self.system.refresh_processes_specifics(ProcessesToUpdate::Some(&younger), false, with_environment);

        let known = std::mem::take(&mut self.members);
        let mut rest: Vec<_> = younger.iter().filter_map(|pid| self.system.process(*pid)).collect();
        loop {
            let before = rest.len();
            rest.retain(|process| {
                let belongs = process.pid() == self.root
                    || known.get(&process.pid()) == Some(&process.start_time())
                    || process.parent().is_some_and(|parent| self.members.contains_key(&parent))
                    || process.environ().contains(&self.mark);
                if belongs {
                    self.members.insert(process.pid(), process.start_time());
                    let command_line = process.cmd().join(" ".as_ref());
                    self.showed_work |= !command_line.is_empty() && !mentions_launcher(&command_line.to_string_lossy());
                }
                !belongs
            });
            if rest.len() == before {
                let busy = |status| matches!(status, ProcessStatus::Run | ProcessStatus::UninterruptibleDiskSleep);
                return cfg!(target_os = "linux")
                    && rest.iter().any(|process| process.environ().is_empty() && busy(process.status()));
            }
        }
    }

    /// Kills every member, again and again, as one may start another meanwhile. Returns once they have died.
    pub(crate) fn kill(&mut self) {
        let (began, mut was_clear) = (Instant::now(), false);
        while began.elapsed() < KILL_PATIENCE {
            let in_doubt = self.scan() && began.elapsed() < DOUBT_PATIENCE;
            let members = self.members.keys().filter_map(|pid| self.system.process(*pid));
            // A process whose first thread has ended reads as a zombie, so those get the signal too.
            let signalled = members.filter(|process| process.kill());
            let alive =
                signalled.filter(|process| !matches!(process.status(), ProcessStatus::Zombie | ProcessStatus::Dead));
            let is_clear = alive.count() == 0 && !in_doubt;
            // One scan misses the child of a member that forks and exits while it runs.
            if is_clear && was_clear {
                return;
            }
            if !is_clear {
                std::thread::sleep(Duration::from_millis(1));
            }
            was_clear = is_clear;
        }
    }
}
