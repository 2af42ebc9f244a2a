use std::fs;

const V2: &str = "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";
const V1_NO_LIMIT: &str = "9223372036854771712\n";

/// The total and available bytes on a file system that holds only these files.
fn read(membership: &str, mounts: &str, files: &[(&str, &str)]) -> Option<(u64, u64)> {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in [("proc/self/cgroup", membership), ("proc/self/mountinfo", mounts)].iter().chain(files) {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    super::allowance(root.path()).map(|allowance| (allowance.total, allowance.available))
}

#[test]
fn a_busy_parent_binds_before_a_tighter_child() {
    let files = [
        ("cg/pod/memory.max", "1000\n"),
        ("cg/pod/memory.current", "900\n"),
        ("cg/pod/job/memory.max", "500\n"),
        ("cg/pod/job/memory.current", "100\n"),
        ("cg/pod/job/step/memory.max", "max\n"),
        ("cg/other/memory.max", "5\n"),
    ];
    assert_eq!(read("0::/pod/job/step\n", V2, &files), Some((500, 100)));
}

#[test]
fn the_throttling_limit_counts_and_usage_above_it_leaves_nothing() {
    let files = [("cg/memory.max", "max"), ("cg/memory.high", "300"), ("cg/memory.current", "310")];
    assert_eq!(read("0::/", V2, &files), Some((300, 0)));
}

#[test]
fn page_cache_is_available_but_shared_memory_is_not() {
    let stat = "anon 200\nfile 650\nshmem 150\ninactive_file 300\nactive_file 200\nslab_reclaimable 50\n";
    let files = [("cg/memory.max", "1000"), ("cg/memory.current", "900"), ("cg/memory.stat", stat)];
    assert_eq!(read("0::/", V2, &files), Some((1000, 650)));
}

#[test]
fn a_hybrid_layout_reads_the_version_that_has_the_controller() {
    let mounts = "1 0 0:1 / /cg/cpu rw - cgroup cgroup rw,cpu\n\
                  2 0 0:2 / /cg/mem rw - cgroup cgroup rw,blkio,memory\n\
                  3 0 0:3 / /cg/unified rw - cgroup2 cgroup2 rw";
    let files = [
        ("cg/cpu/a:b/memory.limit_in_bytes", "1"),
        ("cg/mem/memory.limit_in_bytes", V1_NO_LIMIT),
        ("cg/mem/a:b/memory.limit_in_bytes", "800"),
        ("cg/mem/a:b/memory.usage_in_bytes", "500"),
        ("cg/mem/a:b/memory.stat", "inactive_file 1\ntotal_inactive_file 100\ntotal_active_file 50\n"),
    ];
    assert_eq!(read("5:cpu:/x\n4:blkio,memory:/a:b\n0::/\n", mounts, &files), Some((800, 450)));
}

#[test]
fn a_container_sees_its_own_branch_and_the_limit_above_it() {
    let mounts = "2 0 0:2 /docker/abc /cg ro - cgroup cgroup rw,memory\n\
                  3 0 0:2 /docker/ab /neighbour ro - cgroup cgroup rw,memory";
    let files = [
        ("cg/inner/memory.limit_in_bytes", V1_NO_LIMIT),
        ("cg/inner/memory.stat", "hierarchical_memory_limit 700\n"),
        ("cg/inner/memory.usage_in_bytes", "100"),
        ("neighbour/memory.limit_in_bytes", "1"),
    ];
    assert_eq!(read("4:memory:/docker/abc/inner", mounts, &files), Some((700, 600)));
}

#[test]
fn escapes_in_mount_paths_are_undone() {
    let mounts = r"2 0 0:2 /a\134x2db /my\040cg rw - cgroup2 none rw";
    assert_eq!(read(r"0::/a\x2db/job", mounts, &[("my cg/job/memory.max", "64")]), Some((64, 64)));
}

#[test]
fn a_mount_from_outside_the_namespace_is_searched_for_this_process() {
    let pid = format!("{}\n", std::process::id());
    let files = [
        ("cg/pods/theirs/memory.max", "1"),
        ("cg/pods/theirs/cgroup.procs", "0\n"),
        ("cg/pods/ours/memory.max", "400"),
        ("cg/pods/ours/cgroup.procs", pid.as_str()),
    ];
    assert_eq!(read("0::/", "2 0 0:2 /../.. /cg rw - cgroup2 none rw", &files), Some((400, 400)));
}

#[test]
fn a_namespace_that_the_process_has_left_does_not_bind_it() {
    assert_eq!(read("0::/../elsewhere", V2, &[("cg/memory.max", "1")]), None);
}

#[test]
fn no_limit_and_unreadable_files_give_no_allowance() {
    let v1 = "2 0 0:2 / /cg rw - cgroup cgroup rw,memory";
    assert_eq!(read("4:memory:/", v1, &[("cg/memory.limit_in_bytes", V1_NO_LIMIT)]), None);
    assert_eq!(read("0::/", V2, &[("cg/memory.max", "max"), ("cg/memory.high", "max")]), None);
    assert_eq!(read("0::/gone", V2, &[("cg/memory.max", "-lots")]), None);
    assert_eq!(read("nonsense\n::", "1 - cgroup2\n - \n", &[]), None);
}
