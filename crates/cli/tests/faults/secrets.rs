//! What a report may tell of a command and its environment.

use std::fs;

use crate::stage::Stage;
use crate::support::Ran;

#[test]
fn no_argument_and_no_secret_of_the_environment_reaches_the_page_or_the_json() {
    for (failure, code) in [("CUDA error: out of memory", 0), ("ValueError: no such row", 3)] {
        let stage = Stage::new();
        stage.script(&format!("if SIZE > 5: sys.exit(f'{failure} {{sys.argv}} {{os.environ[\"MY_TOKEN\"]}}')"));
        let args = ["--bs", "{batch}", "--harmless-name", "hush1", "postgres://me:hush2@db/runs", "--pin=hush3"];
        let mut search = stage.search("--report ../report.html", &args);
        let ran = Ran::from(search.env("MY_TOKEN", "hush4").output().unwrap());
        let (json, page) = (ran.json(code).to_string(), fs::read_to_string(stage.path("../report.html")).unwrap());
        assert!(json.contains(failure) && !json.contains("hush") && !ran.stderr.contains("hush4"), "{json}");
        assert!(["train.py", "--bs", "{batch}", failure].iter().all(|shown| page.contains(shown)), "{page}");
        assert!(!page.contains("hush"), "{page}");
    }
}

#[test]
fn a_config_that_is_written_is_not_printed() {
    for flags in ["", "--json"] {
        let stage = Stage::new();
        stage.write("c.yaml", "bs: auto\nhub_token: hush\n");
        let words = format!("resolve c.yaml --key bs --model gpt2 --gpu t4 --seq-len 64 --write {flags}");
        let ran = Ran::from(stage.command(&words, &[]).output().unwrap());
        assert!(
            ran.code == Some(0) && !(ran.stdout.clone() + &ran.stderr).contains("hush"),
            "{}{}",
            ran.stdout,
            ran.stderr
        );
        assert!(!fs::read_to_string(stage.path("c.yaml")).unwrap().contains("auto"));
    }
}
