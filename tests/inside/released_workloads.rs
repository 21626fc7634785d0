//! The formats in `tests/released/workloads` still mean the same.

use serde_json::json;

use super::released::{at_rest, cluster, path, text, value};
use crate::facts::authority::{CaPhase, CaRecord};
use crate::facts::{FileFact, Known, MAINTAINED};
use crate::history::{self, Stored};
use crate::k0s::keyring::Keyring;
use crate::k8s::baseline::Baseline;
use crate::k8s::hold::Hold;
use crate::k8s::network::NetworkBaseline;
use crate::k8s::relocation::Moving;
use crate::k8s::resources::{DaemonSet, Node, NodeName, Pod, WorkloadId, WorkloadKind};
use crate::k8s::{detached, marks};
use crate::plan::saved::Saved;
use crate::plan::{self, Apply, Command, Consents, Inputs, Intent, Request, RoundsDone};
use crate::render::notes::Notes;

fn deployment(name: &str) -> WorkloadId {
    WorkloadId::new(WorkloadKind::Deployment, "default", name)
}

fn nodes(name: &str) -> Vec<Node> {
    serde_json::from_value(value(name)).unwrap()
}

#[test]
fn its_history_reads_as_it_did() {
    let entries = std::fs::read_dir(path("workloads/history")).unwrap();
    let files = entries.map(|entry| {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let lines = text(&format!("workloads/history/{name}"));
        (name, lines)
    });
    let merged = history::merge(
        &[Stored {
            files: files.collect(),
            running: None,
        }],
        10,
    );
    assert_eq!(merged.runs.len(), 4);
    let (now, then) = (json!(merged.runs), value("workloads/history.json"));
    assert_eq!(
        now.as_array().unwrap()[..3],
        then["runs"].as_array().unwrap()[..3]
    );
}

#[test]
fn its_detached_pods_are_handed_back() {
    let pods: Vec<Pod> = serde_json::from_value(value("workloads/detached-pods.json")).unwrap();
    assert_eq!(
        Vec::from_iter(pods.iter().map(Pod::workload)),
        ["one", "two"].map(deployment)
    );
    for pod in &pods {
        let patch = &detached::origin(pod).unwrap().hand_back(pod)["metadata"];
        let (owner, hash) = (
            &patch["ownerReferences"][0]["name"],
            &patch["labels"][detached::HASH_LABEL],
        );
        assert!(pod.metadata.name.starts_with(owner.as_str().unwrap()));
        assert!(owner.as_str().unwrap().ends_with(hash.as_str().unwrap()));
    }
}

#[test]
fn its_baselines_lose_nothing() {
    let all = [
        nodes("workloads/nodes-mid-drain.json"),
        nodes("workloads/patching/nodes.json"),
    ]
    .concat();
    let mut read = Vec::new();
    for node in &all {
        if let Some(baseline) = Baseline::of(node) {
            assert_eq!(
                json!(baseline).to_string(),
                node.metadata.annotations["muster/baseline"]
            );
            assert!(marks::has_own_cordon(node) && !marks::is_marked(&marks::unmarked(node)));
            read.push(baseline);
        }
    }
    assert_eq!(read[0].workloads[1].workload, deployment("two"));
    assert!(read[1].starts_pods);
}

#[test]
fn its_patching_run_goes_on_with_the_hosts_that_are_left() {
    let cluster = cluster("1");
    let mut observed = at_rest(&cluster);
    let Some(Known::Is(done)) = observed.hosts.get_mut(&cluster.hosts[1].id) else {
        unreachable!()
    };
    done.texts
        .insert(MAINTAINED.to_owned(), text("workloads/patching/maintained"));
    done.files.insert(
        MAINTAINED.to_owned(),
        FileFact {
            modified: done.now,
            ..FileFact::default()
        },
    );
    for (command, restarts) in [("echo x >>/root/ran", 2), ("another", 3)] {
        let request = Request::on_all_hosts(Command::Apply(Apply {
            intent: Intent {
                restart: true,
                ..Intent::default()
            },
            run: Some(command.to_owned()),
            ..Apply::default()
        }));
        let plan = plan::make(
            &request,
            Inputs::new(
                &cluster,
                &observed,
                &RoundsDone::default(),
                &Consents::new(),
            ),
        );
        assert_eq!(
            plan.changed().filter(|host| host.action.restarts()).count(),
            restarts
        );
    }
}

#[test]
fn its_saved_plan_binds_the_workloads() {
    let mut saved = value("workloads/saved-plan.json");
    let interruptions =
        |saved: &serde_json::Value| Saved::parse(&saved.to_string()).unwrap().interruptions();
    assert_eq!(interruptions(&saved), Some([].into()));
    saved["plan"]["workloads"][0]["fate"] = "interrupt".into();
    assert_eq!(interruptions(&saved), Some([deployment("one")].into()));
}

#[test]
fn the_comments_in_its_k0s_yaml_are_read_as_notes() {
    let cluster = cluster("1");
    let mut facts = at_rest(&cluster)
        .facts(cluster.hosts[0].id)
        .unwrap()
        .clone();
    let more = "# Settings: inherited\n# Workers without a mark have the settings abc\n\
                # The dynamic configuration follows these settings.\n# Controllers";
    let written = text("workloads/k0s.yaml").replace("# Controllers", more);
    facts.texts.insert(facts.paths.config.clone(), written);
    let notes = json!({"formatVersion": 1, "controllers": ["10.77.0.11"], "isInherited": true, "isFollowed": true, "assumedSettings": "abc"});
    assert_eq!(json!(Notes::of(&facts.parsed())), notes);
}

#[test]
fn a_hold_names_its_holder_and_gives_its_baseline_back() {
    let mut node = nodes("workloads/held-node.json").remove(0);
    assert_eq!(
        Hold::of(&node).unwrap().holder.to_string(),
        "held by ann@laptop since 2027-01-01T10:00:00Z: new disk"
    );
    Hold::restore_baseline(&mut node, "second");
    let baseline = Baseline::of(&node).unwrap();
    assert_eq!(
        (
            baseline.capacity,
            baseline.ready_pods.len(),
            baseline.reboots
        ),
        (110, 1, true)
    );
}

#[test]
fn a_rename_names_the_other_node() {
    let node = nodes("workloads/moving-node.json").remove(0);
    assert!(Moving::is_twin_of(&node, &NodeName::new("db-1")));
}

#[test]
fn a_held_network_gets_its_strategy_back_and_its_node_keeps_its_baseline() {
    let held = value("workloads/held-network.json");
    let set: DaemonSet = serde_json::from_value(held["daemonSet"].clone()).unwrap();
    assert!(set.is_held());
    assert_eq!(
        set.release()["spec"]["updateStrategy"],
        json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 2}})
    );
    let node = serde_json::from_value(held["node"].clone()).unwrap();
    let baseline = NetworkBaseline::of(&node).unwrap();
    assert_eq!((baseline.has_traffic, baseline.bgp_sessions), (true, 2));
}

#[test]
fn the_first_files_of_keys_open_whole() {
    let keys = text("pki/muster-encryption.yaml");
    let keyring = Keyring::parse(&keys).unwrap();
    assert_eq!(keyring.writer().name(), "key2");
    assert_eq!(keyring.text(), Some(keys));

    let cas = text("pki/muster-ca.json");
    let record = CaRecord::parse(&cas).unwrap();
    assert_eq!(
        (record.phase(), record.retired.len()),
        (Some(CaPhase::SignTokens), 1)
    );
    assert_eq!(record.text(), Some(cas));
}
