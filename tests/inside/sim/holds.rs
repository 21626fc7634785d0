//! `drain` and `uncordon`.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::pods::App;
use super::services::{ready, with_servers};
use super::world::{Fault, faults_at_each_of, sample};
use super::{Sim, block_on, run_case};
use crate::config::select::Selector;
use crate::k8s::hold::Holder;
use crate::plan::{Approval, Command};
use crate::report::{self, plan::Detail};

fn drain() -> Command {
    Command::Drain(Holder {
        by: "ann@laptop".to_owned(),
        since: "2027-01-01T10:00:00Z".to_owned(),
        reason: Some("new disk".to_owned()),
    })
}

fn select(sim: &mut Sim, hosts: &[usize]) {
    sim.selector = Selector::new(&Vec::from_iter(
        hosts.iter().copied().map(super::world::address),
    ));
}

async fn run(sim: &Sim, command: Command) -> Result<(), String> {
    let result = sim.run(command, Approval::Unlimited).await;
    result.map_err(|error| report::failure::text(&error))
}

fn is_cordoned(sim: &Sim, node: &str) -> bool {
    sim.world().nodes[node]["spec"]["unschedulable"] == true
}

fn apps_on(sim: &Sim, node: &str) -> Vec<String> {
    let world = sim.world();
    let pods = world.pods.values().filter(|pod| pod.node == node);
    pods.map(|pod| pod.app.clone()).collect()
}

#[test]
fn a_node_is_emptied_held_through_applies_and_put_back() {
    block_on(async {
        let mut sim = with_servers(0, 3).await;
        sim.world().run_app("agent", App::new("DaemonSet", 3));
        sim.set_env([1], "A", "1");
        select(&mut sim, &[1]);
        let plan = report::plan::text(&sim.preview(drain()).await.plan, Detail::Changes);
        crate::inside::testing::golden("drain.txt", &plan);
        run(&sim, drain()).await.unwrap();
        assert_eq!(apps_on(&sim, "h1"), ["agent"]);
        assert_eq!(
            sim.take_starts(),
            [0; 0],
            "the file's change is not applied"
        );

        select(&mut sim, &[]);
        sim.apply().await.unwrap();
        let planned = sim.look().await;
        assert!(is_cordoned(&sim, "h1") && !planned.plan.has_changes());
        let status = sim.status().await;
        assert_eq!(json!(status)["hosts"][1]["held"]["reason"], "new disk");
        let text = status.text(None);
        assert!(
            text.contains(
                "h1 (10.0.0.2) is held by ann@laptop since 2027-01-01T10:00:00Z: new disk"
            ),
            "{text}"
        );

        sim.world().hosts[1].boots += 1;
        sim.world().kill_containers(1);
        run(&sim, Command::Uncordon).await.unwrap();
        assert_eq!(ready(&sim, "agent"), 3, "its own pods are back first");
        assert_eq!(sim.world().leftovers(), [""; 0]);
        assert!(
            !sim.world().nodes["h1"]
                .to_string()
                .contains("muster/held\":\"")
        );
    });
}

#[test]
fn a_node_that_starts_no_pod_stays_held() {
    block_on(async {
        let mut sim = with_servers(0, 3).await;
        select(&mut sim, &[1]);
        run(&sim, drain()).await.unwrap();
        let set_fault = |value: Option<&str>| {
            let mut world = sim.world();
            let environment = &mut world.hosts[1].process.as_mut().unwrap().environment;
            environment.remove("NO_PODS");
            environment.extend(value.map(|value| ("NO_PODS".to_owned(), value.to_owned())));
        };
        set_fault(Some("1"));
        let error = run(&sim, Command::Uncordon).await.unwrap_err();
        assert!(error.contains("a new pod does not start"), "{error}");
        assert!(is_cordoned(&sim, "h1"));
        set_fault(None);
        run(&sim, Command::Uncordon).await.unwrap();
        assert_eq!(sim.world().leftovers(), [""; 0]);
    });
}

#[test]
fn the_gates_of_a_rollout_hold() {
    block_on(async {
        let mut sim = with_servers(0, 4).await;
        select(&mut sim, &[0]);
        assert!(
            sim.refusal(drain())
                .await
                .contains("it has no Node to drain")
        );
        select(&mut sim, &[1, 2]);
        assert!(sim.refusal(drain()).await.contains("[worker-budget-spent]"));

        select(&mut sim, &[1]);
        sim.spec["options"]["rollout"]["checks"] = json!(["false"]);
        assert!(run(&sim, drain()).await.is_err());
        assert_eq!(sim.world().evictions, 0);
        assert!(!is_cordoned(&sim, "h1"));
        sim.spec["options"]["rollout"]["checks"] = json!([]);
        run(&sim, drain()).await.unwrap();
        select(&mut sim, &[2]);
        assert!(sim.refusal(drain()).await.contains("[worker-budget-spent]"));

        sim.world().cordon_by_hand("h2");
        assert!(
            sim.refusal(Command::Uncordon)
                .await
                .contains("its cordon is someone else's")
        );
    });
}

#[test]
fn a_second_controller_of_three_is_not_held() {
    block_on(async {
        let mut sim = Sim::new(0, &["controller+worker"; 3]);
        sim.converge().await;
        select(&mut sim, &[0]);
        run(&sim, drain()).await.unwrap();
        select(&mut sim, &[1]);
        assert!(sim.refusal(drain()).await.contains("[quorum-at-risk]"));
    });
}

#[test]
fn a_dead_host_is_held_with_no_eviction() {
    block_on(async {
        let mut sim = with_servers(0, 3).await;
        {
            let host = &mut sim.world().hosts[1];
            (host.process, host.cut_until) =
                (None, Some(Instant::now() + Duration::from_secs(600)));
        }
        sleep(Duration::from_secs(60)).await;
        select(&mut sim, &[1]);
        run(&sim, drain()).await.unwrap();
        assert_eq!(sim.world().evictions, 0);
        assert!(is_cordoned(&sim, "h1"));
        assert!(
            sim.refusal(Command::Uncordon)
                .await
                .contains("[host-unreachable]")
        );
    });
}

/// Drains with a fault at one step, again without, and uncordons. Returns the first run's steps.
async fn struck(fault: Option<(usize, Fault)>) -> usize {
    let mut sim = with_servers(0, 3).await;
    select(&mut sim, &[1]);
    sim.world().fault = fault;
    let _ = run(&sim, drain()).await;
    let steps = sim.world().steps;
    sim.world().fault = None;
    for _ in 0..150 {
        sleep(Duration::from_secs(4)).await;
        drop(sim.world());
    }
    run(&sim, drain()).await.unwrap();
    assert_eq!(
        (apps_on(&sim, "h1"), is_cordoned(&sim, "h1")),
        (vec![], true)
    );
    run(&sim, Command::Uncordon).await.unwrap();
    assert_eq!(sim.world().leftovers(), [""; 0]);
    steps
}

#[test]
fn every_step_of_a_drain() {
    let steps = run_case("no fault", struck(None));
    for fault in sample(faults_at_each_of(steps)) {
        run_case(fault, struck(Some(fault)));
    }
}

#[test]
fn a_hold_that_was_lifted_by_hand_is_not_revived_by_a_later_cordon() {
    block_on(async {
        let mut sim = with_servers(0, 3).await;
        select(&mut sim, &[1]);
        run(&sim, drain()).await.unwrap();
        sim.world().cordon_by_hand("h1");
        sim.world().nodes.get_mut("h1").unwrap()["metadata"]["managedFields"] =
            json!([{"fieldsV1": {"f:spec": {"f:unschedulable": {}}}}]);
        select(&mut sim, &[]);
        run(&sim, Command::Uncordon).await.unwrap();
        assert!(is_cordoned(&sim, "h1"));
    });
}
