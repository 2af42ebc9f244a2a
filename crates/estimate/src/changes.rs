//! What would make a run fit.

use batchfit_backend::Accumulation;
use batchfit_model::architecture::Output;
use batchfit_run::{Attention, KvDtype, Mode, Optimizer, Precision, Run, Sharding};

use crate::footprint::Footprint;
use crate::setup::Setup;
use crate::{Card, Change, Estimate, Estimator};

const SUGGESTED_LORA_RANK: u64 = 16;
const SUGGESTED_CHUNK: u64 = 512;
const MOST_GPUS: u64 = 1024;
/// A shorter length than this is no longer the same job.
const SHORTEST_SUGGESTED: u64 = 16;

/// Words, flags, and the same change to the settings.
type Remedy = (&'static str, String, fn(Estimator) -> Estimator);

pub(crate) fn that_fit(setup: &Setup<'_>, footprint: &Footprint, estimate: &Estimate) -> Vec<Change> {
    let (settings, batch) = (setup.settings, estimate.batch);
    let max_batch = |settings: &Estimator| {
        let mut changed = Setup::new(settings, setup.model).ok()?;
        // After the change, an effective batch may need no accumulation.
        let (footprint, ..) = settings.settle(&mut changed, Footprint::of);
        let adapts_nothing = changed.lora.is_some() && footprint.inventory.adapters == 0.0;
        // Most changes are not enough, and the live tensors show that without a replay.
        let room = settings.room().filter(|room| !adapts_nothing && footprint.most_live(room.bytes) >= batch)?;
        Some(room.max_batch_beside(batch, &footprint))
    };
    let fitting = |words: &str, flags: &str, max_batch: Option<u64>| {
        Some(change(words, flags, max_batch.filter(|&most| most >= batch)?))
    };
    let mut changes = Vec::new();

    changes.extend(smaller_batch(setup, estimate));
    let remedies = remedies(setup);
    let alone = |(words, flags, apply): &Remedy| fitting(words, flags, max_batch(&apply(settings.clone())));
    let singles: Vec<_> = remedies.iter().filter_map(alone).collect();
    if singles.is_empty() {
        changes
            .extend(fewest_together(&remedies, settings, |settings| max_batch(settings).filter(|&most| most >= batch)));
    }
    changes.extend(singles);

    if let Some(length) = estimate.max_seq_len.filter(|&length| length >= SHORTEST_SUGGESTED) {
        changes.extend(fitting(
            "a shorter length",
            &format!("--seq-len {length}"),
            max_batch(&settings.clone().with_seq_len(length)),
        ));
    }
    let room_on = |card: &Card| settings.clone().with_gpu(*card).room();
    let larger = Card::all()
        .iter()
        .find(|card| !card.is_unified && room_on(card).is_some_and(|room| room.holds(footprint, batch)));
    changes.extend(larger.and_then(|card| {
        let flags = format!("--gpu {}", card.id());
        fitting(&format!("a larger card: {}", card.name), &flags, max_batch(&settings.clone().with_gpu(*card)))
    }));
    changes.extend(more_gpus(setup, footprint, batch).find_map(|(gpus, sharded)| {
        let (words, extra) =
            if setup.mode == Mode::Train { ("with FSDP", " --sharding zero3") } else { ("tensor-parallel", "") };
        fitting(&format!("{gpus} GPUs, {words}"), &format!("--gpus {gpus}{extra}"), max_batch(&sharded))
    }));
    changes
}

/// In training the same batch in parts, if that fits: accumulating holds the gradients during the forward pass too.
fn smaller_batch(setup: &Setup<'_>, estimate: &Estimate) -> Option<Change> {
    let settings = setup.settings;
    let most = estimate.max_batch.filter(|&most| most > 0)?;
    if setup.mode == Mode::Train && settings.effective_batch.is_none() {
        let most = settings.room()?.max_batch(&Footprint::of(&Setup { accumulating: true, ..setup.clone() }));
        let whole = estimate.batch.saturating_mul(settings.run.accumulation.unwrap_or(1));
        if let Some(way) = Accumulation::ways_to(whole, 1).into_iter().find(|way| way.micro_batch <= most) {
            let flags = format!("--batch {} --accumulation {}", way.micro_batch, way.steps);
            return Some(change("a smaller batch, with gradient accumulation", &flags, most));
        }
    }
    Some(change("a smaller batch", &format!("--batch {most}"), most))
}

/// The changes to the settings that apply, from those that cost nothing to those that change what is learnt.
fn remedies(setup: &Setup<'_>) -> Vec<Remedy> {
    let (training, generating) = (setup.mode == Mode::Train, matches!(setup.mode, Mode::Generate | Mode::Serve));
    let full_tuning = training && setup.lora.is_none();
    let bits = setup.quantized_bits.unwrap_or(16.0);
    let mut remedies: Vec<Remedy> = Vec::new();
    let mut offer =
        |applies: bool, words, flags: &str, apply| remedies.extend(applies.then(|| (words, flags.to_owned(), apply)));

    offer(setup.attention == Attention::Eager, "fused attention", "--attention sdpa", |s| {
        s.with_attention(Attention::Sdpa)
    });
    let has_logits = matches!(setup.architecture.output, Output::LanguageModel { .. });
    offer(training && has_logits && !setup.fused_loss, "a fused loss", "--fused-loss", |s| {
        s.with_run(Run::new().with_fused_loss(true))
    });
    offer(full_tuning && setup.optimizer == Optimizer::AdamW, "fused AdamW", "--optimizer adamw-fused", |s| {
        s.with_optimizer(Optimizer::AdamWFused)
    });
    offer(training && setup.checkpoint_every.is_none(), "gradient checkpointing", "--checkpointing", |s| {
        s.with_checkpointing(true)
    });
    let unchunked = setup.mode == Mode::Generate && setup.prefill_chunk.is_none();
    offer(unchunked, "chunked prefill", &format!("--prefill-chunk {SUGGESTED_CHUNK}"), |s| {
        s.with_prefill_chunk(SUGGESTED_CHUNK)
    });
    offer(setup.width() > 2 && !setup.upcast, "bf16", "--precision bf16", |s| s.with_precision(Precision::Bf16));
    let wide_state = matches!(setup.optimizer, Optimizer::AdamW | Optimizer::AdamWFused);
    offer(full_tuning && wide_state, "8-bit AdamW", "--optimizer adamw-8bit", |s| {
        s.with_optimizer(Optimizer::AdamW8Bit)
    });
    offer(setup.upcast, "QLoRA without peft's upcasts", "--no-upcast", |s| s.with_run(Run::new().with_no_upcast(true)));
    offer(generating && setup.kv_dtype == KvDtype::Auto, "an fp8 KV cache", "--kv-dtype fp8", |s| {
        s.with_kv_dtype(KvDtype::Fp8)
    });
    offer(full_tuning, "LoRA", &format!("--lora-rank {SUGGESTED_LORA_RANK}"), |s| {
        s.with_lora_rank(SUGGESTED_LORA_RANK)
    });
    offer(!training && bits > 8.5, "8-bit weights", "--precision int8", |s| s.with_precision(Precision::Int8));
    offer(bits > 5.0, "4-bit weights", "--precision int4", |s| s.with_precision(Precision::Int4));
    remedies
}

/// Takes remedies in order until the run fits, and then gives back each that the others can do without.
fn fewest_together(
    remedies: &[Remedy],
    settings: &Estimator,
    fits: impl Fn(&Estimator) -> Option<u64>,
) -> Option<Change> {
    let with = |taken: &[&Remedy]| fits(&taken.iter().fold(settings.clone(), |settings, remedy| remedy.2(settings)));
    let all: Vec<_> = remedies.iter().collect();
    let (mut taken, mut max_batch) = (all.clone(), with(&all)?);
    for index in (0..taken.len()).rev() {
        let mut fewer = taken.clone();
        fewer.remove(index);
        if let Some(most) = with(&fewer) {
            (taken, max_batch) = (fewer, most);
        }
    }
    let words: Vec<_> = taken.iter().map(|remedy| remedy.0).collect();
    let flags: Vec<_> = taken.iter().map(|remedy| remedy.1.as_str()).collect();
    Some(change(&words.join(" and "), &flags.join(" "), max_batch))
}

/// Settings with twice as many GPUs each time, from the first number whose shares could be small enough.
fn more_gpus<'a>(
    setup: &'a Setup<'_>,
    footprint: &Footprint,
    batch: u64,
) -> impl Iterator<Item = (u64, Estimator)> + 'a {
    let (settings, fixed) = (setup.settings, footprint.peak(batch).total.fixed);
    let doubling =
        std::iter::successors(Some(setup.gpus.max(2)), |gpus| Some(gpus * 2)).take_while(|&gpus| gpus <= MOST_GPUS);
    let hopeless =
        move |gpus: &u64| setup.gpus == 1 && settings.room().is_some_and(|room| fixed / *gpus as f64 > room.bytes);
    doubling.skip_while(hopeless).take(4).map(move |gpus| {
        let sharding = if setup.mode == Mode::Train { Sharding::Zero3 } else { Sharding::Ddp };
        (gpus, settings.clone().with_gpus(gpus).with_sharding(sharding))
    })
}

pub(crate) fn change(words: &str, flags: &str, max_batch: u64) -> Change {
    Change { description: words.to_owned(), flags: flags.split(' ').map(str::to_owned).collect(), max_batch }
}
