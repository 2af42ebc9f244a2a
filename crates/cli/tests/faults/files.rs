//! What trials may do to files. `Stage::find` checks that the working folder is as it was.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::stage::{PYTHON, Stage};
use crate::support::Ran;

#[track_caller]
fn assert_finds_20(ran: &Ran) {
    let report = ran.json(0);
    assert!(report["largest"] == 20 && report["confirmed"] == true, "{report}");
}

#[test]
fn each_trial_finds_the_folder_as_it_is_whatever_the_last_one_did() {
    let stage = Stage::new();
    stage.write("run/1.ckpt", "one").write("run/log", "old\n").write("données/a b", "rows").write("../up/there", "up");
    symlink("run/1.ckpt", stage.path("last")).unwrap();
    for name in ["run/1.ckpt", "run"] {
        File::open(stage.path(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    stage.script(
        "assert sorted(os.listdir('run')) == ['1.ckpt', 'log'] and not os.path.exists('new')
assert [Path(p).read_text() for p in ('last', 'run/log', 'données/a b', '../up/there')] == ['one', 'old\\n', 'rows', 'up']
assert os.path.getmtime('run/1.ckpt') == os.path.getmtime('run') == 0 and os.environ['PWD'] == os.getcwd()
open('run/log', 'a').write('more')
Path('last').write_text('two')
os.rename('run/1.ckpt', 'moved')
shutil.rmtree('données')
os.symlink('/', 'données')
os.makedirs('new/locked/in')
os.chmod('new/locked', 0)
os.chmod('run', 0o500)
step()",
    );
    assert_finds_20(&stage.find("", &[]));
}

#[test]
fn a_write_elsewhere_is_refused_with_its_path_and_the_ways_out() {
    let stage = Stage::new();
    stage.write("run/log", "kept").write("../out/log", "kept");
    symlink(stage.beside("out"), stage.path("linked")).unwrap();
    let (inside, outside) = (stage.path("run/log"), stage.beside("out").join("log"));
    let writes = [
        (format!("open({inside:?}, 'w')"), &inside),
        (format!("os.remove({inside:?})"), &inside),
        (format!("os.truncate({outside:?}, 0)"), &outside),
        ("open('../out/log', 'a')".to_owned(), &outside),
        ("sys.exit(os.system('echo > linked/log') > 0)".to_owned(), &outside),
    ];
    for (write, path) in writes {
        let ran = stage.script(&write).find("", &[]);
        for words in [&format!("write to {} was refused", path.display()), "{tmp}", "--empty", "--writable"] {
            ran.failed_saying(3, words);
        }
        assert_eq!(fs::read_to_string(path).unwrap(), "kept");
    }
}

#[test]
fn a_script_that_is_named_by_its_absolute_path_writes_beside_its_shadow() {
    let stage = Stage::new();
    let (script, before) =
        (stage.script("Path(__file__).with_name('log').touch()\nstep()").path("train.py"), stage.files());
    let mut search = stage.command("find --json --memory 1GiB --start 20 --", &[&PYTHON, script.to_str().unwrap()]);
    assert_finds_20(&search.output().unwrap().into());
    assert_eq!(stage.files(), before);
}

#[test]
fn a_refusal_that_names_no_path_gets_the_likely_one() {
    let stage = Stage::new();
    let script =
        "try: open(sys.argv[1] + '/last.pt', 'w')\nexcept OSError: sys.exit('open file failed: Permission denied')";
    let out = stage.beside("out");
    let ran = stage.script(script).find("", &[out.to_str().unwrap()]);
    ran.failed_saying(3, &format!("may be a write to {} that", out.display()));
}

#[test]
fn a_large_file_or_folder_is_copied_once_a_trial_writes_to_it() {
    let stage = Stage::new();
    File::create(stage.path("last.pt")).unwrap().set_len(300 << 20).unwrap();
    fs::create_dir(stage.path("data")).unwrap();
    (0..20_001).for_each(|row| _ = File::create(stage.path(&format!("data/{row}"))).unwrap());
    stage.script("assert os.path.islink('last.pt') and os.path.islink('data') and os.path.exists('data/7')\nstep()");
    assert_finds_20(&stage.find("--start 20", &[]));
    stage.script(
        "assert not os.path.exists('data/index') and os.path.getsize('last.pt') == 300 << 20
open('data/index', 'w')
try: open('last.pt', 'w')
except OSError: sys.exit('open file failed with strerror: Permission denied')
step()",
    );
    assert_finds_20(&stage.find("--start 20 --max 21", &[]));
    stage.script("assert len(list(Path('.').rglob('2000?'))) == 1\nstep()");
    assert_finds_20(&stage.find("--start 20 --max 21", &[]));
}

#[test]
fn tmp_is_an_empty_folder_and_so_is_one_that_is_named_empty() {
    let stage = Stage::new();
    stage.write("runs/a/9.ckpt", "finished").write("runs/b/9.ckpt", "another").script(
        "for folder in sys.argv[1:] + [os.environ['TMPDIR']]:
    assert os.listdir(folder) == []
    Path(folder, '1.ckpt').touch()
assert os.listdir('runs/b') == ['9.ckpt']
step()",
    );
    assert_finds_20(&stage.find("--empty runs/a", &["{tmp}", "runs/a"]));
    let absolute = stage.path("runs/a").display().to_string();
    assert_finds_20(&stage.find(&format!("--empty {absolute}"), &[&absolute]));
    assert_finds_20(&stage.find("--empty runs/a", &[&absolute]));
    stage.find("--empty .", &[]).failed_saying(2, "--empty cannot be");
}

#[test]
fn trials_really_write_where_they_are_allowed_to() {
    for flags in ["--writable state", "--unguarded"] {
        let stage = Stage::new();
        stage.script("os.makedirs('state', exist_ok=True)\nprint(SIZE, file=open('state/sizes', 'a'))\nstep()");
        assert_finds_20(&stage.search(&format!("{flags} --start 20 --max 21"), &[]).output().unwrap().into());
        assert_eq!(fs::read_to_string(stage.path("state/sizes")).unwrap(), "20\n21\n18\n");
    }
}

#[test]
fn caches_are_open_unless_they_hold_the_users_own_folders() {
    let stage = Stage::new();
    stage.script("Path.home().joinpath('.cache/model').touch()\nPath(os.environ['HF_HOME'], 'model').touch()\nstep()");
    let with_hub_in = |folder| Ran::from(stage.search("--start 20", &[]).env("HF_HOME", folder).output().unwrap());
    assert_finds_20(&with_hub_in(stage.beside("hub")));
    assert!(stage.beside("hub").join("model").exists() && stage.beside("home").join(".cache/model").exists());
    with_hub_in(stage.beside("work")).failed_saying(3, "was refused");

    stage
        .write("../disk/runs/1.ckpt", "kept")
        .script("Path(os.environ['HF_HOME'], 'hub/model').touch()\nos.remove('../disk/runs/1.ckpt')");
    with_hub_in(stage.beside("disk")).failed_saying(3, "1.ckpt was refused");
}

#[test]
fn a_worker_keeps_what_it_wrote_while_loading_and_loses_what_a_trial_wrote() {
    let stage = Stage::new();
    stage.write("run/1.ckpt", "one").script(
        "Path('unpacked').touch()
print('@batchfit', json.dumps({'type': 'ready', 'protocol': 1}))
for trial in map(json.loads, sys.stdin):
    assert os.listdir('run') == ['1.ckpt'] and os.path.exists('unpacked')
    os.rename('run/1.ckpt', 'run/2.ckpt')
    if len(sys.argv) > 1:
        open(sys.argv[1], 'w')
    outcome = 'fits' if trial['size'] <= 20 else 'size_limit'
    print('@batchfit', json.dumps({'type': 'result', 'id': trial['id'], 'outcome': outcome}))",
    );
    assert_finds_20(&stage.find("--worker", &[]));
    stage.find("--worker", &[stage.path("run/1.ckpt").to_str().unwrap()]).failed_saying(3, "was refused");
}

#[test]
fn a_launcher_that_no_guard_follows_needs_tmp_or_leave() {
    let stage = Stage::new();
    stage.script("step()").write("../bin/srun", "#!/bin/sh\nexec \"$@\"\n").write("job.sh", "srun \"$@\" || true\n");
    fs::set_permissions(stage.path("../bin/srun"), fs::Permissions::from_mode(0o755)).unwrap();
    let find = |flags: &str, launcher: &str, last: &str| {
        let mut command =
            stage.command(&format!("find --json --start 20 {flags} -- {launcher}"), &[&PYTHON, "train.py", last]);
        Ran::from(command.env("PATH", format!("{}:/bin:/usr/bin", stage.beside("bin").display())).output().unwrap())
    };
    for launcher in ["srun", "env A=1 srun", "sh job.sh"] {
        let refused = find("", launcher, "out");
        ["`srun`", "{tmp}", "--unguarded"].iter().for_each(|words| refused.failed_saying(2, words));
    }
    assert_finds_20(&find("", "srun", "{tmp}"));
    assert_finds_20(&find("--unguarded", "srun", "out"));

    stage.write("../bin/srun", "#!/bin/sh\nexit 0\n");
    find("--memory 1GiB", "srun", "{tmp}").failed_saying(2, "the budget cannot be kept");
}

#[test]
#[cfg(target_os = "linux")]
fn a_kernel_without_a_guard_needs_tmp_or_leave() {
    let stage = Stage::new();
    let old_kernel = stage.beside("bin").join("old_kernel");
    let source = format!("{}/old_kernel.c", crate::scene::PROGRAMS);
    assert!(std::process::Command::new("cc").arg(source).arg("-o").arg(&old_kernel).status().unwrap().success());
    stage.script("step()");
    let find = |flags: &str, args: &[&str]| {
        let search = stage.search(flags, args);
        let mut command = std::process::Command::new(&old_kernel);
        command.arg(search.get_program()).args(search.get_args()).current_dir(stage.beside("work"));
        Ran::from(command.output().unwrap())
    };
    find("--no-cache", &[]).failed_saying(2, "does not offer Landlock");
    assert_finds_20(&find("--no-cache", &["{tmp}"]));
    assert_finds_20(&find("--no-cache --unguarded", &[]));
}

#[test]
fn trackers_are_off_and_the_users_own_sitecustomize_runs() {
    let stage = Stage::new();
    stage.write("../site/sitecustomize.py", "import os\nos.environ['CUSTOMISED'] = 'yes'\n").script(
        "assert os.environ['WANDB_MODE'] == 'disabled' and os.environ['CUSTOMISED'] == 'yes'
assert 'MLFLOW_RUN_ID' not in os.environ and not os.environ['MLFLOW_TRACKING_URI'].startswith('http')
step()",
    );
    let mut search = stage.search("--start 20", &[]);
    search.envs([("WANDB_MODE", "online"), ("MLFLOW_RUN_ID", "7"), ("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")]);
    assert_finds_20(&search.env("PYTHONPATH", stage.beside("site")).output().unwrap().into());
}

#[test]
fn an_output_may_not_replace_another_or_an_input() {
    let stage = Stage::new();
    stage.script("sys.exit('no trial may run')").write("c.yaml", "bs: 1\n").write("lengths.txt", "3\n");
    symlink("x", stage.path("also-x")).unwrap();
    let commands = [
        "profile --out x --report ./x --worker -- false",
        "profile --out x --report also-x --worker -- false",
        "find --config c.yaml --key bs --report ../work/c.yaml -- false",
        "find --report train.py -- python3 train.py",
        "plan lengths.txt --max-tokens 9 --report lengths.txt",
    ];
    let before = stage.files();
    for words in commands {
        Ran::from(stage.command(words, &[]).output().unwrap()).failed_saying(2, "one would overwrite the other");
    }
    assert_eq!(stage.files(), before);
}
