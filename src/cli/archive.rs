//! The backup that an argument names: a local file, `latest`, or one that `backup --list` shows.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::Error;
use crate::config::select::Selector;
use crate::exec::Driver;
use crate::host::{self, Op};
use crate::observe::archive::sealed;
use crate::observe::scratch;
use crate::plan::backup::stored;
use crate::report;
use crate::text::{age, file_name};

const LATEST: &str = "latest";

/// An archive on this machine. One that was fetched or decrypted goes when this is dropped.
pub struct LocalArchive {
    pub path: PathBuf,
    _directory: Option<TempDir>,
}

#[derive(clap::Args, Clone, Default)]
pub struct Identity {
    /// The age identity that decrypts an encrypted archive
    #[arg(
        long,
        value_name = "FILE",
        env = "MUSTER_AGE_IDENTITY",
        hide_env_values = true
    )]
    identity: Option<PathBuf>,
}

impl Identity {
    /// The archive itself, or a private copy of it that is decrypted.
    fn open(&self, archive: &Path) -> Result<LocalArchive, Error> {
        if !sealed::is_encrypted(archive)? {
            return Ok(LocalArchive {
                path: archive.to_owned(),
                _directory: None,
            });
        }
        let Some(identity) = &self.identity else {
            return Err(Error::usage(format!(
                "{} is encrypted with age; give --identity the file with its private key",
                archive.display()
            )));
        };
        let directory = scratch::directory()?;
        let path = directory.path().join(&*file_name(archive));
        sealed::decrypt(archive, identity, &path)?;
        Ok(LocalArchive {
            path,
            _directory: Some(directory),
        })
    }
}

pub async fn locate(
    driver: &Driver,
    name: &Path,
    identity: &Identity,
) -> Result<LocalArchive, Error> {
    let is_latest = name == Path::new(LATEST);
    if !is_latest && (name.exists() || name.parent() != Some(Path::new(""))) {
        return identity.open(name);
    }
    let observed = driver.observe(&Selector::default()).await?;
    let found = if is_latest {
        stored::latest(&observed)
    } else {
        let mut all = stored::all(&observed).into_iter();
        all.find(|stored| Path::new(stored.backup.name()) == name)
    };
    let Some(found) = found else {
        return Err(Error::usage(format!(
            "{}: there is no such file, and no controller that answers has such a backup; `muster backup --list` shows what they have",
            name.display()
        )));
    };
    let (backup, host) = (found.backup, driver.name(found.host));
    report::err(format!(
        "Using {} from {host}, which is {} old.",
        backup.name(),
        age(found.age)
    ));
    let directory = scratch::directory()?;
    let path = directory.path().join(backup.name());
    let op = Op::Send {
        path: backup.path.clone(),
        into: path.clone(),
    };
    let sent = host::run_with_retries(driver.machine(found.host), &op).await;
    sent.map_err(|error| Error::failed(format!("{host}: {error}")))?;
    Ok(LocalArchive {
        path,
        _directory: Some(directory),
    })
}
