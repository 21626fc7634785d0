//! A `single` host, with awkward values.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::edits::kubelet_config;
use crate::harness::Lab;
use crate::kube_proxy;
use crate::runner::Suite;
use crate::traffic;

pub fn suite() -> Suite {
    crate::suite!(set_up: every_value_arrives_byte_for_byte, a_lone_node_restarts_with_no_drain_and_an_announced_outage, its_backup_restores)
}

fn awkward_values() -> Vec<String> {
    let pieces = r#"([ \t\n\r"'\\%$`;#={}é漢🦀a0\x01]|%H|\$\{HOME\}|\\x20|\$\(id\)|\nExecStartPre=/bin/false\n){1,10}"#;
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(7),
        ..Config::default()
    });
    (0..200)
        .map(|_| pieces.new_tree(&mut runner).unwrap().current())
        .collect()
}

/// k0s uses this flag only together with --debug.
fn awkward_flag() -> String {
    format!("--debugListenOn=x{}x", awkward_values()[..40].concat())
}

fn set_up() -> Lab {
    let lab = Lab::boot("single", &["single"]);
    let environment: Value = awkward_values()
        .iter()
        .enumerate()
        .map(|(i, value)| (format!("V{i}"), json!(value)))
        .collect();
    lab.edit_hosts([1], |host| host["environment"] = environment.clone());
    kube_proxy::enable(&lab, [1], 1);
    lab.add_flag([1], &awkward_flag());
    lab.create();
    lab
}

fn every_value_arrives_byte_for_byte(lab: &Lab) {
    assert!(lab.is_ready(1));
    assert!(lab.proc(1, "cmdline").contains(&awkward_flag()));
    let environ = lab.proc(1, "environ");
    for (i, value) in awkward_values().iter().enumerate() {
        assert!(environ.contains(&format!("V{i}={value}")), "{value:?}");
    }
}

fn a_lone_node_restarts_with_no_drain_and_an_announced_outage(lab: &Lab) {
    lab.deploy(1, 1);
    lab.edit(|spec| {
        spec["k0s"]["config"]["spec"]["workerProfiles"][0]["values"]["maxPods"] = 77.into()
    });
    let plan = lab.plan();
    assert!(
        plan["outage"].is_string() && plan["hosts"][0]["drain"] == false,
        "{plan}"
    );
    assert!(
        plan["warnings"].to_string().contains("no other node"),
        "{plan}"
    );
    assert_eq!(lab.apply_restarts(), [1]);
    assert_eq!(kubelet_config(lab, 1)["maxPods"], 77);
}

/// kine's revision cannot be raised, so the workloads that may watch the API are named.
fn its_backup_restores(lab: &Lab) {
    lab.kubectl("create configmap before --from-literal=k=v");
    lab.kubectl("create serviceaccount watcher");
    lab.kubectl(r#"run operator --image=lab.invalid/idle:1 --overrides={"spec":{"serviceAccountName":"watcher"}}"#);
    lab.kubectl("wait --for=condition=ready pod/operator");
    lab.edit(|spec| spec["options"]["backups"] = json!({}));
    assert_eq!(lab.apply_restarts(), [0]);
    lab.on(1, "systemctl start muster-backup");
    lab.muster(&["backup", "--verify", "latest"]).ok();

    let containers = traffic::processes(lab, 1);
    lab.kubectl("delete configmap before");
    // This takes kube-proxy's watch past the backup's revision.
    for n in 0..40 {
        lab.kubectl(&format!("create service clusterip later-{n} --tcp 80"));
    }
    let said = lab.muster(&["restore", "--force", "latest"]).ok().err;
    assert!(
        said.contains("[watches-blind]") && said.contains("default/operator"),
        "{said}"
    );
    assert_eq!(traffic::processes(lab, 1), containers);
    kube_proxy::assert_is_watching(lab, 1, "afterwards");
    lab.kubectl("delete configmap before");
    // The database is lost, and its log is not.
    lab.on(1, "systemctl kill -s KILL k0scontroller; systemctl stop k0scontroller; rm /var/lib/k0s/db/state.db");
    lab.muster(&["restore", "--force", "latest"]).ok();
    lab.kubectl("delete configmap before");
    lab.muster(&["rebuild", "--force", "--restore-from", "latest"])
        .ok();
    assert_eq!(
        lab.kubectl("get configmap before -o jsonpath={.data.k}"),
        "v"
    );
    lab.assert_converged();
}
