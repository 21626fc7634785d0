//! The archives of `k0s backup`: whether one is whole, what it holds, and the copy that is restored.

mod bolt;
pub mod sealed;
mod snapshot;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use super::local::{LocalError, at};
use super::scratch;
use crate::config::tree;
use crate::digest::Digest;
use crate::facts::authority::{CA, PkiFiles};
use crate::facts::keys::{self, ControllerKeys};
use crate::facts::{Archive, ArchivedFile};
use crate::k0s::config::Database;
use crate::plan::Adaptation;

const CONFIG: &str = "k0s.yaml";
const SNAPSHOT: &str = "etcd-snapshot.db";
/// Followed by a file's path on its host.
const FILES: &str = "muster/files";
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

/// `None` for a directory, and for a file that is not text.
fn named_file(entry: tar::Entry<impl Read>) -> Option<ArchivedFile> {
    let header = entry.header();
    header.entry_type().is_file().then_some(ArchivedFile {
        mode: header.mode().ok()? & 0o777,
        user: header.username().ok()?.unwrap_or_default().to_owned(),
        text: io::read_to_string(entry).ok()?,
    })
}

/// With `snapshot`, it leaves a copy of etcd's snapshot there.
fn read(mut archive: ArchiveReader, snapshot: Option<&File>) -> io::Result<Archive> {
    let (mut pki, mut has_key, mut database, mut config) = (PkiFiles::new(), false, None, None);
    let (mut version, mut files) = (None, BTreeMap::new());
    for entry in archive.entries()? {
        let mut entry = entry?;
        let size = entry.size();
        match name_of(&entry)?.to_str().unwrap_or_default() {
            "pki/ca.key" => has_key = size > 0,
            SNAPSHOT => {
                match snapshot {
                    Some(mut copy) => {
                        io::copy(&mut entry, &mut copy)?;
                        copy.rewind()?;
                        snapshot::check(copy, size)?
                    }
                    None => snapshot::check(entry, size)?,
                }
                database = Some(Database::Etcd);
            }
            "kine-state-backup.db" => database = Some(check_sqlite(entry, size)?),
            CONFIG => config = tree::value(&io::read_to_string(entry)?),
            "muster/version" => version = io::read_to_string(entry)?.trim().parse().ok(),
            name if let Some(own) = name.strip_prefix("pki/") => {
                if keys::FILES.contains(&own) {
                    pki.insert(own.to_owned(), io::read_to_string(entry)?);
                }
            }
            name => {
                let path = name.strip_prefix(FILES).map(str::to_owned);
                files.extend(path.and_then(|path| Some((path, named_file(entry)?))));
            }
        }
    }
    // Reading to the end checks gzip's checksum.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    require(has_key, "it has no pki/ca.key")?;
    require(
        pki.get(CA).is_some_and(|ca| !ca.is_empty()),
        "it has no pki/ca.crt",
    )?;
    Ok(Archive {
        id: String::new(),
        keys: ControllerKeys::parse(&pki, config.as_ref().unwrap_or_default()),
        database,
        config,
        version,
        files,
        revision: snapshot.and_then(|copy| snapshot::revision(copy).ok()),
    })
}

fn damaged(path: &Path, problem: impl std::fmt::Display) -> LocalError {
    at(path)(io::Error::other(format!(
        "not a whole k0s backup: {problem}"
    )))
}

fn inspect(path: &Path, snapshot: Option<&File>) -> Result<Archive, LocalError> {
    read(open(path).map_err(at(path))?, snapshot).map_err(|error| damaged(path, error))
}

pub fn describe(path: &Path) -> Result<Archive, LocalError> {
    let digest = File::open(path)
        .and_then(Digest::of_reader)
        .map_err(at(path))?;
    Ok(Archive {
        id: digest.short().to_owned(),
        ..inspect(path, Some(&scratch::unnamed_file()?))?
    })
}

/// Checks that an archive is whole, and holds `database`.
pub fn verify(path: &Path, database: Option<Database>) -> Result<(), LocalError> {
    let found = inspect(path, None)?.database;
    match database {
        Some(needed) if found != database => {
            Err(damaged(path, format!("it has no {}", needed.name())))
        }
        _ => Ok(()),
    }
}

fn copy(path: &Path, changes: &Adaptation, mut scratch: &File, into: &File) -> io::Result<()> {
    let mut copy = tar::Builder::new(GzEncoder::new(into, Compression::fast()));
    for entry in open(path)?.entries()? {
        let mut entry = entry?;
        let (name, mut header) = (name_of(&entry)?, entry.header().clone());
        let is_left_out = name == Path::new("")
            || (name == Path::new(CONFIG) && changes.config.is_some())
            || changes.left_out.iter().any(|own| name.starts_with(own));
        match changes.revision {
            Some(revision) if name == Path::new(SNAPSHOT) => {
                io::copy(&mut entry, &mut scratch)?;
                snapshot::raise(scratch, revision)?;
                header.set_size(scratch.metadata()?.len());
                scratch.rewind()?;
                copy.append_data(&mut header, name, scratch)?;
            }
            _ if is_left_out => {}
            _ => copy.append_data(&mut header, name, entry)?,
        }
    }
    if let Some(config) = &changes.config {
        let mut header = tar::Header::new_gnu();
        header.set_size(config.len() as u64);
        header.set_mode(0o600);
        copy.append_data(&mut header, CONFIG, config.as_bytes())?;
    }
    copy.into_inner()?.finish().map(drop)
}

/// A copy of an archive, with these changes.
pub fn adapt(path: &Path, changes: &Adaptation) -> Result<tempfile::TempPath, LocalError> {
    let adapted = scratch::file()?;
    let file = File::create(&adapted).map_err(at(&adapted))?;
    copy(path, changes, &scratch::unnamed_file()?, &file).map_err(at(&adapted))?;
    Ok(adapted)
}
