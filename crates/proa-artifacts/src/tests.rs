use std::fs;
use std::os::unix::fs::symlink;

use futures::{StreamExt, TryStreamExt, stream};
use tempfile::TempDir;

use super::*;

fn store() -> (TempDir, Store) {
    let root = TempDir::new().unwrap();
    let store = Store::folder(root.path().into(), "/seen");
    (root, store)
}

fn key(text: &str) -> Key {
    Key::new(text).unwrap()
}

async fn paths(store: &Store, text: &str) -> Vec<String> {
    let entries = store.list(&key(text)).await.unwrap().unwrap();
    entries.into_iter().map(|entry| entry.path).collect()
}

#[test]
fn a_key_stays_in_its_folder() {
    for bad in ["", "/a", "a/", "a//b", "a/./b", "../a", "a/..", "a\0"] {
        assert!(Key::new(bad).is_err(), "{bad:?}");
    }
    assert!(key("a").join("../b").is_err() && key("a").join("/b").is_err());
    assert_eq!(key("a").join("").unwrap(), key("a"));
    assert!(key("a/b").is_within(&key("a")) && key("a").is_within(&key("a")));
    assert!(!key("ab").is_within(&key("a")));
}

#[test]
fn uris_and_keys_correspond() {
    for (seen_at, uri, expected) in [
        ("/", "/a/b", Some("a/b")),
        ("/", "/a//./b/", Some("a/b")),
        ("/", "a/b", None),
        ("/", "gs://a/b", None),
        ("/", "/", None),
        ("/seen/", "/seen/a", Some("a")),
        ("/seen", "/seen2/a", None),
        ("/seen", "/seen/../a", None),
    ] {
        let store = Store::folder("/".into(), seen_at);
        assert_eq!(store.key_of(uri), expected.map(key), "{uri}");
        assert_eq!(store.key_of(&store.uri(&key("x/y"))), Some(key("x/y")));
    }
}

#[tokio::test]
async fn a_file_appears_whole_or_not_at_all() {
    let (root, store) = store();
    let chunks = || stream::iter(["ab", "c"]).map(|text| Ok(Bytes::from(text)));
    let broken = chunks().chain(stream::once(async { Err(io::Error::other("cut")) }));
    assert!(store.write(&key("a/b"), broken.boxed()).await.is_err());
    assert_eq!(fs::read_dir(root.path().join("a")).unwrap().count(), 0);

    assert_eq!(store.write(&key("a/b"), chunks().boxed()).await.unwrap(), 3);
    assert_eq!(store.read(&key("a/b"), 3).await.unwrap().unwrap(), "abc");
    let opened = store.open(&key("a/b")).await.unwrap().unwrap();
    let chunks: Vec<Bytes> = opened.try_collect().await.unwrap();
    assert_eq!(chunks.concat(), b"abc");

    let nothing = stream::empty().boxed();
    assert_eq!(store.write(&key("a/c"), nothing).await.unwrap(), 0);
    assert_eq!(paths(&store, "a").await, ["b", "c"]);
    assert_eq!(paths(&store, "a/c").await, [""]);
}

#[tokio::test]
async fn reading_refuses_what_is_large_or_no_file() {
    let (root, store) = store();
    store.put(&key("a/b"), "abc".into()).await.unwrap();
    nix::unistd::mkfifo(&root.path().join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let large = store.read(&key("a/b"), 2).await;
    assert!(matches!(large, Err(Error::TooLarge { most: 2, .. })));
    for name in ["a", "pipe"] {
        let read = store.read(&key(name), 9).await;
        assert!(matches!(read, Err(Error::NotAFile { .. })), "{name}");
    }
    for name in ["none", "a/b/c"] {
        assert_eq!(store.read(&key(name), 9).await.unwrap(), None);
        assert_eq!(store.seal(&key(name)).await.unwrap(), None);
    }
}

#[tokio::test]
async fn links_are_followed_without_looping_and_removed_alone() {
    let (root, store) = store();
    store.put(&key("a/sub/file"), "1".into()).await.unwrap();
    store.put(&key("other/kept"), "2".into()).await.unwrap();
    for (name, target) in [
        ("a/sub/up", ".."),
        ("a/self", "self"),
        ("a/dangling", "none"),
        ("a/zero", "/dev/zero"),
        ("a/out", "../other"),
    ] {
        symlink(target, root.path().join(name)).unwrap();
    }
    assert_eq!(paths(&store, "a").await, ["out/kept", "sub/file"]);
    for _ in 0..2 {
        store.remove(&key("a")).await.unwrap();
    }
    assert_eq!(store.list(&key("a")).await.unwrap(), None);
    assert_eq!(paths(&store, "other").await, ["kept"]);
}

#[tokio::test]
async fn a_stamp_follows_every_change() {
    let (root, store) = store();
    let (folder, file) = (key("run/a"), key("run/a/b/c"));
    store.put(&file, "1".into()).await.unwrap();
    for place in [&folder, &file] {
        let sealed = store.seal(place).await.unwrap();
        assert!(sealed.is_some() && sealed == store.stamp(place).await.unwrap());
    }
    let at = |name| root.path().join("run/a").join(name);
    let touch = || fs::File::open(at("b/c"))?.set_modified(std::time::UNIX_EPOCH);
    let changes: [&dyn Fn() -> io::Result<()>; 4] = [
        &touch,
        &|| fs::write(at("b/c"), "22"),
        &|| fs::rename(at("b"), at("d")),
        &|| fs::remove_file(at("d/c")),
    ];
    for change in changes {
        let before = store.stamp(&folder).await.unwrap();
        change().unwrap();
        assert_ne!(store.stamp(&folder).await.unwrap(), before);
    }
}
