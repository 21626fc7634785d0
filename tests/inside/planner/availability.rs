//! What depends on one of several controllers, and the settings that differ between them.

use serde_json::{Value, json};

use super::{Given, facts};
use crate::plan::{Code, Plan, Step};
use crate::render::Source;

const ROLES: [&str; 5] = ["controller", "controller", "controller", "worker", "worker"];

fn built_with(config: Value) -> Given {
    let mut spec = facts::spec(&ROLES);
    spec["k0s"]["config"]["spec"] = config;
    Given::built(spec, |cluster| cluster)
}

fn keepalived(instance: Value) -> Value {
    let mut instances = json!([{"virtualIPs": ["10.0.0.100/24"], "authPass": "a"}]);
    crate::k0s::config::merge(&mut instances[0], &instance);
    json!({"network": {"controlPlaneLoadBalancing": {"enabled": true, "keepalived": {"vrrpInstances": instances}}}})
}

fn warnings(given: &Given) -> [bool; 2] {
    let findings = given.plan().findings;
    [Code::NotHighlyAvailable, Code::KubeconfigNamesOne].map(|code| findings.has(code))
}

#[test]
fn a_plan_says_who_depends_on_one_controller() {
    let mut plain = Given::healthy();
    assert_eq!(warnings(&plain), [true, true]);
    plain.start_bare();
    assert_eq!(warnings(&plain), [true, true]);
    let on_nodes = json!({"network": {"nodeLocalLoadBalancing": {"enabled": true}}});
    assert_eq!(warnings(&built_with(on_nodes)), [false, true]);
    // k0s puts a controller's own address into join tokens, whatever the virtual IP.
    assert_eq!(warnings(&built_with(keepalived(json!({})))), [true, false]);
    assert_eq!(
        warnings(&built_with(json!({"api": {"externalAddress": "10.0.0.1"}}))),
        [true, true]
    );
    let mut balanced = built_with(json!({"api": {"externalAddress": "lb.example.com"}}));
    balanced.start_bare();
    assert_eq!(warnings(&balanced), [false, false]);
    assert_eq!(
        warnings(&Given::built(facts::spec(&ROLES[2..]), |cluster| cluster)),
        [false, false]
    );
}

#[test]
fn the_restart_of_that_controller_is_an_outage() {
    let mut given = Given::healthy();
    given.change([1, 2]);
    assert_eq!(given.plan().outage, None);
    given.change([0]);
    assert_eq!(
        given.plan().outage.unwrap(),
        "the Kubernetes API stops for 2 workers and users of the kubeconfig while 10.0.0.1 restarts; pods keep running"
    );
}

/// The k0s.yaml that a plan sends to a host.
pub fn staged_config(plan: &Plan, host: usize) -> Value {
    let tasks = plan.tasks().filter(|task| task.host.position() == host);
    let mut files = tasks
        .flat_map(|task| &task.steps)
        .flat_map(|step| match step {
            Step::Stage(stage) => &stage.files[..],
            _ => &[],
        });
    match files
        .find(|staging| staging.file.path == "/etc/k0s/k0s.yaml")
        .map(|staging| &staging.file.source)
    {
        Some(Source::Text(text)) => crate::config::tree::value(text).unwrap()["spec"].clone(),
        _ => Value::Null,
    }
}

fn unicast(given: &Given, host: usize) -> Value {
    let config = staged_config(&given.plan(), host);
    let instance =
        &config["network"]["controlPlaneLoadBalancing"]["keepalived"]["vrrpInstances"][0];
    json!([instance["unicastSourceIP"], instance["unicastPeers"]])
}

#[test]
fn each_controller_gets_its_unicast_source_and_peers() {
    let mut given = Given::healthy();
    *given.config() = keepalived(json!({}));
    assert_eq!(unicast(&given, 1), json!([null, null]));
    for peers in [json!([]), json!(["10.0.0.1", "10.0.0.2", "10.0.0.3"])] {
        *given.config() = keepalived(json!({"unicastPeers": peers}));
        assert_eq!(
            unicast(&given, 1),
            json!(["10.0.0.2", ["10.0.0.1", "10.0.0.3"]])
        );
    }
    *given.config() = keepalived(json!({"unicastPeers": []}));
    given.entry(0)["k0sConfig"]["spec"] = keepalived(json!({"unicastSourceIP": "10.9.0.1"}));
    given.entry(0)["k0sConfig"]["spec"]["network"]["controlPlaneLoadBalancing"]
        .as_object_mut()
        .unwrap()
        .remove("enabled");
    assert_eq!(
        unicast(&given, 0),
        json!(["10.9.0.1", ["10.0.0.2", "10.0.0.3"]])
    );
    assert_eq!(
        unicast(&given, 2),
        json!(["10.0.0.3", ["10.9.0.1", "10.0.0.2"]])
    );
    assert!(
        !built_with(keepalived(json!({"unicastPeers": []})))
            .plan()
            .has_changes()
    );
}

#[test]
fn a_hosts_own_keys_go_over_its_groups_and_restart_it_alone() {
    let mut given = built_with(
        json!({"api": {"extraArgs": {"v": "1", "profiling": "false"}, "sans": ["a.example.com"]}}),
    );
    given.spec["groups"]["big"]["k0sConfig"] = json!({"spec": {"api": {"extraArgs": {"v": "2", "max-requests-inflight": "800"}, "sans": ["b.example.com"]}}});
    given.entry(1)["groups"] = json!(["big"]);
    given.entry(1)["k0sConfig"] = json!({"spec": {"api": {"extraArgs": {"v": "3", "profiling": null}, "sans": ["c.example.com"]}}});
    let plan = given.plan();
    assert_eq!(
        Vec::from_iter(plan.changed().map(|host| host.address.as_str())),
        ["10.0.0.2"]
    );
    let api = &staged_config(&plan, 1)["api"];
    assert_eq!(
        api["extraArgs"],
        json!({"v": "3", "max-requests-inflight": "800"})
    );
    assert_eq!(
        api["sans"],
        json!(["c.example.com", "10.0.0.1", "10.0.0.2", "10.0.0.3"])
    );
}
