//! What a user should know before relying on an estimate.

use batchfit_model::architecture::Body;
use batchfit_run::{Attention, Mode, Precision};

use crate::EstimateError;
use crate::footprint::Footprint;
use crate::graph::Lora;
use crate::setup::Setup;

/// Also refuses LoRA that adapts nothing, as peft does.
pub(crate) fn about(setup: &Setup<'_>, footprint: &Footprint) -> Result<Vec<String>, EstimateError> {
    let (settings, inventory) = (setup.settings, &footprint.inventory);
    let mut warnings = setup.model.warnings().to_vec();
    let is_known = |target: &&String| {
        *target == "all-linear" || inventory.linear_names.iter().any(|name| Lora::names(target, name))
    };
    let unknown: Vec<_> = setup.lora_targets.iter().filter(|target| !is_known(target)).map(String::as_str).collect();
    if setup.lora_rank.is_some() && inventory.adapters == 0.0 {
        let names: Vec<_> = inventory.linear_names.iter().copied().collect();
        return Err(EstimateError::new(
            "lora-targets",
            format!("LoRA's targets match no layer; the linear layers are {}", names.join(", ")),
        ));
    } else if !unknown.is_empty() {
        warnings.push(format!("no linear layer is named {}, so LoRA leaves that out", unknown.join(" or ")));
    }
    if setup.text_stack().is_some() && setup.total_tokens() > setup.longest() {
        warnings.push(format!("the model was made for {} tokens at most", setup.longest()));
    }
    let has_sinks = setup.text_stack().is_some_and(|stack| stack.blocks.iter().any(|block| block.attention.sinks));
    if has_sinks && setup.attention != Attention::Eager && setup.mode != Mode::Serve {
        warnings
            .push("PyTorch's fused attention cannot run this model's sinks, so this is for eager attention".to_owned());
    }
    if let Some(method) = setup.model.stored().quantization.as_ref().filter(|_| setup.as_stored) {
        warnings.push(format!(
            "the weights are counted as the checkpoint stores them ({method}); give a precision to override"
        ));
    }
    let on_load = matches!(setup.precision, Precision::Int8 | Precision::Int4) && setup.mode != Mode::Serve;
    if on_load && inventory.in_experts > 0.0 {
        warnings.push(format!(
            "the experts are counted as quantised, as in a GPTQ or AWQ checkpoint. bitsandbytes in transformers leaves them \
             in bf16, which is {:.0} GiB for them alone",
            inventory.in_experts * 2.0 / f64::from(1 << 30)
        ));
    }
    let (training, is_resnet) = (setup.mode == Mode::Train, matches!(setup.architecture.body, Body::ResNet(_)));
    let idle = [
        (settings.run.seq_len.is_some() && setup.text_stack().is_none(), "seq-len: the model reads images"),
        (setup.prefill_chunk.is_some() && setup.encoder().is_some(), "prefill-chunk: an encoder reads its input whole"),
        (setup.checkpointing && training && is_resnet, "checkpointing: transformers' ResNet has none"),
        (settings.headroom.is_some() && settings.utilization.is_some(), "headroom: utilization stands in for it"),
    ];
    warnings.extend(
        idle.into_iter().filter(|(applies, _)| *applies).map(|(_, setting)| format!("no effect from {setting}")),
    );
    Ok(warnings)
}
