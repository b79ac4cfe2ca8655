//! The files that the compilers write: YAML or JSON, perhaps inside a zip or a tar.gz.
//!
//! An archive is read in memory and within bounds. Its names never reach a file system.

use std::io::{self, Cursor, Read};

use flate2::read::GzDecoder;
use proa_api::document::MOST_BYTES;

const MOST_MEMBERS: usize = 1000;
/// Of a tar.gz, which must be expanded to be passed over.
const MOST_EXPANDED_BYTES: u64 = 64 << 20;

pub fn is_archive(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\x1f\x8b")
}

/// The text of the archive's `pipeline.yaml`, or else of its only YAML or JSON file.
pub fn unpack(archive: &[u8]) -> Result<String, String> {
    let mut found = Found::default();
    let read = match archive.starts_with(b"PK") {
        true => read_zip(archive, &mut found),
        false => read_tar(archive, &mut found),
    };
    read.map_err(|error| format!("the archive cannot be read: {error}"))?;
    match (found.text, found.is_named || found.candidates == 1) {
        (Some(text), true) => Ok(text),
        (None, _) => Err("the archive holds no YAML or JSON file".into()),
        _ => Err("the archive holds several YAML files, and no `pipeline.yaml`".into()),
    }
}

#[derive(Default)]
struct Found {
    text: Option<String>,
    is_named: bool,
    candidates: usize,
    members: usize,
}

impl Found {
    fn see(&mut self, path: &str, content: impl Read) -> io::Result<()> {
        self.members += 1;
        if self.members > MOST_MEMBERS {
            return Err(io::Error::other(format!(
                "it has over {MOST_MEMBERS} members"
            )));
        }
        let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
        // macOS adds `._NAME` beside each file.
        if name.starts_with('.')
            || ![".yaml", ".yml", ".json"]
                .iter()
                .any(|end| name.ends_with(end))
        {
            return Ok(());
        }
        self.candidates += 1;
        let is_named = name == "pipeline.yaml";
        if self.text.is_none() || (is_named && !self.is_named) {
            let text = io::read_to_string(content.take(MOST_BYTES as u64 + 1))?;
            if text.len() > MOST_BYTES {
                return Err(io::Error::other(format!(
                    "`{name}` is over {} MiB",
                    MOST_BYTES >> 20
                )));
            }
            (self.text, self.is_named) = (Some(text), is_named);
        }
        Ok(())
    }
}

fn read_zip(archive: &[u8], found: &mut Found) -> io::Result<()> {
    let mut zip = zip::ZipArchive::new(Cursor::new(archive))?;
    for index in 0..zip.len() {
        let member = zip.by_index(index)?;
        let path = String::from_utf8_lossy(member.name_raw()).into_owned();
        found.see(&path, member)?;
    }
    Ok(())
}

fn read_tar(archive: &[u8], found: &mut Found) -> io::Result<()> {
    let mut tar = tar::Archive::new(GzDecoder::new(archive).take(MOST_EXPANDED_BYTES));
    let read = tar.entries()?.try_for_each(|member| {
        let member = member?;
        let path = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        found.see(&path, member)
    });
    match tar.into_inner().limit() {
        0 => Err(io::Error::other(format!(
            "it expands to over {} MiB",
            MOST_EXPANDED_BYTES >> 20
        ))),
        _ => read,
    }
}

/// A tar.gz of `files`, which is how Kubeflow hands out an artifact.
pub(crate) fn pack(files: &[(String, bytes::Bytes)]) -> io::Result<Vec<u8>> {
    let gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut tar = tar::Builder::new(gzip);
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        tar.append_data(&mut header, path, &content[..])?;
    }
    tar.into_inner()?.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_gives_its_one_pipeline() {
        for (names, expected) in [
            (&["a.yaml", "notes.txt", "._a.yaml"][..], Ok("a.yaml")),
            (
                &["a.yaml", "x/pipeline.yaml", "b.yaml"],
                Ok("x/pipeline.yaml"),
            ),
            (&["a.yaml", "b.yml"], Err("several")),
            (&["notes.txt"], Err("no YAML")),
        ] {
            let file = |name: &&'static str| (name.to_string(), bytes::Bytes::from(*name));
            let archive = pack(&names.iter().map(file).collect::<Vec<_>>()).unwrap();
            assert!(is_archive(&archive));
            match (unpack(&archive), expected) {
                (Err(message), Err(part)) => assert!(message.contains(part), "{message}"),
                (found, expected) => assert_eq!(found.as_deref().ok(), expected.ok()),
            }
        }
    }
}
