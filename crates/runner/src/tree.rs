//! Finds every process that a child started, even those that left its process group, as torchrun's ranks do.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

const SHORTEST_SCAN_INTERVAL: Duration = Duration::from_millis(20);
/// A process that does not die in this time is stuck in the kernel, and waiting longer would not help.
const KILL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Tree {
    root: Pid,
    mark: OsString,
    system: System,
    /// Each member's start time, which tells it from a later process with the same id.
    members: HashMap<Pid, u64>,
    next_scan: Instant,
}

impl Tree {
    /// Starts `command` with an environment variable that only its descendants have. That finds the orphans among them.
    pub(crate) fn spawn(mut command: Command) -> io::Result<(Child, Self)> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let system = System::new().map_err(|error| io::Error::other(format!("cannot list processes: {error:?}")))?;
        let name = format!("BATCHFIT_TREE_{}_{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let child = command.env(&name, "1").spawn()?;
        let (root, next_scan) = (Pid::from_u32(child.id()), Instant::now() + SHORTEST_SCAN_INTERVAL);
        Ok((child, Self { root, mark: (name + "=1").into(), system, members: HashMap::new(), next_scan }))
    }

    pub(crate) fn pids(&self) -> BTreeSet<u32> {
        self.members.keys().chain([&self.root]).map(|pid| pid.as_u32()).collect()
    }

    /// Scans if it is time to, which on a machine with many processes is less often. Returns whether it did.
    pub(crate) fn scan_if_due(&mut self) -> bool {
        let began = Instant::now();
        if began < self.next_scan {
            return false;
        }
        self.scan();
        self.next_scan = Instant::now() + SHORTEST_SCAN_INTERVAL.max(began.elapsed() * 10).min(Duration::from_secs(1));
        true
    }

    pub(crate) fn scan(&mut self) {
        let basics = ProcessRefreshKind::nothing().without_tasks();
        self.system.refresh_processes_specifics(ProcessesToUpdate::All, true, basics);
        let began = self.system.process(self.root).map_or(u64::MAX, sysinfo::Process::start_time);
        let began = self.members.values().fold(began, |earliest, &start| earliest.min(start));
        let younger = self.system.processes().values().filter(|process| process.start_time() >= began);
        let younger: Vec<Pid> = younger.map(sysinfo::Process::pid).collect();
        let with_environment = basics.with_environ(UpdateKind::OnlyIfNotSet);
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
                }
                !belongs
            });
            if rest.len() == before {
                return;
            }
        }
    }

    /// Kills every member, again and again, as one may start another meanwhile. Returns once they have died.
    pub(crate) fn kill(&mut self) {
        let began = Instant::now();
        while began.elapsed() < KILL_PATIENCE {
            self.scan();
            let members = self.members.keys().filter_map(|pid| self.system.process(*pid));
            let alive =
                members.filter(|process| !matches!(process.status(), ProcessStatus::Zombie | ProcessStatus::Dead));
            if alive.filter(|process| process.kill()).count() == 0 {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
