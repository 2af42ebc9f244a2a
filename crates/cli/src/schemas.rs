//! Makes the JSON Schemas in `schemas/` from the types, and fails if the committed ones differ.

use std::path::Path;

use batchfit::{Report, Resolution};
use batchfit_backend::protocol::{Reply, Request};
use batchfit_plan::{PlanDocument, ProfileDocument};
use regex::Regex;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

use crate::output::json::{CheckedEstimate, NoPlan, NoProfile, ResolvedFile, Tuned, Versioned};

/// Keys that what batchfit 0.1 wrote does not have.
const ADDED_KEYS: &[&str] = &[
    "run",
    "check",
    "error",
    "controls",
    "batch_seen",
    "threshold",
    "gradient_bytes",
    "accumulates",
    "reserved_bytes",
    "required_bytes",
    "verdict",
    "checkpoint_every",
    "fused_loss",
    "master_weights",
    "expandable_segments",
    "dora",
    "modules_to_save",
    "images",
    "is_data_parallel",
    "concurrency",
    "heap_fragments",
    "method",
    "modules",
    "mixed_precision",
    "offload_optimizer",
    "defaults",
    "accounted",
    "counted",
    "steps_run",
    "step_seconds",
    "timing",
    "groups",
    "optimizer_steps",
    "effective_batch",
];

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Either<A, B> {
    First(A),
    Second(B),
}

fn schema<T: JsonSchema>(settings: SchemaSettings, title: &str) -> String {
    let mut schema = settings.with_transform(RecursiveTransform(tidy)).into_generator().into_root_schema_for::<T>();
    schema.insert("title".into(), title.into());
    schema.remove("description");
    serde_json::to_string_pretty(&schema).unwrap() + "\n"
}

/// Drops what only Rust's readers understand, pins the version, and lets older documents lack newer keys.
fn tidy(schema: &mut Schema) {
    schema.remove("format");
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|key| ADDED_KEYS.iter().all(|added| key != added));
    }
    if let Some(Value::String(text)) = schema.get_mut("description") {
        let link = Regex::new(r"\[(`[^`]+`)\](\([^)]+\))?").unwrap();
        *text = link.replace_all(text, "$1").replace('\n', " ");
    }
    for version in ["/properties/schema", "/properties/protocol"] {
        if let Some(version) = schema.pointer_mut(version) {
            *version = serde_json::json!({ "const": 1 });
        }
    }
}

#[test]
fn the_committed_schemas_are_current() {
    let written = || SchemaSettings::draft2020_12().for_serialize();
    let read = SchemaSettings::draft2020_12().for_deserialize();
    let schemas = [
        ("find", schema::<Report>(written(), "batchfit find --json")),
        ("estimate", schema::<CheckedEstimate>(written(), "batchfit estimate --json")),
        ("tune", schema::<Tuned>(written(), "batchfit tune --json")),
        ("profile", schema::<Either<ProfileDocument, Versioned<NoProfile>>>(written(), "batchfit profile")),
        ("plan", schema::<Either<PlanDocument, Versioned<NoPlan>>>(written(), "batchfit plan --json")),
        ("resolve", schema::<Either<ResolvedFile, Versioned<Resolution>>>(written(), "batchfit resolve --json")),
        ("selftest", schema::<batchfit::SelfTestReport>(written(), "batchfit selftest --json")),
        ("worker-request", schema::<Request>(written(), "A request to a batchfit worker")),
        ("worker-reply", schema::<Reply>(read, "A batchfit worker's reply, after the marker")),
    ];
    for (name, current) in schemas {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../schemas/{name}.json"));
        if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
            std::fs::write(&path, &current).unwrap();
        }
        let committed = std::fs::read_to_string(&path).unwrap();
        assert!(committed.lines().eq(current.lines()), "schemas/{name}.json is stale; INSTA_UPDATE=always rewrites it");
    }
}
