//! Backups, in the archive format of `k0s backup`, which k0sctl also uses.

use std::path::Path;

use tempfile::NamedTempFile;

use super::context::Context;
use super::error::StepError;
use crate::config::HostId;
use crate::facts::{InstallPaths, STATE_DIR};
use crate::host::Op;
use crate::k0s::config::Database;
use crate::observe::archive;
use crate::observe::local::{self, LocalError, at};
use crate::plan::{Stage, StagedFile, StepName};
use crate::render::{Access, File, Kind, Source};

/// Saves a backup at `path`, which appears only when it is whole.
pub async fn download(
    context: &Context,
    host: HostId,
    paths: &InstallPaths,
    path: &Path,
    database: Option<Database>,
) -> Result<(), StepError> {
    let absolute = std::path::absolute(path).map_err(at(path))?;
    let directory = absolute.parent().unwrap_or(&absolute);
    let temporary = tempfile::Builder::new()
        .prefix(".muster-backup")
        .tempfile_in(directory)
        .map_err(at(directory))?;
    let temporary = temporary.into_temp_path();
    context.step(host, StepName::Backup, "");
    context
        .run(
            host,
            Op::Backup {
                paths: paths.clone(),
                into: Some(temporary.to_path_buf()),
                hop: None,
            },
        )
        .await?;
    archive::verify(&temporary, database)?;
    temporary
        .persist_noclobber(path)
        .map_err(|error| at(path)(error.error))?;
    Ok(())
}

pub async fn leave_on_host(
    context: &Context,
    host: HostId,
    paths: &InstallPaths,
    hop: Option<String>,
) -> Result<(), StepError> {
    let output = context
        .run(
            host,
            Op::Backup {
                paths: paths.clone(),
                into: None,
                hop,
            },
        )
        .await?;
    let path = String::from_utf8_lossy(&output);
    context.note(
        Some(host),
        format!("a backup of the old version is at {}", path.trim()),
    );
    Ok(())
}

/// The copy holds the cluster's keys, so it is made where only its owner can read it.
fn adapt(original: &Path, config: &str) -> Result<NamedTempFile, LocalError> {
    let directory = local::cache("restore")?;
    let copy = NamedTempFile::new_in(&directory).map_err(at(&directory))?;
    archive::copy_with_config(original, config, copy.as_file()).map_err(at(copy.path()))?;
    Ok(copy)
}

pub async fn restore(
    context: &Context,
    host: HostId,
    paths: &InstallPaths,
    original: &Path,
    config: Option<&str>,
) -> Result<(), StepError> {
    context.step(host, StepName::Restore, original.display().to_string());
    let copy = config.map(|config| adapt(original, config)).transpose()?;
    let archive = copy.as_ref().map_or(original, NamedTempFile::path);
    let known = local::describe(archive)?;
    let place = StagedFile::beside(&format!("{STATE_DIR}/backup.tar.gz"));
    let file = File {
        kind: Kind::Upkeep,
        path: place.path.clone(),
        source: Source::Local {
            path: archive.to_owned(),
            size: known.size,
        },
        digest: Some(known.digest),
        access: Access::root(0o600),
        mode_matters: true,
    };
    context
        .until_stopped(
            context
                .stager
                .stage(context, host, &Stage::of_one(file, place.clone())),
        )
        .await?;
    context
        .run(
            host,
            Op::Restore {
                paths: paths.clone(),
                archive: place.staged,
            },
        )
        .await?;
    Ok(())
}
