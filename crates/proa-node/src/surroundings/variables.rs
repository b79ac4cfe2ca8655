//! Which of the caller's variables a step's result may depend on.

use proa_shim::OsText;

use super::paths::Outlook;

/// These say where things are looked for, or differ from one shell to the next.
const UNCOUNTED: &str = "PATH PYTHONPATH LD_LIBRARY_PATH VIRTUAL_ENV HOME HOSTNAME TMPDIR PWD \
    OLDPWD SHLVL _ LC_TERMINAL LC_TERMINAL_VERSION PYTHONSTARTUP PYTHONUNBUFFERED PYTHON_BASIC_REPL";
/// Runtimes and numerical libraries read these, with no word of them in the step.
const AMBIENT: [&str; 3] = ["TZ", "LANG", "LANGUAGE"];
const AMBIENT_STARTS: [&str; 12] = [
    "LC_",
    "PYTHON",
    "OMP_",
    "MKL_",
    "OPENBLAS_",
    "NUMEXPR_",
    "CUBLAS_",
    "TF_",
    "XLA_",
    "JAX_",
    "TORCH_",
    "PYTORCH_",
];

pub fn ambient(outlook: &Outlook) -> Vec<(String, OsText)> {
    matching(outlook, |name| {
        AMBIENT.contains(&name) || AMBIENT_STARTS.iter().any(|start| name.starts_with(start))
    })
}

/// The variable called `word`, or all that start with a word such as `APP_`.
pub fn named(outlook: &Outlook, word: &str) -> Vec<(String, OsText)> {
    if word.ends_with('_') && !word.starts_with('_') {
        return matching(outlook, |name| name.starts_with(word));
    }
    let value = (outlook.env.get(&word.into())).filter(|_| counts(outlook, word));
    Vec::from_iter(value.map(|value| (word.to_owned(), value.clone())))
}

fn matching(outlook: &Outlook, is_wanted: impl Fn(&str) -> bool) -> Vec<(String, OsText)> {
    (outlook.env.iter())
        .filter_map(|(name, value)| Some((name.0.to_str()?, value)))
        .filter(|(name, _)| is_wanted(name) && counts(outlook, name))
        .map(|(name, value)| (name.to_owned(), value.clone()))
        .collect()
}

fn counts(outlook: &Outlook, name: &str) -> bool {
    !outlook.declared.contains(name) && !UNCOUNTED.split(' ').any(|uncounted| uncounted == name)
}
