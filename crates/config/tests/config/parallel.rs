//! DeepSpeed, FSDP and the launcher, in a config and in the files that it names.

use std::fs;

use batchfit_config::{ConfigError, ConfigFile, Demand, Overrides, Reading};
use batchfit_run::{Precision, Run, Sharding};

use crate::{AXOLOTL, LLAMA_FACTORY, SCRIPT, TRL, V1, read, read_with};

/// The config lies in a folder of examples, and the others at the top, as in the tools' repositories.
fn read_among(text: &str, files: &[(&str, &str)], run: Run) -> Result<Reading, ConfigError> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("examples")).unwrap();
    for (name, text) in files.iter().chain(&[("examples/run.yaml", text)]) {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let file = ConfigFile::read(&folder.path().join("examples/run.yaml"))?;
    file.document().read(&file.document().sizes(None)?, &Overrides { run, ..Overrides::default() })
}

fn spread(reading: &Reading) -> (Option<u64>, Option<Sharding>, Option<u64>) {
    (reading.run.gpus, reading.run.sharding, reading.data_parallel)
}

#[test]
fn deepspeeds_file_gives_the_stage_the_offloading_and_the_buckets() {
    let json = r#"{"bf16": {"enabled": "auto"}, "train_micro_batch_size_per_gpu": "auto", "zero_optimization":
        {"stage": 2, "reduce_bucket_size": 2e8, "overlap_comm": true, "offload_optimizer": {"device": "cpu"}}}"#;
    let text = format!("{LLAMA_FACTORY}finetuning_type: full\nbf16: true\ndeepspeed: ds.json");
    let reading = read_among(&text, &[("ds.json", json)], Run::new().with_gpus(4)).unwrap();
    assert_eq!(
        (spread(&reading), reading.method.bucket_values),
        ((Some(4), Some(Sharding::Zero2), Some(4)), 400_000_000)
    );
    let Run { precision, master_weights, offload_optimizer, mixed_precision, .. } = reading.run;
    assert_eq!((precision, mixed_precision), (Some(Precision::Bf16), None));
    assert_eq!([master_weights, offload_optimizer], [Some(true); 2]);

    let alone = read_among(&text, &[("ds.json", json)], Run::new()).unwrap();
    assert!(spread(&alone) == (None, None, None) && alone.warnings[0].contains("--gpus"), "{alone:?}");
    let partly = read_among(&text, &[("ds.json", &json.replace(r#""cpu""#, r#""cpu", "ratio": 0.3"#))], Run::new());
    assert_eq!(partly.unwrap().run.offload_optimizer, None);
}

#[test]
fn a_file_that_is_missing_is_refused_unless_the_sharding_is_given() {
    let text = format!("{AXOLOTL}deepspeed: no/such.json");
    let error = read_with(&text, Run::new()).unwrap_err().to_string();
    assert!(error.contains("`deepspeed` names no/such.json") && error.contains("--sharding"), "{error}");
    let given = read_with(&text, Run::new().with_gpus(2).with_sharding(Sharding::Zero2)).unwrap();
    assert_eq!(given.run.master_weights, Some(true));
}

#[test]
fn a_batch_that_deepspeeds_file_fixes_is_the_only_one() {
    let reading = read(&format!("{SCRIPT}deepspeed: {{train_micro_batch_size_per_gpu: 4, train_batch_size: 64}}"));
    let demands: Vec<_> = reading.rules.iter().map(|rule| (rule.key.as_str(), rule.demand)).collect();
    let expected = [
        ("deepspeed.train_micro_batch_size_per_gpu", Demand::Exactly(4)),
        ("deepspeed.train_batch_size", Demand::StepOf(64)),
    ];
    assert_eq!(demands, expected);
}

#[test]
fn accelerates_file_gives_the_gpus_and_may_name_deepspeeds() {
    let text = format!("{TRL}accelerate_config: launch.yaml");
    let launch = "distributed_type: DEEPSPEED\nnum_processes: 4\ndeepspeed_config: {deepspeed_config_file: ds.json}";
    let files = [("launch.yaml", launch), ("ds.json", r#"{"zero_optimization": {"stage": 3}}"#)];
    assert_eq!(spread(&read_among(&text, &files, Run::new()).unwrap()), (Some(4), Some(Sharding::Zero3), Some(4)));

    let fsdp =
        "distributed_type: FSDP\nnum_processes: 2\nfsdp_config: {fsdp_reshard_after_forward: false, next_release: 1}";
    let error = read_among(&text, &[("launch.yaml", fsdp)], Run::new()).unwrap_err().to_string();
    assert!(error.contains("launch.yaml, line 3") && error.contains("accelerate_config.fsdp_config.next_"), "{error}");
    let by_name = read(&format!("{TRL}accelerate_config: zero2\nnum_processes: 2"));
    assert_eq!(spread(&by_name), (Some(2), Some(Sharding::Zero2), Some(2)));
}

#[test]
fn fsdp_is_counted_on_the_gpus_that_share_its_state() {
    let (third, four) = (Some(Sharding::Zero3), Run::new().with_gpus(4));
    for (start, more, given, expected) in [
        (SCRIPT, "fsdp: full_shard auto_wrap", Run::new(), (Some(2), third, None)),
        (SCRIPT, "fsdp: [shard_grad_op]", four.clone(), (Some(4), Some(Sharding::Zero2), Some(4))),
        (SCRIPT, "fsdp: hybrid_shard", four.clone(), (Some(4), None, Some(4))),
        (
            AXOLOTL,
            "fsdp_config: {offload_params: false}\ndp_shard_size: 4\ndp_replicate_size: 2",
            Run::new(),
            (Some(4), third, Some(8)),
        ),
        (
            AXOLOTL,
            "fsdp_config: {offload_params: false}\ntensor_parallel_size: 2",
            four.clone(),
            (Some(2), third, Some(2)),
        ),
        (V1, "dist_config: {name: fsdp2}\ncp_size: 2", four.clone(), (Some(4), third, Some(2))),
    ] {
        assert_eq!(spread(&read_with(&format!("{start}{more}"), given).unwrap()), expected, "{more}");
    }
}

#[test]
fn fsdp_trains_in_fp32_and_holds_whole_gradients_unless_it_syncs_each_batch() {
    let fsdp =
        format!("{SCRIPT}dtype: bfloat16\nbf16: true\nfsdp: true\nfsdp_config: {{activation_checkpointing: true}}\n");
    let reading = read(&fsdp);
    assert_eq!((reading.run.precision, reading.run.checkpointing), (Some(Precision::AmpBf16), Some(true)));
    let syncing =
        read(&format!("{fsdp}accelerator_config: {{gradient_accumulation_kwargs: {{sync_each_batch: true}}}}"));
    assert!(reading.method.accumulates_unsharded && !syncing.method.accumulates_unsharded);
}

#[test]
fn fsdp_saves_only_where_the_tool_applies_it() {
    let offloads = |start: &str, more: &str, gpus| {
        read_with(&format!("{start}{more}"), Run::new().with_gpus(gpus)).unwrap().run.offload_optimizer == Some(true)
    };
    assert!(offloads(SCRIPT, "fsdp: true\nfsdp_config: {cpu_offload: true}", 2));
    assert!(offloads(AXOLOTL, "fsdp_config: {offload_params: true}", 2));
    assert!(!offloads(SCRIPT, "fsdp: true\nfsdp_config: {cpu_offload: true}", 1));
    assert!(!offloads(SCRIPT, "fsdp: true\nfsdp_config: {offload_params: true}", 2));
    let unswitched = read_with(&format!("{SCRIPT}fsdp_config: {{version: 2}}"), Run::new().with_gpus(8)).unwrap();
    assert_eq!(unswitched.run.sharding, None);
}
