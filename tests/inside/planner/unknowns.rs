//! Each kind of fact that may be unknown blocks only the work that needs it.

use serde_json::json;

use super::manifests::{abandon, manifest};
use super::{Given, check, check_outlines, codes, failed};
use crate::facts::objects::Comparison;
use crate::facts::{Known, OpenTransaction};
use crate::plan::{Code, Command, Need, Step};

const STAGE: &str = "stage h3: stage validate";
const ROLL: &str = "roll workers h3: cordon drain try baseline arm+commit restart order health pods confirm node workloads | roll back";
/// The controllers that stay get a k0s.yaml without the address of one that goes.
const STAGE_PEERS: &str = "stage h0 h1: stage";
const WRITE_PEERS: &str = "write h0 h1: write";
const RECOVERY: &str = "wait for unhealthy hosts h0 h1 h2: recovery";
const STATUS: &str = "wait for status";

#[test]
fn what_is_blocked() {
    check_outlines(&[
        (
            "the Nodes",
            |given| {
                given.change([1, 3]);
                given.entry(4)["reset"] = true.into();
                given.observed.nodes = Known::Unknown(failed());
            },
            &[
                "stage h1: stage validate",
                "roll controllers h1: gate arm+commit restart health confirm | roll back",
                "blocked: host-blocked h3 h4",
                "blocked: nodes-unknown",
            ],
        ),
        (
            "the Nodes, for a host that only needs a write",
            |given| {
                given.facts(3).enabled = false;
                given.observed.nodes = Known::Unknown(failed());
            },
            &["write h3: write", "blocked: nodes-unknown"],
        ),
        (
            "the pods",
            |given| {
                given.change([1, 3]);
                given.observed.workloads = Known::Unknown(failed());
            },
            &[
                "stage h1: stage validate",
                "roll controllers h1: gate arm+commit restart health confirm | roll back",
                "blocked: host-blocked h3",
            ],
        ),
        (
            "pods that have not been asked for",
            |given| {
                given.change([3]);
                given.observed.workloads = Known::default();
            },
            &[STAGE, ROLL, STATUS, "needs Workloads"],
        ),
        (
            "one manifest",
            |given| {
                given.change([3]);
                manifest(given, "a", Known::Unknown(failed()));
                manifest(given, "b", Known::Absent);
            },
            &[
                STAGE,
                ROLL,
                "manifests, list 1 object in the inventory, apply ConfigMap default/b, save the inventory",
                STATUS,
                "blocked: objects-unknown",
            ],
        ),
        (
            "the inventory",
            |given| {
                given.change([3]);
                manifest(given, "a", Known::Is(Comparison::Differs));
                manifest(given, "b", Known::Is(Comparison::Same));
                given.observed.objects.inventory = Known::Unknown(failed());
            },
            &[STAGE, ROLL, STATUS, "blocked: objects-unknown"],
        ),
        (
            "the inventory, with --prune",
            |given| {
                given.observed.objects.inventory = Known::Unknown(failed());
                given.apply().intent.prune = true;
            },
            &["blocked: objects-unknown"],
        ),
        (
            "the objects to keep",
            |given| {
                given.change([3]);
                abandon(given, "a");
                given.observed.objects.orphans = Known::Unknown(failed());
            },
            &[STAGE, ROLL, STATUS],
        ),
        (
            "the objects to keep, with --prune",
            |given| {
                abandon(given, "a");
                given.observed.objects.orphans = Known::Unknown(failed());
                given.apply().intent.prune = true;
            },
            &["blocked: objects-unknown"],
        ),
        (
            "a manifest, with --prune",
            |given| {
                abandon(given, "old");
                manifest(given, "user", Known::Unknown(failed()));
                given.apply().intent.prune = true;
            },
            &["blocked: objects-unknown"],
        ),
        (
            "etcd's members",
            |given| {
                given.entry(2)["reset"] = true.into();
                given.observed.control_plane.members = None;
            },
            &[STAGE_PEERS, WRITE_PEERS, "blocked: host-blocked h2"],
        ),
        (
            "etcd's members, of which a dead controller may be one",
            |given| {
                given.entry(2)["reset"] = true.into();
                given.cut_off(2);
                given.observed.control_plane.members = None;
            },
            &[STAGE_PEERS, WRITE_PEERS, "blocked: host-blocked h2"],
        ),
        (
            "the whole API, in which a dead host may have a Node",
            |given| {
                given.entry(4)["reset"] = true.into();
                given.cut_off(4);
                given.lose_api();
            },
            &[RECOVERY, "blocked: host-blocked h4"],
        ),
        (
            "the Nodes: no host goes before the new one has come",
            |given| {
                given.wipe(4);
                given.entry(2)["reset"] = true.into();
                given.observed.nodes = Known::Unknown(failed());
            },
            &[
                STAGE_PEERS,
                WRITE_PEERS,
                "blocked: host-blocked h2 h4",
                "blocked: nodes-unknown",
            ],
        ),
        (
            "the pods: no controller serves a profile that the workers cannot take",
            |given| {
                given.config()["workerProfiles"] =
                    json!([{"name": "default", "values": {"maxPods": 9}}]);
                given.observed.workloads = Known::Unknown(failed());
            },
            &["blocked: host-blocked h0 h1 h2 h3 h4"],
        ),
        (
            "a host that is left out, and has yet to join",
            |given| {
                given.change([3]);
                given.wipe(4);
                if let Known::Is(nodes) = &mut given.observed.nodes {
                    nodes.remove("h4");
                }
                given.select(&[3]);
            },
            &[
                STAGE,
                "roll workers h3: try baseline arm+commit restart order health pods confirm node workloads | roll back",
                STATUS,
            ],
        ),
        (
            "the whole API: a manifest is not taken for missing",
            |given| {
                manifest(given, "a", Known::Absent);
                given.lose_api();
            },
            &[RECOVERY, "blocked: objects-unknown"],
        ),
        (
            "a host that is left out",
            |given| {
                given.change([3]);
                given.cut_off(4);
                given.select(&[3]);
            },
            &[STAGE, ROLL, STATUS],
        ),
        (
            "the newest version",
            |given| {
                given.start_bare();
                given.select(&[0]);
                given.spec["k0s"]["version"] = json!(null);
            },
            &[
                "stage h0: stage validate sysinfo",
                "bootstrap the cluster h0: commit restart health confirm | keep",
                "needs LatestVersion",
            ],
        ),
    ]);
}

pub fn leave_out_of_the_file(given: &mut Given, from: usize) {
    given.spec["hosts"].as_array_mut().unwrap().truncate(from);
    given.observed.hosts.retain(|id, _| id.position() < from);
    given
        .observed
        .control_plane
        .health
        .retain(|id, _| id.position() < from);
    given.select(&Vec::from_iter(0..from));
}

#[test]
fn what_is_said() {
    let rows: &[super::Row<&[&str]>] = &[
        (
            "a Node that the file lacks",
            |given| leave_out_of_the_file(given, 4),
            &["unlisted-nodes"],
        ),
        (
            "a running worker whose Node was deleted",
            |given| {
                if let Known::Is(nodes) = &mut given.observed.nodes {
                    nodes.remove("h4");
                }
            },
            &["host-unhealthy h4", "node-missing h4"],
        ),
        (
            "an unreachable host's Node is its own",
            |given| given.cut_off(4),
            &[],
        ),
        (
            "and may be, where it cannot be recognised",
            |given| {
                given.entry(4)["ssh"]["address"] = "far.example.com".into();
                given.cut_off(4);
            },
            &[],
        ),
        (
            "so may an etcd member",
            |given| {
                given.entry(2)["ssh"]["address"] = "far.example.com".into();
                given.cut_off(2);
            },
            &[],
        ),
        (
            "the inventory",
            |given| given.observed.objects.inventory = Known::Unknown(failed()),
            &["objects-unknown"],
        ),
        (
            "what a reset strands",
            |given| {
                leave_out_of_the_file(given, 2);
                given.command = Command::Reset { keep: Vec::new() };
            },
            &["strand-nodes", "unlisted-member"],
        ),
        (
            "or that this is unknown",
            |given| {
                given.lose_api();
                given.command = Command::Reset { keep: Vec::new() };
            },
            &["nodes-unknown"],
        ),
    ];
    check(rows, |plan, expected| {
        let mut found = codes(&plan.findings);
        found.retain(|line| !line.starts_with("host-unreachable"));
        if found == **expected {
            Ok(())
        } else {
            Err(format!("{found:?}"))
        }
    });
}

#[test]
fn an_unknown_dynamic_configuration_is_not_taken_to_be_right() {
    let mut given = super::Given::healthy();
    given.spec["k0s"]["dynamicConfig"] = true.into();
    given.observed.cluster_config = Known::Unknown(failed());
    assert_eq!(codes(&given.plan().findings.blocked()), ["objects-unknown"]);
}

/// h3 is back in service with a change that has yet to be confirmed.
fn with_disarmed_change() -> Given {
    let mut given = Given::healthy();
    given.facts(3).open_transaction = Some(OpenTransaction {
        id: "t".to_owned(),
        restarted: true,
        disarmed: true,
    });
    given
}

#[test]
fn a_refusal_that_waits_for_the_recovery_does_not_cost_it_its_drain() {
    let mut given = with_disarmed_change();
    given.facts(4).half_reset = true;
    let workloads = std::mem::take(&mut given.observed.workloads);
    let plan = given.plan();
    assert!(!plan.is_refused() && plan.needs.contains(&Need::Workloads));

    given.observed.workloads = workloads;
    let plan = given.plan();
    let task = plan.tasks().next().unwrap();
    let Step::Drain(drain) = &task.rollback_steps.before[1] else {
        panic!("the rollback has no drain")
    };
    let pods = &given.observed.workloads.value().unwrap().pods;
    assert!(
        pods.iter()
            .any(|pod| drain.limits.of(&pod.workload()).ready > 0)
    );
}

#[test]
fn a_rollback_that_cannot_drain_is_announced() {
    let faults: [fn(&mut Given); 2] = [
        |given| given.observed.workloads = Known::Unknown(failed()),
        |given| given.observed.nodes = Known::Unknown(failed()),
    ];
    for fault in faults {
        let mut given = with_disarmed_change();
        fault(&mut given);
        assert!(given.plan().findings.has(Code::RollbackUndrained));
    }
}

#[test]
fn a_node_whose_pods_cannot_be_listed_is_not_drained() {
    let mut given = Given::healthy();
    given.command = Command::Drain(Default::default());
    given.select(&[3]);
    given.observed.workloads = Known::Unknown(failed());
    assert_eq!(codes(&given.plan().findings.refusals()), ["cannot-hold h3"]);
}

#[test]
fn an_unproved_network_is_proved_though_the_daemon_sets_cannot_be_listed() {
    let mut given = Given::healthy();
    crate::k8s::marks::cordon(given.node(3));
    crate::k8s::network::NetworkBaseline::new(true, 0).write(given.node(3));
    given.observed.vitals = Known::Unknown(failed());
    let plan = given.plan();
    let task = plan.tasks().find(|task| task.host == super::id(3)).unwrap();
    assert!(matches!(task.steps[0], Step::RenewNetwork(_)));
}
