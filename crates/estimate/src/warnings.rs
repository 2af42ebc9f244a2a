//! What a user should know before relying on an estimate.

use batchfit_model::architecture::Body;
use batchfit_run::{Attention, Mode, Optimizer};

use crate::setup::Setup;

/// `absent_targets` are those of LoRA that the model lacks.
pub(crate) fn about(setup: &Setup<'_>, absent_targets: &[&str]) -> Vec<String> {
    let settings = setup.settings;
    let mut warnings = setup.model.warnings().to_vec();
    if !absent_targets.is_empty() {
        warnings.push(format!("no linear layer is named {}, so LoRA leaves that out", absent_targets.join(" or ")));
    }
    if setup.text_stack().is_some() && setup.total_tokens() > setup.longest() {
        warnings.push(format!("the model was made for {} tokens at most", setup.longest()));
    }
    let has_sinks = setup.text_stack().is_some_and(|stack| stack.attentions().any(|attention| attention.sinks));
    if has_sinks && setup.attention != Attention::Eager && setup.mode != Mode::Serve {
        warnings
            .push("PyTorch's fused attention cannot run this model's sinks, so this is for eager attention".to_owned());
    }
    if let Some(method) = setup.model.stored().quantization.as_ref().filter(|_| settings.run.precision.is_none()) {
        warnings.push(match setup.as_stored {
            true => format!(
                "the weights are counted as the checkpoint stores them ({method}); give a precision to override"
            ),
            false => format!("{method} weights cannot be trained through, so they are counted in {}", setup.precision),
        });
    }
    let is_pageable = matches!(setup.optimizer, Optimizer::AdamW8Bit | Optimizer::AdamW32Bit | Optimizer::AdEMAMix);
    if setup.mode == Mode::Train && is_pageable {
        warnings
            .push("the optimizer's state is counted as on the GPU; if it is paged, a larger batch may fit".to_owned());
    }
    let is_resnet = matches!(setup.architecture.body, Body::ResNet(_));
    let idle = [
        (settings.run.seq_len.is_some() && setup.text_stack().is_none(), "seq-len: the model reads images"),
        (setup.prefill_chunk.is_some() && setup.encoder().is_some(), "prefill-chunk: an encoder reads its input whole"),
        (setup.checkpoint_every.is_some() && is_resnet, "checkpointing: transformers' ResNet has none"),
        (settings.headroom.is_some() && settings.utilization.is_some(), "headroom: utilization stands in for it"),
    ];
    warnings.extend(
        idle.into_iter().filter(|(applies, _)| *applies).map(|(_, setting)| format!("no effect from {setting}")),
    );
    warnings
}
