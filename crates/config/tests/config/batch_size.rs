//! The type for users' own structs.

use batchfit_config::BatchSize;
use serde_json::{from_value, json, to_value};

#[test]
fn it_is_a_number_or_auto() {
    for (written, size) in [(json!(8), BatchSize::Fixed(8)), (json!("auto"), BatchSize::Auto)] {
        assert_eq!((from_value(written.clone()).ok(), to_value(size).unwrap()), (Some(size), written));
    }
    assert_eq!(from_value::<BatchSize>(json!(" Auto")).unwrap(), BatchSize::Auto);
    assert_eq!(from_value::<BatchSize>(json!("8")).unwrap(), BatchSize::Fixed(8));
}

#[test]
fn anything_else_is_refused_with_what_is_expected() {
    for written in [json!(0), json!(-4), json!(1.5), json!("large"), json!(true), json!([8]), json!(null)] {
        let error = from_value::<BatchSize>(written).unwrap_err().to_string();
        assert!(error.ends_with("expected a whole number from 1, or \"auto\""), "{error}");
    }
}
