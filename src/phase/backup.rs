//! Backups, in the archive format of `k0s backup`, which k0sctl also uses.

use std::path::Path;

use super::{Outcome, RunError, run_hooks};
use crate::host::Op;
use crate::k0s::config::Storage;
use crate::observe::Survey;
use crate::observe::local::{LocalError, at};
use crate::plan::Action;
use crate::rollout::turn::Rollout;
use crate::rollout::{Failure, Fault, Fleet, Left};

/// The first controller that is ready and staying.
pub fn source(fleet: &Fleet, survey: &Survey) -> Result<usize, RunError> {
    let ready = survey
        .control_plane
        .health
        .iter()
        .find(|(i, health)| health.api_ready && !fleet.cluster.hosts[**i].reset);
    ready
        .map(|(i, _)| *i)
        .ok_or_else(|| RunError::refused("no controller is ready; see `muster status`"))
}

/// Reads a whole archive, which checks gzip's checksum, and looks for what a restore needs.
pub fn verify(path: &Path) -> Result<(), LocalError> {
    let read = || {
        let mut archive =
            tar::Archive::new(flate2::read::GzDecoder::new(std::fs::File::open(path)?));
        let names: Vec<String> = archive
            .entries()?
            .map(|entry| Ok(entry?.path()?.display().to_string()))
            .collect::<std::io::Result<_>>()?;
        std::io::copy(&mut archive.into_inner(), &mut std::io::sink())?;
        match ["pki/ca.key", "pki/ca.crt"]
            .into_iter()
            .find(|needed| !names.iter().any(|name| name.ends_with(needed)))
        {
            Some(missing) => Err(std::io::Error::other(format!("it has no {missing}"))),
            None => Ok(()),
        }
    };
    read().map_err(|error| {
        at(path)(std::io::Error::new(
            error.kind(),
            format!("not a whole k0s backup: {error}"),
        ))
    })
}

async fn download(fleet: &Fleet, survey: &Survey, host: usize, path: &Path) -> Result<(), Fault> {
    let directory = path
        .parent()
        .filter(|parent| *parent != Path::new(""))
        .unwrap_or(Path::new("."));
    let temporary = tempfile::Builder::new()
        .prefix(".muster-backup")
        .tempfile_in(directory)
        .map_err(at(directory))?
        .into_temp_path();
    let site = survey
        .facts(host)
        .expect("a controller that is ready was observed")
        .site
        .clone();
    fleet.step(host, "backup", "");
    fleet
        .run(
            host,
            Op::Backup {
                site,
                into: Some(temporary.to_path_buf()),
            },
        )
        .await?;
    verify(&temporary)?;
    Ok(temporary
        .persist_noclobber(path)
        .map_err(|error| at(path)(error.error))?)
}

/// Saves a backup at `path`, which appears only when it is whole.
pub async fn save(fleet: &Fleet, survey: &Survey, path: &Path) -> Result<(), RunError> {
    let host = source(fleet, survey)?;
    let hosts = || survey.seen().map(|(i, _)| i);
    run_hooks(fleet, "backup.before", hosts()).await?;
    fleet.phase("back up", 1);
    fleet
        .stop
        .abandons(download(fleet, survey, host, path))
        .await
        .map_err(fleet.at(host, "backup", Left::Unchanged))?;
    Ok(run_hooks(fleet, "backup.after", hosts()).await?)
}

/// Leaves a backup on a controller before the first of them is upgraded.
pub async fn before_upgrade(rollout: Rollout<'_>) -> Outcome {
    let (fleet, survey) = (rollout.fleet, rollout.survey);
    let upgraded = rollout
        .plan
        .hosts
        .iter()
        .find(|host| host.role.is_controller() && host.action == Action::Upgrade);
    // An upgrade that has begun has its backup, from the old version.
    let has_begun = |version: Option<crate::k0s::Version>| {
        survey
            .seen()
            .any(|(_, facts)| facts.is_controller() && facts.joined() && facts.version() == version)
    };
    if !fleet.cluster.options.backup_before_upgrade
        || upgraded.is_none_or(|host| has_begun(host.version.clone()))
    {
        return Ok(());
    }
    let ready = source(fleet, survey)
        .ok()
        .and_then(|host| Some((host, survey.facts(host)?)));
    let Some((host, facts)) = ready.filter(|(_, facts)| facts.storage() != Storage::ExternalEtcd)
    else {
        fleet.warn(None, "no backup is taken before the upgrade: k0s needs a ready controller for that, and cannot back up an external etcd");
        return Ok(());
    };
    fleet.phase("back up", 1);
    let taken = fleet
        .stop
        .abandons(async {
            Ok(fleet
                .run(
                    host,
                    Op::Backup {
                        site: facts.site.clone(),
                        into: None,
                    },
                )
                .await?)
        })
        .await;
    let path = taken.map_err(|fault| {
        vec![*Failure::new(
            Some(&fleet.cluster.hosts[host].name),
            "backup",
            fault,
            Left::Unchanged,
        )]
    })?;
    fleet.note(
        Some(host),
        format!(
            "a backup of the old version is at {}",
            String::from_utf8_lossy(&path).trim()
        ),
    );
    Ok(())
}
