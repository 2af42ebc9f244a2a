//! Readings of this machine and of real processes.

use batchfit_memory::{HostMemory, ProcessMemory};

#[test]
fn the_host_has_memory_to_spare() {
    let host = HostMemory::read();
    assert!(0 < host.available_bytes && host.available_bytes <= host.total_bytes, "{host:?}");
}

#[test]
fn a_missing_process_has_no_readings() {
    let pid = i32::MAX as u32;
    assert_eq!(ProcessMemory::read(pid), None);
    assert_eq!(batchfit_memory::Shares::read(pid), None);
    assert!(!batchfit_memory::reset_peak(pid));
}

#[cfg(target_os = "linux")]
mod linux {
    use std::hint::black_box;
    use std::process::Command;

    use batchfit_memory::{HostBound, Shares, data_limit_for, reset_peak};
    use rustix::process::{Pid, Resource, Rlimit, WaitId, WaitIdOptions, getrlimit, setrlimit, waitid};

    use super::*;

    const MIB: u64 = 1 << 20;

    /// One test, because these readings and limits belong to the whole process.
    #[test]
    fn readings_and_limits_follow_real_allocations() {
        let pid = std::process::id();
        let read = || ProcessMemory::read(pid).unwrap();
        let block = black_box(vec![1_u8; 96 << 20]);
        assert!(read().resident_bytes > 90 * MIB);
        assert!(Shares::read(pid).unwrap().total_bytes > 90 * MIB);
        drop(block);
        assert!(read().resident_bytes < 48 * MIB && read().peak_bytes.unwrap() > 90 * MIB);
        assert!(reset_peak(pid));
        assert!(read().peak_bytes.unwrap() < 48 * MIB);

        let (before, limit) = (getrlimit(Resource::Data), data_limit_for(128 * MIB).unwrap());
        setrlimit(Resource::Data, Rlimit { current: Some(limit), ..before }).unwrap();
        let fits = |bytes: usize| black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).is_ok();
        let (small, large, host) = (fits(96 << 20), fits(160 << 20), HostMemory::read());
        setrlimit(Resource::Data, before).unwrap();
        assert_eq!((small, large), (true, false));
        assert_eq!((host.available_bytes, host.bound_by), (limit, HostBound::Rlimit));
    }

    #[test]
    fn a_zombie_has_no_reading() {
        let mut child = Command::new("true").spawn().unwrap();
        waitid(WaitId::Pid(Pid::from_child(&child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        assert_eq!(ProcessMemory::read(child.id()), None);
        child.wait().unwrap();
    }
}
