//! The time of a step: each kernel takes as long as its arithmetic or its bytes, whichever is slower.

use batchfit_run::{Mode, Optimizer, Precision, Run, Sharding};

use crate::cards::Kernels;
use crate::setup::Setup;
use crate::size::Size;
use crate::speeds::{self, Speed};
use crate::torch::{FLOAT, HALF, Kernel, Math};
use crate::{Estimate, Estimator, Method};

/// The share of the published rate that cuBLAS keeps up on large matrices.
const PRODUCT_SHARE: f64 = 0.75;
/// cuDNN also rearranges its operands, and many convolutions have few channels.
const CONVOLUTION_SHARE: f64 = 0.5;
/// FlashAttention 2 spends the rest on the softmax, which tensor cores cannot do.
const FLASH_SHARE: f64 = 0.55;
/// The older kernel that takes masks has about half of that.
const EFFICIENT_SHARE: f64 = 0.3;
/// Before Ampere, whose asynchronous copies let that kernel load one tile while it computes another, it has this part.
const UNOVERLAPPED_PART: f64 = 0.6;
/// The share of the published bandwidth, of memory or of a link, that a transfer gets.
const BANDWIDTH_SHARE: f64 = 0.75;
/// A GPU takes so long to fill its cores with a kernel, and to drain them.
const KERNEL_SECONDS: f64 = 3e-6;
/// Python and PyTorch take so long to launch one. They run ahead of a GPU, so only the slower of the two counts.
const LAUNCH_SECONDS: f64 = 15e-6;

impl Estimator {
    /// `kernels` are those of one batch. `summed_bytes` are what its pass adds up between GPUs that split the tensors.
    pub(crate) fn add_time(&self, estimate: &mut Estimate, kernels: &[Kernel], summed_bytes: Size) {
        if self.memory.is_none() {
            return;
        }
        let (mut speed, timing) = speeds::of(self.card, self.device_kernels());
        let is_bf16 = matches!(estimate.precision, Precision::Bf16 | Precision::AmpBf16);
        if is_bf16 && self.device_kernels() == Kernels::BeforeAmpere {
            speed.half = speed.float;
        }
        let device = Device { speed, kernels: self.device_kernels(), gpus: estimate.gpus as f64 };
        let mut pass = device.pass_seconds(kernels, estimate.batch);
        pass += 2.0 * device.gather_seconds(summed_bytes.at(estimate.batch));
        let micro_batches = estimate.run.accumulation.unwrap_or(1) as f64;
        if estimate.mode == Mode::Train {
            let (each, once) = device.exchange_seconds(estimate);
            // The graph leaves out that gradients are added to the earlier ones. A trace has seen it.
            let adds = micro_batches > 1.0 && estimate.method == Method::Graph;
            pass += each + if adds { device.moving_seconds(3.0 * estimate.gradient_bytes as f64) } else { 0.0 };
            estimate.update_seconds = once + device.optimizer_seconds(estimate);
        }
        estimate.step_seconds = Some(micro_batches * pass + estimate.update_seconds);
        estimate.timing = Some(timing);
    }
}

/// Where tensors are split among GPUs, each block sums the outputs of its attention and of its MLP.
pub(crate) fn summed_between_gpus(setup: &Setup<'_>) -> Size {
    let stack = setup.text_stack().filter(|_| setup.mode != Mode::Train);
    let outputs = stack.map_or(0, |stack| 2 * stack.blocks.len() as u64 * stack.hidden);
    Size::per_sample(setup.total_tokens()) * outputs * setup.width()
}

struct Device {
    speed: Speed,
    kernels: Kernels,
    gpus: f64,
}

impl Device {
    fn pass_seconds(&self, kernels: &[Kernel], batch: u64) -> f64 {
        let running: f64 = kernels.iter().map(|kernel| kernel.times * self.kernel_seconds(kernel, batch)).sum();
        let launching = kernels.iter().map(|kernel| kernel.times).sum::<f64>() * LAUNCH_SECONDS;
        if self.kernels == Kernels::Cpu { running + launching } else { running.max(launching) }
    }

    fn kernel_seconds(&self, kernel: &Kernel, batch: u64) -> f64 {
        let bytes = kernel.bytes.at(batch).min(kernel.or_fewer_bytes.map_or(f64::MAX, |bytes| bytes.at(batch)));
        (kernel.flops.at(batch) / self.rate(kernel)).max(self.moving_seconds(bytes)) + KERNEL_SECONDS
    }

    fn rate(&self, kernel: &Kernel) -> f64 {
        let Speed { float, half, .. } = self.speed;
        let published = match (kernel.width, kernel.math, self.kernels) {
            (..=HALF, ..) => half,
            // PyTorch lets cuDNN, and not cuBLAS, round fp32 to TF32, which runs at half the rate of 16 bits.
            (_, Math::Convolution, Kernels::Nvidia) => float.max(half / 2.0),
            _ => float,
        };
        let overlap = if self.kernels == Kernels::BeforeAmpere { UNOVERLAPPED_PART } else { 1.0 };
        let share = match kernel.math {
            Math::Product => PRODUCT_SHARE,
            Math::Convolution => CONVOLUTION_SHARE,
            Math::FlashAttention => FLASH_SHARE,
            // Without tensor cores the softmax is a small part.
            Math::EfficientAttention if kernel.width > HALF => FLASH_SHARE * overlap,
            Math::EfficientAttention => EFFICIENT_SHARE * overlap,
        };
        published * share
    }

    fn moving_seconds(&self, bytes: f64) -> f64 {
        bytes / (self.speed.memory * BANDWIDTH_SHARE)
    }

    /// To gather so many bytes from all GPUs in a ring, or to sum and scatter them. A sum on all is one of each.
    fn gather_seconds(&self, bytes: f64) -> f64 {
        bytes * (self.gpus - 1.0) / self.gpus / (self.speed.link * BANDWIDTH_SHARE)
    }

    /// What data-parallel GPUs exchange for each micro-batch, and once for the update. None is taken to overlap with work.
    fn exchange_seconds(&self, estimate: &Estimate) -> (f64, f64) {
        let gradients = self.gather_seconds(estimate.gradient_bytes as f64);
        let weight_bytes = match estimate.precision {
            Precision::Int4 => 0.5,
            Precision::Int8 => 1.0,
            Precision::Fp32 => FLOAT as f64,
            _ => HALF as f64,
        };
        match estimate.run.sharding.unwrap_or_default() {
            Sharding::Zero2 => (gradients, gradients),
            // The weights are gathered for forward, and again for backward.
            Sharding::Zero3 => (gradients + 2.0 * self.gather_seconds(estimate.parameters as f64 * weight_bytes), 0.0),
            _ => (0.0, 2.0 * gradients),
        }
    }

    fn optimizer_seconds(&self, estimate: &Estimate) -> f64 {
        let run = &estimate.run;
        let share = if run.sharding.unwrap_or_default() == Sharding::Ddp { 1.0 } else { 1.0 / self.gpus };
        let (count, gradients) = (estimate.trainable_parameters as f64 * share, estimate.gradient_bytes as f64 * share);
        let bytes = optimizer_bytes(run, count, gradients);
        match run.offload_optimizer {
            Some(true) => (2.0 * gradients / Speed::TO_THE_HOST + bytes / Speed::USUAL_CPU.memory) / BANDWIDTH_SHARE,
            _ => self.moving_seconds(bytes),
        }
    }
}

/// What an update reads and writes, for so many parameters whose gradients take `gradient_bytes`.
fn optimizer_bytes(run: &Run, count: f64, gradient_bytes: f64) -> f64 {
    let in_fp32 = count * FLOAT as f64;
    let size = if run.master_weights == Some(true) { in_fp32 } else { gradient_bytes };
    // The gradient is read, and the weight and each moment are read and written.
    let in_one_kernel = |moments: f64| 3.0 * size + 2.0 * moments;
    match run.optimizer.unwrap_or_default() {
        Optimizer::Sgd => in_one_kernel(0.0),
        // Three operators.
        Optimizer::SgdMomentum => 8.0 * size,
        Optimizer::AdamWFused => in_one_kernel(2.0 * size),
        Optimizer::AdamW8Bit => in_one_kernel(2.0 * count),
        Optimizer::AdamW32Bit => in_one_kernel(2.0 * in_fp32),
        Optimizer::AdEMAMix => in_one_kernel(3.0 * in_fp32),
        // Each of these two takes eight operators, which read or write a tensor twenty times.
        Optimizer::Adafactor => 20.0 * in_fp32,
        _ => 20.0 * size,
    }
}
