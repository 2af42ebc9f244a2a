//! How a config says that its checkpoint's weights are stored.

use serde_json::Value;

use crate::error::excerpt;
use crate::fields::Fields;
use crate::model::Stored;

impl Stored {
    /// Quantisers write all sorts here, so what cannot be read is left unknown rather than refused.
    pub(crate) fn from_fields(config: Fields) -> Self {
        let find = |field| config.get(field).or_else(|| config.language_model().get(field));
        let dtype =
            find("torch_dtype").and_then(Value::as_str).map(|dtype| excerpt(dtype.trim_start_matches("torch.")));
        let Some(settings) = find("quantization_config").or_else(|| find("compression_config")) else {
            return Self { dtype, ..Self::default() };
        };
        let method = method(settings);
        Self {
            dtype,
            quantized_bits: method.as_deref().and_then(|method| bits(method, settings)),
            only_experts_quantized: method.as_deref() == Some("mxfp4"),
            quantization: method,
            bytes: None,
        }
    }
}

fn method(settings: &Value) -> Option<String> {
    match settings["quant_method"].as_str() {
        Some(method) => Some(excerpt(method).to_lowercase()),
        None if settings["load_in_4bit"] == true || settings["load_in_8bit"] == true => Some("bitsandbytes".into()),
        None => settings.get("bits").map(|_| "unknown".into()),
    }
}

fn bits(method: &str, settings: &Value) -> Option<f64> {
    let width = |value: &Value| value.as_f64().filter(|bits| (1.0..=16.0).contains(bits));
    // A group of -1 or null is a whole row, whose share is too small to count.
    let shared = |bits: f64, group: &Value| group.as_f64().filter(|size| *size >= 1.0).map_or(0.0, |size| bits / size);
    Some(match method {
        // Each group has a 16-bit scale and a packed zero point.
        "gptq" | "awq" => {
            let bits = width(&settings["bits"]).or_else(|| width(&settings["w_bit"]))?;
            bits + shared(16.0 + bits, settings.get("group_size").unwrap_or(&settings["q_group_size"]))
        }
        "bitsandbytes" if settings["load_in_4bit"] != true => 8.0,
        // An fp32 scale for 64 weights; or a byte, with an fp32 scale for 256 of those.
        "bitsandbytes" if settings["bnb_4bit_use_double_quant"] == true => 4.0 + (8.0 + 32.0 / 256.0) / 64.0,
        "bitsandbytes" => 4.0 + 32.0 / 64.0,
        "fp8" | "fbgemm_fp8" => {
            let block = &settings["weight_block_size"];
            8.0 + shared(shared(32.0, &block[0]), &block[1])
        }
        // An 8-bit exponent for 32 weights.
        "mxfp4" => 4.0 + 8.0 / 32.0,
        "compressed-tensors" => {
            let groups = settings["config_groups"].as_object()?;
            let weights = groups.values().map(|group| &group["weights"]).find(|weights| weights.is_object())?;
            let bits = width(&weights["num_bits"])?;
            let scale = if weights["type"] == "float" && bits < 8.0 { 8.0 } else { 16.0 };
            let zero_point = if weights["symmetric"] == false { bits } else { 0.0 };
            bits + shared(scale + zero_point, &weights["group_size"])
        }
        _ => width(&settings["bits"])?,
    })
}
