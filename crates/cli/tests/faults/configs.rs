//! A size that lives in a config file.

use crate::stage::Stage;

#[test]
fn the_copy_has_the_size_at_every_key_and_all_else_as_it_was() {
    let configs = [
        ("c.yaml", "# mine\r\ntrain:\r\n  bs: 8  # why\r\n  out: runs\r\neval_bs: auto\r\n", "bs: (\\d+)"),
        ("c.json", r#"{"train": {"bs": 8, "out": "runs"}, "eval_bs": null, "mine": 1}"#, "bs\": (\\d+)"),
        ("../c.toml", "eval_bs = 1 # mine\n[train]\nbs = 8\nout = 'runs'\n", "bs = (\\d+)"),
    ];
    for (name, text, pattern) in configs {
        let stage = Stage::new();
        stage.write(name, text).script(
            "import re
text = Path(sys.argv[1]).read_text()
first, second = map(int, re.findall(sys.argv[2], text))
assert first == second and 'mine' in text and sys.argv[3] in text and 'runs' not in text
step(first)",
        );
        let flags = format!("--config {name} --key train.bs --key eval_bs --tmp-key train.out");
        for (more, path) in [("", "{config}"), ("", name), ("--unguarded", "{config}")] {
            assert_eq!(stage.find(&format!("{flags} {more}"), &[path, pattern, "{tmp}"]).json(0)["largest"], 20);
        }
        assert_eq!(std::fs::read_to_string(stage.path(name)).unwrap(), text);
    }
}

#[test]
fn what_cannot_carry_the_size_is_refused_before_any_trial() {
    let stage = Stage::new();
    stage.write("c.yaml", "train:\n  batch_size: 8\n").script("sys.exit('no trial may run')");
    let refusals = [
        ("--config c.yaml --key batch_size", "{config}", "use `train.batch_size`"),
        ("--config c.yaml --key train", "{config}", "c.yaml"),
        ("--config c.yaml", "{config}", "--key"),
        ("--config none.yaml --key a", "{config}", "none.yaml"),
        ("", "{config}", "--config"),
        ("--config c.yaml --key train.batch_size --unguarded", "c.yaml", "{config}"),
    ];
    for (flags, arg, words) in refusals {
        stage.find(flags, &[arg]).failed_saying(2, words);
    }
}

#[test]
fn the_real_config_is_never_written_even_where_trials_may_write() {
    for flags in ["--writable .", "--writable conf", "--writable conf/c.json", "--empty conf"] {
        let stage = Stage::new();
        stage.write("conf/c.json", r#"{"bs": 7}"#).script("step(json.load(open(sys.argv[1]))['bs'])");
        assert_eq!(stage.find(&format!("{flags} --config conf/c.json --key bs"), &["{config}"]).json(0)["largest"], 20);
    }
}

#[test]
fn a_config_that_is_named_by_its_absolute_path_is_the_copy_too_and_one_that_is_not_read_is_an_error() {
    let stage = Stage::new();
    let path = stage.write("conf/c.json", r#"{"bs": 7, "token": "hush"}"#).path("conf/c.json");
    let flags = "--max 400 --ok-pattern bs --config conf/c.json --key bs";
    stage.script("config = json.load(open(sys.argv[1]))\nprint(config, end=' ')\nstep(config['bs'])");
    let report = stage.find(flags, &[path.to_str().unwrap()]).json(0);
    assert!(report["largest"] == 20 && !report.to_string().contains("hush"), "{report}");

    // Not every file system tells of reading.
    let probe = stage.write("../probe", "x").path("../probe");
    let long_ago = std::fs::FileTimes::new().set_accessed(std::time::UNIX_EPOCH);
    std::fs::File::open(&probe).unwrap().set_times(long_ago).unwrap();
    if std::fs::read(&probe).is_ok() && probe.metadata().unwrap().accessed().unwrap() > std::time::UNIX_EPOCH {
        stage
            .script(&format!("print(json.load(open({path:?})))"))
            .find(flags, &[])
            .failed_saying(3, "never read the copy");
    }
}
