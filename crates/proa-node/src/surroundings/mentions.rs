//! What a text may be naming on the host. Too much only costs a cache hit, and too little would
//! make one wrong, so these readers are generous.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// Linux takes no longer path.
const MAX_PATH: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Shell,
    Python,
    /// An argument or a variable, which may also hold either of the others, or JSON.
    Value,
}

#[derive(Debug, Default)]
pub struct Mentions {
    /// Possible paths, which may hold `$NAME`, a leading `~`, and `*` for what is computed.
    pub paths: BTreeSet<String>,
    /// Words of a docstring: they count as files, but not as folders.
    pub prose: BTreeSet<String>,
    /// Possible names of programs and of variables.
    pub names: BTreeSet<String>,
    /// With dots, and with leading ones where they are relative.
    pub modules: BTreeSet<String>,
    /// Where `cd` leads.
    pub folders: BTreeSet<String>,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

static QUOTED: LazyLock<Regex> = LazyLock::new(|| pattern(r#""([^"\n]*)"|'([^'\n]*)'"#));
static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?s)(#)[^\n]*|"""(.*?)"""|'''(.*?)'''|"((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'"#)
});
static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:(?-u:\b)from[ \t]+([^\s]+)[ \t]+|(?-u:\b)())import[ \t]*(\([^)]*\)|(?:\\\n|[^\n;#])*)",
    )
});
/// A format's field, or a shell's expansion that is more than a name.
static COMPUTED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\$\{[[:word:]]+\}|\{[^{}/ ]*\}|%[0-9]*[sd]|\?|\[[^\[\]/ ]*\]"));

impl Mentions {
    pub fn of(text: &str, language: Language) -> Mentions {
        let mut found = Mentions::default();
        match language {
            Language::Shell => found.shell(text),
            Language::Python => found.python(text),
            Language::Value => found.value(text),
        }
        found
    }

    pub fn value(&mut self, text: &str) {
        let json = text.trim_start().starts_with(['{', '[']);
        match json.then(|| serde_json::from_str(text).ok()).flatten() {
            // Of kfp's executor input only the parameters are the user's.
            Some(json @ Value::Object(_)) if json["outputs"]["outputFile"].is_string() => {
                self.json(&json["inputs"]["parameterValues"])
            }
            Some(json) => self.json(&json),
            None => {
                self.path(text);
                self.path(text.split_once('=').map_or("", |(_, value)| value));
                self.shell(text);
            }
        }
    }

    fn json(&mut self, json: &Value) {
        match json {
            Value::String(text) => self.value(text),
            Value::Array(items) => items.iter().for_each(|item| self.json(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.json(field)),
            _ => {}
        }
    }

    /// A script may hold Python, after `-c` or as a here-document.
    fn shell(&mut self, text: &str) {
        self.words(text);
        self.imports(text);
        for quoted in QUOTED.captures_iter(text) {
            self.path(quoted.extract::<1>().1[0]);
        }
        if text.contains("\\ ") {
            (shlex::split(text).iter().flatten()).for_each(|word| self.path(word));
        }
    }

    pub fn python(&mut self, text: &str) {
        self.imports(text);
        for found in LITERAL.captures_iter(text) {
            let (whole, [literal]) = found.extract();
            if whole.starts_with("\"\"\"") || whole.starts_with("'''") {
                let mut inner = Mentions::default();
                inner.words(literal);
                let (paths, prose): (Vec<_>, _) =
                    inner.paths.into_iter().partition(|word| word.contains('/'));
                self.paths.extend(paths);
                self.prose.extend(prose);
            } else if !whole.starts_with('#') {
                self.path(literal);
                self.words(literal);
                // As `importlib.import_module` takes it, or a list of arguments after `-m`.
                if is_module(literal) {
                    self.modules.insert(literal.into());
                }
            }
        }
    }

    fn words(&mut self, text: &str) {
        let is_gap = |c: char| c.is_whitespace() || "\"'`;|&<>(),=:\\".contains(c);
        let words = text.split(is_gap).filter(|word| !word.is_empty());
        let mut before = "";
        for word in words.filter(|word| word.len() < MAX_PATH) {
            match before {
                "cd" | "pushd" | "chdir" | "-C" => _ = self.folders.insert(word.into()),
                "-m" if is_module(word) => self.run_module(word),
                _ => {}
            }
            self.path(word);
            // `@file` lists arguments, and `${NAME:-file}` has a default.
            self.path(word.trim_start_matches(['@', '-']).trim_end_matches('}'));
            let names = word.split(|c: char| !c.is_alphanumeric() && c != '_');
            self.names.extend(names.chain([word]).map(String::from));
            before = word;
        }
    }

    pub fn run_module(&mut self, name: &str) {
        self.modules.insert(format!("{name}.__main__"));
    }

    fn path(&mut self, text: &str) {
        let text = text.strip_prefix("file://").unwrap_or(text);
        if text.is_empty() || text.len() >= MAX_PATH || text.contains(['\n', '\0']) {
            return;
        }
        if text.contains(['{', '%', '?', '[']) {
            let star = |found: &regex::Captures| match found[0].starts_with('$') {
                true => found[0].to_owned(),
                false => "*".into(),
            };
            self.paths.insert(COMPUTED.replace_all(text, star).into());
        }
        self.paths.insert(text.into());
    }

    fn imports(&mut self, text: &str) {
        if !text.contains("import") {
            return;
        }
        for found in IMPORT.captures_iter(text) {
            let (_, [from, names]) = found.extract();
            let is_gap = |c: char| !c.is_alphanumeric() && !"_.".contains(c);
            let dot = if from.ends_with('.') || from.is_empty() {
                ""
            } else {
                "."
            };
            // What follows `from` may be a package, and each name one of its modules.
            let names = names.split(is_gap).filter(|name| is_module(name));
            (self.modules).extend(names.map(|name| format!("{from}{dot}{name}")));
            if !from.is_empty() {
                self.modules.insert(from.into());
            }
        }
    }
}

fn is_module(name: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|c: char| !c.is_numeric())
            && part.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    name.len() < MAX_PATH && name.split('.').all(is_name)
}
