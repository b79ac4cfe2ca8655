//! Filters: regular expressions in RE2's syntax, as Katib manifests write them.
//!
//! The `regex` crate differs from RE2 in a few places, which are translated:
//! `\w`, `\d`, `\s` and `\b` are ASCII, a brace that starts no repetition is
//! literal, classes do not nest, and `\Q…\E` quotes.

use std::ops::Range;

use regex::bytes::{Regex, RegexBuilder};

const MAX_PATTERN: usize = 4096;
const MAX_COMPILED: usize = 4 << 20;
/// Each search may read to the end of the text. After this many matches it gets only a stretch,
/// so that time stays linear.
const FREE_MATCHES: usize = 100;
/// No match that is shorter is lost in a stretch.
const REACH: usize = 256;

/// Says why `pattern` cannot serve as a filter.
pub fn check_filter(pattern: &str) -> Result<(), String> {
    compile(pattern).map(drop)
}

pub(super) fn compile(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > MAX_PATTERN {
        return Err(format!(
            "a filter has at most {MAX_PATTERN} bytes, and this one has {}",
            pattern.len()
        ));
    }
    let regex = RegexBuilder::new(&translate(pattern))
        .size_limit(MAX_COMPILED)
        .build()
        .map_err(|error| {
            // The lines before the last quote the translation, which the user never wrote.
            let text = error.to_string();
            let cause = text
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            format!("`{pattern}` is not a regular expression: {cause}")
        })?;
    match regex.captures_len() - 1 {
        2.. => Ok(regex),
        groups => Err(format!(
            "`{pattern}` needs two groups, the name and then the value, and has {groups}"
        )),
    }
}

/// Calls `found` for each match that starts in `range`; returns where to go on.
pub(super) fn scan(
    regex: &Regex,
    text: &[u8],
    range: Range<usize>,
    mut found: impl FnMut(&[u8], &[u8]),
) -> usize {
    let (mut at, mut matches) = (range.start, 0);
    while at < range.end {
        let (last_start, cut) = match matches < FREE_MATCHES {
            true => (range.end, text.len()),
            false => (range.end.min(at + REACH), text.len().min(at + 2 * REACH)),
        };
        let groups = regex.captures_at(&text[..cut], at);
        let Some(groups) = groups.filter(|groups| groups.get_match().start() < last_start) else {
            at = last_start;
            continue;
        };
        let whole = groups.get_match();
        let is_torn = whole.end() == cut && cut < text.len();
        matches += 1;
        let group = |index| {
            groups
                .get(index)
                .map_or(&[][..], |group| group.as_bytes().trim_ascii())
        };
        if !is_torn && !group(2).is_empty() {
            found(group(1), group(2));
        }
        at = whole.end().max(whole.start() + 1);
    }
    at.max(range.end)
}

fn translate(pattern: &str) -> String {
    let mut out = String::new();
    let mut rest = pattern;
    while let Some(c) = rest.chars().next() {
        if let Some(quoted) = rest.strip_prefix(r"\Q") {
            let (literal, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            out += &regex::escape(literal);
            rest = after;
            continue;
        }
        rest = match c {
            '\\' => escape(rest, &mut out),
            '[' => class(&rest[1..], &mut out),
            _ => {
                if c == '{' && !starts_repetition(rest) {
                    out.push('\\');
                }
                out.push(c);
                &rest[c.len_utf8()..]
            }
        };
    }
    out
}

fn starts_repetition(text: &str) -> bool {
    let Some((bounds, _)) = text[1..].split_once('}') else {
        return false;
    };
    let (min, max) = bounds.split_once(',').unwrap_or((bounds, ""));
    !min.is_empty() && min.bytes().chain(max.bytes()).all(|b| b.is_ascii_digit())
}

fn ascii_class(text: &str) -> Option<&'static str> {
    Some(match text.get(..2)? {
        r"\d" => "[0-9]",
        r"\D" => "[^0-9]",
        r"\w" => "[0-9A-Za-z_]",
        r"\W" => "[^0-9A-Za-z_]",
        r"\s" => r"[\t\n\f\r ]",
        r"\S" => r"[^\t\n\f\r ]",
        _ => return None,
    })
}

/// Translates the escape that `text` starts with, and returns what follows it.
fn escape<'a>(text: &'a str, out: &mut String) -> &'a str {
    let length = match text[1..].chars().next() {
        Some('p' | 'P' | 'x') if text[2..].starts_with('{') => {
            text.find('}').map_or(text.len(), |end| end + 1)
        }
        Some(c) => 1 + c.len_utf8(),
        None => 1,
    };
    let (escape, rest) = text.split_at(length);
    *out += match escape {
        r"\b" => r"(?-u:\b)",
        r"\B" => r"(?-u:\B)",
        r"\<" => "<",
        r"\>" => ">",
        _ => ascii_class(escape).unwrap_or(escape),
    };
    rest
}

/// Translates a class whose `[` was just read, and returns what follows it.
fn class<'a>(text: &'a str, out: &mut String) -> &'a str {
    let mut rest = text.strip_prefix('^').unwrap_or(text);
    *out += if rest.len() < text.len() { "[^" } else { "[" };
    let start = rest.len();
    let mut may_start_range = false;
    while let Some(c) = rest.chars().next() {
        if c == ']' && rest.len() < start {
            out.push(']');
            return &rest[1..];
        }
        if let Some(end) = rest.starts_with("[:").then(|| rest.find(":]")).flatten() {
            *out += &rest[..end + 2];
            rest = &rest[end + 2..];
            may_start_range = false;
        } else if c == '-' && may_start_range && !rest.starts_with("-]") {
            out.push('-');
            rest = member(&rest[1..], out);
            may_start_range = false;
        } else {
            may_start_range = ascii_class(rest).is_none() && !rest.starts_with(r"\p");
            rest = member(rest, out);
        }
    }
    rest
}

fn member<'a>(text: &'a str, out: &mut String) -> &'a str {
    match text.chars().next() {
        None => text,
        Some('\\') => escape(text, out),
        Some(c) => {
            *out += &regex::escape(&text[..c.len_utf8()]);
            &text[c.len_utf8()..]
        }
    }
}
