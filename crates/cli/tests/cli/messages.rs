//! Help, `shapes`, and the errors for bad input.

use serde_json::json;

use crate::support::batchfit;

#[test]
#[cfg(unix)]
fn help() {
    insta::assert_snapshot!(
        ["--help", "find --help", "estimate --help", "resolve --help", "cache --help"]
            .map(|words| batchfit(words, &[]).stdout)
            .join("\n")
    );
}

#[test]
fn shapes_are_listed_as_text_and_as_json() {
    let spec = r##"{"input_ids": "(b, t)", "centroids": "(b, 2), bf16", "#constraints": "t=1.5b, b=-1"}"##;
    assert_eq!(batchfit("shapes --size 3", &[spec]).stdout, "input_ids: i64 (3, 4)\ncentroids: bf16 (3, 2)\n");
    let report = batchfit("shapes --json --size 3", &[spec]).json(0);
    let input = &report["inputs"][0];
    assert_eq!(
        json!([report["schema"], input["name"], input["dtype"], input["shape"]]),
        json!([1, "input_ids", "i64", [3, 4]])
    );
}

#[test]
#[cfg(unix)]
fn bad_input_names_its_cause() {
    let cases = [
        "shapes (b,t),t=u,u=t,b=-1 --size 2",
        "shapes (b,t),b=-1 --size 2",
        "shapes (-1,4 --size 2",
        "find --axis seqlen",
        "find --seq-len 1000",
        "find --memory 24",
        "find --headroom 10",
        "find --min 9 --max 3",
        "find --reserve 1GiB --device cpu --memory 512MiB",
        "find --device gpu",
        "find --model tiny-gtp2",
        "find --model ./missing/config.json",
        "find --model gpt2 -- true",
        "find --seq-len 8 -- true",
        "find --objective throughput -- true",
        "find --effective-batch 10 --gpus 4",
        "find --oom-pattern ( -- true",
        "find --memory 1GiB -- no-such-program {batch}",
        "find --mode generate --backend candle --memory 1GiB",
        "estimate",
        "estimate gpt2 --gpu h1000",
        "estimate gpt2 --seq-len 2000",
        "estimate gpt2 --batch 0",
        "estimate gpt2 --precision int4",
        "estimate gpt2 --lora-rank 8 --lora-targets q_proj",
        "estimate gpt2 --mode infer --gpus 5",
        "estimate bert-base --mode generate",
        "estimate --params seven",
    ];
    let transcript = cases.map(|words| {
        let ran = batchfit(words, &[]);
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(2), ""), "{words}");
        format!("$ batchfit {words}\n{}", ran.stderr)
    });
    insta::assert_snapshot!(transcript.join("\n"));
}

#[test]
fn the_version_names_the_backends_and_completions_name_the_flags() {
    let version = batchfit("--version", &[]).stdout;
    assert!(version.contains("pytorch") && version.contains("candle") == cfg!(feature = "candle"), "{version}");
    assert!(batchfit("completions bash", &[]).stdout.contains("--effective-batch"));
}
