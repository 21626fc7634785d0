//! Which hosts restart in place, and which of their pods move all the same.

use std::time::Duration;

use serde_json::{Value, json};

use super::fates::{Scene, named};
use super::{Given, Row, check, check_outlines, facts};
use crate::facts::{Known, Measured, PastRollouts};
use crate::k8s::resources::NodeName;
use crate::plan::{HostPlan, Plan, Step};

fn label(given: &mut Given, host: usize) {
    given.entry(host)["installFlags"] = json!(["--labels=tier=web"]);
}

fn first(plan: &Plan) -> &HostPlan {
    plan.changed().next().unwrap()
}

fn remember(given: &mut Given, edit: impl FnOnce(&mut PastRollouts)) {
    let mut past = PastRollouts::default();
    edit(&mut past);
    given.observed.past_rollouts = Known::Is(past);
}

#[test]
fn steps() {
    check_outlines(&[
        (
            "a label",
            |given| (3..5).for_each(|host| label(given, host)),
            &[
                "stage h3 h4: stage validate",
                "roll workers h3 h4: try cordon in-place baseline arm+commit restart order health pods confirm node workloads | roll back",
                "wait for status",
            ],
        ),
        (
            "no cordon where no other node takes pods",
            |given| {
                label(given, 3);
                given.node(4).spec.unschedulable = true;
            },
            &[
                "stage h3: stage validate",
                "roll workers h3: try in-place baseline arm+commit restart order health pods confirm node workloads | roll back",
                "wait for status",
            ],
        ),
    ]);
}

#[test]
fn what_drains_a_host_whose_change_is_safe() {
    let rows: &[Row<&str>] = &[
        ("nothing", |_| {}, "labels and taints concern only new pods"),
        (
            "the option",
            |given| given.spec["options"]["drain"]["full"] = true.into(),
            "was asked for",
        ),
        (
            "evict",
            |given| given.spec["options"]["drain"]["strategy"] = "evict".into(),
            "`evict`",
        ),
        (
            "a taint",
            |given| given.spec["options"]["evictTaint"]["enabled"] = true.into(),
            "evict taint",
        ),
        (
            "no pod check",
            |given| given.spec["options"]["rollout"]["podCheck"] = false.into(),
            "pod check",
        ),
        (
            "a hook",
            |given| given.hook(3, "restart.before"),
            "restart.before",
        ),
        (
            "another change",
            |given| given.change([3]),
            "GOGC: k0s, the kubelet or the runtime",
        ),
        (
            "a bundle",
            |given| given.facts(3).bundle_size = 700 << 20,
            "image bundles",
        ),
        (
            "a drop-in",
            |given| {
                given
                    .facts(3)
                    .drop_ins
                    .push(("kill.conf".into(), "[Service]\nKillMode=mixed\n".into()))
            },
            "KillMode",
        ),
        (
            "a short grace period",
            |given| {
                given.config()["controllerManager"]["extraArgs"]["node-monitor-grace-period"] =
                    "20s".into()
            },
            "NotReady too soon",
        ),
        (
            "the same in the dynamic configuration",
            |given| {
                let manager = json!({"extraArgs": {"node-monitor-grace-period": "20s"}});
                given.observed.cluster_config =
                    Known::Is(json!({"spec": {"controllerManager": manager}}))
            },
            "NotReady too soon",
        ),
        (
            "the same in a flag",
            |given| {
                given.entry(0)["installFlags"] =
                    json!(["--kube-controller-manager-extra-args=--node-monitor-grace-period=20s"])
            },
            "NotReady too soon",
        ),
        (
            "a slow restart",
            |given| {
                let name = given.cluster().hosts[3].name.clone();
                let restart = Some(Duration::from_secs(25));
                remember(given, |past| {
                    past.hosts.extend([(
                        name,
                        Measured {
                            restart,
                            ..Measured::default()
                        },
                    )])
                });
            },
            "too slow",
        ),
        (
            "an earlier loss",
            |given| {
                remember(given, |past| {
                    past.harmful_changes
                        .extend(["+ flag --labels tier=web".to_owned()])
                })
            },
            "earlier run",
        ),
    ];
    for (number, (name, arrange, why)) in rows.iter().enumerate() {
        let mut given = Given::healthy();
        label(&mut given, 3);
        arrange(&mut given);
        let plan = given.plan();
        let worker = plan.changed().find(|host| host.id.position() == 3).unwrap();
        let reach = worker.reach.as_ref().unwrap();
        assert!(reach.why.contains(why), "{name}: {}", reach.why);
        assert_eq!(
            (reach.safe, worker.drain, worker.pods),
            (number == 0, number > 0, 2 * number.min(1)),
            "{name}"
        );
    }
}

#[test]
fn the_timer_rolls_back_before_the_node_turns_not_ready() {
    let timer = |plan: &Plan, expected: &u64| {
        let mut steps = plan.tasks().flat_map(|task| &task.steps);
        let found = steps.find_map(|step| match step {
            Step::Commit { timer, .. } => *timer,
            _ => None,
        });
        (found == Some(Duration::from_secs(*expected)))
            .then_some(())
            .ok_or(format!("{found:?}"))
    };
    let rows: &[Row<u64>] = &[
        ("in place", |given| label(given, 3), 25),
        ("drained", |given| given.change([3]), 320),
        (
            "with no pod that a drain would save",
            |given| {
                label(given, 3);
                given.observed.workloads = Known::Is(facts::web(&[]));
            },
            320,
        ),
    ];
    check(rows, timer);
}

/// A probed server behind a Service.
fn served() -> Scene {
    let mut scene = Scene::new();
    scene.pod["containers"] = json!([{"readinessProbe": {}}]);
    scene.objects["services"] = named(json!({"selector": {"app": "app"}}));
    scene
}

fn budget(scene: &mut Scene, desired: usize) {
    scene.objects["budgets"] = named(json!({"selector": {"matchLabels": {"app": "app"}}}));
    scene.objects["budgets"][0]["status"] =
        json!({"desiredHealthy": desired, "expectedPods": scene.replicas});
}

/// The fate of each pod on h4, with a `!` if it turns unready with nothing in its place.
fn fates_on_h4(given: &Given) -> String {
    let plan = json!(given.plan());
    let each = plan["workloads"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|entry: &Value| {
            let mark = if entry["turnsUnready"] == true {
                "!"
            } else {
                ""
            };
            vec![
                format!("{}{mark}", entry["fate"].as_str().unwrap());
                entry["pods"].as_u64().unwrap() as usize
            ]
        });
    Vec::from_iter(each).join(" ")
}

#[test]
fn only_a_pod_that_would_be_hurt_moves() {
    // The pods on h4, those on h3, the scene, and the fates up to v1.34 and from v1.35.
    type Case = (
        &'static str,
        usize,
        usize,
        fn(&mut Scene),
        [&'static str; 2],
    );
    let cases: &[Case] = &[
        ("a last endpoint", 1, 0, |_| {}, ["replaceFirst", "stay"]),
        ("one of two nodes", 1, 1, |_| {}, ["stay", "stay"]),
        (
            "two on one node",
            2,
            0,
            |_| {},
            ["stay replaceFirst", "stay stay"],
        ),
        (
            "no probe",
            1,
            0,
            |scene| scene.pod = json!({}),
            ["stay", "stay"],
        ),
        (
            "a sidecar's probe",
            1,
            0,
            |scene| scene.pod = json!({"initContainers": [{"startupProbe": {}}]}),
            ["replaceFirst", "stay"],
        ),
        (
            "no Service",
            1,
            0,
            |scene| scene.objects = json!({}),
            ["stay", "stay"],
        ),
        (
            "a Service that ignores readiness",
            1,
            0,
            |scene| scene.objects["services"][0]["spec"]["publishNotReadyAddresses"] = true.into(),
            ["stay", "stay"],
        ),
        (
            "a local traffic policy",
            1,
            1,
            |scene| scene.objects["services"][0]["spec"]["externalTrafficPolicy"] = "Local".into(),
            ["stay!", "stay"],
        ),
        (
            "the widest surge",
            1,
            0,
            |scene| scene.owner["strategy"]["rollingUpdate"]["maxSurge"] = i32::MAX.into(),
            ["replaceFirst", "stay"],
        ),
        (
            "no second copy",
            1,
            0,
            |scene| scene.kind = "StatefulSet",
            ["stay!", "stay"],
        ),
        (
            "two of a set on one node",
            2,
            0,
            |scene| scene.kind = "StatefulSet",
            ["stay evict", "stay stay"],
        ),
        (
            "more than a budget spares",
            3,
            1,
            |scene| budget(scene, 3),
            ["stay replaceFirst replaceFirst", "stay stay stay"],
        ),
        (
            "a budget that spares them",
            3,
            1,
            |scene| budget(scene, 1),
            ["stay stay stay", "stay stay stay"],
        ),
        (
            "a label that only h3 has",
            1,
            1,
            |scene| scene.pod["nodeSelector"] = json!({"disk": "fast"}),
            ["replaceFirst", "replaceFirst"],
        ),
    ];
    for (version, column) in [("v1.34.3+k0s.0", 0), ("v1.35.4+k0s.0", 1)] {
        let mut spec = facts::spec(&["controller", "controller", "controller", "worker", "worker"]);
        spec["k0s"]["version"] = version.into();
        let mut given = Given::built(spec, |cluster| cluster);
        given
            .node(3)
            .metadata
            .labels
            .insert("disk".to_owned(), "fast".to_owned());
        label(&mut given, 4);
        for (name, here, there, arrange, expected) in cases {
            let mut scene = served();
            scene.replicas = here + there;
            arrange(&mut scene);
            let mut workloads = scene.workloads();
            for (number, pod) in workloads.pods.iter_mut().enumerate() {
                pod.spec.node_name = NodeName::new(if number < *here { "h4" } else { "h3" });
            }
            given.observed.workloads = Known::Is(workloads);
            assert_eq!(
                fates_on_h4(&given),
                expected[column],
                "{name}, on {version}"
            );
        }
    }
}

#[test]
fn a_primary_is_not_evicted_for_being_the_only_endpoint() {
    let mut scene = served();
    (scene.kind, scene.replicas) = ("StatefulSet", 2);
    scene.objects["services"] = named(json!({"selector": {"role": "primary"}}));
    let mut workloads = scene.workloads();
    workloads.pods[1]
        .metadata
        .labels
        .insert("role".to_owned(), "primary".to_owned());
    let mut given = Given::healthy();
    given.observed.workloads = Known::Is(workloads);
    label(&mut given, 4);
    assert_eq!(fates_on_h4(&given), "stay!");
}

#[test]
fn the_canary_has_the_least_to_lose_and_its_zone_goes_first() {
    let mut given = Given::healthy();
    (3..5).for_each(|host| label(&mut given, host));
    for (host, zone) in [(3, "a"), (4, "b")] {
        given
            .node(host)
            .metadata
            .labels
            .insert("topology.kubernetes.io/zone".to_owned(), zone.to_owned());
    }
    for (nodes, canary) in [(["h3", "h3", "h4"], 4), (["h3", "h4", "h4"], 3)] {
        given.observed.workloads = Known::Is(facts::web(&nodes));
        let plan = given.plan();
        assert_eq!(
            (first(&plan).id.position(), first(&plan).canary),
            (canary, true)
        );
    }
}
