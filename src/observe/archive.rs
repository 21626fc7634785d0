//! The archives of `k0s backup`: whether one is whole, and what it holds.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use super::local::{LocalError, at};
use crate::config::tree;
use crate::digest::Digest;
use crate::facts::Archive;
use crate::k0s::config::Database;

const CONFIG: &str = "k0s.yaml";
const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";

type ArchiveReader = tar::Archive<GzDecoder<File>>;

fn open(path: &Path) -> io::Result<ArchiveReader> {
    Ok(tar::Archive::new(GzDecoder::new(File::open(path)?)))
}

fn name_of(entry: &tar::Entry<impl Read>) -> io::Result<PathBuf> {
    let path = entry.path()?;
    Ok(path.strip_prefix(".").unwrap_or(&path).to_owned())
}

fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds {
        Ok(())
    } else {
        Err(io::Error::other(otherwise))
    }
}

/// A snapshot ends with the SHA-256 of the rest.
fn check_snapshot(mut snapshot: impl Read, size: u64) -> io::Result<Database> {
    let actual = Digest::of_reader(snapshot.by_ref().take(size.saturating_sub(32)))?;
    let mut stated = Vec::new();
    snapshot.read_to_end(&mut stated)?;
    let is_whole = size > 32 && hex::encode(stated) == actual.to_string();
    require(is_whole, "its etcd snapshot is cut short or damaged")?;
    Ok(Database::Etcd)
}

/// The header gives the size of a page, where 1 stands for 65536, and their number.
fn check_sqlite(database: impl Read, size: u64) -> io::Result<Database> {
    let mut header = Vec::new();
    database.take(32).read_to_end(&mut header)?;
    header.resize(32, 0);
    let page = match u16::from_be_bytes([header[16], header[17]]) {
        1 => 1 << 16,
        bytes => u64::from(bytes),
    };
    let pages = u32::from_be_bytes([header[28], header[29], header[30], header[31]]);
    let is_whole = header.starts_with(SQLITE_MAGIC) && size >= page * u64::from(pages);
    require(is_whole, "its SQLite database is cut short or damaged")?;
    Ok(Database::Sqlite)
}

fn read(mut archive: ArchiveReader) -> io::Result<Archive> {
    let (mut ca, mut has_key, mut database, mut config) = (String::new(), false, None, None);
    for entry in archive.entries()? {
        let entry = entry?;
        let size = entry.size();
        match name_of(&entry)?.to_str().unwrap_or_default() {
            "pki/ca.crt" => ca = io::read_to_string(entry)?,
            "pki/ca.key" => has_key = size > 0,
            "etcd-snapshot.db" => database = Some(check_snapshot(entry, size)?),
            "kine-state-backup.db" => database = Some(check_sqlite(entry, size)?),
            CONFIG => config = tree::value(&io::read_to_string(entry)?),
            _ => {}
        }
    }
    // Reading to the end checks gzip's checksum.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    require(has_key, "it has no pki/ca.key")?;
    require(!ca.is_empty(), "it has no pki/ca.crt")?;
    Ok(Archive {
        cluster_id: Digest::of(ca.as_bytes().trim_ascii()),
        database,
        config,
    })
}

fn damaged(path: &Path, problem: impl std::fmt::Display) -> LocalError {
    at(path)(io::Error::other(format!(
        "not a whole k0s backup: {problem}"
    )))
}

pub fn describe(path: &Path) -> Result<Archive, LocalError> {
    read(open(path).map_err(at(path))?).map_err(|error| damaged(path, error))
}

/// Checks that an archive is whole, and holds `database`.
pub fn verify(path: &Path, database: Option<Database>) -> Result<(), LocalError> {
    let found = describe(path)?.database;
    match database {
        Some(needed) if found != database => {
            Err(damaged(path, format!("it has no {}", needed.name())))
        }
        _ => Ok(()),
    }
}

/// Copies an archive, with `config` for its k0s.yaml.
pub fn copy_with_config(path: &Path, config: &str, into: &File) -> io::Result<()> {
    let mut copy = tar::Builder::new(GzEncoder::new(into, Compression::fast()));
    for entry in open(path)?.entries()? {
        let entry = entry?;
        let name = name_of(&entry)?;
        if name != Path::new(CONFIG) && name != Path::new("") {
            copy.append_data(&mut entry.header().clone(), name, entry)?;
        }
    }
    let mut header = tar::Header::new_gnu();
    header.set_size(config.len() as u64);
    header.set_mode(0o600);
    copy.append_data(&mut header, CONFIG, config.as_bytes())?;
    copy.into_inner()?.finish().map(drop)
}
