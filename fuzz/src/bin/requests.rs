//! The body of a V1, V2 or gRPC request. In V2's, a zero byte starts the binary tensors.
#![no_main]
#![allow(dead_code, reason = "the modules are included whole")]

#[path = "../../../crates/proa-modelserver/src/cells.rs"]
mod cells;
#[path = "../../../crates/proa-modelserver/src/infer.rs"]
mod infer;
#[path = "../../../crates/proa-modelserver/src/raw.rs"]
mod raw;
#[path = "../../../crates/proa-modelserver/src/reply.rs"]
mod reply;
#[path = "../../../crates/proa-modelserver/src/served.rs"]
mod served;
#[path = "../../../crates/proa-modelserver/src/tensors.rs"]
mod tensors;
#[path = "../../../crates/proa-modelserver/src/v1.rs"]
mod v1;
#[path = "../../../crates/proa-modelserver/src/v2.rs"]
mod v2;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/inference.rs"));
}

use std::sync::LazyLock;

use proa_fuzz::MODEL;
use proa_predict::{Model, Settings};
use prost::Message;
use served::Served;

/// With and without names for their features.
static MODELS: LazyLock<[Served; 2]> = LazyLock::new(|| {
    [MODEL.into(), MODEL.replace("a b", "Column_0 Column_1")].map(|text| {
        let path = proa_fuzz::scratch("model.txt");
        std::fs::write(&path, text).unwrap();
        let model = Model::open(&path, &Settings::default()).unwrap();
        Served::new(model, "model".into(), Vec::new())
    })
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    match seed % 2 {
        0 => proa_fuzz::mutate_document(data, size, most, seed),
        _ => libfuzzer_sys::fuzzer_mutate(data, size, most),
    }
});

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let json_length = body.iter().position(|byte| *byte == 0);
    for served in &*MODELS {
        let _ = v1::read(served, body).and_then(|batch| v1::answer(served, (batch, ())));
        let _ = v2::read(served, body, json_length).and_then(|read| v2::answer(served, read));
        if let Ok(request) = proto::InferRequest::decode(body) {
            let _ = infer::answer(served, request);
        }
    }
});
