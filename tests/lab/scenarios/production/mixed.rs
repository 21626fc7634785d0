//! One cluster with every kind of workload that a second copy can harm, or that can defeat one.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{Lab, Net, eventually};
use crate::runner::Suite;
use crate::{services, traffic, watch};

pub fn suite() -> Suite {
    crate::suite!(
        set_up: no_request_fails_but_to_a_workload_that_the_plan_names,
        a_budget_that_lets_no_pod_go_stops_the_drain,
        a_killed_drain_is_left_to_its_timer_and_a_held_node_rebooted,
        a_drain_that_would_preempt_is_refused,
    )
}

const ZONE: &str = "topology.kubernetes.io/zone";
const SERVER: &str = "trap 'sleep 2; exit 0' TERM; sleep 3 & wait; echo ok >/index.html; busybox httpd -f -p 8080 -h / & wait";

/// Each Service, and the workload behind it.
const SERVICES: [(&str, &str); 12] = [
    ("single", "single"),
    ("zoned", "zoned"),
    ("keyed", "keyed"),
    ("urgent", "urgent"),
    ("bystander", "bystander"),
    ("adopted", "adopted"),
    ("shy", "shy"),
    ("local", "local"),
    ("paused", "paused"),
    ("leader", "leader"),
    ("db", "db"),
    ("primary", "db"),
];

fn address(service: &str) -> String {
    let number = SERVICES.iter().position(|(name, _)| *name == service);
    format!("10.96.2.{}", number.unwrap() + 1)
}

fn workload(kind: &str, name: &str, replicas: usize, edit: impl FnOnce(&mut Value)) -> Value {
    let labels = json!({"app": name});
    let container = json!({"name": "server", "image": "lab.invalid/idle:1", "imagePullPolicy": "Never",
        "command": ["/bin/sh", "-c", SERVER], "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
    let mut object = json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": {"replicas": replicas,
        "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}}});
    edit(&mut object);
    object
}

fn deployment(name: &str, replicas: usize, pod: Value) -> Value {
    workload("Deployment", name, replicas, |object| {
        for (key, value) in pod.as_object().unwrap() {
            object["spec"]["template"]["spec"][key] = value.clone();
        }
    })
}

/// A Deployment of which a node has room for one pod.
fn large(name: &str, replicas: usize, class: Option<&str>) -> Value {
    let mut object = deployment(name, replicas, json!({"priorityClassName": class}));
    let cores = std::thread::available_parallelism().unwrap().get();
    object["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] =
        format!("{}m", 600 * cores).into();
    object
}

fn spread(name: &str, keys: &[&str]) -> Value {
    let rule = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": name}}, "matchLabelKeys": keys});
    deployment(name, 2, json!({"topologySpreadConstraints": [rule]}))
}

fn budget(name: &str, key: &str, pods: usize) -> Value {
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name},
        "spec": {key: pods, "selector": {"matchLabels": {"app": name}}}})
}

fn service(name: &str, app: &str) -> Value {
    let mut spec =
        json!({"clusterIP": address(name), "selector": {"app": app}, "ports": [{"port": 8080}]});
    match name {
        "primary" => spec["selector"]["statefulset.kubernetes.io/pod-name"] = "db-0".into(),
        "local" => {
            (spec["type"], spec["externalTrafficPolicy"]) = ("NodePort".into(), "Local".into())
        }
        _ => {}
    }
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

fn objects() -> Vec<Value> {
    let class = |name: &str, value: i32| json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value});
    let scope = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["rationed"]}]});
    let mut all = vec![
        class("urgent", 1000),
        class("rationed", 0),
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "two"}, "spec": {"hard": {"pods": "2"}, "scopeSelector": scope}}),
        deployment("single", 1, json!({})),
        spread("zoned", &[]),
        spread("keyed", &["pod-template-hash"]),
        large("urgent", 1, Some("urgent")),
        large("bystander", 2, None),
        budget("bystander", "minAvailable", 1),
        deployment("adopted", 2, json!({})),
        workload("DaemonSet", "adopted", 0, |object| {
            object["spec"].as_object_mut().unwrap().remove("replicas");
            object["spec"]["template"]["spec"]["nodeSelector"] = json!({"no": "node"});
        }),
        workload("Deployment", "shy", 2, |object| {
            object["metadata"]["annotations"] = json!({"muster/drain": "no-surge"})
        }),
        deployment("local", 1, json!({})),
        deployment("paused", 2, json!({"priorityClassName": "rationed"})),
        workload("Deployment", "leader", 1, |object| {
            object["spec"]["strategy"]["rollingUpdate"] =
                json!({"maxSurge": 1, "maxUnavailable": 1});
            object["spec"]["template"]["spec"]["readinessGates"] =
                json!([{"conditionType": "leads"}]);
        }),
        workload("StatefulSet", "db", 3, |_| {}),
    ];
    all.extend(SERVICES.map(|(name, app)| service(name, app)));
    all
}

/// Plays `leader`'s election: a pod gets the lead once it is the only one.
fn elect(net: &Net) -> Option<()> {
    let [pod] = &traffic::pods(net, "leader")?[..] else {
        return None;
    };
    if !pod["status"]["conditions"]
        .to_string()
        .contains("\"leads\"")
    {
        let patch =
            json!({"status": {"conditions": [{"type": "leads", "status": "True"}]}}).to_string();
        let name = pod["metadata"]["name"].as_str()?;
        net.run(&[
            "kubectl",
            "--kubeconfig=kubeconfig",
            "patch",
            "pod",
            name,
            "--subresource=status",
            "-p",
            &patch,
        ]);
    }
    None
}

fn await_workloads(lab: &Lab) {
    eventually("every workload is whole", || {
        elect(lab);
        let counts = lab.kubectl("get deployments,statefulsets --no-headers");
        let mut fractions = counts
            .split_whitespace()
            .filter_map(|word| word.split_once('/'));
        fractions.all(|(ready, all)| ready == all || all.parse::<usize>().is_err())
    });
}

/// Four workers in two zones.
fn set_up() -> Lab {
    let lab = Lab::cluster("mixed", 1, 4);
    lab.use_version_under_test();
    for (host, zone) in (2..).zip("abab".chars()) {
        lab.add_flag([host], &format!("--labels={ZONE}={zone}"));
    }
    lab.edit(|spec| spec["options"]["drain"]["timeout"] = "1m".into());
    lab.create();
    eventually("no node is tainted", || {
        lab.kubectl("get nodes -o jsonpath={..taints}").is_empty()
    });
    traffic::require_owners(&lab);
    lab.kubectl_apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects()}));
    await_workloads(&lab);
    lab.kubectl("rollout pause deployment/paused");
    lab
}

fn nodes_of(lab: &Lab, app: &str) -> Vec<String> {
    let nodes = lab.kubectl(&format!("get pods -l app={app} -o jsonpath={{..nodeName}}"));
    nodes.split_whitespace().map(str::to_owned).collect()
}

fn zones_of(lab: &Lab, app: &str) -> usize {
    let zone = |node: &String| {
        lab.get(&format!("/api/v1/nodes/{node}")).unwrap()["metadata"]["labels"][ZONE].to_string()
    };
    BTreeSet::from_iter(nodes_of(lab, app).iter().map(zone)).len()
}

fn preemptions(lab: &Lab) -> String {
    lab.kubectl("get events -o name --field-selector reason=Preempted")
}

fn no_request_fails_but_to_a_workload_that_the_plan_names(lab: &Lab) {
    let job = json!({"nodeName": "h2", "restartPolicy": "Never", "containers": [{"name": "work",
        "image": "lab.invalid/idle:1", "imagePullPolicy": "Never", "command": ["/bin/sh", "-c", "sleep 100"]}]});
    lab.kubectl_apply(
        &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "report"},
        "spec": {"backoffLimit": 0, "template": {"spec": job}}}),
    );
    eventually("the Job runs", || {
        lab.kubectl("get job report -o jsonpath={.status.ready}") == "1"
    });

    let reboot = ["restart", "--hosts", "worker", "--reboot"];
    let plan = lab.muster(&[&reboot[..], &["--dry-run"]].concat()).ok().out;
    println!("{plan}");
    let is_named = |app: &str| {
        let mut lines = plan.lines();
        lines.any(|line| {
            line.contains(&format!("default/{app} ")) && line.contains("is interrupted")
        })
    };
    let named = BTreeSet::from_iter(
        SERVICES
            .iter()
            .map(|(_, app)| *app)
            .filter(|app| is_named(app)),
    );
    assert_eq!(named, ["db", "leader"].into());

    let boots =
        || Vec::from_iter((2..=5).map(|host| lab.on(host, "cat /proc/sys/kernel/random/boot_id")));
    let (before, net) = (boots(), &lab.net);
    let targets = SERVICES.map(|(name, _)| format!("{name}={}:8080", address(name)));
    let counts = traffic::to_each(lab, &targets.each_ref().map(String::as_str), || {
        watch::during(
            || elect(net),
            || println!("{}", lab.muster(&reboot).ok().err),
        );
    });
    let counts = Vec::from_iter(SERVICES.iter().map(|(name, _)| *name).zip(counts));
    println!("{counts:?}");
    for (name, count) in &counts {
        assert_eq!(
            count.failed > 0,
            ["primary", "leader"].contains(name),
            "{name}"
        );
    }
    assert!(boots().iter().all(|boot| !before.contains(boot)));
    assert_eq!(["zoned", "keyed"].map(|app| zones_of(lab, app)), [2, 2]);
    assert_eq!(preemptions(lab), "");
    assert_eq!(
        lab.kubectl("get job report -o jsonpath={.status.succeeded}"),
        "1"
    );
    lab.assert_tidy();
}

fn a_budget_that_lets_no_pod_go_stops_the_drain(lab: &Lab) {
    lab.kubectl_apply(&deployment("frozen", 1, json!({})));
    lab.kubectl_apply(&budget("frozen", "maxUnavailable", 0));
    await_workloads(lab);
    let pods = || lab.kubectl("get pods -l app=frozen -o name");
    let (before, net) = (pods(), &lab.net);
    let drain = ["drain", "--hosts", &nodes_of(lab, "frozen")[0]];
    watch::during(
        || elect(net),
        || drop(lab.muster(&drain).fails(&["disruption budget frozen"])),
    );
    assert_eq!(pods(), before);
    lab.kubectl("delete deployment,poddisruptionbudget frozen");
    lab.assert_tidy();
}

fn a_killed_drain_is_left_to_its_timer_and_a_held_node_rebooted(lab: &Lab) {
    let net = &lab.net;
    watch::during(
        || elect(net),
        || {
            let node = services::kill_a_drain_and_await_its_timer(lab, "single");
            println!("{}", lab.muster(&["drain", "--hosts", &node]).ok().out);
            let host: usize = node[1..].parse().unwrap();
            let boot = || {
                lab.try_on(
                    host,
                    "systemctl -q is-active ssh && cat /proc/sys/kernel/random/boot_id",
                )
                .out
            };
            let before = boot();
            lab.try_on(host, "systemctl reboot");
            eventually("the host is back", || {
                ![before.as_str(), ""].contains(&boot().as_str())
            });
            assert_eq!(lab.node(host)["spec"]["unschedulable"], true);
            println!("{}", lab.muster(&["uncordon", "--hosts", &node]).ok().err);
        },
    );
    lab.assert_tidy();
}

fn a_drain_that_would_preempt_is_refused(lab: &Lab) {
    lab.kubectl("scale deployment/bystander --replicas 3");
    await_workloads(lab);
    let drain = ["drain", "--hosts", &nodes_of(lab, "urgent")[0]];
    lab.muster(&drain).fails(&[
        "would preempt pod default/bystander-",
        "--allow preempt-pods",
    ]);
    assert_eq!(preemptions(lab), "");
    lab.assert_tidy();
}
