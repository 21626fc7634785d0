//! An etcd snapshot: a bbolt database, followed by its SHA-256.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use super::bolt::{Bolt, Entries};
use super::require;
use crate::digest::Digest;

const SUM: u64 = 32;
/// In the bucket `meta`. etcd takes this for its revision where no key has a later one.
const COMPACTED: &[u8] = b"finishedCompactRev";
const TO_COMPACT: &[u8] = b"scheduledCompactRev";

/// A stored revision begins with its main part.
fn decode(revision: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(*revision.first_chunk()?))
}

/// Reads a snapshot of `size` bytes to its end, and fails unless it is whole.
pub fn check(mut snapshot: impl Read, size: u64) -> io::Result<()> {
    let actual = Digest::of_reader(snapshot.by_ref().take(size.saturating_sub(SUM)))?;
    let mut stated = Vec::new();
    snapshot.read_to_end(&mut stated)?;
    let is_whole = size > SUM && hex::encode(stated) == actual.to_string();
    require(is_whole, "its etcd snapshot is cut short or damaged")
}

/// The revision that etcd would start with.
pub fn revision(snapshot: &File) -> io::Result<u64> {
    let database = Bolt::open(snapshot)?;
    let compacted = database.entries("meta")?.remove(COMPACTED);
    let stored = compacted.into_iter().chain(database.last_key("key")?);
    Ok(stored.filter_map(|at| decode(&at)).max().unwrap_or(1))
}

/// Has etcd start at `revision`, with all before it compacted, so that every older watch is told
/// to list again. The alarms go too: they are of members that the new cluster lacks.
pub fn raise(mut snapshot: &File, revision: u64) -> io::Result<()> {
    let database = Bolt::open(snapshot)?;
    let mut meta = database.entries("meta")?;
    let stored = [&revision.to_be_bytes()[..], b"_", &[0; 8]].concat();
    meta.extend([COMPACTED, TO_COMPACT].map(|key| (key.to_vec(), stored.clone())));
    database.replace(&[("meta", meta), ("alarm", Entries::new())])?;
    snapshot.rewind()?;
    let sum = Digest::of_reader(snapshot)?;
    snapshot.write_all(&hex::decode(sum.to_string()).map_err(io::Error::other)?)
}
