//! k0s releases on the web: the newest version, checksums, and downloads to the local cache.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::local::{LocalError, at, cache};
use super::scratch;
use crate::digest::Digest;
use crate::k0s::Version;
use crate::k0s::release::{self, Checksums};
use crate::k0s::signature::{self, SignatureError};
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

/// The key that the operator trusts in place of each release's own.
fn pinned_key() -> Result<Option<String>, LocalError> {
    let path = std::env::var_os("MUSTER_K0S_KEY").map(PathBuf::from);
    path.map(|path| std::fs::read_to_string(&path).map_err(at(&path)))
        .transpose()
}

/// The digest that a download has to have, with its signature checked if the release has one.
/// `get_text` fetches a small file, and gives an empty text if there is none.
///
/// A mirror may have no checksum list, but one that it has must name the download. It may also have
/// left the signature out, unless a key is pinned.
pub async fn published<E: From<LocalError>>(
    url: &str,
    version: &Version,
    get_text: impl AsyncFn(&str) -> Result<String, E>,
) -> Result<Option<Digest>, E> {
    let checksums = Checksums::beside(url, version);
    let pinned = if checksums.is_bundle() {
        None
    } else {
        pinned_key()?
    };
    let is_strict = checksums.required || pinned.is_some();
    let list = get_text(&checksums.url).await?;
    let Some(digest) = checksums.find(&list) else {
        if is_strict || !list.is_empty() {
            return Err(LocalError::NoChecksum(secret::url(&checksums.url)).into());
        }
        return Ok(None);
    };
    if pinned.is_none() && !checksums.is_signed(&list) {
        return Ok(Some(digest));
    }
    let key = match pinned {
        Some(key) => key,
        None => get_text(&checksums.key_url).await?,
    };
    match signature::verify(&key, &get_text(&checksums.signature_url).await?, &digest) {
        Ok(()) => Ok(Some(digest)),
        Err(SignatureError::Missing) if !is_strict => Ok(Some(digest)),
        Err(source) => Err(LocalError::Signature {
            url: secret::url(url),
            source,
        }
        .into()),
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
    let expected = published(url, version, get_text).await?;
    let temporary = scratch::file()?;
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
