//! Finds the lines with which Katib's SDK makes a script install its packages.
//!
//! Run as they are, they would install into the caller's Python, once for every trial.

use std::sync::LazyLock;

use regex::Regex;

static PREAMBLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^\s*if ! \[ -x "\$\(command -v pip\)" \]; then\n.*\nfi\s+\w+=1 python3 -m pip install (.*)\n"#)
        .expect("a fixed pattern")
});

/// The options that say where packages come from. Each takes a value.
const SOURCES: [&str; 3] = ["--index-url", "--extra-index-url", "--trusted-host"];
const HARMLESS: [&str; 3] = ["--prefer-binary", "--quiet", "--no-warn-script-location"];

#[derive(Debug, Default, PartialEq)]
pub struct Preamble {
    pub packages: Vec<String>,
    pub sources: Vec<String>,
}

/// Takes the preamble off the front of `script`, if it has one.
pub fn take(script: &mut String) -> Result<Option<Preamble>, String> {
    // Most commands have none, and need not compile the pattern.
    let Some(found) = script
        .contains("pip install")
        .then(|| PREAMBLE.captures(script))
        .flatten()
    else {
        return Ok(None);
    };
    let mut words = shlex::split(&found[1])
        .ok_or("a quote is not closed in `packages_to_install`")?
        .into_iter();
    let mut preamble = Preamble::default();
    while let Some(word) = words.next() {
        match word.as_str() {
            option if SOURCES.contains(&option) => preamble
                .sources
                .extend([word, words.next().unwrap_or_default()]),
            option if HARMLESS.contains(&option) => {}
            option if option.starts_with('-') => {
                return Err(format!(
                    "pip's option `{option}` is not supported; name packages only"
                ));
            }
            _ => preamble.packages.push(word),
        }
    }
    script.drain(..found[0].len());
    Ok(Some(preamble))
}
