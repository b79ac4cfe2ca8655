//! A TensorBoard event file.
#![no_main]

use std::time::{Duration, SystemTime};

use proa_shim::events::EventFolder;

fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    let sum = crc32c::crc32c(bytes).rotate_right(15);
    [bytes, &sum.wrapping_add(0xa282_ead8).to_le_bytes()].concat()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // No mutation would get past the checksums. The input is a record, and then a bare length.
    let length = (data.len() as u64).to_le_bytes();
    let next = &data[..data.len().min(8)];
    let file = [&length[..], data, next, data].map(with_checksum).concat();
    let root = proa_fuzz::scratch("train");
    std::fs::create_dir_all(&root).unwrap();
    std::fs::write(root.join("tfevents"), file).unwrap();
    let wanted = ["loss".into(), "train/acc".into()];
    let started = SystemTime::UNIX_EPOCH + Duration::from_secs(1);
    let mut folder = EventFolder::new(&root, &root, &wanted, started);
    folder.close();
    while !folder.read(&mut Vec::new()) {}
    folder.notes();
});
