//! A quantity, or a label selector.
#![no_main]

use proa_api::labels;
use proa_api::quantity::{format_bytes, format_milli, milli, units};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(amount) = milli(text) {
        assert_eq!(milli(&format_milli(amount)), Ok(amount));
    }
    if let Ok(amount) = units(text) {
        assert_eq!(units(&format_bytes(amount)), Ok(amount));
    }
    for (_, test) in labels::selector(text, "-l").unwrap_or_default() {
        assert!(test.only_value().is_none_or(|only| test.passes(Some(only))));
    }
});
