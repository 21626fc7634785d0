//! Takes k0s off hosts: `reset`, and the first half of `rebuild`.

use std::path::Path;

use super::keepsakes::{AUTHORITY_FILES, Keepsakes};
use super::{RunError, run_hooks};
use crate::host::{Op, Sections, Site, Wipe};
use crate::kube::objects::Objects;
use crate::observe::local::LARGE;
use crate::observe::{Facts, Survey};
use crate::plan::removal;
use crate::rollout::{Failure, Fault, Fleet, Left};

/// What is deleted from one host.
pub struct Erasure {
    pub host: usize,
    pub site: Site,
    pub wipe: Wipe,
}

/// What a rebuild would only send again: the binary, and uploads such as image bundles.
fn cached(fleet: &Fleet, host: usize, facts: &Facts) -> Vec<String> {
    let images = format!("{}/images/", facts.site.data_dir);
    let is_bulky = |path: &&String| {
        path.starts_with(&images)
            || facts
                .files
                .get(*path)
                .is_some_and(|file| file.size >= LARGE)
    };
    fleet.cluster.hosts[host]
        .files
        .iter()
        .map(|file| &file.path)
        .filter(is_bulky)
        .cloned()
        .chain([facts.binary_path().to_owned()])
        .collect()
}

/// What would be deleted from each host that has anything of k0s.
pub fn erasures(
    fleet: &Fleet,
    survey: &Survey,
    keep: &[String],
    keep_cached: bool,
) -> Result<Vec<Erasure>, RunError> {
    let (mut erasures, mut reasons) = (Vec::new(), Vec::new());
    for (i, facts) in survey
        .seen()
        .filter(|(i, facts)| survey.selected[*i] && removal::is_installed(facts))
    {
        let keep: Vec<String> = keep
            .iter()
            .cloned()
            .chain(if keep_cached {
                cached(fleet, i, facts)
            } else {
                Vec::new()
            })
            .collect();
        match removal::erasure(&fleet.cluster.hosts[i], facts, &keep) {
            Ok((site, wipe)) => erasures.push(Erasure {
                host: i,
                site,
                wipe,
            }),
            Err(problem) => reasons.push(format!("{}: {problem}", fleet.cluster.hosts[i].name)),
        }
    }
    if reasons.is_empty() {
        Ok(erasures)
    } else {
        Err(RunError::Refused {
            reasons,
            unreached: false,
        })
    }
}

async fn erase(fleet: &Fleet, erasure: &Erasure) -> Result<(), Fault> {
    fleet.may_proceed().await?;
    fleet.step(erasure.host, "reset", "");
    let output = fleet
        .run(
            erasure.host,
            Op::Reset {
                site: erasure.site.clone(),
                wipe: erasure.wipe.clone(),
            },
        )
        .await?;
    fleet.api.set(erasure.host, None);
    let report = String::from_utf8_lossy(&output);
    let unlisted = report
        .lines()
        .filter_map(|line| line.strip_prefix("kept "))
        .filter(|path| {
            !erasure
                .wipe
                .keep
                .iter()
                .any(|kept| Path::new(path).starts_with(kept))
        });
    unlisted.for_each(|path| fleet.note(Some(erasure.host), format!("kept {path}")));
    let left: Vec<&str> = report
        .lines()
        .filter_map(|line| line.strip_prefix("left "))
        .collect();
    if left.is_empty() {
        Ok(())
    } else {
        Err(Fault::Rejected(format!(
            "these could not be removed: {}",
            left.join(", ")
        )))
    }
}

pub(super) async fn host(
    fleet: &Fleet,
    host: usize,
    facts: &Facts,
    keep: &[String],
) -> Result<(), Fault> {
    let (site, wipe) =
        removal::erasure(&fleet.cluster.hosts[host], facts, keep).map_err(Fault::Rejected)?;
    erase(fleet, &Erasure { host, site, wipe }).await
}

/// Workers go first: one that outlived the controllers would stand in the way of a new cluster.
pub async fn run(fleet: &Fleet, erasures: &[Erasure]) -> Result<(), RunError> {
    let hosts = || erasures.iter().map(|erasure| erasure.host);
    run_hooks(fleet, "reset.before", hosts()).await?;
    fleet.phase("reset", erasures.len());
    for controllers in [false, true] {
        let batch = erasures.iter().filter(|erasure| {
            fleet.cluster.hosts[erasure.host].role.is_controller() == controllers
        });
        fleet
            .each(batch.map(|erasure| {
                (erasure.host, async {
                    erase(fleet, erasure).await.map_err(fleet.at(
                        erasure.host,
                        "reset",
                        Left::Partway,
                    ))
                })
            }))
            .await?;
    }
    Ok(run_hooks(fleet, "reset.after", hosts()).await?)
}

/// Adds the cluster's orphans, and with `keep_ca` its CA, to what is kept at `path`.
pub async fn gather(
    fleet: &Fleet,
    survey: &Survey,
    path: &Path,
    keep_ca: bool,
) -> Result<Keepsakes, RunError> {
    let gather = async {
        let mut kept = Keepsakes::read(path)?;
        if survey.api.is_ok() {
            kept.add(Objects::new(&fleet.api).orphans().await?);
        }
        let holder = survey
            .seen()
            .find(|(_, facts)| facts.is_controller() && facts.joined() && !facts.half_reset);
        if let Some((host, facts)) = holder.filter(|_| keep_ca && kept.authority.is_empty()) {
            let paths = AUTHORITY_FILES.map(|name| format!("{}/pki/{name}", facts.site.data_dir));
            let output = fleet.run(host, Op::Read(paths.to_vec())).await?;
            kept.authority = AUTHORITY_FILES
                .iter()
                .zip(Sections::parse(&output).each("text"))
                .map(|(name, (_, text))| ((*name).to_owned(), text))
                .collect();
        }
        // Written even when empty: it also records that the old cluster's turn to be asked has passed.
        kept.write(path)?;
        Ok::<Keepsakes, Fault>(kept)
    };
    Ok(gather
        .await
        .map_err(|fault| Failure::new(None, "saving what is kept", fault, Left::Unchanged))?)
}
