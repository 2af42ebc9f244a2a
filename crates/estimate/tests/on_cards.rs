//! What a run takes of a card: the allocator, the verdict, and the settings that real runs have.

use batchfit_estimate::{Estimate, Estimator, Verdict};
use batchfit_model::{Model, ModelConfig};
use batchfit_run::{Attention, Mode, Optimizer, Precision, Run, Sharding};
use serde::Deserialize;

const GIB: u64 = 1 << 30;

#[derive(Debug, Deserialize)]
struct Case {
    config: serde_json::Value,
    run: Run,
    batch: u64,
    peak_bytes: Option<u64>,
    gradient_bytes: Option<u64>,
    reserved_bytes: Option<u64>,
    #[serde(default)]
    ran_out: bool,
}

fn on(card: &str, line: &str) -> (Case, Estimate) {
    let case: Case = serde_json::from_str(line).unwrap();
    let model = Model::from_config(&ModelConfig::from_json("case", &case.config.to_string()).unwrap()).unwrap();
    let estimator = Estimator::new().with_run(case.run.clone()).with_batch(case.batch).with_gpu(card.parse().unwrap());
    (case, estimator.run(&model).unwrap())
}

fn is_within(share: f64, estimated: u64, reference: Option<u64>) -> bool {
    reference.is_none_or(|reference| (estimated as f64 / reference as f64 - 1.0).abs() <= share)
}

fn llama(run: Run, estimator: Estimator) -> Estimate {
    estimator.with_run(run).run(&Model::load("llama-3.1-8b").unwrap()).unwrap()
}

fn lora() -> Run {
    Run::new().with_lora_rank(16).with_checkpointing(true)
}

/// Measured by the authors of fitcheck, https://github.com/Anassbzdd/fitcheck, under the MIT licence.
#[test]
fn runs_on_a_real_t4_are_foreseen() {
    for (case, estimate) in include_str!("measured.jsonl").lines().map(|line| on("t4", line)) {
        assert!(is_within(0.03, estimate.peak_bytes, case.peak_bytes), "{} in {case:?}", estimate.peak_bytes);
        assert!(
            is_within(0.06, estimate.reserved_bytes, case.reserved_bytes),
            "{} in {case:?}",
            estimate.reserved_bytes
        );
        assert_eq!(estimate.verdict == Some(Verdict::No), case.ran_out, "{} in {case:?}", estimate.required_bytes);
    }
}

/// The references are live tensors under peft 0.22, made as those of `peaks.jsonl`.
#[test]
fn dora_whole_layers_regexes_experts_and_partial_checkpointing_hold_what_pytorch_does() {
    for (case, estimate) in include_str!("adapters.jsonl").lines().map(|line| on("l4", line)) {
        assert!(is_within(0.01, estimate.peak_bytes, case.peak_bytes), "{} in {case:?}", estimate.peak_bytes);
        assert_eq!(Some(estimate.gradient_bytes), case.gradient_bytes, "{case:?}");
    }
}

#[test]
fn the_verdict_follows_the_smallest_card() {
    let required = llama(lora(), Estimator::new()).required_bytes;
    let on = |bytes| llama(lora(), Estimator::new().with_memory(bytes));
    let verdicts = [required - 1, required, required * 10 / 9 - 1024, required * 10 / 9 + 1024]
        .map(|bytes| on(bytes).verdict.unwrap());
    assert_eq!(verdicts, [Verdict::No, Verdict::Tight, Verdict::Tight, Verdict::Fits]);
    assert_eq!((on(required).fits, on(required).max_batch), (Some(false), Some(0)));
    let by_hand = llama(lora(), Estimator::new().with_overhead(GIB));
    assert!(by_hand.required_bytes == by_hand.peak_bytes + GIB && by_hand.reserved_bytes > by_hand.peak_bytes);
}

#[test]
fn expandable_segments_waste_next_to_nothing() {
    let waste = |expandable| {
        let run = lora()
            .with_attention(Attention::Eager)
            .with_precision(Precision::Int4)
            .with_expandable_segments(expandable);
        llama(run, Estimator::new().with_batch(4)).overhead_bytes - GIB / 2
    };
    assert!(waste(true) < GIB / 2 && waste(false) > GIB, "{} and {}", waste(true), waste(false));
}

#[test]
fn a_fused_loss_makes_no_full_logits() {
    let logits = |run: Run| llama(run.with_seq_len(8192), Estimator::new()).breakdown.logits;
    assert!(logits(lora()) > 8192 * 128_256 * 12 && logits(lora().with_fused_loss(true)) < 8192 * 128_256);
}

#[test]
fn master_weights_add_sixteen_bytes_for_each_parameter_at_the_step() {
    let run = Run::new().with_seq_len(1).with_optimizer(Optimizer::AdamWFused).with_master_weights(true);
    let estimate = llama(run, Estimator::new());
    assert_eq!(estimate.breakdown.optimizer, 16 * estimate.parameters);
}

#[test]
fn without_a_fused_kernel_attention_holds_its_scores() {
    let run = Run::new().with_lora_rank(16).with_precision(Precision::Fp32).with_unpadded(true);
    let peak = |card: &str| llama(run.clone(), Estimator::new().with_gpu(card.parse().unwrap())).peak_bytes;
    let scores = 32 * 32 * 2048 * 2048 * 4;
    assert!(["mi300x", "apple-silicon-128gb"].into_iter().all(|card| peak(card) > peak("h100") + scores));
    assert_eq!(peak("t4"), peak("gb10"));
}

/// fms-acceleration's authors ran out of memory with Llama 2 70B, whose blocks are the same, on two A100s.
#[test]
fn qlora_under_fsdp_keeps_each_blocks_input_through_backward() {
    let run = lora().with_precision(Precision::Int4).with_no_upcast(true).with_unpadded(true).with_seq_len(4096);
    let on_two = Estimator::new().with_run(run).with_gpus(2).with_sharding(Sharding::Zero3);
    let on_two =
        on_two.with_lora_targets(["q_proj", "k_proj", "v_proj", "o_proj"]).with_gpu("a100-80gb".parse().unwrap());
    let verdict = |batch| on_two.clone().with_batch(batch).run(&Model::load("llama-3.1-70b").unwrap()).unwrap().verdict;
    assert_eq!([2, 4].map(verdict), [Some(Verdict::Fits), Some(Verdict::No)]);
}

#[test]
fn several_gpus_leave_room_for_nccl() {
    let overhead = |mode, gpus| llama(Run::new().with_mode(mode).with_gpus(gpus), Estimator::new()).overhead_bytes;
    assert_eq!(overhead(Mode::Serve, 2) - overhead(Mode::Serve, 1), 2 * GIB);
    assert!(overhead(Mode::Infer, 2) > GIB + GIB / 2);
}

#[test]
fn a_new_token_never_makes_a_chunked_prompt_cheaper() {
    let run = Run::new().with_mode(Mode::Generate).with_seq_len(32768).with_prefill_chunk(8192);
    let required = |tokens| llama(run.clone().with_new_tokens(tokens), Estimator::new().with_batch(8)).required_bytes;
    assert!(required(1) >= required(0) / 100 * 99);
}

/// The counts are peft 0.22's.
#[test]
fn a_regex_is_matched_against_each_familys_own_paths() {
    let trained = |model: &str, regex: &str| {
        let estimate = Estimator::new().with_lora_rank(16).with_lora_targets([regex]).run(&Model::load(model).unwrap());
        estimate.map(|estimate| estimate.trainable_parameters).map_err(|error| error.to_string())
    };
    assert_eq!(trained("minilm-l6", r"encoder\.layer\.\d+\.attention\.self\.query"), Ok(73_728));
    assert_eq!(trained("t5-small", r".*\.layer\.\d\.DenseReluDense\.wi"), Ok(12 * 16 * (512 + 2048)));
    assert!(trained("gpt2", ".*(c_attn|wte)").unwrap_err().contains("not counted"));
    assert!(trained("gpt2", r"(.*)*(?=x)\1y|.*c_attn").unwrap_err().contains("takes too long"));
}

#[test]
fn before_ampere_attention_in_bf16_holds_its_scores() {
    let peak = |card: &str, precision| {
        llama(Run::new().with_precision(precision).with_lora_rank(8), Estimator::new().with_gpu(card.parse().unwrap()))
            .peak_bytes
    };
    let scores_in_fp32 = 32 * 32 * 2048 * 2048 * 4;
    assert!(peak("t4", Precision::Bf16) >= peak("l4", Precision::Bf16) + scores_in_fp32);
    assert_eq!(peak("t4", Precision::Fp16), peak("l4", Precision::Fp16));
}
