//! A CSV file, as a prediction job's source and as the sink that it appends to.
#![no_main]

use std::fs;

use proa_batch::{CommitOptions, ShardOptions};
use proa_fuzz::{MODEL, scratch};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [model, source, sink] = ["model.txt", "source.csv", "sink.csv"].map(scratch);
    let mut parts = data.splitn(2, |byte| *byte == 1);
    fs::write(&model, MODEL).unwrap();
    fs::write(&source, parts.next().unwrap_or_default()).unwrap();
    fs::write(&sink, parts.next().unwrap_or_default()).unwrap();
    let sink = json!({"uri": sink, "saveMode": "Append"});
    let plan = json!({"source": {"uri": source}, "sink": sink, "shards": 1, "id": "job"});
    let predicted = proa_batch::shard(ShardOptions {
        model,
        format: None,
        plan: plan.to_string(),
    });
    let _ = proa_batch::commit(CommitOptions {
        discard: predicted.is_err(),
        plan: plan.to_string(),
    });
});
