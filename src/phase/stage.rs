//! Gets all slow and fallible work done on every host before the first is disturbed: files are put
//! beside their destinations and verified, and k0s is asked whether it accepts what it will be given.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{Mutex, OnceCell, Semaphore};

use super::{Outcome, RunError};
use crate::config::Environment;
use crate::digest::Digest;
use crate::host::{Op, Payload, Purpose, Sections, Slot, Staging, Swap};
use crate::k0s::release::Checksums;
use crate::k0s::{Version, table};
use crate::observe::Survey;
use crate::observe::local::{self, LARGE};
use crate::plan::{self, Cause, HostPlan, Intent, Work};
use crate::render::revision::{self, Revision};
use crate::render::{File, Kind, Source};
use crate::report::Event;
use crate::rollout::turn::Rollout;
use crate::rollout::{Fault, Fleet, Left};
use crate::secret;

/// The hosts whose new binary is staged already.
#[derive(Default)]
pub struct Staged(BTreeSet<usize>);

impl Staged {
    pub fn hosts(&self) -> impl Iterator<Item = usize> {
        self.0.iter().copied()
    }
}

/// What k0s said of itself and of a k0s.yaml.
#[derive(Clone)]
struct Opinion {
    version: Option<Version>,
    help: String,
    invalid: Option<String>,
}

pub struct Stager<'a> {
    fleet: &'a Fleet,
    uploads: Semaphore,
    /// Releases in the local cache, by URL.
    releases: Mutex<BTreeMap<String, (PathBuf, local::LocalFile)>>,
    /// One binary says the same on every worker, so only one is asked.
    opinions: std::sync::Mutex<BTreeMap<String, Arc<OnceCell<Opinion>>>>,
}

impl<'a> Stager<'a> {
    pub fn new(fleet: &'a Fleet) -> Self {
        Self {
            fleet,
            uploads: Semaphore::new(fleet.cluster.options.uploads),
            releases: Mutex::default(),
            opinions: Default::default(),
        }
    }

    async fn cached_release(
        &self,
        url: &str,
        version: &Version,
    ) -> Result<(PathBuf, local::LocalFile), Fault> {
        let mut releases = self.releases.lock().await;
        if !releases.contains_key(url) {
            let path = local::cached_release(url, version).await?;
            releases.insert(url.to_owned(), (path.clone(), local::describe(&path)?));
        }
        Ok(releases[url].clone())
    }

    /// Where the content comes from, its size if it is sent from here, and the digest it must have.
    async fn payload(
        &self,
        host: usize,
        file: &File,
        version: Option<&Version>,
    ) -> Result<(Payload, u64, Option<Digest>), Fault> {
        let entry = &self.fleet.cluster.hosts[host];
        let local = |path: PathBuf| Payload::Local {
            path,
            sent: Arc::default(),
        };
        let environment: Environment = entry
            .environment
            .clone()
            .into_iter()
            .chain(entry.download_environment.clone())
            .collect();
        Ok(match (&file.source, file.kind, version) {
            (Source::Text(text), ..) => (Payload::Text(text.clone()), 0, file.digest.clone()),
            (Source::Local { path, size }, ..) => (local(path.clone()), *size, file.digest.clone()),
            (Source::Url { .. }, Kind::Binary, None) => {
                return Err(Fault::Rejected(
                    "no k0s version is known; set `spec.k0s.version`".to_owned(),
                ));
            }
            (
                Source::Url {
                    url,
                    via_operator: true,
                },
                _,
                Some(version),
            ) => {
                self.fleet.step(host, "download", secret::url(url));
                let (path, release) = self.cached_release(url, version).await?;
                (local(path), release.size, Some(release.digest))
            }
            (Source::Url { url, .. }, Kind::Binary, Some(version)) => {
                let checksums = Checksums::beside(url, version);
                let list = self
                    .fleet
                    .run(
                        host,
                        Op::Fetch {
                            url: checksums.url.clone(),
                            environment: environment.clone(),
                        },
                    )
                    .await?;
                (
                    Payload::Url {
                        url: url.clone(),
                        environment,
                    },
                    0,
                    local::published(&checksums, &String::from_utf8_lossy(&list))?,
                )
            }
            (Source::Url { url, .. }, ..) => (
                Payload::Url {
                    url: url.clone(),
                    environment,
                },
                0,
                file.digest.clone(),
            ),
        })
    }

    pub async fn stage<'f>(
        &self,
        host: usize,
        files: impl IntoIterator<Item = &'f File>,
        version: Option<&Version>,
    ) -> Result<(), Fault> {
        let (fleet, mut small) = (self.fleet, Vec::new());
        for file in files {
            let (payload, size, expected) = self.payload(host, file, version).await?;
            let tag = if file.kind == Kind::Binary {
                "k0s".to_owned()
            } else {
                file.mark()
            };
            let staging = Staging {
                slot: Slot::new(&file.path),
                access: file.access.clone(),
                payload,
                expected,
                tag,
            };
            let _turn = if size >= LARGE {
                self.uploads.acquire().await.ok()
            } else {
                None
            };
            match &staging.payload {
                Payload::Text(_) if staging.is_small() => {
                    small.push(staging);
                    continue;
                }
                Payload::Local { sent, .. } if size >= LARGE => {
                    let name = fleet.cluster.hosts[host].name.clone();
                    (fleet.events)(Event::Transfer {
                        host: name,
                        path: file.path.clone(),
                        bytes: size,
                        sent: sent.clone(),
                    });
                }
                Payload::Url { url, .. } => fleet.step(host, "download", secret::url(url)),
                _ => {}
            }
            fleet.run(host, Op::Stage(vec![staging])).await?;
        }
        if !small.is_empty() {
            fleet.run(host, Op::Stage(small)).await?;
        }
        Ok(())
    }

    async fn opinion(&self, host: usize, work: &Work, survey: &Survey) -> Result<Opinion, Fault> {
        let wanted = &work.wanted;
        let new = |path: &str| work.files.put.iter().find(|file| file.path == path);
        let next =
            |path: &str| new(path).map_or_else(|| path.to_owned(), |_| Slot::new(path).staged);
        let is_staged = |path: &str| {
            new(path).is_some()
                || survey
                    .facts(host)
                    .is_some_and(|facts| facts.files.contains_key(path))
        };
        let op = Op::Vet {
            binary: next(wanted.binary_path()),
            command: wanted.role.command(),
            config: (wanted.role.is_controller() && is_staged(&wanted.site.config))
                .then(|| next(&wanted.site.config)),
            feature_gates: wanted.flags.argv().into_iter().find(|flag| {
                flag.starts_with("--feature-gates=")
                    && wanted.version.as_ref().is_none_or(|v| v.has(&[(34, 2)]))
            }),
        };
        let present = || {
            survey
                .facts(host)?
                .files
                .get(wanted.binary_path())?
                .digest
                .as_ref()
                .map(|digest| digest.short().to_owned())
        };
        let binary = new(wanted.binary_path())
            .map(File::mark)
            .or_else(present)
            .filter(|_| !wanted.role.is_controller());
        let cell = self
            .opinions
            .lock()
            .expect("no holder panics")
            .entry(binary.unwrap_or_else(|| host.to_string()))
            .or_default()
            .clone();
        let ask = || async {
            let output = self.fleet.run(host, op).await?;
            let sections = Sections::parse(&output);
            Ok(Opinion {
                version: sections.trimmed("version").parse().ok(),
                help: sections.trimmed("help"),
                invalid: sections.text("invalid"),
            })
        };
        cell.get_or_try_init(ask).await.cloned()
    }

    async fn vet(&self, host: usize, work: &Work, survey: &Survey) -> Result<(), Fault> {
        let opinion = self.opinion(host, work, survey).await?;
        let mut problems = table::reject_by_help(&opinion.help, &work.wanted.flags);
        if let Some((actual, wanted)) = opinion
            .version
            .as_ref()
            .zip(work.wanted.version.as_ref())
            .filter(|(actual, wanted)| actual != wanted)
        {
            problems.push(format!(
                "the k0s binary is {actual}, and the version asked for is {wanted}"
            ));
        }
        problems.extend(
            opinion
                .invalid
                .map(|why| format!("k0s refuses k0s.yaml: {}", secret::scrub(why.trim()))),
        );
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Fault::Rejected(problems.join("; ")))
        }
    }
}

/// A process without a stamp is known to have an old profile only until the controllers have the new one.
async fn note_old_profile(rollout: Rollout<'_>, host: &HostPlan) -> Result<(), Fault> {
    let (_, facts) = rollout.subject(host);
    let unstamped = facts
        .process
        .as_ref()
        .filter(|_| host.has_cause(Cause::Profile) && Revision::running(facts).is_none());
    if let Some(process) = unstamped {
        let purpose = Purpose::Write {
            instance: process.instance.clone(),
            revision: Revision::lacking(revision::PROFILE).to_string(),
        };
        let swap = Swap {
            changes: Vec::new(),
            memos: Vec::new(),
            users: Vec::new(),
            purpose,
        };
        rollout
            .fleet
            .run(
                host.index,
                Op::Swap {
                    site: facts.site.clone(),
                    swap,
                },
            )
            .await?;
    }
    Ok(())
}

pub async fn run(rollout: Rollout<'_>, staged: Staged) -> Outcome {
    let fleet = rollout.fleet;
    let hosts: Vec<(&HostPlan, &Work)> = rollout
        .plan
        .changed()
        .filter_map(|host| Some((host, host.work.as_deref()?)))
        .collect();
    if hosts.is_empty() {
        return Ok(());
    }
    fleet.phase("stage", hosts.len());
    let (stager, staged) = (&Stager::new(fleet), &staged);
    let prepare = async |host: &HostPlan, work: &Work| {
        let i = host.index;
        let files = work
            .files
            .put
            .iter()
            .filter(|file| file.kind != Kind::Binary || !staged.0.contains(&i));
        fleet
            .stop
            .abandons(stager.stage(i, files, work.wanted.version.as_ref()))
            .await
            .map_err(fleet.at(i, "stage", Left::Unchanged))?;
        if host.action.is_disruptive() {
            fleet
                .stop
                .abandons(stager.vet(i, work, rollout.survey))
                .await
                .map_err(fleet.at(i, "check", Left::Unchanged))?;
        }
        note_old_profile(rollout, host)
            .await
            .map_err(fleet.at(i, "stage", Left::Unchanged))
    };
    fleet
        .each(
            hosts
                .into_iter()
                .map(|(host, work)| (host.index, prepare(host, work))),
        )
        .await
}

/// Finds the version of each local binary that nothing pins, by having one host run it.
pub async fn learn_versions(
    fleet: &Fleet,
    survey: &mut Survey,
    intent: Intent,
) -> Result<Staged, RunError> {
    let mut staged = Staged::default();
    let is_local =
        |host: &crate::config::Host| matches!(host.binary, crate::config::Binary::Local(_));
    if fleet.cluster.version.is_some() || !fleet.cluster.hosts.iter().any(is_local) {
        return Ok(staged);
    }
    let (stager, plan) = (
        Stager::new(fleet),
        plan::make(&fleet.cluster, survey, intent),
    );
    for (i, work) in plan
        .changed()
        .filter(|_| plan.notes.refusals.is_empty())
        .filter_map(|host| Some((host.index, host.work.as_deref()?)))
    {
        let binary = work.files.put.iter().find(|file| file.kind == Kind::Binary);
        let Some((file, digest)) = binary
            .and_then(|file| Some((file, file.digest.clone()?)))
            .filter(|(_, digest)| !survey.local.versions.contains_key(digest))
        else {
            continue;
        };
        staged.0.insert(i);
        let ask = async {
            stager.stage(i, [file], None).await?;
            let output = fleet
                .run(
                    i,
                    Op::Vet {
                        binary: Slot::new(&file.path).staged,
                        command: "worker",
                        config: None,
                        feature_gates: None,
                    },
                )
                .await?;
            Sections::parse(&output)
                .trimmed("version")
                .parse::<Version>()
                .map_err(|_| {
                    Fault::Rejected("`k0sBinaryPath` does not print a k0s version".to_owned())
                })
        };
        match fleet.stop.abandons(ask).await {
            Ok(version) => drop(survey.local.versions.insert(digest, version)),
            Err(fault) => {
                super::finish::tidy(fleet, survey, staged.hosts()).await;
                return Err(fleet.at(i, "stage", Left::Unchanged)(fault).into());
            }
        }
    }
    Ok(staged)
}
