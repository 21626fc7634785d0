//! k0s releases on the web: the newest version, checksums, and downloads to the local cache.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::local::{LocalError, at, cache};
use crate::digest::Digest;
use crate::k0s::Version;
use crate::k0s::release::{self, Checksums};
use crate::{retry, secret, text};

fn failed(url: &str, cause: impl Into<String>) -> LocalError {
    LocalError::Download {
        url: secret::url(url),
        cause: cause.into(),
        is_transient: false,
    }
}

/// Names the URL in an error, without its credentials, for `map_err`.
fn from(url: &str) -> impl Fn(reqwest::Error) -> LocalError {
    move |error| LocalError::Download {
        url: secret::url(url),
        is_transient: error.status().is_none_or(|status| status.as_u16() > 407),
        cause: text::causes(&error.without_url()),
    }
}

fn again(error: &LocalError) -> retry::Again {
    matches!(
        error,
        LocalError::Download {
            is_transient: true,
            ..
        }
    )
    .into()
}

async fn with_retries<T>(
    attempt: impl AsyncFnMut() -> Result<T, LocalError>,
) -> Result<T, LocalError> {
    retry::DOWNLOAD.run(attempt, again).await
}

/// `None` if the server has no such file.
async fn get(url: &str) -> Result<Option<reqwest::Response>, LocalError> {
    let client = reqwest::Client::builder()
        .user_agent("muster")
        .connect_timeout(Duration::from_secs(20))
        .read_timeout(Duration::from_secs(60))
        .build()
        .map_err(from(url))?;
    let response = client.get(url).send().await.map_err(from(url))?;
    if response.status() == reqwest::StatusCode::NOT_FOUND {
        return Ok(None);
    }
    response.error_for_status().map(Some).map_err(from(url))
}

async fn try_get_text(url: &str) -> Result<String, LocalError> {
    match get(url).await? {
        Some(response) => response.text().await.map_err(from(url)),
        None => Ok(String::new()),
    }
}

/// Empty if the server has no such file.
pub async fn get_text(url: &str) -> Result<String, LocalError> {
    with_retries(async || try_get_text(url).await).await
}

fn channel_site() -> String {
    std::env::var("MUSTER_CHANNEL_URL").unwrap_or_else(|_| release::CHANNEL_SITE.to_owned())
}

pub async fn latest(prerelease: bool) -> Result<Version, LocalError> {
    let url = release::channel_url(&channel_site(), prerelease);
    get_text(&url)
        .await?
        .parse()
        .map_err(|_| failed(&url, "it holds no version; set `spec.k0s.version`"))
}

pub async fn all() -> Result<Vec<Version>, LocalError> {
    let url = release::list_url(&channel_site());
    release::listed(&get_text(&url).await?)
        .ok_or_else(|| failed(&url, "it holds no list of releases"))
}

/// The published digest of a download, from the text of the list beside it. A mirror may have no
/// list, but one that it has must name the download.
pub fn published(checksums: &Checksums, list: &str) -> Result<Option<Digest>, LocalError> {
    match checksums.find(list) {
        None if checksums.required || !list.is_empty() => {
            Err(LocalError::NoChecksum(secret::url(&checksums.url)))
        }
        found => Ok(found),
    }
}

async fn download(url: &str, into: &Path) -> Result<Digest, LocalError> {
    let response = get(url)
        .await?
        .ok_or_else(|| failed(url, "the server has no such file"))?;
    let mut body = response.bytes_stream();
    let mut file = tokio::fs::File::create(into).await.map_err(at(into))?;
    while let Some(chunk) = body.next().await {
        file.write_all(&chunk.map_err(from(url))?)
            .await
            .map_err(at(into))?;
    }
    file.sync_all().await.map_err(at(into))?;
    std::fs::File::open(into)
        .and_then(Digest::of_reader)
        .map_err(at(into))
}

fn cache_path(url: &str, version: &Version) -> Result<PathBuf, LocalError> {
    let asset = Checksums::beside(url, version).asset;
    Ok(cache("k0s")?.join(format!("{}-{asset}", &Digest::of(url).short()[..8])))
}

pub fn is_cached(url: &str, version: &Version) -> bool {
    cache_path(url, version).is_ok_and(|path| path.exists())
}

/// A k0s release in the local cache. Only a verified download gets there, so a hit needs no network.
pub async fn cached(url: &str, version: &Version) -> Result<PathBuf, LocalError> {
    let path = cache_path(url, version)?;
    if path.exists() {
        return Ok(path);
    }
    let (checksums, directory) = (Checksums::beside(url, version), cache("k0s")?);
    let expected = published(&checksums, &get_text(&checksums.url).await?)?;
    let temporary = tempfile::NamedTempFile::new_in(&directory)
        .map_err(at(&directory))?
        .into_temp_path();
    let actual = with_retries(async || download(url, &temporary).await).await?;
    if let Some(expected) = expected
        && expected != actual
    {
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
