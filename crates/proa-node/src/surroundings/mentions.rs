//! What a text may be naming on the host. Too much only costs a cache hit, and too little would
//! make one wrong, so these readers are generous.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::python::is_interpreter;

/// Linux takes no longer path.
const MAX_PATH: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Language {
    Shell,
    Python,
    /// An argument or a variable, which may also hold either of the others, or JSON.
    Value,
    /// A file of settings: JSON, YAML or TOML.
    Settings,
}

#[derive(Debug, Default)]
pub struct Mentions {
    /// Possible paths, which may hold `$NAME`, a leading `~`, and `*` for what is computed.
    pub paths: BTreeSet<String>,
    /// Words of a docstring, and the keys of settings: they count as files, but not as folders.
    pub prose: BTreeSet<String>,
    /// Possible names of programs and of variables.
    pub names: BTreeSet<String>,
    /// With dots, and with leading ones where they are relative. A last `*` is any ending.
    pub modules: BTreeSet<String>,
    /// Where `cd` leads.
    pub folders: BTreeSet<String>,
    /// Whole values such as `.` and `..`, which elsewhere are mostly punctuation.
    pub dots: BTreeSet<String>,
    /// What an interpreter is given to run, whatever its name.
    pub scripts: BTreeSet<(String, Language)>,
    /// It changes where Python looks for modules.
    pub moves_imports: bool,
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
/// The end of a file's name, such as `.tsv` or `_train.csv.gz`.
static ENDING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[_-][[:word:]-]*)?(?:\.[[:alpha:]][[:alnum:]]*)+$"));

impl Mentions {
    pub fn of(text: &str, language: Language) -> Mentions {
        let mut found = Mentions::default();
        match language {
            Language::Shell => found.shell(text),
            Language::Python => found.python(text),
            Language::Value => found.value(text),
            Language::Settings => found.settings(text.trim_start_matches('\u{feff}')),
        }
        found
    }

    pub fn value(&mut self, text: &str) {
        let json = text.trim_start().starts_with(['{', '[']);
        match json.then(|| serde_json::from_str(text).ok()).flatten() {
            // Of kfp's executor input only the parameters are the user's.
            Some(json @ Value::Object(_)) if json["outputs"]["outputFile"].is_string() => {
                let parameters = json["inputs"]["parameterValues"].as_object();
                (parameters.into_iter().flatten()).for_each(|(_, value)| self.json(value))
            }
            Some(json) => self.json(&json),
            None => {
                self.whole(text);
                self.whole(text.split_once('=').map_or("", |(_, value)| value));
                self.shell(text);
            }
        }
    }

    /// A value may be a path, or a module to import, as in `package.module:function`.
    fn whole(&mut self, text: &str) {
        self.path(text);
        if text.starts_with('.') && text.split('/').all(|part| matches!(part, "" | "." | "..")) {
            self.dots.insert(text.into());
        }
        let module = text.split_once(':').map_or(text, |(module, _)| module);
        if is_module(module) {
            self.modules.insert(module.into());
        }
    }

    /// Only whole keys and values count, since the rest of such a file is prose or data.
    fn settings(&mut self, text: &str) {
        if let Ok(json) = serde_json::from_str(text) {
            return self.json_settings(&json);
        }
        let bare = |text: &'_ str| text.trim().trim_matches(['"', '\'']).to_owned();
        for line in text
            .lines()
            .map(str::trim)
            .filter(|line| !line.starts_with('#'))
        {
            for quoted in QUOTED.captures_iter(line) {
                self.setting(quoted.extract::<1>().1[0]);
            }
            let line = line.split_once(" #").map_or(line, |(line, _)| line);
            for piece in line.split([',', '[', ']', '{', '}']) {
                let piece = piece.trim().trim_start_matches("- ");
                let (key, value) = piece.split_once([':', '=']).unwrap_or(("", piece));
                self.key(&bare(key));
                self.setting(&bare(value));
            }
        }
    }

    fn json_settings(&mut self, json: &Value) {
        match json {
            Value::String(text) => self.setting(text),
            Value::Array(items) => items.iter().for_each(|item| self.json_settings(item)),
            Value::Object(fields) => fields.iter().for_each(|(key, field)| {
                self.key(key);
                self.json_settings(field);
            }),
            _ => {}
        }
    }

    fn key(&mut self, text: &str) {
        if text.contains(['.', '/']) && text.len() < MAX_PATH {
            self.prose.insert(text.into());
        }
    }

    fn setting(&mut self, text: &str) {
        self.path(text);
        if is_module(text) {
            self.modules.insert(text.into());
        }
    }

    fn json(&mut self, json: &Value) {
        match json {
            Value::String(text) => self.value(text),
            Value::Array(items) => items.iter().for_each(|item| self.json(item)),
            Value::Object(fields) => fields.iter().for_each(|(key, field)| {
                self.path(key);
                self.json(field);
            }),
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
        let mut literals = Vec::new();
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
                self.literal(literal, &text[..found.get(0).map_or(0, |at| at.start())]);
                literals.push(literal);
            }
        }
        // As `subprocess` takes a command, where a shell's own words mean something else.
        literals.retain(|literal| !matches!(*literal, "." | "source"));
        self.invocations(literals);
    }

    fn literal(&mut self, literal: &str, before: &str) {
        self.path(literal);
        self.words(literal);
        // What is added to an artifact's path names nothing of the user's.
        let added_to = before.trim_end().strip_suffix('+').map(str::trim_end);
        let is_artifact = added_to.is_some_and(|it| it.ends_with(".path") || it.ends_with(".uri"));
        if literal.starts_with(['.', '_', '-']) && !is_artifact && ENDING.is_match(literal) {
            self.path(&format!("*{literal}"));
        }
        // As `importlib.import_module` takes it: whole, or with a computed ending.
        let start = literal.split(['{', '%']).next().unwrap_or_default();
        if start.strip_suffix(['.', '_']).is_some_and(is_module) {
            self.modules.insert(format!("{start}*"));
        }
        if is_module(literal) {
            self.modules.insert(literal.into());
        }
    }

    fn words(&mut self, text: &str) {
        let is_gap = |c: char| c.is_whitespace() || "\"'`;|&<>(),=:\\".contains(c);
        let words = text.split(is_gap).filter(|word| !word.is_empty());
        let words = words.filter(|word| word.len() < MAX_PATH);
        self.invocations(words.clone());
        for word in words {
            self.path(word);
            // `@file` lists arguments, and `${NAME:-file}` has a default.
            self.path(word.trim_start_matches(['@', '-']).trim_end_matches('}'));
            let names = word.split(|c: char| !c.is_alphanumeric() && c != '_');
            self.names.extend(names.chain([word]).map(String::from));
        }
    }

    /// Finds the folders, modules and scripts that only the words before them show to be such.
    pub fn invocations<'a>(&mut self, words: impl IntoIterator<Item = &'a str>) {
        let (mut before, mut runner) = ("", None);
        for word in words {
            if matches!(before, "cd" | "pushd" | "chdir" | "-C") {
                self.folders.insert(word.into());
            }
            let module = match python_option(before, 'm') {
                Some("") => Some(word),
                _ => python_option(word, 'm'),
            };
            if let Some(name) = module.filter(|name| is_module(name)) {
                self.modules.insert(format!("{name}.__main__"));
            }
            if python_option(word, 'c') == Some("") || python_option(word, 'm').is_some() {
                runner = runner.filter(|&language| language == Language::Shell && word != "-c");
            } else if !word.starts_with('-') && word != "pipefail" {
                let is_path = word.len() < MAX_PATH && !word.contains('\n');
                let script = runner.filter(|_| is_path).map(|it| (word.into(), it));
                self.scripts.extend(script);
                runner = match word.rsplit('/').next() {
                    Some("sh" | "bash" | "dash" | "zsh" | "source" | ".") => Some(Language::Shell),
                    _ => is_interpreter(word).then_some(Language::Python),
                };
            }
            before = word;
        }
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
        self.moves_imports |= text.contains("sys.path") || text.contains("addsitedir");
        for found in IMPORT.captures_iter(text) {
            let (_, [from, names]) = found.extract();
            let is_gap = |c: char| !c.is_alphanumeric() && !"_.".contains(c);
            let dot = if from.ends_with('.') || from.is_empty() {
                ""
            } else {
                "."
            };
            if !from.is_empty() && names.starts_with('*') {
                self.modules.insert(format!("{from}{dot}*"));
            }
            // What follows `from` may be a package, and each name one of its modules.
            let names = names.split(is_gap).filter(|name| is_module(name));
            (self.modules).extend(names.map(|name| format!("{from}{dot}{name}")));
            if !from.is_empty() {
                self.modules.insert(from.into());
            }
        }
    }
}

/// What follows the option `letter` in a word such as `-m`, `-um` or `-mtool`.
pub fn python_option(word: &str, letter: char) -> Option<&str> {
    let is_flag = |c| "bBdEiIOPqsSuvx".contains(c);
    (word.strip_prefix('-')?.trim_start_matches(is_flag)).strip_prefix(letter)
}

fn is_module(name: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|c: char| !c.is_numeric())
            && part.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    name.len() < MAX_PATH && name.split('.').all(is_name)
}
