//! A YAML file, held to the schemas of its kinds.
#![no_main]

use proa_api::document;
use proa_api::schema::{Reading, Schema};

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    proa_fuzz::mutate_document(data, size, most, seed)
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    for document in document::parse(text).unwrap_or_default() {
        let mut value = document.to_value();
        let field = |name| value[name].as_str().unwrap_or_default();
        let Some(schema) = Schema::of(field("apiVersion"), field("kind")) else {
            continue;
        };
        let reading = Reading {
            source: Some(&document),
            ..Reading::default()
        };
        for problem in schema.conform_with(&mut value, reading) {
            document.line(&problem.field);
        }
    }
});
