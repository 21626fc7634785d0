//! Backups, in the archive format of `k0s backup`, which k0sctl also uses.

use std::path::Path;

use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::facts::InstallPaths;
use crate::host::Op;
use crate::k0s::config::Database;
use crate::observe::local::{self, at};
use crate::observe::{archive, scratch};
use crate::plan::{Change, Commit, Download, MoveBackups, Stage, StagedFile, StepName};
use crate::render::{Access, File, FileKind, Source};

/// Takes a backup into a local file, and checks that it is whole and holds `database`.
async fn take(
    context: &Context,
    host: HostId,
    paths: &InstallPaths,
    into: &Path,
    database: Option<Database>,
    stays: bool,
) -> Result<(), StepError> {
    context.step(host, StepName::Backup, "");
    let op = Op::Backup {
        paths: paths.clone(),
        into: into.to_owned(),
        stays,
    };
    context.run(host, op).await?;
    Ok(archive::verify(into, database)?)
}

/// Saves a backup in a local file, which appears only when it is whole.
pub async fn download(
    context: &Context,
    host: HostId,
    paths: &InstallPaths,
    Download { path, recipients }: &Download,
    database: Option<Database>,
) -> Result<(), StepError> {
    let absolute = std::path::absolute(path).map_err(at(path))?;
    let directory = absolute.parent().unwrap_or(&absolute);
    let temporary = tempfile::Builder::new()
        .prefix(".muster-backup")
        .tempfile_in(directory)
        .map_err(at(directory))?;
    let temporary = temporary.into_temp_path();
    if recipients.is_empty() {
        take(context, host, paths, &temporary, database, false).await?;
    } else {
        // The destination may be a shared disk, so the archive is checked somewhere private.
        let plain = scratch::file()?;
        take(context, host, paths, &plain, database, false).await?;
        archive::sealed::encrypt(&plain, recipients, &temporary)?;
    }
    temporary
        .persist_noclobber(path)
        .map_err(|error| at(path)(error.error))?;
    Ok(())
}

/// The new backup replaces the host's last one only once it has been checked.
pub async fn leave_on_host(
    context: &Context,
    host: HostId,
    paths: &InstallPaths,
    database: Option<Database>,
    hop: Option<String>,
) -> Result<(), StepError> {
    let copy = scratch::file()?;
    take(context, host, paths, &copy, database, true).await?;
    let output = context.run(host, Op::KeepBackup { hop }).await?;
    let path = String::from_utf8_lossy(&output);
    context.note(
        Some(host),
        format!("a backup of the old version is at {}", path.trim()),
    );
    Ok(())
}

/// Stages a local archive at `place`.
pub async fn send(
    context: &Context,
    host: HostId,
    archive: &Path,
    place: &StagedFile,
) -> Result<(), StepError> {
    let known = local::describe(archive)?;
    let file = File {
        kind: FileKind::Bookkeeping,
        path: place.path.clone(),
        source: Source::Local {
            path: archive.to_owned(),
            size: known.size,
        },
        digest: Some(known.digest),
        access: Access::root(0o600),
        mode_matters: true,
    };
    let stage = Stage::of_one(file, place.clone());
    context
        .until_stopped(super::stage::files(context, host, &stage))
        .await
}

/// Copies a leaving controller's backups. Its reset deletes its own.
pub async fn hand_over(
    context: &Context,
    host: HostId,
    step: &MoveBackups,
) -> Result<(), StepError> {
    for (here, there) in &step.archives {
        let (copy, place) = (scratch::file()?, StagedFile::beside(there));
        let op = Op::Send {
            path: here.clone(),
            into: copy.to_path_buf(),
        };
        context.run(host, op).await?;
        send(context, step.to, &copy, &place).await?;
        let commit = Commit::new(&step.paths, vec![Change::Put(place)]);
        context
            .run(step.to, Op::Write { commit, note: None })
            .await?;
        context.note(
            Some(host),
            format!(
                "its backup {here} is now {there} on {}",
                context.name(step.to)
            ),
        );
    }
    Ok(())
}
