//! What counts towards the host's budget. Each script takes a mebibyte for a sample, and Python itself about fifteen.

use std::fs;
use std::path::Path;

use crate::stage::Stage;
use crate::support::number;

fn largest(stage: &Stage, script: &str) -> u64 {
    number(&stage.script(script).find("--memory 100MiB --max 200 --no-confirm --tolerance 10%", &[]).json(0)["largest"])
}

#[test]
fn pages_count_once_while_they_are_shared_and_again_once_they_are_copied() {
    let forking = |child: &str| {
        format!(
            "pages = bytearray(b'x') * (SIZE << 20)
for _ in range(3):
    if not os.fork():
        time.sleep(0.2)
        {child}
        time.sleep(0.5)
        os._exit(0)
for _ in range(3):
    os.wait()"
        )
    };
    let stage = Stage::new();
    assert!((65..100).contains(&largest(&stage, &forking("pass"))));
    assert!((15..25).contains(&largest(&stage, &forking("pages[::4096] = bytes(len(pages) // 4096)"))));
}

#[test]
fn a_mapped_data_set_does_not_count() {
    let stage = Stage::new();
    fs::write(stage.beside("data").join("rows"), vec![1; 150 << 20]).unwrap();
    let script = "import mmap
with open('../data/rows') as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as rows:
    sum(rows[::4096])
    batch = bytearray(b'x') * (SIZE << 20)
    time.sleep(0.2)";
    assert!((70..100).contains(&largest(&stage, script)));
}

#[test]
fn shared_memory_counts_once_whether_it_is_mapped_or_not() {
    let scripts = [
        "for _ in range(SIZE): os.write(os.memfd_create('batch'), b'x' * (1 << 20))",
        "import mmap\nfile = os.memfd_create('batch')\nos.ftruncate(file, SIZE << 20)\n\
         pages = mmap.mmap(file, 0)\npages[::4096] = bytes(SIZE << 8)",
    ];
    for script in scripts {
        assert!((70..100).contains(&largest(&Stage::new(), &format!("{script}\ntime.sleep(0.4)"))), "{script}");
    }
}

#[test]
fn files_that_a_trial_writes_to_shared_memory_and_closes_count() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let script = format!(
        "folder = Path({:?})
for old in folder.iterdir(): old.unlink()
for row in range(SIZE): (folder / str(row)).write_bytes(b'x' * (1 << 20))
time.sleep(0.4)",
        folder.path()
    );
    assert!((60..100).contains(&largest(&Stage::new(), &script)));
}

#[test]
fn shared_memory_that_a_trial_made_is_removed_and_no_other() {
    let stage = Stage::new();
    let name = |whose: &str| format!("/dev/shm/batchfit_test_{}_{whose}", std::process::id());
    let (older, neighbours, own) = (name("older"), name("neighbour"), name("trial"));
    fs::write(&older, "a data set").unwrap();
    stage.script(&format!(
        "import ctypes
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
segment = libc.shmget(0, 1 << 20, 0o600)
ctypes.memset(libc.shmat(segment, None, 0), 1, 1 << 20)
held = [open({older:?} + '.new', 'x'), open({own:?}, 'x')]
os.replace({older:?} + '.new', {older:?})
Path('../notes/began').write_text(str(segment))
while not os.path.exists({neighbours:?}): time.sleep(0.01)
print('step')
time.sleep(600)"
    ));
    let notes = stage.beside("notes");
    let mut search = stage.search("--max 1 --no-confirm --ok-pattern step --writable ../notes", &[]);
    let search = search.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).spawn();
    assert!(crate::scene::eventually(|| notes.join("began").exists()));
    fs::write(&neighbours, "another job's").unwrap();
    assert!(search.unwrap().wait().unwrap().success());

    let left = [&older, &neighbours, &own].map(|path| Path::new(path).exists() && fs::remove_file(path).is_ok());
    assert_eq!(left, [true, true, false]);
    let (segment, segments) =
        (fs::read_to_string(notes.join("began")).unwrap(), fs::read_to_string("/proc/sysvipc/shm"));
    assert!(segments.unwrap().lines().all(|row| row.split_whitespace().nth(1) != Some(&segment)));
}
