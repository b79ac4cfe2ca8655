//! Stands in for mounts where the system refuses namespaces: a mount's path,
//! written in an argument or a variable, becomes its place on the host.

use std::os::unix::ffi::OsStrExt;

use proa_shim::Mount;

/// Replaces whole paths only, in one pass, by the deepest mount that covers each.
pub fn paths(text: &[u8], mounts: &[Mount]) -> Vec<u8> {
    let in_name =
        |byte: &u8| byte.is_ascii_alphanumeric() || b"._-~".contains(byte) || !byte.is_ascii();
    let mut out = Vec::with_capacity(text.len());
    let mut at = 0;
    while at < text.len() {
        let (before, rest) = text.split_at(at);
        let starts_path = before.ends_with(b"file://")
            || !before
                .last()
                .is_some_and(|byte| in_name(byte) || b"/})".contains(byte));
        let covers = |mount: &&Mount| {
            starts_path
                && rest
                    .strip_prefix(mount.target.0.as_bytes())
                    .is_some_and(|after| !after.first().is_some_and(in_name))
        };
        let (replacement, length) = match mounts
            .iter()
            .filter(covers)
            .max_by_key(|mount| mount.target.0.len())
        {
            Some(mount) => (mount.source.0.as_bytes(), mount.target.0.len()),
            None => (&rest[..1], 1),
        };
        out.extend(replacement);
        at += length;
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_rewritten() {
        let mount = |target: &str, source: &str| Mount {
            source: source.into(),
            target: target.into(),
            read_only: false,
        };
        let mounts = [mount("/data", "/h/data"), mount("/data/in", "/data")];
        for (text, expected) in [
            ("--out=/data/x /data", "--out=/h/data/x /h/data"),
            ("'/data/in/a':/data/inner", "'/data/a':/h/data/inner"),
            ("file:///data", "file:///h/data"),
            (
                "/database ./data /x/data ${X}/data s3://data",
                "/database ./data /x/data ${X}/data s3://data",
            ),
        ] {
            assert_eq!(
                paths(text.as_bytes(), &mounts),
                expected.as_bytes(),
                "{text}"
            );
        }
    }
}
