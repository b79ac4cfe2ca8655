//! kfp's Python components: a shell script that saves its `$0` as a program, and runs that.

use std::fs;
use std::io;
use std::path::Path;

use proa_shim::OsText;

use super::preamble::Preamble;
use crate::folders::create_private_folder;

const SAVING: &str = "program_path=$(mktemp";
const MODULE: &str = "kfp.dsl.executor_main";
/// What kfp 2 writes, word for word but for its white space.
const STANDARD: &str = r#"program_path=$(mktemp -d) printf "%s" "$0" > "$program_path/ephemeral_component.py"
    _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main
    --component_module_path "$program_path/ephemeral_component.py" "$@""#;
/// What the standard script adds to the environment.
pub const VARIABLE: (&str, &str) = ("_KFP_RUNTIME", "true");

/// The script, if `argv` is a component of either generation.
fn script(argv: &[OsText]) -> Option<&str> {
    match argv {
        [shell, option, script, _source, ..] if shell.0 == "sh" && option.0 == "-ec" => {
            script.0.to_str().filter(|text| text.starts_with(SAVING))
        }
        _ => None,
    }
}

/// The component's Python source, and its arguments.
pub fn parts(argv: &[OsText]) -> Option<(&OsText, &[OsText])> {
    script(argv).map(|_| (&argv[3], &argv[4..]))
}

/// Whether `argv` runs the executor of kfp 2, which releases before 2.1 kept in `components`.
pub fn needs_kfp(argv: &[OsText]) -> bool {
    let runs = |script: &str| {
        script.contains(MODULE) || script.contains("-m kfp.components.executor_main")
    };
    script(argv).is_some_and(runs) || argv.get(2).is_some_and(|word| word.0 == MODULE)
}

/// Leaves kfp out of `wanted` if the version that the caller has will do, and adds it if a
/// component that has none names none.
pub fn settle_kfp(wanted: &mut Preamble, argv: &[OsText], callers: Option<&str>) {
    let is_kfp = |one: &&String| {
        let mut names = one.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c));
        names.next() == Some("kfp")
    };
    let callers = callers.map(release).filter(|has| has.first() == Some(&2));
    let is_older_form = script(argv).is_some_and(|script| !script.contains(MODULE));
    let will_do = |one: &String| {
        let asked = one.strip_prefix("kfp==").map(release);
        !is_older_form
            && (callers.as_ref().zip(asked))
                .is_some_and(|(has, asked)| asked[0] == 2 && *has >= asked)
    };
    if !wanted.packages.iter().any(|one| is_kfp(&one))
        && wanted.bare.is_empty()
        && callers.is_none()
    {
        wanted.bare.push("kfp>=2,<3".into());
    }
    if wanted.bare.iter().any(will_do) {
        // The rest of that list is what a bare kfp needs.
        wanted.bare.clear();
    }
    wanted.packages.retain(|one| !will_do(one));
}

/// The numbers that a version starts with. Never empty.
fn release(version: &str) -> Vec<u64> {
    let number = |part: &str| {
        part.split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    };
    (version.split('.').map(|part| number(part).unwrap_or(0))).collect()
}

/// Makes a component save its program in `folder`, and not in the host's `/tmp`. The standard
/// script's work is done here, which leaves `argv` as `python3 -m MODULE …`. Says if it was.
pub fn save_in(folder: &Path, argv: &mut Vec<OsText>) -> io::Result<bool> {
    let Some(script) = script(argv) else {
        return Ok(false);
    };
    create_private_folder(folder)?;
    if !script.split_whitespace().eq(STANDARD.split_whitespace()) {
        if let Some(Ok(quoted)) = folder.to_str().map(shlex::try_quote) {
            let saving = format!("program_path=$(TMPDIR={quoted} mktemp");
            argv[2] = (&script.replacen(SAVING, &saving, 1)).into();
        }
        return Ok(false);
    }
    let file = folder.join("ephemeral_component.py");
    fs::write(&file, argv[3].0.as_encoded_bytes())?;
    let start = ["python3", "-m", MODULE, "--component_module_path"].map(OsText::from);
    argv.splice(..4, start.into_iter().chain([(&file).into()]));
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_callers_kfp_serves_when_it_is_new_enough() {
        let argv = ["sh", "-ec", STANDARD, ""].map(OsText::from);
        for (packages, bare, callers, expected) in [
            ("", "kfp==2.9.0 extra", Some("2.18.2"), ""),
            ("x", "kfp==2.18.2", Some("2.18.2"), "x"),
            ("", "kfp==2.18.2", Some("2.9.0"), "kfp==2.18.2"),
            ("", "kfp==2.1.0", Some("3.0.0"), "kfp==2.1.0"),
            ("x kfp==2.1.0", "", Some("2.2.0"), "x"),
            ("kfp>2", "", None, "kfp>2"),
            ("", "./sdk", Some("2.18.2"), "./sdk"),
            ("", "", Some("2.0.0b1"), ""),
            (
                "kfp-kubernetes",
                "",
                Some("1.8.22"),
                "kfp-kubernetes kfp>=2,<3",
            ),
        ] {
            let list = |text: &str| text.split_whitespace().map(String::from).collect();
            let mut wanted = Preamble {
                packages: list(packages),
                bare: list(bare),
                sources: Vec::new(),
            };
            settle_kfp(&mut wanted, &argv, callers);
            assert_eq!([wanted.packages, wanted.bare].concat().join(" "), expected);
        }
    }
}
