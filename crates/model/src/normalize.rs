//! Brings a config to one spelling, transformers 4's, and to a size that is cheap to pass around.

use serde_json::Value;

use crate::family::Family;
use crate::json::Object;

/// Leaves room in Windows' 32 KiB limit on an environment variable.
const MAX_KEPT_BYTES: usize = 24 << 10;
const BULKY_BYTES: usize = 4 << 10;

/// The `model_type` that is given to timm's configs, which have none. transformers calls them the same.
pub(crate) const TIMM: &str = "timm_wrapper";
/// The same for the configs of diffusers: a model's, or a pipeline's index.
pub(crate) const DIFFUSERS: &str = "diffusers";

/// Gives a `model_type` to the configs of libraries that name the model in another field.
pub(crate) fn name_library(config: &mut Object) {
    let library = [("_class_name", DIFFUSERS), ("architecture", TIMM)];
    if let Some((_, family)) = library.iter().find(|(field, _)| config.get(*field).is_some_and(Value::is_string)) {
        fill(config, "model_type", (*family).into());
    }
}

/// Adds version 4 names and class defaults, here and in every nested `*_config`.
pub(crate) fn normalize(config: &mut Object) {
    count_labels(config);
    if let Some(dtype) = config.get("dtype").cloned() {
        fill(config, "torch_dtype", dtype);
    }
    unpack_rope_parameters(config);
    tidy_rope_scaling(config);
    let model_type = config.get("model_type").and_then(Value::as_str);
    if let Some(family) = model_type.and_then(Family::find) {
        apply_class(config, family);
    }
    for (field, value) in config {
        if let (true, Value::Object(nested)) = (field.ends_with("_config"), value) {
            normalize(nested);
        }
    }
}

/// Drops long lists and tables, such as token ids or module names, if the config is too large.
pub(crate) fn shrink(config: &mut Object) -> Result<(), String> {
    let fits = |config: &Object| serde_json::to_vec(config).is_ok_and(|b| b.len() <= MAX_KEPT_BYTES);
    if !fits(config) {
        drop_bulk(config);
    }
    if fits(config) {
        return Ok(());
    }
    let limit = MAX_KEPT_BYTES >> 10;
    Err(format!("has more than {limit} KiB of settings, not counting labels and long lists"))
}

fn drop_bulk(config: &mut Object) {
    config.retain(|field, value| match value {
        Value::Object(nested) if field.ends_with("_config") => {
            drop_bulk(nested);
            true
        }
        _ => value.to_string().len() <= BULKY_BYTES,
    });
}

fn count_labels(config: &mut Object) {
    config.shift_remove("label2id");
    if let Some(Value::Object(labels)) = config.shift_remove("id2label") {
        fill(config, "num_labels", labels.len().into());
    }
}

fn unpack_rope_parameters(config: &mut Object) {
    let Some(rope) = config.get("rope_parameters").cloned() else {
        return;
    };
    // Models that mix local and global attention keep one set for each kind of layer.
    if let Some(theta) = rope.pointer("/sliding_attention/rope_theta") {
        fill(config, "rope_local_base_freq", theta.clone());
    }
    let Value::Object(mut scaling) = rope.get("full_attention").unwrap_or(&rope).clone() else {
        return;
    };
    for field in ["rope_theta", "partial_rotary_factor"] {
        if let Some(value) = scaling.shift_remove(field) {
            config.insert(field.into(), value);
        }
    }
    fill(config, "rope_scaling", scaling.into());
}

/// Version 4 writes unscaled positions as null, and at first wrote `type` for `rope_type`.
fn tidy_rope_scaling(config: &mut Object) {
    let Some(Value::Object(scaling)) = config.get_mut("rope_scaling") else {
        return;
    };
    if let Some(kind) = scaling.get("type").cloned() {
        fill(scaling, "rope_type", kind);
    }
    // Qwen's vision-language models say there how positions are shared among time, height and width.
    if scaling.get("rope_type").is_none_or(|kind| kind == "default") && !scaling.contains_key("mrope_section") {
        config.insert("rope_scaling".into(), Value::Null);
    }
}

fn apply_class(config: &mut Object, family: &Family) {
    (family.prepare)(config);
    let own_type = config.get("model_type").cloned();
    for (common, own) in family.aliases {
        if let Some(value) = config.get(*common).cloned() {
            config.insert((*own).into(), value);
        }
    }
    if let Value::Object(defaults) = (family.defaults)() {
        for (field, value) in defaults {
            config.entry(field).or_insert(value);
        }
    }
    for (field, source) in family.fallbacks {
        if let Some(value) = config.get(*source).cloned() {
            fill(config, field, value);
        }
    }
    for (field, model_type) in family.parts {
        fill(config, field, Object::new().into());
        if let Some(Value::Object(part)) = config.get_mut(*field) {
            // Qwen's files give a tower the type of the whole model.
            if part.get("model_type") == own_type.as_ref() {
                part.shift_remove("model_type");
            }
            fill(part, "model_type", (*model_type).into());
        }
    }
}

/// Sets a field that is absent or null.
fn fill(config: &mut Object, field: &str, value: Value) {
    if config.get(field).is_none_or(Value::is_null) {
        config.insert(field.into(), value);
    }
}
