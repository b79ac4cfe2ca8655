//! `{NAME}` in the command of `proa tune`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use proa_api::katib::Parameter;
use regex::{Captures, Regex};

/// A command as a Job's template holds it.
#[derive(Debug, Default)]
pub struct Command {
    pub words: Vec<String>,
    pub used: BTreeSet<String>,
    /// Names in braces that are no parameter's, and whether each was all of an argument's value.
    pub undeclared: Vec<(String, bool)>,
}

pub fn command(words: &[String], parameters: &[Parameter]) -> Command {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$[$(]|\$\{[^{}]*\}|\{\{([A-Za-z_][\w.-]*)\}\}|\{([A-Za-z_][\w.-]*)\}")
            .expect("a fixed pattern")
    });
    static WHOLE_VALUE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^([\w.+-]+=)?\{[\w.-]+\}$").expect("a fixed pattern"));

    let is_declared = |name: &str| parameters.iter().any(|parameter| parameter.name == name);
    let mut command = Command::default();
    for word in words {
        let template = TOKEN.replace_all(word, |found: &Captures<'_>| {
            match (&found[0], found.get(1), found.get(2)) {
                // Kubernetes would expand these, and the words must arrive as they were typed.
                ("$$", ..) => "$$$$".into(),
                ("$(", ..) => "$$(".into(),
                (_, Some(name), _) if is_declared(name.as_str()) => {
                    format!("{{{}}}", name.as_str())
                }
                (_, _, Some(name)) if is_declared(name.as_str()) => {
                    command.used.insert(name.as_str().into());
                    format!("${{trialParameters.{}}}", name.as_str())
                }
                (text, _, name) => {
                    command.undeclared.extend(
                        name.map(|name| (name.as_str().into(), WHOLE_VALUE.is_match(word))),
                    );
                    text.to_owned()
                }
            }
        });
        command.words.push(template.into_owned());
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;
    use proa_api::katib::shorthand::parameter;

    #[test]
    fn only_declared_names_are_placeholders() {
        let words = ["--x={x}", "echo ${x} $$ $(date) {{x}} {print}", "--y={y}"].map(String::from);
        let command = command(&words, &[parameter("x=1..2").unwrap()]);
        assert_eq!(
            command.words,
            [
                "--x=${trialParameters.x}",
                "echo ${x} $$$$ $$(date) {x} {print}",
                "--y={y}"
            ]
        );
        assert_eq!(
            command.undeclared,
            [("print".into(), false), ("y".into(), true)]
        );
    }
}
