//! Quantised models, and generation with the real cache.

use batchfit::candle::CandleBackend;
use batchfit::{
    Budget, DType, Device, ErrorKind, Fill, Input, Launcher, Mode, ModelConfig, Pool, Run, Search, StepSettings, Trial,
    TrialBackend, Workload,
};
use serde_json::json;

use crate::MIB;
use crate::gguf_file::{self, POSITIONS};

fn generating(new_tokens: u64) -> Run {
    Run::new().with_mode(Mode::Generate).with_seq_len(8).with_new_tokens(new_tokens)
}

fn trial(batch: u64, run: &Run) -> Trial {
    let ids = Input::new("input_ids", DType::I64, [batch, 8]).with_fill(Fill::Ones);
    Trial::new(batch).with_run(run).with_inputs(vec![ids]).with_steps(1)
}

#[test]
fn each_architecture_generates_and_forgets_its_cache() {
    let folder = tempfile::tempdir().unwrap();
    for architecture in ["llama", "qwen2", "qwen3", "gemma3", "phi2", "phi3", "glm4", "lfm2"] {
        let path = gguf_file::write(folder.path(), architecture);
        let mut backend = CandleBackend::from_gguf(path, &StepSettings::new(), Mode::Generate).unwrap();
        let mut last_logits = |trial: &Trial| {
            let outcome = backend.run(trial).unwrap_or_else(|error| panic!("{architecture}: {error}"));
            (outcome.name(), backend.last_loss())
        };
        let first = last_logits(&trial(1, &generating(5)));
        assert_eq!(first.0, "fits", "{architecture}");
        assert_ne!(last_logits(&trial(1, &generating(1))), first, "{architecture}");
        match last_logits(&trial(3, &generating(5))) {
            ("size_limit", _) => assert!(["qwen3", "glm4"].contains(&architecture), "{architecture}"),
            // Equal rows give equal logits only if each has its whole prompt in the cache.
            (_, sum) => {
                assert!((sum.unwrap() - 3.0 * first.1.unwrap()).abs() < 0.01, "{architecture}: {sum:?}, {first:?}")
            }
        }
        assert_eq!(last_logits(&trial(1, &Run::new().with_mode(Mode::Infer))).0, "fits", "{architecture}");
        assert_eq!(last_logits(&trial(1, &generating(5))), first, "{architecture}");
        assert_eq!(last_logits(&trial(1, &generating(POSITIONS))).0, "size_limit", "{architecture}");
    }
}

#[test]
fn a_file_that_cannot_run_is_refused_with_the_reason() {
    let folder = tempfile::tempdir().unwrap();
    let (llama, cut_short) = (gguf_file::write(folder.path(), "llama"), folder.path().join("cut.gguf"));
    std::fs::write(&cut_short, &std::fs::read(&llama).unwrap()[..20_000]).unwrap();
    for (path, mode, words) in [
        (llama, Mode::Train, "--mode generate"),
        (gguf_file::write(folder.path(), "olmo2"), Mode::Generate, "llama, qwen2"),
        (folder.path().join("missing.gguf"), Mode::Generate, "a file on this machine"),
        (cut_short, Mode::Generate, "cut.gguf"),
    ] {
        let error = CandleBackend::from_gguf(path, &StepSettings::new(), mode).unwrap_err();
        assert!(error.kind() == ErrorKind::Usage && error.to_string().contains(words), "{error}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_cache_of_the_new_tokens_is_counted() {
    let launcher = Launcher::register_in_test();
    let config = json!({
        "model_type": "llama", "vocab_size": 256, "hidden_size": 128, "num_hidden_layers": 4, "num_attention_heads": 1,
        "intermediate_size": 32, "max_position_embeddings": POSITIONS,
    });
    let workload = Workload::new(ModelConfig::from_json("tiny", &config.to_string()).unwrap()).with_device(Device::Cpu);
    let peak = |new_tokens| {
        let workload = workload.clone().with_run(generating(new_tokens));
        let mut worker = launcher.worker(&workload, Budget::new().with_memory(1024 * MIB)).unwrap();
        let report =
            workload.guide(Search::new().with_max(64).with_start(64).with_confirm(false)).run(&mut worker).unwrap();
        assert_eq!((report.framework.as_deref(), report.run.new_tokens), (Some("candle 0.11"), Some(new_tokens)));
        report.trials[0].outcome.measurement().unwrap().peak_bytes(Pool::HOST).unwrap()
    };
    // Keys and values, in 4 layers of 128 floats, for 64 rows.
    let cache_of_each_token = 2 * 4 * 128 * 4 * 64;
    let grown = peak(96) - peak(32);
    assert!((64 * cache_of_each_token..2 * 64 * cache_of_each_token).contains(&grown), "{grown}");
}
