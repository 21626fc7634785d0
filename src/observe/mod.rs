//! Looking at the hosts and at the cluster. Nothing here writes to either.

mod answers;
pub mod archive;
mod cluster;
pub mod git;
pub mod journal;
pub mod local;
mod new_cas;
mod objects;
pub mod releases;
pub mod scratch;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::Value;

use crate::api::{Api, Objects};
use crate::config::select::{NoMatch, Selector};
use crate::config::{Cluster, Host, HostId};
use crate::facts::objects::Comparison;
use crate::facts::{
    BACKUP_FAILURE, Cause, HostFacts, InstallPaths, Known, LocalFacts, Observed, PastRollouts,
    Symptoms,
};
use crate::host::{HostError, Machine, Machines, Op, answer};
use crate::pki::{self, PkiError};
use crate::plan::{Need, selection};
use crate::render::environment;
use crate::{history, secret};
pub use answers::ask;
use answers::{Answers, answered, known, refused};
use cluster::{ApiFacts, ClusterObserver};
use journal::RecentJournal;
use local::LocalError;

/// How far back a plan looks in the history.
const RUNS_CONSULTED: usize = 20;

/// Why there is nothing to plan from.
#[derive(Debug, thiserror::Error)]
pub enum ObserveError {
    #[error(transparent)]
    Selector(#[from] NoMatch),
    #[error(transparent)]
    Local(#[from] LocalError),
    #[error(transparent)]
    Pki(#[from] PkiError),
}

/// The time on the operator's machine, in seconds since 1970.
pub type Clock = Box<dyn Fn() -> i64>;

pub fn unix_time() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |time| time.as_secs() as i64)
}

/// Asks one host its one question. `files` are described as well as k0s's own.
pub async fn host(
    machine: &dyn Machine,
    paths: &InstallPaths,
    files: Vec<String>,
    asks_reboot: bool,
) -> Result<HostFacts, HostError> {
    let op = Op::Observe {
        paths: paths.clone(),
        files,
        asks_reboot,
    };
    ask(machine, &op, |output| answer::facts(output, paths)).await
}

/// How an edit of the dynamic configuration compares with `current`, and whether it would be accepted.
pub async fn config_edit(api: &Api, current: &Value, edited: &Value) -> Known<Comparison> {
    if current == edited {
        return Known::Is(Comparison::Same);
    }
    match api.preview_cluster_config(edited).await {
        Ok(()) => Known::Is(Comparison::Differs),
        Err(error) => refused(error),
    }
}

/// Looks at one cluster.
pub struct Observer<'a> {
    pub cluster: &'a Cluster,
    pub machines: &'a Machines,
    pub api: &'a Api,
    pub clock: &'a Clock,
    /// Whether hosts say at once if they need a reboot, which can take a package manager a while.
    pub asks_reboot: bool,
}

impl Observer<'_> {
    fn of_cluster(&self) -> ClusterObserver<'_> {
        ClusterObserver {
            cluster: self.cluster,
            machines: self.machines,
            api: self.api,
            clock: self.clock,
        }
    }

    async fn ask_host(&self, entry: &Host) -> Known<HostFacts> {
        let files = entry.files.iter().map(|file| file.path.clone()).collect();
        let asked = (self.clock)();
        let mut answer = host(
            &*self.machines[&entry.id],
            &InstallPaths::of(entry),
            files,
            self.asks_reboot,
        )
        .await;
        if let Ok(facts) = &mut answer {
            facts.clock_offset = facts.now - facts.now.clamp(asked, (self.clock)().max(asked));
            // A backup's `copy` command may print a secret.
            if let Some(failure) = facts.texts.get_mut(BACKUP_FAILURE) {
                *failure = secret::scrub(failure);
            }
            // The file may no longer have the values that the process can still print.
            for (name, value) in environment::running(facts, &entry.environment) {
                secret::remember_setting(&name, &value);
            }
        }
        answered(answer)
    }

    async fn ask_each<T>(
        &self,
        ops: impl Iterator<Item = (HostId, Op)>,
        read: fn(&[u8]) -> Option<T>,
    ) -> BTreeMap<HostId, Known<T>> {
        let questions = stream::iter(ops).map(|(id, op)| async move {
            let answer = ask(&*self.machines[&id], &op, read).await;
            (id, answered(answer))
        });
        questions
            .buffer_unordered(self.cluster.options.limit)
            .collect()
            .await
    }

    async fn ask_hosts(&self, hosts: Vec<&Host>, on_answer: &dyn Fn()) -> Answers {
        let questions =
            stream::iter(hosts).map(|entry| async move { (entry.id, self.ask_host(entry).await) });
        questions
            .buffer_unordered(self.cluster.options.limit)
            .inspect(|_| on_answer())
            .collect()
            .await
    }

    async fn ask_controllers(&self, on_answer: &dyn Fn()) -> (Answers, ApiFacts) {
        let answers = self
            .ask_hosts(self.cluster.controllers().collect(), on_answer)
            .await;
        let api = Box::pin(self.of_cluster().ask_api(&answers)).await;
        (answers, api)
    }

    /// A controller that does not answer costs only the runs that no other has.
    async fn ask_history(&self, observed: &Observed) -> Known<PastRollouts> {
        let controllers = observed.joined_controllers();
        let ops = controllers.map(|(id, _)| (id, Op::History(RUNS_CONSULTED)));
        let answers = self.ask_each(ops, answer::history).await;
        Known::Is(history::past_rollouts(
            answers.values().filter_map(Known::value),
        ))
    }

    /// Why a host's k0s may not work. A host that does not answer shows no symptoms.
    async fn ask_symptoms(&self, id: HostId, paths: &InstallPaths) -> (HostId, Symptoms) {
        let machine = &*self.machines[&id];
        let op = Op::Health {
            paths: paths.clone(),
            exits: true,
        };
        let (health, journal) = tokio::join!(machine.run(&op), RecentJournal::read(machine, paths));
        let symptoms = Symptoms {
            exits: answer::health(&health.unwrap_or_default()).component_exits,
            causes: journal.causes(),
        };
        (id, symptoms)
    }

    /// The workers that may be worked on. Before a host is wiped it is all of them, as any may be the same machine.
    fn workers_to_ask(&self, selector: &Selector) -> Vec<&Host> {
        let candidates: BTreeSet<HostId> = selector.candidates(&self.cluster.hosts);
        let may_wipe = candidates.iter().any(|id| self.cluster[*id].reset);
        let workers = self
            .cluster
            .hosts
            .iter()
            .filter(|host| !host.role.is_controller());
        workers
            .filter(|host| may_wipe || (candidates.contains(&host.id) && !host.maintenance))
            .collect()
    }

    /// Looks at everything at once: the API is asked as soon as the controllers have answered, while
    /// the workers still do.
    pub async fn observe(
        &self,
        selector: &Selector,
        on_answer: &dyn Fn(),
    ) -> Result<Observed, ObserveError> {
        let ((controllers, api), workers, files) = tokio::join!(
            self.ask_controllers(on_answer),
            self.ask_hosts(self.workers_to_ask(selector), on_answer),
            local::describe_in_background(self.cluster),
        );
        let mut hosts: Answers = self
            .cluster
            .hosts
            .iter()
            .map(|host| (host.id, Known::default()))
            .collect();
        hosts.extend(controllers);
        hosts.extend(workers);

        let mut local = LocalFacts {
            files: files?,
            ..LocalFacts::default()
        };
        for facts in hosts.values().filter_map(Known::value) {
            let digest = facts
                .files
                .get(facts.binary_path())
                .and_then(|binary| binary.digest.clone());
            local.versions.extend(digest.zip(facts.disk_version()));
        }
        let mut observed = Observed {
            selected: BTreeSet::new(),
            hosts,
            local,
            control_plane: api.control_plane,
            stale_side: api.stale_side,
            vitals: api.vitals,
            detached: self.of_cluster().ask_detached(&api.nodes).await,
            nodes: api.nodes,
            objects: api.objects,
            config_failure: self
                .of_cluster()
                .ask_config_failure(&api.cluster_config)
                .await,
            cluster_config: api.cluster_config,
            charts: api.charts,
            workloads: Known::default(),
            past_rollouts: Known::default(),
            deprecated_apis: Known::default(),
            autopilot: Known::default(),
            corefile: Known::default(),
            preflight: BTreeMap::new(),
            reaches_api: BTreeMap::new(),
            symptoms: BTreeMap::new(),
            survivors: BTreeMap::new(),
            host_texts: BTreeMap::new(),
        };
        observed.selected = selection::select(selector, self.cluster, Some(&observed))?;
        Ok(observed)
    }

    /// Adds a fact that a plan has asked for.
    pub async fn supply(&self, need: &Need, observed: &mut Observed) -> Result<(), ObserveError> {
        match need {
            Need::Workloads => {
                let selector = self.cluster.options.drain.pod_selector.as_deref();
                observed.workloads = known(self.api.workloads(selector).await.map(Some))
            }
            Need::PastRollouts => observed.past_rollouts = self.ask_history(observed).await,
            Need::Preflight(hosts) => {
                let ops = hosts
                    .iter()
                    .map(|(id, destinations)| (*id, Op::Preflight(destinations.clone())));
                let answers = self.ask_each(ops, answer::preflight);
                observed.preflight.extend(answers.await)
            }
            Need::ApiServers(hosts) => {
                let ops = hosts
                    .iter()
                    .map(|(id, server)| (*id, Op::Preflight(vec![server.clone()])));
                let answers =
                    self.ask_each(ops, |said| Some(answer::preflight(said)?.reaches_all()));
                observed.reaches_api.extend(answers.await)
            }
            Need::Reboots(hosts) => {
                let ops = hosts.iter().map(|id| (*id, Op::RebootPending));
                let answers = self.ask_each(ops, |said| Some(answer::reboot_pending(said)));
                for (id, answer) in answers.await {
                    if let Some(Known::Is(facts)) = observed.hosts.get_mut(&id) {
                        facts.reboot_pending = answer.flatten();
                    }
                }
            }
            Need::Symptoms(hosts) => {
                let questions = hosts
                    .iter()
                    .map(|(id, paths)| self.ask_symptoms(*id, paths));
                observed.symptoms.extend(join_all(questions).await)
            }
            Need::Survivors { hosts, paths } => {
                let ops = hosts.iter().map(|id| (*id, Op::Survivors(paths.clone())));
                let answers = self.ask_each(ops, |said| Some(answer::paths(said)));
                observed.survivors.extend(answers.await)
            }
            Need::HostText(host, path) => {
                let op = Op::Read(vec![path.clone()]);
                let asked = ask(&*self.machines[host], &op, |said| {
                    answer::texts(said).pop().map(|(_, text)| text)
                });
                observed
                    .host_texts
                    .insert((*host, path.clone()), answered(asked.await));
            }
            Need::LocalText(path) => {
                observed
                    .local
                    .texts
                    .insert(path.clone(), local::text(path)?);
            }
            Need::DeprecatedApis => {
                let plane = &observed.control_plane;
                let ready = plane
                    .health
                    .keys()
                    .copied()
                    .filter(|id| plane.is_ready(*id));
                observed.deprecated_apis =
                    known(self.api.deprecated_apis(ready.collect()).await.map(Some));
            }
            Need::Autopilot => {
                observed.autopilot = known(self.api.autopilot_work().await.map(Some))
            }
            Need::Corefile => observed.corefile = known(self.api.corefile().await),
            Need::Releases => {
                observed.local.releases = match releases::all().await {
                    Ok(all) => Known::Is(all),
                    Err(error) => Known::Unknown(Cause::Failed(error.to_string())),
                };
            }
            Need::LatestVersion => {
                observed.local.latest = Some(releases::latest(self.cluster.prerelease).await?)
            }
            Need::Archive(path) => observed.local.archive = Some(archive::describe(path)?),
            Need::Rescue { host, path, into } => {
                let op = Op::Send {
                    path: path.clone(),
                    into: into.clone(),
                };
                let revision = match crate::host::run_with_retries(&*self.machines[host], &op).await
                {
                    Ok(_) => archive::describe(into)?.revision.into(),
                    Err(error) => answered(Err(error)),
                };
                observed.local.rescued.insert(*host, revision);
            }
            Need::Marks => {
                observed.objects.orphans = known(Objects::new(self.api).marked().await.map(Some))
            }
            Need::Orphans => {
                observed.objects.kept = known(Objects::new(self.api).kept().await.map(Some))
            }
            Need::NewSecret => observed.local.new_secret = Some(pki::secret()?),
            Need::NewCas(request) => {
                observed.local.new_cas = new_cas::of(&*self.machines[&request.host], request).await
            }
            Need::KeptObjects(path) => observed.local.kept = local::read_kept(path)?.into(),
        }
        Ok(())
    }
}
