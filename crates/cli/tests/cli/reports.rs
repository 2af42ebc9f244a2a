//! Where `--report` writes. What its pages show is tested in `tests/browser`.

use std::fs;

use tempfile::TempDir;

use crate::support::{PYTHON, Ran, batchfit, command};

fn run_in(folder: &TempDir, words: &str, more: &[&str]) -> Ran {
    command(words, more).current_dir(folder).output().unwrap().into()
}

fn names(folder: &TempDir) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_bad_path_is_refused_before_any_trial() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("config.json"), "{}").unwrap();
    let cases = [
        ("missing/r.html", "its folder does not exist"),
        (".", "it is a folder"),
        ("new/", "it names no file"),
        ("config.json", "is not an HTML page"),
    ];
    for (path, cause) in cases {
        let words = format!("find --memory 1GiB --report {path} -- {PYTHON} -c");
        run_in(&folder, &words, &["open('a-trial-ran', 'w')"]).failed_saying(2, cause);
    }
    assert_eq!(names(&folder), ["config.json"]);
    assert_eq!(fs::read_to_string(folder.path().join("config.json")).unwrap(), "{}");
}

#[test]
fn an_earlier_report_is_replaced_by_a_result_and_kept_after_an_error() {
    let folder = TempDir::new().unwrap();
    let read = || fs::read_to_string(folder.path().join("r.html")).unwrap();
    run_in(&folder, "estimate gpt2 --gpu t4 --json --report r.html", &[]).json(0);
    let first = read();
    assert!(first.contains("Fits on T4"));

    run_in(&folder, &format!("find --memory 1GiB --report r.html -- {PYTHON} -c 1/0"), &[]).failed_saying(3, "Zero");
    assert_eq!(read(), first);
    run_in(&folder, "estimate gpt2 --gpu t4 --batch 999 --json --report r.html", &[]).json(1);
    assert!(read().contains("Does not fit on T4"));
    assert_eq!(names(&folder), ["r.html"]);
}

#[test]
#[cfg(unix)]
fn a_report_is_written_through_a_link_and_as_readable_as_any_new_file() {
    let folder = TempDir::new().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("plain.html"), "").unwrap();
    std::os::unix::fs::symlink("plain.html", path("link.html")).unwrap();
    for name in ["link.html", "new.html"] {
        run_in(&folder, "estimate gpt2 --json --report", &[name]).json(0);
    }
    assert!(path("link.html").is_symlink() && fs::read_to_string(path("plain.html")).unwrap().contains("<svg"));
    assert_eq!(
        path("new.html").metadata().unwrap().permissions(),
        path("plain.html").metadata().unwrap().permissions()
    );
}

#[test]
fn with_a_model_the_list_of_cards_has_the_largest_batch_on_each() {
    let listed = batchfit("estimate gpt2 --batch 4 --list-gpus --json", &[]).json(0);
    let on_t4 = listed["cards"].as_array().unwrap().iter().find(|card| card["name"] == "T4").unwrap();
    let alone = batchfit("estimate gpt2 --batch 4 --gpu t4 --json", &[]).json(0);
    assert_eq!((&on_t4["max_batch"], &on_t4["fits"]), (&alone["max_batch"], &alone["fits"]));
}
