//! Files on the operator's machine: uploads, backups, what a rebuild keeps, and the cache.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::config::{Binary, Cluster, Content};
use crate::digest::Digest;
use crate::facts::kept::KeptObjects;
use crate::facts::{LARGE, LocalFile};
use crate::k0s::signature::SignatureError;

/// What can go wrong on the operator's side.
#[derive(Debug, thiserror::Error)]
pub enum LocalError {
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("cannot download {url}: {cause}")]
    Download {
        url: String,
        cause: String,
        is_transient: bool,
    },
    #[error("{url} has the SHA-256 {actual}, and the published one is {expected}")]
    Checksum {
        url: String,
        actual: Digest,
        expected: Digest,
    },
    #[error("{0} lists no checksum for this release, so the download cannot be verified")]
    NoChecksum(String),
    #[error("{url} cannot be trusted: {source}")]
    Signature { url: String, source: SignatureError },
}

/// Names the file in an error, for `map_err`.
pub fn at(path: &Path) -> impl Fn(io::Error) -> LocalError {
    move |source| LocalError::File {
        path: path.to_owned(),
        source,
    }
}

/// The directory that an XDG variable names, or else `default` under the home directory.
pub fn user_directory(variable: &str, default: &str) -> Option<PathBuf> {
    match std::env::var_os(variable) {
        Some(path) if !path.is_empty() => Some(path.into()),
        _ => Some(std::env::home_dir()?.join(default)),
    }
}

/// Where a rebuild of this cluster keeps what it saves. The cache would not do: it may be emptied.
pub fn kept_file(cluster: &Cluster) -> Option<PathBuf> {
    let first = cluster.controllers().map(|host| host.name.as_str()).min()?;
    let name = format!(
        "rebuild-{}.json",
        Digest::of(format!("{} {first}", cluster.name)).short()
    );
    Some(
        user_directory("XDG_STATE_HOME", ".local/state")?
            .join("muster")
            .join(name),
    )
}

pub fn make_private_directory(path: &Path) -> Result<(), LocalError> {
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(at(path))
}

/// Puts `content` at `path`, whole or not at all, so that it outlasts a power cut. Only its owner
/// can read the new file, unless `prepare` changes that.
pub fn replace(
    path: &Path,
    content: &[u8],
    prepare: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(content)?;
    prepare(file.as_file())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    sync_directory(directory)
}

/// A directory may be unreadable, and some shared file systems cannot sync one.
fn sync_directory(path: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(path).and_then(|directory| directory.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {
            Ok(())
        }
        synced => synced,
    }
}

/// A private directory under the user's cache, made on first use.
pub fn cache(name: &str) -> Result<PathBuf, LocalError> {
    let base = user_directory("XDG_CACHE_HOME", ".cache").unwrap_or_else(|| ".cache".into());
    let path = base.join("muster").join(name);
    make_private_directory(&path)?;
    Ok(path)
}

/// Where the cache keeps a file's digest.
fn record_path(path: &Path) -> Option<PathBuf> {
    let name = Digest::of(
        std::path::absolute(path)
            .ok()?
            .as_os_str()
            .as_encoded_bytes(),
    );
    Some(cache("digests").ok()?.join(name.short()))
}

fn recorded_digest(record: &Path, identity: &str) -> Option<Digest> {
    Digest::parse(
        std::fs::read_to_string(record)
            .ok()?
            .strip_prefix(identity)?,
    )
}

/// A file's digest. A large one is read again only if its inode, size or times have changed.
pub fn describe(path: &Path) -> Result<LocalFile, LocalError> {
    let file = File::open(path).map_err(at(path))?;
    let stat = file.metadata().map_err(at(path))?;
    let size = stat.len();
    let identity = format!(
        "{} {size} {}.{} {}.{} ",
        stat.ino(),
        stat.mtime(),
        stat.mtime_nsec(),
        stat.ctime(),
        stat.ctime_nsec()
    );
    let record = if size >= LARGE {
        record_path(path)
    } else {
        None
    };
    if let Some(digest) = record
        .as_ref()
        .and_then(|record| recorded_digest(record, &identity))
    {
        return Ok(LocalFile { digest, size });
    }
    let digest = Digest::of_reader(file).map_err(at(path))?;
    if let Some(record) = record {
        // Without a cache, the file is only read again next time.
        let _ = std::fs::write(record, format!("{identity}{digest}"));
    }
    Ok(LocalFile { digest, size })
}

pub fn text(path: &Path) -> Result<String, LocalError> {
    let bytes = std::fs::read(path).map_err(at(path))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The local files that the hosts are to get.
pub fn paths(cluster: &Cluster) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    let mut contents: Vec<&Content> = Vec::new();
    for via in &cluster.options.via {
        paths.extend(via.binary.clone());
        contents.extend(&via.images);
    }
    for host in &cluster.hosts {
        // A controller that is leaving goes through an upgrade's hops first.
        if !host.reset || host.role.is_controller() {
            contents.extend(host.files.iter().map(|file| &file.content));
        }
        if let (Binary::Local(path), false) = (&host.binary, host.reset) {
            paths.insert(path.clone());
        }
    }
    for content in contents {
        if let Content::Local(path) = content {
            paths.insert(path.clone());
        }
    }
    paths
}

pub fn describe_all(paths: BTreeSet<PathBuf>) -> Result<BTreeMap<PathBuf, LocalFile>, LocalError> {
    paths
        .into_iter()
        .map(|path| Ok((path.clone(), describe(&path)?)))
        .collect()
}

pub(super) async fn describe_in_background(
    cluster: &Cluster,
) -> Result<BTreeMap<PathBuf, LocalFile>, LocalError> {
    let paths = paths(cluster);
    if paths.is_empty() {
        return Ok(BTreeMap::new());
    }
    tokio::task::spawn_blocking(|| describe_all(paths))
        .await
        .expect("hashing does not panic")
}

/// What an interrupted rebuild left at `path`, if one did.
pub fn read_kept(path: &Path) -> Result<Option<KeptObjects>, LocalError> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(at(path))?,
    };
    let problem =
        "it is damaged, or a newer muster wrote it. Move it away to rebuild without what it kept";
    KeptObjects::parse(&bytes)
        .map(Some)
        .ok_or_else(|| at(path)(io::Error::other(problem)))
}
