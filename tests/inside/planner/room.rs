//! What a plan foresees of the scheduler: spreads, room and preemption. The first node is h1, in zone a.

use serde_json::{Value, json};

use super::{Given, facts};
use crate::facts::{Known, Workloads};
use crate::plan::Code;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// A Deployment, the nodes of its pods, and their spec.
type App<'a> = (&'a str, &'a [usize], Value);

/// A reboot of h1, in a cluster whose workers have two processors each and are in these zones.
fn reboot(zones: &str, apps: &[App]) -> Given {
    let roles = [vec!["controller"], vec!["worker"; zones.len()]].concat();
    let mut given = Given::built(facts::spec(&roles), |cluster| cluster);
    for (host, zone) in (1..).zip(zones.chars()) {
        let node = given.node(host);
        node.metadata.labels.insert("zone".into(), zone.into());
        node.status.allocatable = facts::parse(json!({"cpu": "2", "pods": "110"}));
    }
    let mut workloads = Workloads::default();
    for (name, hosts, spec) in apps {
        let nodes = Vec::from_iter(hosts.iter().map(|host| format!("h{host}")));
        let app = facts::app(
            name,
            &Vec::from_iter(nodes.iter().map(String::as_str)),
            spec,
        );
        workloads.pods.extend(app.pods);
        workloads.deployments.extend(app.deployments);
    }
    given.observed.workloads = Known::Is(workloads);
    given.select(&[1]);
    given.spec["options"]["drain"]["full"] = true.into();
    (given.apply().intent.restart, given.apply().intent.reboot) = (true, true);
    given
}

/// The fate of `web`, its reason, and the consents that the plan lacks.
fn outcome(given: &Given) -> String {
    let plan = given.plan();
    let web = plan
        .workloads
        .iter()
        .find(|plan| plan.id.name == "web")
        .unwrap();
    let refusals = plan.findings.refusals();
    let codes: String = refusals
        .iter()
        .map(|finding| format!(" [{}]", finding.code))
        .collect();
    format!("{:?}: {}{codes}", web.fate, web.why)
}

const DOUBLED: &str = "ReplaceFirst: its strategy allows a second copy";

fn spread(more: Value) -> Value {
    let mut rule = json!({"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "web"}}});
    crate::k0s::config::merge(&mut rule, &more);
    json!({"topologySpreadConstraints": [rule]})
}

#[test]
fn no_copy_starts_where_it_could_break_a_hard_spread() {
    const EVICTED: &str = "Evict: a second copy could break its topology spread";
    const STRANDED: &str = "Evict: no other node can take it";
    for (zones, hosts, rule, expected) in [
        ("aba", &[1, 2][..], json!({}), EVICTED),
        (
            "aba",
            &[1, 2],
            json!({"matchLabelKeys": ["pod-template-hash"]}),
            DOUBLED,
        ),
        (
            "aba",
            &[1, 2],
            json!({"whenUnsatisfiable": "ScheduleAnyway"}),
            DOUBLED,
        ),
        ("aba", &[1, 2], json!({"maxSkew": 2}), DOUBLED),
        ("aba", &[1], json!({}), DOUBLED),
        ("abc", &[1, 2], json!({}), DOUBLED),
        ("ab", &[1, 2], json!({}), STRANDED),
        ("ab", &[1, 2], json!({"nodeTaintsPolicy": "Honor"}), DOUBLED),
        (
            "ab",
            &[1, 2],
            json!({"nodeTaintsPolicy": "Honor", "minDomains": 2}),
            STRANDED,
        ),
    ] {
        let given = reboot(zones, &[("web", hosts, spread(rule.clone()))]);
        assert_eq!(outcome(&given), expected, "{zones} {hosts:?} {rule}");
    }
}

fn asking(cpu: &str, priority: i32) -> Value {
    json!({"priority": priority, "containers": [{"resources": {"requests": {"cpu": cpu}}}]})
}

#[test]
fn a_replacement_preempts_nobody_without_consent() {
    const PREEMPTS: &str = "ReplaceFirst: its strategy allows a second copy [preempt-pods]";
    const NO_ROOM: &str = "Interrupt: no other node can take it [interrupt-workloads]";
    let with = |more: Value| {
        let mut spec = asking("500m", 9);
        crate::k0s::config::merge(&mut spec, &more);
        spec
    };
    let one = json!({"resources": {"requests": {"cpu": "1"}}});
    let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "100m"}}});
    let shuns_batch = json!({"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "batch"}}}]}});
    for (web, expected) in [
        (asking("500m", 9), DOUBLED),
        (asking("501m", 9), PREEMPTS),
        (asking("501m", 0), NO_ROOM),
        (asking("3", 9), NO_ROOM),
        (with(json!({"initContainers": [one]})), PREEMPTS),
        (with(json!({"initContainers": [sidecar]})), PREEMPTS),
        (with(json!({"overhead": {"cpu": "1m"}})), PREEMPTS),
        (
            with(json!({"containers": [one], "preemptionPolicy": "Never"})),
            NO_ROOM,
        ),
        (
            with(json!({"containers": [one], "schedulerName": "other"})),
            DOUBLED,
        ),
        (
            with(json!({"containers": [{"ports": [{"hostPort": 80}]}]})),
            PREEMPTS,
        ),
        (
            with(json!({"affinity": shuns_batch})),
            "Interrupt: no other node can take it [interrupt-workloads] [preempt-pods]",
        ),
    ] {
        let mut batch = asking("1500m", 0);
        batch["containers"][0]["ports"] = json!([{"hostPort": 80}]);
        let given = reboot("ab", &[("web", &[1], web.clone()), ("batch", &[2], batch)]);
        assert_eq!(outcome(&given), expected, "{web}");
    }

    let apps = [
        ("web", &[1][..], asking("1", 9)),
        ("batch", &[2], asking("1500m", 0)),
        ("not-in-the-way", &[2], asking("100m", -1)),
    ];
    let mut given = reboot("ab", &apps);
    assert_eq!(
        given
            .plan()
            .findings
            .refusals()
            .iter()
            .next()
            .unwrap()
            .message,
        "Deployment default/web has to leave h1, and its replacement would preempt pod default/batch-10"
    );
    given.consents.insert(Code::PreemptPods);
    assert_eq!(outcome(&given), DOUBLED);
    given.apply().intent.reboot = false;
    assert_eq!(
        outcome(&given),
        "Stay: its replacement would preempt another pod"
    );
}

#[test]
fn a_node_that_is_drained_earlier_counts_as_room() {
    let apps = [
        ("small", &[1, 3][..], asking("1", 0)),
        ("web", &[2], asking("2", 9)),
    ];
    let mut given = reboot("aaa", &apps);
    given.select(&[1, 2]);
    assert_eq!(outcome(&given), DOUBLED);
}

#[test]
fn a_pod_that_is_terminating_leaves_its_room() {
    let mut given = reboot(
        "ab",
        &[("web", &[1], asking("2", 9)), ("old", &[2], asking("2", 0))],
    );
    if let Known::Is(workloads) = &mut given.observed.workloads {
        workloads.pods[1].metadata.deletion_timestamp = Some("2027-01-01T00:00:00Z".into());
    }
    assert_eq!(outcome(&given), DOUBLED);
}
