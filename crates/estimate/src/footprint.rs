//! What a run holds at each moment that could be its peak, for any batch.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use batchfit_run::{Attention, IMAGE_SIZE, Mode, Precision, Sharding};

use crate::allocator::Trace;
use crate::graph::{Cache, Inventory, Net, Pass};
use crate::setup::Setup;
use crate::size::Size;
use crate::torch::{Holding, Kernel, Moment};

/// The peak is a maximum of lines in the batch: flat while the optimizer's step sets it, and then rising.
#[derive(Clone)]
pub(crate) struct Footprint {
    pub moments: Vec<Moment>,
    pub inventory: Inventory,
    pub trace: Trace,
    /// What one batch runs, without the optimizer.
    pub kernels: Vec<Kernel>,
    /// How many of those, from the first, are an encoder's.
    pub encoders_kernels: usize,
    /// What replays have shown, by batch. A search comes back to the same few, and a clone's too.
    pub replayed: Rc<RefCell<HashMap<u64, u64>>>,
}

impl Footprint {
    pub(crate) fn forward(setup: &Setup<'_>, pass: Pass) -> Self {
        let net = Net::new(pass);
        let _output = net.forward(&setup.architecture);
        Self::after(&net)
    }

    /// What `net` has held so far.
    pub(crate) fn after(net: &Net) -> Self {
        let trace = Trace { step: net.tape.take_events(), ..Trace::default() };
        Self {
            moments: net.tape.take_peaks(),
            inventory: net.inventory.take(),
            trace,
            kernels: net.tape.take_kernels(),
            encoders_kernels: net.encoders_kernels.get(),
            replayed: Rc::default(),
        }
    }

    /// Adds to the peaks alone. The trace has these bytes tensor by tensor.
    pub(crate) fn hold_throughout(&mut self, holding: Holding, bytes: Size) {
        self.moments.iter_mut().for_each(|moment| moment.add(holding, bytes));
    }

    pub(crate) fn peak(&self, batch: u64) -> Moment {
        self.moments.iter().copied().max_by(|a, b| a.total.at(batch).total_cmp(&b.total.at(batch))).unwrap_or_default()
    }

    pub(crate) fn live(&self, batch: u64) -> f64 {
        self.peak(batch).total.at(batch)
    }

    /// The least that CUDA's allocator needs for `batch`.
    pub(crate) fn required(&self, batch: u64) -> u64 {
        *self
            .replayed
            .borrow_mut()
            .entry(batch)
            .or_insert_with(|| self.trace.required(batch, self.live(batch).ceil() as u64))
    }

    /// The largest batch whose live tensors fit in `bytes`.
    pub(crate) fn most_live(&self, bytes: f64) -> u64 {
        let most = |line: Size| if line.at(1) > bytes { 0.0 } else { (bytes - line.fixed) / line.per_sample.max(1.0) };
        self.moments
            .iter()
            .map(|moment| most(moment.total).max(f64::from(moment.total.at(1) <= bytes)) as u64)
            .min()
            .unwrap_or(0)
    }
}

/// One whole pass in the setup's mode.
pub(crate) fn pass(setup: &Setup<'_>) -> Pass {
    let training = setup.mode == Mode::Train;
    Pass {
        training,
        width: setup.width(),
        autocast: setup.autocast(),
        in_fp16: matches!(setup.precision, Precision::Fp16 | Precision::AmpFp16),
        in_bf16: matches!(setup.precision, Precision::Bf16 | Precision::AmpBf16) && setup.quantized_bits.is_none(),
        quantized: setup.quantized_bits.is_some(),
        experts_quantized: setup.experts_quantized,
        padded: setup.padded,
        // The CPU's fused attention has no dropout.
        eager: setup.attention == Attention::Eager
            || (training && setup.settings.on_cpu && setup.has_attention_dropout()),
        kernels: setup.settings.device_kernels(),
        checkpoint_every: setup.checkpoint_every,
        // FSDP 1 reshards a frozen block from a hook on its input. Under reentrant checkpointing that input is a leaf,
        // which the hook keeps alive with its `.grad`. A run does not tell which FSDP it has, so this is counted for both.
        keeps_block_inputs: setup.lora.is_some() && matches!(setup.sharding, Sharding::Zero2 | Sharding::Zero3),
        fused_loss: setup.fused_loss,
        lora: setup.lora.clone(),
        tokens: setup.total_tokens(),
        past: 0,
        source_tokens: setup.seq_len,
        image: setup.image_size.unwrap_or(IMAGE_SIZE),
        cache: (!training).then(|| Cache { width: setup.kv_width() }),
        last_logits_only: matches!(setup.mode, Mode::Generate | Mode::Serve),
        keep_outputs: setup.keep_outputs,
    }
}
