//! Finds the lines with which Katib's and kfp's SDKs make a command install its packages.
//!
//! Run as they are, they would install into the caller's Python, once for every trial or step.

use std::sync::LazyLock;

use proa_shim::OsText;
use regex::Regex;

const ENSURE_PIP: &str = r#"\s*if ! \[ -x "\$\(command -v pip\)" \]; then\n.*\nfi\s+"#;

static KATIB: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(
        r"^{ENSURE_PIP}(\w+=1 python3 -m pip install .*)\n"
    ))
    .expect("a fixed pattern")
});
/// What kfp's has besides its `pip install` commands.
static KFP_SETUP: LazyLock<Regex> = LazyLock::new(|| {
    let venv = r#"export PIP_\w+=1\ntmp=\$\(mktemp -d\)\npython3 -m venv .*\n\. "\$tmp/.*\n"#;
    Regex::new(&format!(r"^{ENSURE_PIP}|{venv}|\\\n")).expect("a fixed pattern")
});

/// The options that say where packages come from. Each takes a value.
const SOURCES: &str = "--index-url -i --extra-index-url --trusted-host --find-links -f";
const HARMLESS: &str = "--prefer-binary --quiet -q --no-warn-script-location --user --upgrade -U \
    --no-cache-dir --disable-pip-version-check";

#[derive(Debug, Default, PartialEq)]
pub struct Preamble {
    pub packages: Vec<String>,
    /// To be installed without their dependencies.
    pub bare: Vec<String>,
    pub sources: Vec<String>,
}

/// Takes the preamble off `argv`, if it has one. What is left is never empty.
pub fn take(argv: &mut Vec<OsText>) -> Result<Preamble, String> {
    let mut preamble = Preamble::default();
    // Most commands have none, and need not compile a pattern.
    let script = argv.get(2).and_then(|word| word.0.to_str());
    let Some(script) = script.filter(|text| text.contains("pip install")) else {
        return Ok(preamble);
    };
    let hands_over = (script.trim_end().strip_suffix(r#""$0" "$@""#))
        .and_then(|rest| rest.trim_end().strip_suffix("&&"));
    if let Some(installs) = hands_over.filter(|_| argv.len() > 3) {
        let installs = KFP_SETUP.replace_all(installs, " ");
        let installs = installs.trim();
        let inner = installs.strip_prefix('(').and_then(|s| s.strip_suffix(')'));
        preamble.read(inner.unwrap_or(installs))?;
        argv.drain(..3);
    } else if let Some(found) = KATIB.captures(script).filter(|_| argv.len() == 3) {
        preamble.read(&found[1])?;
        argv[2] = script[found[0].len()..].into();
    }
    Ok(preamble)
}

impl Preamble {
    fn read(&mut self, script: &str) -> Result<(), String> {
        let words = shlex::split(script).ok_or("a quote is not closed in `packages_to_install`")?;
        for attempts in words.split(|word| word == "&&") {
            // What follows `||` tries the same again for the user alone.
            let command = attempts.split(|word| word == "||").next();
            let words = command.unwrap_or_default().iter().map(String::as_str);
            let words: Vec<&str> = words
                .skip_while(|word| word.ends_with("_VERSION_CHECK=1"))
                .collect();
            match words.as_slice() {
                ["python3" | "python", "-m", "pip", "install", rest @ ..]
                | ["pip", "install", rest @ ..] => self.read_install(rest)?,
                _ => {
                    return Err(format!(
                        "its preamble runs `{}`, and only `pip install` can be kept from changing this machine; name packages only",
                        words.first().unwrap_or(&"")
                    ));
                }
            }
        }
        Ok(())
    }

    fn read_install(&mut self, words: &[&str]) -> Result<(), String> {
        let is_in = |list: &str, word| list.split_whitespace().any(|known| known == word);
        let list = match words.contains(&"--no-deps") {
            true => &mut self.bare,
            false => &mut self.packages,
        };
        let mut words = words.iter().copied();
        while let Some(word) = words.next() {
            let (option, value) = word.split_once(['=', ' ']).unwrap_or((word, ""));
            if is_in(SOURCES, option) {
                let value = Some(value).filter(|value| !value.is_empty());
                let source = [option, value.or_else(|| words.next()).unwrap_or_default()];
                if !self.sources.chunks(2).any(|known| known == source) {
                    self.sources.extend(source.map(String::from));
                }
            } else if !word.starts_with('-') {
                list.push(word.into());
            } else if word != "--no-deps" && !is_in(HARMLESS, word) {
                return Err(format!(
                    "pip's option `{option}` is not supported; name packages only"
                ));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENSURE: &str = "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip || apt-get install python3-pip\nfi\n\n";
    const QUIETLY: &str = "PIP_DISABLE_PIP_VERSION_CHECK=1";
    const PIP: &str = "python3 -m pip install --quiet --no-warn-script-location";
    const VENV: &str = "\nexport PIP_DISABLE_PIP_VERSION_CHECK=1\ntmp=$(mktemp -d)\npython3 -m venv \"$tmp/venv\" --system-site-packages\n. \"$tmp/venv/bin/activate\"\n";
    const INDEX: &str = "--index-url https://a/simple --trusted-host a";

    fn taken(installs: &str) -> Result<[String; 3], String> {
        let script = format!("{installs} && \"$0\" \"$@\"\n");
        let mut argv = ["sh", "-c", &script, "true"].map(OsText::from).to_vec();
        let found = take(&mut argv)?;
        assert_eq!(argv, ["true".into()]);
        Ok([found.packages, found.bare, found.sources].map(|words| words.join(" ")))
    }

    #[test]
    fn katibs_preamble_is_taken_off_its_script() {
        let script = format!("{ENSURE}{QUIETLY} {PIP} --prefer-binary {INDEX} 'x'\npython3 a.py");
        let mut argv = ["bash", "-c", &script].map(OsText::from).to_vec();
        assert_eq!(take(&mut argv).unwrap().packages, ["x"]);
        assert_eq!(argv[2], "python3 a.py".into());
    }

    #[test]
    fn every_preamble_of_kfp_is_read() {
        let kfp = r#"'kfp==2.1.0' '--no-deps' 'a<5; python_version<"3.9"'"#;
        let bare = r#"kfp==2.1.0 a<5; python_version<"3.9""#;
        for (installs, expected) in [
            (format!("{ENSURE}{QUIETLY} {PIP} {kfp}"), ["", bare, ""]),
            (
                format!("{ENSURE}{QUIETLY} {VENV} {PIP} {kfp}"),
                ["", bare, ""],
            ),
            (
                format!(
                    "{ENSURE}{QUIETLY} {PIP} {INDEX} 'x' 'y>1'  &&  {VENV} {PIP} {INDEX} {kfp}"
                ),
                ["x y>1", bare, INDEX],
            ),
            (
                format!("{ENSURE}{QUIETLY} {PIP} 'git+https://a/b#subdirectory=c'"),
                ["git+https://a/b#subdirectory=c", "", ""],
            ),
            (
                format!("{ENSURE}{QUIETLY} {PIP} \\\n  '--extra-index-url=b' 'kfp==1.8.22'"),
                ["kfp==1.8.22", "", "--extra-index-url b"],
            ),
            (
                format!("({QUIETLY} {PIP} 'x' || {QUIETLY} {PIP} 'x' --user)"),
                ["x", "", ""],
            ),
        ] {
            assert_eq!(taken(&installs).unwrap(), expected, "{installs}");
        }
        for (installs, blamed) in [
            ("apt-get update && pip install x", "`apt-get`"),
            ("pip install --target /x y", "`--target`"),
        ] {
            assert!(taken(installs).unwrap_err().contains(blamed));
        }
    }
}
