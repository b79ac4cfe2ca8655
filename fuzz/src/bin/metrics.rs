//! A filter and a workload's output, or a Prometheus selector and page.
#![no_main]

use jiff::Timestamp;
use proa_shim::collect::{Collector, Endpoint, FileFormat, Grammar, Source};
use proa_shim::scrape::{Scraper, Series, is_selector};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (filter, output) = match data.iter().position(|byte| *byte == 1) {
        Some(end) => (String::from_utf8_lossy(&data[..end]), &data[end + 1..]),
        None => ("".into(), data),
    };
    for format in [FileFormat::Text, FileFormat::Json] {
        let filters = Vec::from_iter((!filter.is_empty()).then(|| filter.to_string()));
        let source = Source::File {
            path: String::new(),
            format,
            filters,
        };
        let Ok(Some(grammar)) = Grammar::of(&source) else {
            continue;
        };
        let [whole, split] = [usize::MAX, 3].map(|size| {
            let wanted = ["loss".into(), "mAP50(é)".into()];
            let (mut collector, mut samples) = (Collector::new(grammar.clone(), &wanted), vec![]);
            for chunk in output.chunks(size) {
                collector.feed(chunk, Timestamp::UNIX_EPOCH, &mut samples);
            }
            collector.finish(Timestamp::UNIX_EPOCH, &mut samples);
            (samples, collector.notes())
        });
        assert_eq!(whole, split);
    }
    is_selector(&filter);
    let page = String::from_utf8_lossy(output);
    for series in page.lines().filter_map(Series::parse) {
        let _ = (series.label("split"), series.value());
    }
    let endpoint = Endpoint {
        port: 0,
        path: String::new(),
        headers: Vec::new(),
    };
    let mut scraper = Scraper::new(endpoint, &[filter.into(), "loss".into()]);
    scraper.read(&page, Timestamp::UNIX_EPOCH, &mut Vec::new());
    let mut again = Vec::new();
    scraper.read(&page, Timestamp::UNIX_EPOCH, &mut again);
    assert!(again.is_empty(), "an unchanged page has no samples");
    scraper.notes();
});
