//! A simulated fleet: the real planner and executor, over in-memory hosts and paused time. The world
//! checks the promises as things happen to it, from its own state and not from muster's reports.

mod answers;
mod api;
mod archives;
mod consents;
mod copies;
mod creation;
mod disasters;
mod drains;
mod dynamic;
mod edits;
mod elections;
mod faults;
mod holds;
mod hooks;
mod hops;
mod host;
mod in_place;
mod keys;
mod link;
mod losses;
mod maintenance;
mod network;
mod objects;
mod outcomes;
mod output;
mod pod_api;
mod pods;
mod preflight;
mod promises;
mod rollouts;
mod rounds;
mod scripts;
mod services;
mod trials;
mod trust;
mod unknowns;
mod versions;
mod world;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

pub use objects::config_map;
pub use world::Rng;

use crate::config::select::Selector;
use crate::config::{Cluster, tests::cluster};
use crate::event::{Event, Events, RunError};
use crate::exec::{Driver, Planned};
use crate::host::{Holder, Machine};
use crate::plan::{Apply, Approval, Command, Consents, Intent, Rebuild, Request};
use crate::report::plan::Detail;
use crate::report::status::Status;
use crate::report::{self, OutputMode, Reporter};
use world::World;

pub struct Sim {
    world: Arc<Mutex<World>>,
    /// The file's `spec`.
    pub spec: Value,
    pub manifests: Vec<Value>,
    /// What becomes of the file once it is loaded, as in another release.
    pub reading: fn(Cluster) -> Cluster,
    pub selector: Selector,
    pub intent: Intent,
    pub consents: Consents,
    /// The command of a maintenance run.
    pub command: Option<String>,
    /// What `--until` leaves each run.
    pub window: Option<std::time::Duration>,
    /// Entries of the file that lead to another entry's machine.
    aliases: BTreeMap<usize, usize>,
    /// Each run's events, and the errors that it ended with.
    runs: Mutex<Vec<(Vec<Event>, Vec<Value>)>>,
    home: std::sync::LazyLock<tempfile::TempDir>,
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(work)
}

/// For one of many runs in a test: a panic says which.
fn run_case<T>(case: impl Debug, work: impl Future<Output = T>) -> T {
    catch_unwind(AssertUnwindSafe(|| block_on(work))).unwrap_or_else(|_| panic!("{case:?}"))
}

impl Sim {
    /// Bare hosts at 10.0.0.1 upwards, named h0 upwards.
    pub fn new(seed: u64, roles: &[&str]) -> Self {
        let host = |(i, role): (usize, &&str)| json!({"role": role, "ssh": {"address": world::address(i)}, "k0sDownloadURL": "http://mirror/%v"});
        let hosts: Value = roles.iter().enumerate().map(host).collect();
        Self {
            world: Arc::new(Mutex::new(World::new(Rng(seed), roles.len()))),
            spec: json!({"hosts": hosts, "k0s": {"version": "v1.33.9+k0s.0", "config": {"spec": {"api": {"port": 6443}}}}}),
            manifests: Vec::new(),
            reading: |cluster| cluster,
            selector: Selector::default(),
            intent: Intent::default(),
            consents: Consents::new(),
            command: None,
            window: None,
            aliases: BTreeMap::new(),
            runs: Mutex::default(),
            home: std::sync::LazyLock::new(|| tempfile::tempdir().unwrap()),
        }
    }

    /// A cluster that has been created, with a pod or two on each node.
    pub async fn running(controllers: usize, workers: usize) -> Self {
        let sim = Self::new(
            0,
            &[vec!["controller"; controllers], vec!["worker"; workers]].concat(),
        );
        sim.apply().await.unwrap();
        sim.world().deploy(2 * workers);
        sim
    }

    /// Adds running copies of the last host, which is quicker than joining them.
    pub async fn grow_to(&mut self, size: usize) {
        let hosts = self.spec["hosts"].as_array_mut().unwrap();
        let (model, added) = (hosts.len() - 1, hosts.len()..size);
        for i in added.clone() {
            let mut world = self.world.lock().unwrap();
            let copy = world.hosts[model].copy();
            world.hosts.push(copy);
            world.start(i);
            hosts.push(hosts[model].clone());
            hosts[i]["ssh"]["address"] = world::address(i).into();
        }
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        added.for_each(|i| self.world().register(i));
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock().unwrap();
        world.advance();
        world
    }

    pub fn cluster(&self) -> Cluster {
        Cluster {
            manifests: self.manifests.clone(),
            ..(self.reading)(cluster(&self.spec))
        }
    }

    /// Lists a machine again under another name, and returns the new entry.
    pub fn add_alias(&mut self, host: usize) -> usize {
        let hosts = self.spec["hosts"].as_array_mut().unwrap();
        let alias = hosts.len();
        hosts.push(hosts[host].clone());
        hosts[alias]["ssh"]["address"] = "alias.example.com".into();
        self.aliases.insert(alias, host);
        alias
    }

    pub fn set_env(&mut self, hosts: impl IntoIterator<Item = usize>, name: &str, value: &str) {
        hosts
            .into_iter()
            .for_each(|i| self.spec["hosts"][i]["environment"][name] = value.into());
    }

    pub fn drain_in_full(&mut self) {
        self.spec["options"]["drain"]["full"] = true.into();
    }

    fn machine_of(&self, entry: usize) -> usize {
        *self.aliases.get(&entry).unwrap_or(&entry)
    }

    pub fn machine(&self, entry: usize) -> Arc<dyn Machine> {
        Arc::new(link::Link {
            world: self.world.clone(),
            index: self.machine_of(entry),
        })
    }

    pub fn driver(&self, events: Events) -> Driver {
        let cluster = self.cluster();
        let machines = cluster
            .hosts
            .iter()
            .map(|host| (host.id, self.machine(host.id.position())))
            .collect();
        let epoch = self.world.lock().unwrap().epoch;
        let clock = Box::new(move || epoch.elapsed().as_secs() as i64);
        let driver = Driver::new(cluster, machines, events).with_clock(clock);
        self.window
            .into_iter()
            .for_each(|window| driver.limit_to(window));
        driver
    }

    fn request(&self, command: Command) -> Request {
        Request {
            command,
            selector: self.selector.clone(),
            consents: self.consents.clone(),
        }
    }

    fn apply_command(&self) -> Command {
        Command::Apply(Apply {
            intent: self.intent,
            run: self.command.clone(),
            has_window: self.window.is_some(),
            ..Apply::default()
        })
    }

    /// Does `work` as one run under the world's eyes. It ends with `Stopped` if the world kills it.
    async fn watched(
        &self,
        command: &Command,
        work: impl AsyncFnOnce(&Driver, &Holder) -> Result<(), RunError>,
    ) -> Result<(), RunError> {
        let events = Arc::new(Mutex::new(Vec::new()));
        let sink = events.clone();
        let driver = self.driver(Arc::new(move |event| sink.lock().unwrap().push(event)));
        let holder = Holder {
            run: crate::digest::nonce(),
            description: "ann@laptop".to_owned(),
        };
        let staying = driver.cluster.hosts.iter().filter(|host| !host.reset);
        let kept = staying
            .map(|host| self.machine_of(host.id.position()))
            .collect();
        let killed = self
            .world()
            .begin_run(&driver, &holder, &self.request(command.clone()), kept);
        let result = tokio::select! {
            biased;
            () = killed.notified() => Err(RunError::Stopped),
            result = work(&driver, &holder) => result,
        };
        drop(driver);
        tokio::task::yield_now().await;
        self.world().end_run();
        let errors = result
            .as_ref()
            .err()
            .map(report::failure::json)
            .unwrap_or_default();
        self.runs
            .lock()
            .unwrap()
            .push((std::mem::take(&mut events.lock().unwrap()), errors));
        result
    }

    pub async fn run(&self, command: Command, approval: Approval<'_>) -> Result<(), RunError> {
        let request = self.request(command.clone());
        let result = self
            .watched(&command, async |driver, holder| {
                driver.run(&request, approval, holder).await
            })
            .await;
        assert_eq!(self.world().broken_promises, [""; 0]);
        result
    }

    pub async fn apply(&self) -> Result<(), RunError> {
        self.run(self.apply_command(), Approval::Unlimited).await
    }

    /// An apply that has to succeed, though it leaves a bad change on a host.
    async fn apply_unjudged(&self) {
        let request = self.request(self.apply_command());
        let work = async |driver: &Driver, holder: &Holder| {
            driver.run(&request, Approval::Unlimited, holder).await
        };
        self.watched(&request.command, work).await.unwrap();
        self.world()
            .broken_promises
            .retain(|promise| promise != "a bad change was left on a host");
    }

    pub fn kept_file(&self) -> PathBuf {
        self.home.path().join("kept.json")
    }

    fn rebuild_command(&self) -> Command {
        Command::Rebuild(Rebuild {
            kept_file: self.kept_file(),
            ..Rebuild::default()
        })
    }

    pub async fn rebuild(&self) -> Result<(), RunError> {
        self.run(self.rebuild_command(), Approval::Unlimited).await
    }

    pub async fn preview(&self, command: Command) -> Planned {
        let writes = self.world().writes;
        let planned = self
            .driver(Arc::new(|_| {}))
            .preview(&self.request(command))
            .await
            .unwrap();
        assert_eq!(self.world().writes, writes, "looking changed something");
        planned
    }

    pub async fn look(&self) -> Planned {
        self.preview(self.apply_command()).await
    }

    pub async fn status(&self) -> Status {
        let driver = self.driver(Arc::new(|_| {}));
        let Planned { observed, plan } = driver
            .preview(&self.request(self.apply_command()))
            .await
            .unwrap();
        super::testing::status(&driver.named_cluster(), &observed, &plan)
    }

    /// Applies, and requires that nothing is left to do or left behind.
    pub async fn converge(&self) {
        if let Err(error) = self.apply().await {
            panic!("{}", report::failure::text(&error));
        }
        let plan = self.look().await.plan;
        assert!(
            !plan.has_changes() && !plan.is_refused(),
            "{}",
            report::plan::text(&plan, Detail::Steps)
        );
        assert_eq!(self.world().leftovers(), [""; 0]);
    }

    /// The error of an apply that has to fail, as it is shown.
    pub async fn failure(&self) -> String {
        report::failure::text(
            &self
                .apply()
                .await
                .expect_err("the apply should have failed"),
        )
    }

    /// The hosts in the order that k0s was started on them since the last call.
    pub fn take_starts(&self) -> Vec<usize> {
        std::mem::take(&mut self.world().starts)
    }

    /// The messages of the warnings with this code, in every run so far.
    pub fn warnings(&self, code: &str) -> Vec<String> {
        let events = self.json_events().into_iter();
        let warnings = events.filter(|event| event["code"] == code);
        warnings
            .map(|event| event["message"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The lines that `-o json` would have printed for every run so far.
    pub fn json_events(&self) -> Vec<Value> {
        let mut lines = Vec::new();
        for (events, errors) in self.runs.lock().unwrap().iter() {
            let reporter = Reporter::new(OutputMode::JsonSummary);
            events.iter().cloned().for_each(&*reporter.events());
            lines.extend(events.iter().filter_map(report::run::event_json));
            lines.push(reporter.summary_json(errors.clone()));
        }
        lines
    }
}
