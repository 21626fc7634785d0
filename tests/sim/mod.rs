//! A simulated fleet: the real planner and runner, over in-memory hosts and paused time. The world
//! checks the promises as things happen to it, from its own state and not from muster's reports.

mod api;
mod faults;
mod host;
mod objects;
mod output;
mod rollouts;
mod unknowns;
mod world;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::config::select::Selector;
use crate::config::{Cluster, tests::cluster};
use crate::host::{Holder, Machine};
use crate::observe::Survey;
use crate::phase::{self, Request, RunError, survey};
use crate::plan::{Intent, Plan};
use crate::rollout::Fleet;
use world::{Rng, World};

pub struct Sim {
    world: Arc<Mutex<World>>,
    /// The file's `spec`.
    pub spec: Value,
    pub selector: Selector,
    pub intent: Intent,
    pub manifests: Vec<Value>,
    /// Entries of the file that lead to another entry's machine.
    aliases: BTreeMap<usize, usize>,
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(work)
}

impl Sim {
    /// Bare hosts at 10.0.0.1 upwards, named h0 upwards.
    pub fn new(seed: u64, roles: &[&str]) -> Self {
        let host = |(i, role): (usize, &&str)| json!({"role": role, "ssh": {"address": world::address(i)}, "k0sDownloadURL": "http://mirror/%v"});
        let spec = json!({"hosts": roles.iter().enumerate().map(host).collect::<Value>(), "k0s": {"version": "v1.33.4+k0s.0", "config": {"spec": {"api": {"port": 6443}}}}});
        Self {
            world: Arc::new(Mutex::new(World::new(Rng(seed), roles.len()))),
            spec,
            selector: Selector::default(),
            intent: Intent::default(),
            manifests: Vec::new(),
            aliases: BTreeMap::new(),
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
            ..cluster(&self.spec)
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

    pub fn fleet(&self) -> Fleet {
        let cluster = self.cluster();
        let machine = |index: usize| {
            Arc::new(host::Link {
                world: self.world.clone(),
                index,
            }) as Arc<dyn Machine>
        };
        let machines = (0..cluster.hosts.len())
            .map(|i| machine(*self.aliases.get(&i).unwrap_or(&i)))
            .collect();
        Fleet::new(cluster, machines, Arc::new(|_| {}))
    }

    /// An apply, which ends with `Stopped` if the world kills it.
    pub async fn apply(&self) -> Result<Arc<Plan>, RunError> {
        let fleet = self.fleet();
        let killed = self.world().begin_run(&fleet);
        let holder = Holder {
            run: crate::digest::nonce(),
            description: "ann@laptop".to_owned(),
        };
        let request = Request {
            selector: &self.selector,
            intent: self.intent,
            holder,
            saved: None,
            restore: None,
            keepsakes: None,
        };
        let result = tokio::select! {
            biased;
            () = killed.notified() => Err(RunError::Stopped),
            result = phase::apply(&fleet, &request) => result,
        };
        drop(fleet);
        tokio::task::yield_now().await;
        assert_eq!(self.world().broken_promises, [""; 0]);
        result
    }

    pub async fn look(&self) -> (Survey, Plan) {
        let fleet = self.fleet();
        let writes = self.world().writes;
        let survey = survey::take(&fleet, &self.selector).await.unwrap();
        let plan = survey::draft(&fleet, &survey, self.intent).await.unwrap();
        assert_eq!(self.world().writes, writes, "looking changed something");
        (survey, plan)
    }

    /// Applies, and requires that nothing is left to do or left behind.
    pub async fn converge(&self) {
        if let Err(error) = self.apply().await {
            panic!("{}", crate::report::failure::text(&error));
        }
        let (_, plan) = self.look().await;
        assert!(
            !plan.has_changes() && plan.notes.refusals.is_empty(),
            "{}",
            crate::report::plan::text(&plan, true)
        );
        self.world().assert_tidy();
    }

    /// The error of an apply that has to fail, as it is shown.
    pub async fn failure(&self) -> String {
        crate::report::failure::text(
            &self
                .apply()
                .await
                .err()
                .expect("the apply should have failed"),
        )
    }

    /// The hosts in the order that k0s was started on them since the last call.
    pub fn take_starts(&self) -> Vec<usize> {
        std::mem::take(&mut self.world().starts)
    }
}
