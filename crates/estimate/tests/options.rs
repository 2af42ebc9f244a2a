//! What each option does to an estimate, and what holds for all of them.

use batchfit_backend::Accumulation;
use batchfit_estimate::{Estimate, Estimator, Phase};
use batchfit_model::Model;
use batchfit_run::{Attention, Mode, Optimizer, Precision, Run, Sharding};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const GIB: u64 = 1 << 30;

fn llama(estimator: Estimator) -> Estimate {
    estimator.run(&Model::load("llama-3.1-8b").unwrap()).unwrap()
}

/// So short that the weights, gradients and optimizer are all there is.
fn short() -> Estimator {
    Estimator::new().with_precision(Precision::Bf16).with_seq_len(1)
}

#[track_caller]
fn assert_bytes_per_parameter(estimator: Estimator, expected: std::ops::Range<f64>) {
    let estimate = llama(estimator);
    let found = estimate.peak_bytes as f64 / estimate.parameters as f64;
    assert!(expected.contains(&found), "{found}");
}

#[test]
fn optimizers_hold_what_they_are_known_to() {
    assert_eq!(llama(short()).peak_phase, Phase::Optimizer);
    assert_bytes_per_parameter(short(), 10.0..10.01);
    assert_bytes_per_parameter(short().with_optimizer(Optimizer::AdamWFused), 8.0..8.01);
    // The embedding is a fifteenth of the weights, and its moments stay in fp32.
    assert_bytes_per_parameter(short().with_optimizer(Optimizer::AdamW8Bit), 6.4..6.5);
    assert_bytes_per_parameter(short().with_optimizer(Optimizer::SgdMomentum), 6.0..6.01);
    assert_bytes_per_parameter(short().with_optimizer(Optimizer::Adafactor), 4.0..5.1);
    assert_bytes_per_parameter(short().with_optimizer(Optimizer::Sgd), 4.0..4.01);
    assert_bytes_per_parameter(short().with_lora_rank(8), 2.0..2.01);
}

#[test]
fn qlora_raises_the_embeddings_and_the_head_to_fp32_unless_told_otherwise() {
    let qlora = |precision| short().with_lora_rank(8).with_precision(precision);
    let as_loaded = Run::new().with_no_upcast(true);
    assert_bytes_per_parameter(qlora(Precision::Int8).with_run(as_loaded.clone()), 1.1..1.2);
    assert_bytes_per_parameter(qlora(Precision::Int4).with_run(as_loaded), 0.7..0.8);
    assert_bytes_per_parameter(qlora(Precision::Int4), 1.0..1.1);
}

#[test]
fn lora_dropout_keeps_a_mask_for_each_adapter() {
    let peak = |rate| llama(short().with_lora_rank(8).with_run(Run::new().with_lora_dropout(rate)).with_seq_len(512));
    // One byte for each input of the queries' and the values' adapters, but the first block's inputs need no gradient.
    assert_eq!(peak(0.05).peak_bytes - peak(0.0).peak_bytes, 31 * 2 * 512 * 4096);
}

#[test]
fn each_stage_of_sharding_splits_one_more_part() {
    let eight = |sharding| short().with_optimizer(Optimizer::AdamWFused).with_gpus(8).with_sharding(sharding);
    assert_bytes_per_parameter(eight(Sharding::Ddp), 10.0..10.01);
    assert_bytes_per_parameter(eight(Sharding::Zero1), 6.5..6.51);
    // FSDP keeps its shard beside the gathered weights, and the embeddings' gradients whole until they are reduced.
    assert_bytes_per_parameter(eight(Sharding::Zero2), 3.0..3.6);
    assert_bytes_per_parameter(eight(Sharding::Zero3), 1.0..2.0);
}

#[test]
fn tensor_parallelism_splits_the_weights_and_the_cache_down_to_one_head() {
    let on = |gpus| llama(Estimator::new().with_mode(Mode::Serve).with_gpus(gpus));
    assert_eq!((on(4).kv_cache_bytes * 4, on(16).kv_cache_bytes * 8), (on(1).kv_cache_bytes, on(1).kv_cache_bytes));
    assert!((on(4).breakdown.weights * 4).abs_diff(on(1).breakdown.weights) < GIB / 100);
}

#[test]
fn chunked_prefill_keeps_the_cache_and_drops_the_activations() {
    let whole = Estimator::new().with_mode(Mode::Generate).with_seq_len(65_536);
    let (chunked, whole) = (llama(whole.clone().with_prefill_chunk(512)), llama(whole));
    assert_eq!(chunked.kv_cache_bytes, whole.kv_cache_bytes);
    assert!(chunked.breakdown.kv_cache >= chunked.kv_cache_bytes && chunked.peak_bytes + 4 * GIB < whole.peak_bytes);
}

#[test]
fn lora_counts_its_adapters_as_peft_does() {
    assert_eq!(llama(short().with_lora_rank(16)).trainable_parameters, 6_815_744);
    assert_eq!(llama(short().with_lora_rank(16).with_lora_targets(["all-linear"])).trainable_parameters, 41_943_040);
}

#[test]
fn an_effective_batch_is_met_exactly_with_the_gradients_kept() {
    let gpt2 = |estimator: Estimator| {
        estimator.with_seq_len(512).with_memory(16 * GIB).run(&Model::load("gpt2").unwrap()).unwrap()
    };
    let estimate = gpt2(Estimator::new().with_effective_batch(200).with_gpus(2).with_base_lr(1e-4, 100));
    assert_eq!((estimate.accumulation, estimate.learning_rate), (Some(Accumulation::new(10, 10, 2)), Some(2e-4)));
    assert!(estimate.fits == Some(true) && estimate.breakdown.gradients >= 2 * estimate.gradient_bytes);

    let given = gpt2(Estimator::new().with_batch(4).with_accumulation(8));
    assert_eq!(given.accumulation.unwrap().effective_batch, 32);
}

#[test]
fn weights_that_do_not_fit_are_never_batch_one() {
    let estimate = llama(Estimator::new().with_memory(8 * GIB));
    assert_eq!((estimate.max_batch, estimate.fits, estimate.powers_of_two.len()), (Some(0), Some(false), 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 48, ..ProptestConfig::default() })]

    #[test]
    fn the_limits_are_exact_boundaries(
        preset in prop::sample::select(vec!["distilgpt2", "minilm-l6", "tiny-llama", "t5-small"]),
        mode in prop::sample::select(vec![Mode::Train, Mode::Infer]),
        attention in prop::sample::select(vec![Attention::Sdpa, Attention::Eager]),
        checkpointing: bool,
        batch in 1..200_u64,
        seq_len in 1..256_u64,
        memory in GIB..16 * GIB,
    ) {
        let model = Model::load(preset).unwrap();
        let base = Estimator::new().with_mode(mode).with_attention(attention).with_checkpointing(checkpointing);
        let at = |batch, seq_len| base.clone().with_batch(batch).with_seq_len(seq_len);
        let fits = |batch, seq_len| {
            at(batch, seq_len).run(&model).is_ok_and(|run| (run.peak_bytes + run.overhead_bytes) as f64 <= memory as f64 * 0.9)
        };
        let estimate = at(batch, seq_len).with_memory(memory).run(&model).unwrap();
        let (most, longest) = (estimate.max_batch.unwrap(), estimate.max_seq_len.unwrap());
        prop_assert!((most == 0 || fits(most, seq_len)) && !fits(most + 1, seq_len));
        prop_assert!(longest == 0 || fits(batch, longest));
        prop_assert!(estimate.curve.last().is_some_and(|end| end.seq_len == longest) || !fits(batch, longest + 1));
        prop_assert!(estimate.curve.is_sorted_by(|shorter, longer| shorter.max_batch >= longer.max_batch));
    }

    #[test]
    fn extreme_settings_give_an_answer_or_an_error(counts in prop::array::uniform6(prop_oneof![0..3_u64, Just(1 << 24), Just(1 << 32), any::<u64>()]), mode in 0..4_usize) {
        let [batch, seq_len, gpus, rank, memory, new_tokens] = counts;
        let mode = [Mode::Train, Mode::Infer, Mode::Generate, Mode::Serve][mode];
        let estimator = Estimator::new().with_mode(mode).with_batch(batch.max(1)).with_seq_len(seq_len.max(1)).with_memory(memory);
        let estimator = estimator.with_gpus(gpus % 3 + 1).with_lora_rank(rank % 5 + 1).with_new_tokens(new_tokens % 2);
        if let Ok(estimate) = estimator.run(&Model::load("tiny-llama").unwrap()) {
            prop_assert!(estimate.peak_bytes >= estimate.breakdown.weights && estimate.breakdown.weights > 0);
        }
    }
}

/// A real step of TRL 1.20 on a CPU took 250 MiB more for each sequence of 256 tokens, where a GPU's takes next to nothing.
#[test]
fn without_triton_trls_tile_grows_with_the_batch() {
    let model = batchfit_model::Model::load("smollm2-135m").unwrap();
    let run = batchfit_run::Run::new().with_seq_len(256).with_checkpointing(true).with_fused_loss(true);
    let each = |device| {
        let estimator = batchfit_estimate::Estimator::new().with_run(run.clone()).with_device(device);
        estimator.run(&model).unwrap().bytes_per_sample >> 20
    };
    assert!((250..300).contains(&each(batchfit_run::Device::Cpu)) && each(batchfit_run::Device::Auto) < 50);
}

#[test]
fn with_an_effective_batch_a_change_promises_the_largest_batch_that_it_then_has() {
    let model = Model::load("llama-3.1-8b").unwrap();
    let given = Estimator::new().with_gpu("a100-40gb".parse().unwrap()).with_seq_len(512).with_effective_batch(2);
    let changes = given.run(&model).unwrap().changes;
    let promised = |flag: &str| changes.iter().find(|change| change.flags[0] == flag).map(|change| change.max_batch);
    assert_eq!(promised("--lora-rank"), given.clone().with_lora_rank(16).run(&model).unwrap().max_batch);
}
