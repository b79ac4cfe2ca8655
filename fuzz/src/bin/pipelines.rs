//! A pipeline of either format, loaded and run.
#![no_main]

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    proa_fuzz::mutate_document(data, size, most, seed)
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    for output in ["1", r#"[{"a": 1}, "b"]"#] {
        proa_fuzz::run_pipeline(text, output);
    }
});
