//! Has the real planner and executor restart a case's workers. What they know of the hosts is made
//! up, and what they know of Nodes and workloads comes from the API.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::case::Case;
use super::machine::FakeHost;
use super::pool::Pool;
use crate::api::Controller;
use crate::config::HostId;
use crate::event::{Event, Events};
use crate::exec::Driver;
use crate::facts::Known;
use crate::host::{Holder, Machine, Machines};
use crate::inside::planner::facts;
use crate::plan::policy::drain::Fate;
use crate::plan::{
    self, Apply, Code, Command, Inputs, Intent, Need, Plan, Request, RoundsDone, Step, Work,
};
use crate::report::{self, plan::Detail};

/// Pods start at once here. This leaves a drain the time to give up on two copies that find no node.
const DRAIN_TIMEOUT: &str = "20s";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    /// The plan was refused, or needs a consent.
    Refused,
    /// The run failed.
    Stopped,
}

pub struct Ran {
    pub ending: Ending,
    /// The workloads that the plan names as interrupted, by their fate or a fallback.
    pub interrupted: BTreeSet<String>,
    /// The plan, the warnings and the error, for whoever reads a failure.
    pub output: String,
}

/// One controller, and a worker for each node.
fn spec(case: &Case, version: &str) -> Value {
    let mut spec = facts::spec(&[vec!["controller"], vec!["worker"; case.nodes.len()]].concat());
    for (entry, node) in (1..).zip(&case.nodes) {
        spec["hosts"][entry]["hostname"] = node.name.as_str().into();
    }
    spec["k0s"]["version"] = version.into();
    spec["options"] = json!({
        "drain": {"timeout": DRAIN_TIMEOUT, "full": true},
        "concurrency": {"workerDisruptionCount": case.rollout.at_once},
    });
    spec
}

fn request(case: &Case) -> Request {
    let intent = Intent {
        restart: true,
        reboot: case.rollout.reboots,
        ..Intent::default()
    };
    let command = Command::Apply(Apply {
        intent,
        ..Apply::default()
    });
    let consent = case
        .rollout
        .may_interrupt
        .then_some(Code::InterruptWorkloads);
    Request::on_all_hosts(command).allowing(consent.into_iter().collect())
}

fn machines(pool: &Arc<Pool>) -> Machines {
    let workers = pool.case.nodes.iter().map(|node| Some(node.name.clone()));
    let hosts = [None].into_iter().chain(workers).map(|node| {
        let pool = pool.clone();
        Arc::new(FakeHost { pool, node }) as Arc<dyn Machine>
    });
    (0..).map(HostId::at).zip(hosts).collect()
}

async fn make_plan(driver: &Driver, machines: &Machines, case: &Case) -> Plan {
    let (id, request) = (HostId::at(0), request(case));
    let mut observed = facts::built(&driver.cluster);
    let controller = Controller::new(observed.facts(id).unwrap(), &machines[&id]);
    driver.api().add(id, controller.unwrap());
    observed.selected.remove(&id);
    observed.nodes = Known::Is(driver.api().nodes().await.unwrap());
    driver
        .supply(&Need::Workloads, &mut observed)
        .await
        .unwrap();
    assert_eq!(observed.workloads.value().unwrap().pods.len(), case.pods());
    let done = RoundsDone::default();
    let inputs = Inputs::new(&driver.cluster, &observed, &done, &request.consents);
    plan::make(&request, inputs)
}

/// Whether a step needs a true answer from k0s or a kubelet.
fn needs_real_host(step: &Step) -> bool {
    matches!(
        step,
        Step::Stage(_)
            | Step::Validate(_)
            | Step::Sysinfo(_)
            | Step::AwaitHealth(_)
            | Step::TryPod { .. }
            | Step::OrderPod { .. }
            | Step::AwaitPods(_)
    )
}

fn drop_host_checks(plan: &mut Plan) {
    for phase in &mut plan.phases {
        let Work::Hosts { tasks, .. } = &mut phase.work else {
            continue;
        };
        for task in tasks {
            task.preparation.retain(|step| !needs_real_host(step));
            task.steps.retain(|step| !needs_real_host(step));
        }
    }
}

fn interrupted(plan: &Plan) -> BTreeSet<String> {
    let named = plan.workloads.iter().filter(|workload| {
        workload.fate == Fate::Interrupt || workload.fallbacks.contains(&Fate::Interrupt)
    });
    named.map(|workload| workload.id.name.clone()).collect()
}

fn warnings_into(output: Arc<Mutex<String>>) -> Events {
    Arc::new(move |event| {
        if let Event::Warning { code, message, .. } = event {
            *output.lock().unwrap() += &format!("warning {code}: {message}\n");
        }
    })
}

/// Plans the case's rollout for hosts that run this `version` of k0s, and runs it if it may.
pub async fn run(pool: &Arc<Pool>, version: &str) -> Ran {
    let cluster = crate::config::tests::cluster(&spec(&pool.case, version));
    let (machines, output) = (machines(pool), Arc::new(Mutex::new(String::new())));
    let driver = Driver::new(cluster, machines.clone(), warnings_into(output.clone()));
    let mut plan = make_plan(&driver, &machines, &pool.case).await;
    *output.lock().unwrap() += &format!("{}\n", report::plan::text(&plan, Detail::Steps));
    drop_host_checks(&mut plan);
    let plan = Arc::new(plan);
    let holder = Holder {
        run: pool.case.name(),
        description: pool.case.name(),
    };
    let ending = if plan.is_refused() {
        Ending::Refused
    } else {
        let controllers = plan.lock.as_deref().unwrap();
        let round = Box::pin(driver.run_round(&plan));
        match driver.locked(controllers, &holder, round).await {
            Ok(()) => Ending::Finished,
            Err(error) => {
                *output.lock().unwrap() += &report::failure::text(&error);
                Ending::Stopped
            }
        }
    };
    Ran {
        ending,
        interrupted: interrupted(&plan),
        output: output.lock().unwrap().clone(),
    }
}
