use std::pin::pin;
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::time::Duration;

use super::*;

const NUMBERS: &str = "CREATE TABLE numbers (n INTEGER UNIQUE)";

fn open() -> (tempfile::TempDir, Database) {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open(&folder.path().join("db"), &[NUMBERS]).unwrap();
    (folder, database)
}

fn insert(connection: &Connection, n: i64) -> rusqlite::Result<i64> {
    connection.execute("INSERT INTO numbers VALUES (?1)", [n])?;
    Ok(n)
}

fn numbers(connection: &Connection) -> rusqlite::Result<Vec<i64>> {
    let mut statement = connection.prepare("SELECT n FROM numbers ORDER BY n")?;
    statement.query_map([], |row| row.get(0))?.collect()
}

/// Polls a write once, which queues it, and drops it.
fn abandon(write: impl Future) {
    let _ = pin!(write).poll(&mut Context::from_waker(Waker::noop()));
}

/// Holds the writer until the result is dropped, so that later jobs share a commit.
fn hold_writer(database: &Database) -> mpsc::Sender<()> {
    let (release, released) = mpsc::channel();
    abandon(database.write(move |_| Ok(released.recv())));
    release
}

#[tokio::test]
async fn a_failed_job_is_undone_alone() {
    let (_folder, database) = open();
    let twice = |n| move |c: &Connection| insert(c, n).and_then(|_| insert(c, n));
    assert!(database.write(twice(9)).await.is_err());

    let held = hold_writer(&database);
    let (first, failed, panicked, last, ()) = tokio::join!(
        biased;
        database.write(|c| insert(c, 1)),
        database.write(twice(2)),
        database.write(|c| insert(c, 3).map(|n| assert_eq!(n, 0))),
        database.write(|c| insert(c, 4)),
        async { drop(held) },
    );
    assert_eq!((first.unwrap(), last.unwrap()), (1, 4));
    assert!(matches!(failed, Err(Error::Sqlite { .. })));
    assert!(matches!(panicked, Err(Error::Interrupted { .. })));
    assert_eq!(database.read(numbers).await.unwrap(), [1, 4]);
}

#[test]
fn abandoned_writes_are_announced_in_order_after_their_commit() {
    let (_folder, database) = open();
    let (announce, announced) = mpsc::channel();
    let held = hold_writer(&database);
    for n in 0..20 {
        let (announce, reader) = (announce.clone(), database.clone());
        abandon(database.write_then(
            crate::Flush::Now,
            move |c| insert(c, n),
            move |n| announce.send((n, reader.read_blocking(numbers).unwrap().contains(&n))),
        ));
    }
    drop(held);
    for n in 0..20 {
        assert_eq!(
            announced.recv_timeout(Duration::from_secs(30)),
            Ok((n, true))
        );
    }
}

#[tokio::test]
async fn a_read_sees_one_snapshot() {
    let (_folder, database) = open();
    let (before, after) = database
        .read_blocking(|c| {
            let before = numbers(c)?;
            let (done, committed) = mpsc::channel();
            abandon(database.write_then(
                crate::Flush::Now,
                |c| insert(c, 1),
                move |n| done.send(n),
            ));
            committed.recv_timeout(Duration::from_secs(30)).unwrap();
            Ok((before, numbers(c)?))
        })
        .unwrap();
    assert_eq!(before, after);
    assert_eq!(database.read(numbers).await.unwrap(), [1]);
}

#[tokio::test]
async fn migrations_run_once_and_a_newer_file_is_left_alone() {
    let (folder, database) = open();
    let path = folder.path().join("db");
    drop(database);
    let both = [NUMBERS, "INSERT INTO numbers VALUES (7)"];
    assert!(Database::open(&path, &[both[0], both[1], "NOT SQL"]).is_err());
    for _ in 0..2 {
        let database = Database::open(&path, &both).unwrap();
        assert_eq!(database.read(numbers).await.unwrap(), [7]);
    }

    let before = std::fs::read(&path).unwrap();
    let error = Database::open(&path, &[NUMBERS]).err().unwrap();
    assert!(matches!(error, Error::Newer { found: 2, .. }));
    assert!(error.to_string().contains(path.to_str().unwrap()));
    assert_eq!(std::fs::read(&path).unwrap(), before);
}

#[test]
fn a_file_of_another_format_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notes");
    std::fs::write(&path, "not a database, and long enough to have a header").unwrap();
    let error = Database::open(&path, &[]).err().unwrap().to_string();
    assert!(error.contains(path.to_str().unwrap()), "{error}");
}
