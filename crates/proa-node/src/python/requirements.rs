//! Splits a list of pip requirements.

const MAX_REQUIREMENTS: usize = 1000;

/// Requirements are separated by lines or by white space. White space inside
/// one (`numpy >= 1.2, <2`) does not split it, and a marker runs to its line's end.
pub fn requirements(text: &str) -> Result<Vec<String>, String> {
    let mut all = Vec::new();
    for line in text.lines() {
        let mut current = String::new();
        let (mut in_marker, mut depth) = (false, 0isize);
        for word in line
            .split_whitespace()
            .take_while(|word| !word.starts_with('#'))
        {
            let continues = in_marker
                || depth > 0
                || word.starts_with(['<', '>', '=', '!', ',', ';', '@', '(', '['])
                || word.starts_with("~=")
                || current.ends_with(['<', '>', '=', '@']);
            if continues && !current.is_empty() {
                current.push(' ');
            } else {
                all.push(std::mem::take(&mut current));
            }
            current += word;
            in_marker |= word.contains(';');
            depth += word.matches(['[', '(']).count() as isize
                - word.matches([']', ')']).count() as isize;
        }
        all.push(current);
    }
    // A comma that no version follows only separates two names.
    let all: Vec<String> = all
        .iter()
        .map(|one| one.trim_end_matches([',', ' ']).to_owned())
        .filter(|one| !one.is_empty())
        .collect();
    if let Some(option) = all.iter().find(|one| one.starts_with('-')) {
        return Err(format!(
            "`{option}` is an option, not a package (set options in pip's or uv's own configuration)"
        ));
    }
    if all.len() > MAX_REQUIREMENTS {
        return Err(format!("there are over {MAX_REQUIREMENTS} packages"));
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn white_space_separates_only_whole_requirements() {
        for (text, expected) in [
            (
                "numpy>=1.2,<2 scipy\r\n\n torch # big",
                &["numpy>=1.2,<2", "scipy", "torch"][..],
            ),
            (
                "numpy >= 1.2, <2 a ~= 1.0",
                &["numpy >= 1.2, <2", "a ~= 1.0"],
            ),
            ("ray[tune, air]==2 b", &["ray[tune, air]==2", "b"]),
            ("numpy, scipy", &["numpy", "scipy"]),
            (
                "a @ file:///a.whl#sha256=1 ./b.whl",
                &["a @ file:///a.whl#sha256=1", "./b.whl"],
            ),
            (
                "a; os_name == 'posix' and extra\nb",
                &["a; os_name == 'posix' and extra", "b"],
            ),
        ] {
            assert_eq!(requirements(text).unwrap(), expected);
        }
        assert!(
            requirements("a --target /x")
                .unwrap_err()
                .contains("`--target` is an option")
        );
    }
}
