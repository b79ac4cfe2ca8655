use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const NOW: Timestamp = Timestamp::constant(1_000, 0);

fn text(filters: &[&str]) -> Source {
    Source::StdOut {
        filters: filters.iter().map(|f| f.to_string()).collect(),
    }
}

fn json() -> Source {
    Source::File {
        path: "/m".into(),
        format: FileFormat::Json,
        filters: Vec::new(),
    }
}

fn read(source: &Source, wanted: &[&str], input: &[u8], chunk: usize) -> (Vec<Sample>, Collector) {
    let wanted: Vec<String> = wanted.iter().map(|name| name.to_string()).collect();
    let mut collector = Collector::new(Grammar::of(source).unwrap().unwrap(), &wanted);
    let mut samples = Vec::new();
    for bytes in input.chunks(chunk) {
        collector.feed(bytes, NOW, &mut samples);
    }
    collector.finish(NOW, &mut samples);
    (samples, collector)
}

fn values(source: &Source, name: &str, input: impl AsRef<[u8]>) -> Vec<String> {
    read(source, &[name], input.as_ref(), 4096)
        .0
        .into_iter()
        .map(|sample| sample.value)
        .collect()
}

#[test]
fn numbers_are_read_whole_or_not_at_all() {
    for number in [
        "-7.5e-05", "888.33", ".98", "+3", "1.e-05", "1E9", "nan", "NaN", "-inf", "Infinity",
    ] {
        assert_eq!(values(&text(&[]), "s", format!("s={number}")), [number]);
    }
    for other in [
        "1,234.5",
        "0.5s",
        "1.2.3",
        "1e",
        "1_000",
        "3/10",
        "12:30",
        "2024-01-02",
        "0x1f",
        "5µs",
        "info",
        "",
        ".",
        "-",
        "=1",
        "0.5.ckpt",
    ] {
        assert_eq!(
            values(&text(&[]), "s", format!("s={other}")),
            [""; 0],
            "{other}"
        );
    }
}

#[test]
fn names_are_read_whole() {
    for (name, input, expected) in [
        (
            "loss",
            "val/loss=0.3 val_loss=1 train.loss=2 --loss=3 éloss=4 loss2=5",
            &[][..],
        ),
        ("val/loss", "val/loss=0.3 loss=1", &["0.3"]),
        ("mAP50(B)", "mAP50(B)=0.7", &["0.7"]),
        ("loss", "loss=0.5, acc=0.9", &["0.5"]),
        (
            "loss",
            "It ended with loss=0.5. Or loss = 7.",
            &["0.5", "7"],
        ),
        (
            "loss",
            "INFO:root:loss=1|loss=2;loss=3 working...loss=4",
            &["1", "2", "3", "4"],
        ),
        (
            "loss",
            "[loss=0.9]\r\x1b[2K[\x1b[1;32mloss\x1b[0m=\x1b[36m0.4\x1b[0m]",
            &["0.9", "0.4"],
        ),
        (
            "loss",
            "\x1b]0;loss=9\x07loss=1\n\x1b]torn\nloss=2",
            &["1", "2"],
        ),
    ] {
        assert_eq!(values(&text(&[]), name, input), expected, "{input}");
    }
    assert_eq!(
        values(&text(&[]), "loss", b"\xff\xfeloss=1\xc3 \0loss=2"),
        ["1", "2"]
    );
}

#[test]
fn a_line_may_carry_its_time() {
    let (samples, _) = read(
        &text(&[]),
        &["a"],
        b"2024-05-06T07:08:09.5+02:00 a=1\n2024-05-06T07 a=2",
        7,
    );
    let times: Vec<_> = samples.iter().map(|sample| sample.time).collect();
    assert_eq!(times, ["2024-05-06T05:08:09.5Z".parse().unwrap(), NOW]);
}

#[test]
fn an_endless_line_loses_and_repeats_nothing() {
    let count = 3 * WINDOW / 100;
    let line: String = (0..count)
        .map(|n| format!("loss = {n} {:86}", ""))
        .collect();
    let expected: Vec<_> = (0..count).map(|n| n.to_string()).collect();
    assert!(values(&text(&[]), "loss", &line) == expected);
    assert!(values(&text(&[r"(\w+) = (\d+)"]), "loss", &line) == expected);
    let long = format!(
        "{{\"loss\": 1, \"pad\": \"{}\"}}\n{{\"loss\": 2}}",
        "x".repeat(WINDOW)
    );
    assert_eq!(values(&json(), "loss", long), ["2"]);
}

#[test]
fn a_filter_that_looks_far_ahead_does_not_stall() {
    // Without a bound this takes many minutes.
    let line = format!("{:32}", "a=1").repeat(WINDOW / 32);
    let found = values(&text(&[r"(a)=(1)(?:.*z)?"]), "a", line);
    assert_eq!(found.len(), WINDOW / 32);
}

#[test]
fn filters_follow_re2() {
    for (filter, input, expected) in [
        (
            r"{metricName: ([\w|-]+), metricValue: ((-?\d+)(\.\d+)?)}",
            "{metricName: a, metricValue: -1.5}",
            "-1.5",
        ),
        (
            r"([\w-]+)=(Genotype.*)",
            "a=Genotype(normal=[1, 2]) ",
            "Genotype(normal=[1, 2])",
        ),
        (r"([\w-.]+):\s*(\d{1,2})", "éa: 123", "12"),
        (r"[[](\w+)[]]\Q(*)\E([[:digit:]&&]+)", "[a](*)4&&", "4&&"),
        (r"\<(\w)\>(\p{Greek}+)", "<a>αβ", "αβ"),
        (r"\b(a)=(\d*)", "a= a=٣ a=3", "3"),
    ] {
        assert_eq!(values(&text(&[filter]), "a", input), [expected], "{filter}");
    }
    assert_eq!(
        values(&text(&[r"(a):(\d)", r"(a)>(\d)"]), "a", "a:1 a=2 a>3"),
        ["1", "3"]
    );
}

#[test]
fn bad_filters_say_why() {
    for (filter, cause) in [
        (r"(\w+)=\d+", "needs two groups"),
        (r"(\w+)=(\d+", "unclosed group"),
        (r"(a)(b)[", "unclosed character class"),
        (r"(a)(?=b)(c)", "look-around"),
        (r"((a{1000}){1000}){1000}", "size limit"),
    ] {
        let error = check_filter(filter).unwrap_err();
        assert!(error.contains(cause) && error.contains(filter), "{error}");
    }
}

#[test]
fn json_lines_take_numbers_and_strings() {
    let input = "\u{feff}{\"loss\": 0.30}\r\n{\"loss\": \"1e-3\"}\n{\"loss\": 0.\n[1]\n\
        {\"note\": \"a \\\" NaN\", \"loss\": NaN}\n{\"loss\": -Infinity}\n{\"loss\": null}\n{\"loss\": 4}";
    assert_eq!(
        values(&json(), "loss", input),
        ["0.30", "1e-3", "NaN", "-Infinity", "4"]
    );

    let input = br#"{"a": 1, "timestamp": 1638422847.25}
        {"a": 1, "timestamp": "2021-12-02T05:27:27Z"}
        {"a": 1, "timestamp": 1e300}"#;
    let times: Vec<_> = read(&json(), &["a"], input, 9)
        .0
        .iter()
        .map(|s| s.time.as_millisecond())
        .collect();
    assert_eq!(times, [1_638_422_847_250, 1_638_422_847_000, 1_000_000]);
}

#[test]
fn what_was_printed_instead_is_noted() {
    let settings: String = (0..30).map(|n| format!("option{n}=1 ")).collect();
    let input = format!(
        "--lr=1 {settings}\nval_loss=2\nloss: 0.5, acc: 1\nloss=1,234.5\nthe loss fell\n{{'loss': 3}}\nacc=1"
    );
    let (_, collector) = read(&text(&[]), &["loss", "acc"], input.as_bytes(), 11);
    assert_eq!(collector.notes().other_names.len(), 20);
    assert_eq!(
        [
            &collector.notes().other_names[0],
            &collector.notes().other_names[19]
        ],
        ["option0", "val_loss"]
    );
    assert_eq!(
        collector.notes().near_misses,
        ["loss: 0.5", "loss=1,234.5", "'loss': 3"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn chunking_changes_nothing(input in "(loss|=|[0-9]|[.e, \n\r:é{}\"]|\x1b\\[0m|\x1b|NaN){0,60}", chunk in 1..9usize) {
        for source in [text(&[]), json()] {
            let whole = read(&source, &["loss"], input.as_bytes(), 4096).0;
            prop_assert_eq!(read(&source, &["loss"], input.as_bytes(), chunk).0, whole);
        }
    }

    #[test]
    fn every_float_survives(number in any::<f64>()) {
        for printed in [format!("{number}"), format!("{number:e}")] {
            prop_assert_eq!(values(&text(&[]), "x", format!("(x={printed}).")), [printed]);
        }
    }

    #[test]
    fn a_filter_is_usable_or_quoted_in_the_error(filter in r"[\[\]{}()\\^:QEpwx1é,-]{0,12}") {
        if let Err(error) = check_filter(&filter) {
            prop_assert!(error.contains(&filter));
        }
    }
}
