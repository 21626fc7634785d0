//! Facts about the operator's side: local files, the cache, and what the web says.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use crate::config::{Binary, Cluster, Content};
use crate::digest::Digest;
use crate::k0s::Version;
use crate::k0s::release::{self, Checksums};
use crate::{secret, text};

/// Smaller files are read every time; a digest on record saves nothing worth its risk.
pub const LARGE: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LocalError {
    #[error("{}: {source}", path.display())]
    File {
        path: PathBuf,
        source: std::io::Error,
    },
    #[error("cannot download {url}: {cause}")]
    Download { url: String, cause: String },
    #[error("{url} has the SHA-256 {actual}, and the published one is {expected}")]
    Checksum {
        url: String,
        actual: Digest,
        expected: Digest,
    },
    #[error("{0} lists no checksum for this release")]
    NoChecksum(String),
}

pub fn at(path: &Path) -> impl Fn(std::io::Error) -> LocalError {
    move |source| LocalError::File {
        path: path.to_owned(),
        source,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalFile {
    pub digest: Digest,
    pub size: u64,
}

#[derive(Clone, Default)]
pub struct Local {
    pub files: BTreeMap<PathBuf, LocalFile>,
    /// The version of each k0s binary that a host has run.
    pub versions: BTreeMap<Digest, Version>,
    /// The channel's newest version, where a new cluster needs it.
    pub latest: Option<Version>,
}

/// A private directory under the user's cache, made on first use.
pub fn cache(name: &str) -> Result<PathBuf, LocalError> {
    let base = std::env::var_os("XDG_CACHE_HOME")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    let path = base
        .unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"))
        .join("muster")
        .join(name);
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&path)
        .map_err(at(&path))?;
    Ok(path)
}

/// A file's digest. A large one is read again only if its inode, size or times have changed.
pub fn describe(path: &Path) -> Result<LocalFile, LocalError> {
    let file = std::fs::File::open(path).map_err(at(path))?;
    let m = file.metadata().map_err(at(path))?;
    let identity = format!(
        "{} {} {}.{} {}.{} ",
        m.ino(),
        m.len(),
        m.mtime(),
        m.mtime_nsec(),
        m.ctime(),
        m.ctime_nsec()
    );
    let name = Digest::of(
        std::path::absolute(path)
            .map_err(at(path))?
            .as_os_str()
            .as_encoded_bytes(),
    );
    let memo = (m.len() >= LARGE)
        .then(|| cache("digests").ok())
        .flatten()
        .map(|directory| directory.join(name.short()));
    let recorded = memo.as_ref().and_then(|memo| {
        Digest::parse(
            std::fs::read_to_string(memo)
                .ok()?
                .strip_prefix(&identity)?,
        )
    });
    if let Some(digest) = recorded {
        return Ok(LocalFile {
            digest,
            size: m.len(),
        });
    }
    let digest = Digest::of_reader(file).map_err(at(path))?;
    // Without a cache, the file is only read again next time.
    let _ = memo.map(|memo| std::fs::write(memo, format!("{identity}{digest}")));
    Ok(LocalFile {
        digest,
        size: m.len(),
    })
}

pub fn paths(cluster: &Cluster) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    for host in cluster.hosts.iter().filter(|host| !host.reset) {
        if let Binary::Local(path) = &host.binary {
            paths.insert(path.clone());
        }
        paths.extend(host.files.iter().filter_map(|file| {
            if let Content::Local(path) = &file.content {
                Some(path.clone())
            } else {
                None
            }
        }));
    }
    paths
}

pub fn describe_all(paths: BTreeSet<PathBuf>) -> Result<BTreeMap<PathBuf, LocalFile>, LocalError> {
    paths
        .into_iter()
        .map(|path| Ok((path.clone(), describe(&path)?)))
        .collect()
}

fn failed(url: &str, cause: impl Into<String>) -> LocalError {
    LocalError::Download {
        url: secret::url(url),
        cause: cause.into(),
    }
}

/// `None` if the server has no such file.
async fn get(url: &str) -> Result<Option<reqwest::Response>, LocalError> {
    let explain = |error: reqwest::Error| failed(url, text::causes(&error.without_url()));
    let client = reqwest::Client::builder()
        .user_agent("muster")
        .connect_timeout(Duration::from_secs(20))
        .read_timeout(Duration::from_secs(60));
    let response = client
        .build()
        .map_err(explain)?
        .get(url)
        .send()
        .await
        .map_err(explain)?;
    if response.status().is_client_error() {
        Ok(None)
    } else {
        response.error_for_status().map(Some).map_err(explain)
    }
}

/// Empty if the server has no such file.
pub async fn get_text(url: &str) -> Result<String, LocalError> {
    let Some(response) = get(url).await? else {
        return Ok(String::new());
    };
    response
        .text()
        .await
        .map_err(|error| failed(url, text::causes(&error.without_url())))
}

pub async fn latest_version(prerelease: bool) -> Result<Version, LocalError> {
    let url = release::channel_url(prerelease);
    get_text(&url)
        .await?
        .parse()
        .map_err(|_| failed(&url, "it holds no version; set `spec.k0s.version`"))
}

/// The published digest of a download, from the text of the list beside it.
pub fn published(checksums: &Checksums, list: &str) -> Result<Option<Digest>, LocalError> {
    match checksums.find(list) {
        None if checksums.required => Err(LocalError::NoChecksum(secret::url(&checksums.url))),
        found => Ok(found),
    }
}

/// A k0s release in the local cache. Only a verified download gets there, so a hit needs no network.
pub async fn cached_release(url: &str, version: &Version) -> Result<PathBuf, LocalError> {
    let checksums = Checksums::beside(url, version);
    let directory = cache("k0s")?;
    let path = directory.join(format!(
        "{}-{}",
        &Digest::of(url).short()[..8],
        checksums.asset
    ));
    if path.exists() {
        return Ok(path);
    }
    let expected = published(&checksums, &get_text(&checksums.url).await?)?;
    let mut body = get(url)
        .await?
        .ok_or_else(|| failed(url, "the server has no such file"))?
        .bytes_stream();
    let (file, temporary) = tempfile::NamedTempFile::new_in(&directory)
        .map_err(at(&directory))?
        .into_parts();
    let mut file = tokio::fs::File::from_std(file);
    while let Some(chunk) = body.next().await {
        let chunk = chunk.map_err(|error| failed(url, text::causes(&error.without_url())))?;
        file.write_all(&chunk).await.map_err(at(&path))?;
    }
    file.sync_all().await.map_err(at(&path))?;
    let actual = std::fs::File::open(&temporary)
        .and_then(Digest::of_reader)
        .map_err(at(&path))?;
    if let Some(expected) = expected.filter(|expected| *expected != actual) {
        return Err(LocalError::Checksum {
            url: secret::url(url),
            actual,
            expected,
        });
    }
    temporary
        .persist(&path)
        .map_err(|error| at(&path)(error.error))?;
    Ok(path)
}
