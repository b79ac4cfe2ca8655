//! Texts by digest: pipelines, and values too large for an object.

use rusqlite::Connection;
use sha2::{Digest, Sha256};

use super::History;
use crate::{Error, sql};

pub fn digest(text: &str) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(text)))
}

impl History {
    /// Keeps `text` for a day, and after that while something uses it. Gives its digest.
    pub async fn store_blob(&self, text: String) -> Result<String, Error> {
        let digest = digest(&text);
        let statement = "INSERT INTO blobs VALUES (?, unixepoch(), ?)
            ON CONFLICT DO UPDATE SET stored = excluded.stored";
        sql::execute(&self.database, statement, (digest.clone(), text)).await?;
        Ok(digest)
    }

    pub async fn blob(&self, digest: String) -> Result<Option<String>, Error> {
        let query = "SELECT body FROM blobs WHERE digest = ?";
        sql::first(&self.database, query, [digest], sql::plain).await
    }

    /// Makes `digests` all that `owner` uses.
    pub async fn use_blobs(&self, owner: String, digests: Vec<String>) -> Result<(), Error> {
        self.database
            .write(move |db| {
                db.prepare_cached("DELETE FROM blob_uses WHERE owner = ?")?
                    .execute([&owner])?;
                add_uses(db, &owner, &digests)
            })
            .await
    }

    pub async fn remove_unused_blobs(&self) -> Result<(), Error> {
        let statement = "DELETE FROM blobs WHERE stored < unixepoch() - 86400
            AND NOT EXISTS (SELECT 1 FROM blob_uses WHERE digest = blobs.digest)";
        sql::execute(&self.database, statement, ()).await
    }
}

pub(super) fn add_uses(db: &Connection, owner: &str, digests: &[String]) -> rusqlite::Result<()> {
    let mut statement = db.prepare_cached("INSERT OR IGNORE INTO blob_uses VALUES (?, ?)")?;
    (digests.iter()).try_for_each(|digest| statement.execute((owner, digest)).map(drop))
}
