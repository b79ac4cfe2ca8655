//! What the output held instead of a wanted metric, for the error message.

use memchr::memmem::Finder;

use super::pairs;

const MAX_SEEN: usize = 20;
const MAX_MISSES_PER_METRIC: usize = 3;
const MAX_TEXT: usize = 80;

pub struct Notebook {
    seen: Vec<String>,
    wanted: Vec<Wanted>,
}

struct Wanted {
    name: Finder<'static>,
    /// `None` once the metric has a value, which ends the search.
    misses: Option<Vec<String>>,
}

impl Notebook {
    pub fn new(metrics: &[String]) -> Notebook {
        let wanted = |name: &String| Wanted {
            name: Finder::new(name).into_owned(),
            misses: Some(Vec::new()),
        };
        Notebook {
            seen: Vec::new(),
            wanted: metrics.iter().map(wanted).collect(),
        }
    }

    pub fn seen(&self) -> &[String] {
        &self.seen
    }

    pub fn near_misses(&self) -> Vec<String> {
        self.wanted
            .iter()
            .flat_map(|wanted| wanted.misses.iter().flatten())
            .cloned()
            .collect()
    }

    pub fn saw_value(&mut self, metric: usize) {
        self.wanted[metric].misses = None;
    }

    pub fn saw(&mut self, name: &[u8]) {
        let is_flag = name.starts_with(b"-");
        let is_word = name
            .iter()
            .any(|b| b.is_ascii_alphabetic() || !b.is_ascii());
        if is_flag || !is_word || name.len() > MAX_TEXT {
            return;
        }
        let similar = |name: &[u8]| {
            self.wanted
                .iter()
                .any(|wanted| wanted.name.find(name).is_some())
        };
        if self.seen.len() == MAX_SEEN && !similar(name) {
            return;
        }
        let name = String::from_utf8_lossy(name);
        if self.seen.iter().any(|seen| *seen == name) {
            return;
        }
        if self.seen.len() == MAX_SEEN {
            // A dump of settings must not crowd out the likely misspelling.
            match self.seen.iter().rposition(|seen| !similar(seen.as_bytes())) {
                Some(index) => self.seen.remove(index),
                None => return,
            };
        }
        self.seen.push(name.into_owned());
    }

    pub fn look_for_near_misses(&mut self, line: &[u8]) {
        for Wanted { name, misses } in &mut self.wanted {
            let Some(misses) = misses
                .as_mut()
                .filter(|misses| misses.len() < MAX_MISSES_PER_METRIC)
            else {
                continue;
            };
            let miss = name
                .find_iter(line)
                .find_map(|at| near_miss(line, at, name.needle().len()));
            if let Some(miss) = miss.filter(|miss| !misses.contains(miss)) {
                misses.push(miss);
            }
        }
    }
}

/// The text at `start`, if it is a whole name that seems to be given a value.
fn near_miss(line: &[u8], start: usize, name_length: usize) -> Option<String> {
    if pairs::ends_in_name(&line[..start]) {
        return None;
    }
    let line = &line[..line.len().min(start + name_length + MAX_TEXT)];
    let after = &line[start + name_length..];
    let quoted =
        start > 0 && matches!(after.first(), Some(b'"' | b'\'')) && line[start - 1] == after[0];
    let value = match after[usize::from(quoted)..].trim_ascii_start() {
        [b':' | b'=', value @ ..] => value.trim_ascii_start(),
        value if value.len() < after.len() && pairs::number(value).is_some() => value,
        _ => return None,
    };
    let word = value
        .iter()
        .take_while(|b| !b.is_ascii_whitespace() && !b.is_ascii_control())
        .count();
    let text = String::from_utf8_lossy(
        &line[start - usize::from(quoted)..line.len() - value.len() + word],
    );
    (word > 0).then(|| text.trim_end_matches([',', ';', '}']).to_owned())
}
