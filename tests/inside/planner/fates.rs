//! The fate of each kind of pod, through a restart that keeps containers and through a reboot.

use serde_json::{Value, json};

use super::Given;
use crate::facts::{Known, Workloads};

/// A workload `app`, whose first pod is on h3 and whose others are on h4, as the API would give it.
pub struct Scene {
    pub kind: &'static str,
    pub replicas: usize,
    pub owner: Value,
    pub pod: Value,
    pub unready: usize,
    /// More metadata of the first pod.
    pub first: Value,
    /// Other objects, by their field of `Workloads`.
    pub objects: Value,
}

fn parse<T: serde::de::DeserializeOwned + Default>(list: &Value) -> T {
    if list.is_null() {
        T::default()
    } else {
        serde_json::from_value(list.clone()).unwrap()
    }
}

pub fn named(spec: Value) -> Value {
    json!([{"metadata": {"namespace": "default", "name": "app"}, "spec": spec}])
}

impl Scene {
    pub fn new() -> Self {
        Self {
            kind: "Deployment",
            replicas: 1,
            owner: json!({"strategy": {"rollingUpdate": {"maxSurge": "25%"}}}),
            pod: json!({}),
            unready: 0,
            first: json!({}),
            objects: json!({}),
        }
    }

    fn claim(&mut self, mode: &str, volume: Value) {
        self.pod["volumes"] = json!([{"persistentVolumeClaim": {"claimName": "app"}}]);
        self.objects["claims"] = named(json!({"volumeName": "app", "accessModes": [mode]}));
        self.objects["volumes"] = named(volume);
    }

    pub fn budget(&mut self, mut spec: Value) {
        spec["selector"] = json!({"matchLabels": {"app": "app"}});
        self.objects["budgets"] = named(spec);
    }

    /// Gives it a Service that selects its first pod alone.
    pub fn primary(&mut self) {
        self.first["labels"] = json!({"role": "primary"});
        self.objects["services"] = named(json!({"selector": {"role": "primary"}}));
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        self.first["annotations"][key] = value.into();
    }

    fn pod(&self, number: usize) -> Value {
        let owners = match self.kind {
            "Pod" => json!([]),
            "Deployment" => json!([{"kind": "ReplicaSet", "name": "app-abc", "controller": true}]),
            kind => json!([{"kind": kind, "name": "app", "controller": true}]),
        };
        let ready = if number + self.unready < self.replicas {
            "True"
        } else {
            "False"
        };
        let mut spec = self.pod.clone();
        spec["nodeName"] = if number == 0 { "h3" } else { "h4" }.into();
        let mut pod = json!({
            "metadata": {"namespace": "default", "name": format!("app-{number}"), "uid": number.to_string(), "labels": {"app": "app", "pod-template-hash": "abc"}, "ownerReferences": owners},
            "spec": spec,
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]},
        });
        if number == 0 {
            crate::k0s::config::merge(&mut pod["metadata"], &self.first);
        }
        pod
    }

    pub fn workloads(mut self) -> Workloads {
        self.owner["replicas"] = self.replicas.into();
        self.owner["template"]["metadata"]["labels"] = json!({"app": "app"});
        self.objects[self.kind] = named(self.owner.clone());
        let objects = &self.objects;
        Workloads {
            pods: parse(&(0..self.replicas).map(|number| self.pod(number)).collect()),
            selected: None,
            deployments: parse(&objects["Deployment"]),
            stateful_sets: parse(&objects["StatefulSet"]),
            adopters: parse(&objects["adopters"]),
            budgets: parse(&objects["budgets"]),
            services: parse(&objects["services"]),
            network_policies: parse(&objects["network_policies"]),
            claims: parse(&objects["claims"]),
            volumes: parse(&objects["volumes"]),
        }
    }
}

fn on_node(name: &str) -> Value {
    json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}]}]})
}

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// The fate, and after a slash its fallbacks.
fn fate(given: &Given) -> String {
    let plan = json!(given.plan());
    let workload = &plan["workloads"][0];
    let fallbacks = workload["fallbacks"].as_array().unwrap().iter();
    let words: Vec<&str> = [&workload["fate"]]
        .into_iter()
        .chain(fallbacks)
        .map(|word| word.as_str().unwrap())
        .collect();
    words.join("/")
}

#[test]
fn each_pod_gets_the_first_fate_that_fits() {
    type Row = (&'static str, fn(&mut Scene), [&'static str; 2]);
    const STUCK: [&str; 2] = ["stay", "interrupt"];
    const DOUBLED: [&str; 2] = ["replaceFirst/stay", "replaceFirst"];
    let rows: &[Row] = &[
        ("one replica", |_| {}, DOUBLED),
        (
            "two replicas",
            |scene| scene.replicas = 2,
            ["replaceFirst/stay/evict", "replaceFirst/evict"],
        ),
        ("Recreate", |scene| scene.owner = json!({}), STUCK),
        (
            "no surge",
            |scene| scene.owner["strategy"]["rollingUpdate"]["maxSurge"] = 0.into(),
            STUCK,
        ),
        (
            "no surge, and a sibling",
            |scene| (scene.owner, scene.replicas) = (json!({}), 2),
            ["evict/stay", "evict"],
        ),
        (
            "a StatefulSet of one",
            |scene| scene.kind = "StatefulSet",
            STUCK,
        ),
        (
            "a StatefulSet of three",
            |scene| (scene.kind, scene.replicas) = ("StatefulSet", 3),
            ["evict/stay", "evict"],
        ),
        (
            "an operator's pods",
            |scene| (scene.kind, scene.replicas) = ("Cluster", 2),
            ["evict/stay", "evict"],
        ),
        (
            "a Job",
            |scene| {
                (scene.kind, scene.replicas) = ("Job", 2);
                scene.pod["restartPolicy"] = "Never".into();
            },
            STUCK,
        ),
        (
            "a workflow's steps",
            |scene| {
                (scene.kind, scene.replicas) = ("Workflow", 2);
                scene.pod["restartPolicy"] = "OnFailure".into();
            },
            STUCK,
        ),
        (
            "an ordered StatefulSet with a broken pod",
            |scene| {
                (scene.kind, scene.replicas, scene.unready) = ("StatefulSet", 3, 1);
                scene.owner["podManagementPolicy"] = "OrderedReady".into();
            },
            STUCK,
        ),
        ("a bare pod", |scene| scene.kind = "Pod", STUCK),
        (
            "a node selector",
            |scene| scene.pod["nodeSelector"] = json!({"kubernetes.io/hostname": "h3"}),
            STUCK,
        ),
        (
            "required affinity",
            |scene| scene.pod["affinity"]["nodeAffinity"][REQUIRED] = on_node("h3"),
            STUCK,
        ),
        (
            "affinity that another node meets",
            |scene| scene.pod["affinity"]["nodeAffinity"][REQUIRED] = on_node("h4"),
            DOUBLED,
        ),
        (
            "a node name",
            |scene| scene.owner["template"]["spec"]["nodeName"] = "h3".into(),
            STUCK,
        ),
        (
            "anti-affinity, with a sibling on each other node",
            |scene| {
                scene.replicas = 2;
                scene.pod["affinity"]["podAntiAffinity"][REQUIRED] = json!([{"labelSelector": {"matchLabels": {"app": "app"}}, "topologyKey": "kubernetes.io/hostname"}]);
            },
            ["stay", "evict"],
        ),
        (
            "a local volume",
            |scene| {
                scene.claim(
                    "ReadWriteMany",
                    json!({"nodeAffinity": {"required": on_node("h3")}}),
                )
            },
            STUCK,
        ),
        (
            "a volume for one node at a time",
            |scene| scene.claim("ReadWriteOnce", json!({})),
            STUCK,
        ),
        (
            "one that many may read, and that it writes to",
            |scene| {
                scene.claim("ReadWriteOnce", json!({}));
                scene.objects["claims"][0]["spec"]["accessModes"] =
                    json!(["ReadWriteOnce", "ReadOnlyMany"]);
            },
            STUCK,
        ),
        (
            "or only reads",
            |scene| {
                scene.claim("ReadOnlyMany", json!({}));
                scene.pod["volumes"][0]["persistentVolumeClaim"]["readOnly"] = true.into();
            },
            DOUBLED,
        ),
        (
            "a shared volume",
            |scene| scene.claim("ReadWriteMany", json!({})),
            DOUBLED,
        ),
        (
            "a disk in the pod's own spec",
            |scene| scene.pod["volumes"] = json!([{"iscsi": {}}]),
            STUCK,
        ),
        (
            "data in a host's directory",
            |scene| scene.pod = json!({"volumes": [{"name": "v", "hostPath": {}}], "containers": [{"volumeMounts": [{"name": "v"}]}]}),
            STUCK,
        ),
        (
            "a host's directory that it only reads",
            |scene| scene.pod = json!({"volumes": [{"name": "v", "hostPath": {}}], "containers": [{"volumeMounts": [{"name": "v", "readOnly": true}]}]}),
            DOUBLED,
        ),
        (
            "a Service",
            |scene| scene.objects["services"] = named(json!({"selector": {"app": "app"}})),
            DOUBLED,
        ),
        (
            "a Service on the hash",
            |scene| {
                scene.objects["services"] = named(json!({"selector": {"pod-template-hash": "abc"}}))
            },
            STUCK,
        ),
        (
            "a budget on the hash",
            |scene| {
                scene.objects["budgets"] =
                    named(json!({"selector": {"matchLabels": {"pod-template-hash": "abc"}}}))
            },
            STUCK,
        ),
        (
            "a NetworkPolicy's peer on the hash",
            |scene| {
                scene.objects["network_policies"] = named(
                    json!({"ingress": [{"from": [{"podSelector": {"matchExpressions": [{"key": "pod-template-hash", "operator": "Exists"}]}}]}]}),
                )
            },
            STUCK,
        ),
        (
            "a DaemonSet that selects its pods",
            |scene| {
                scene.objects["adopters"] =
                    named(json!({"selector": {"matchLabels": {"app": "app"}}}))
            },
            STUCK,
        ),
        (
            "one that selects others",
            |scene| {
                scene.objects["adopters"] =
                    named(json!({"selector": {"matchLabels": {"app": "logs"}}}))
            },
            DOUBLED,
        ),
        (
            "a budget of one pod",
            |scene| scene.budget(json!({"minAvailable": 1})),
            DOUBLED,
        ),
        (
            "a budget that lets none go",
            |scene| scene.budget(json!({"maxUnavailable": 0})),
            STUCK,
        ),
        (
            "as a share",
            |scene| scene.budget(json!({"maxUnavailable": "0%"})),
            STUCK,
        ),
        (
            "or that keeps all",
            |scene| scene.budget(json!({"minAvailable": "100%"})),
            STUCK,
        ),
        (
            "a primary",
            |scene| {
                (scene.kind, scene.replicas) = ("StatefulSet", 3);
                scene.primary();
            },
            STUCK,
        ),
        (
            "a leader whose copy would lack its label",
            Scene::primary,
            STUCK,
        ),
        (
            "a primary on another node",
            |scene| {
                (scene.kind, scene.replicas) = ("StatefulSet", 3);
                scene.primary();
                scene.first = json!({});
            },
            ["evict/stay", "evict"],
        ),
        (
            "a wish for no second copy",
            |scene| scene.annotate("muster/drain", "no-surge"),
            STUCK,
        ),
        (
            "a wish to finish",
            |scene| scene.annotate("muster/drain", "finish-first"),
            ["stay", "replaceFirst"],
        ),
        (
            "Karpenter's mark",
            |scene| scene.annotate("karpenter.sh/do-not-disrupt", "true"),
            ["stay", "replaceFirst"],
        ),
        (
            "the autoscaler's leave to evict",
            |scene| scene.annotate("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"),
            DOUBLED,
        ),
        (
            "a host's directory that it can do without",
            |scene| {
                scene.pod = json!({"volumes": [{"name": "v", "hostPath": {}}], "containers": [{"volumeMounts": [{"name": "v"}]}]});
                scene.annotate("muster/drain", " ignore-host-paths, ");
            },
            DOUBLED,
        ),
        ("broken", |scene| scene.unready = 1, ["stay", "evict"]),
        (
            "partly broken",
            |scene| (scene.replicas, scene.unready) = (2, 1),
            ["stay", "replaceFirst"],
        ),
    ];
    let mut given = Given::healthy();
    given.select(&[3]);
    given.apply().intent.restart = true;
    given.spec["options"]["drain"]["full"] = true.into();
    for (name, arrange, expected) in rows {
        let mut scene = Scene::new();
        arrange(&mut scene);
        given.observed.workloads = Known::Is(scene.workloads());
        let fates = [false, true].map(|reboot| {
            given.apply().intent.reboot = reboot;
            fate(&given)
        });
        assert_eq!(fates, *expected, "{name}");
    }
}

#[test]
fn containers_survive_a_patch_release_and_nothing_harsher() {
    type Row = (&'static str, fn(&mut Given), &'static str);
    let rows: &[Row] = &[
        (
            "a patch release",
            |given| given.spec["k0s"]["version"] = "v1.33.10+k0s.0".into(),
            "stay",
        ),
        (
            "a minor release",
            |given| given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into(),
            "interrupt",
        ),
        (
            "a removal",
            |given| given.entry(3)["reset"] = true.into(),
            "interrupt",
        ),
        (
            "a lone node's reboot, with no drain",
            |given| {
                given.node(4).spec.unschedulable = true;
                (given.apply().intent.restart, given.apply().intent.reboot) = (true, true);
            },
            "interrupt",
        ),
    ];
    let mut healthy = Given::healthy();
    healthy.observed.workloads = Known::Is(
        Scene {
            kind: "StatefulSet",
            ..Scene::new()
        }
        .workloads(),
    );
    for (name, arrange, expected) in rows {
        let mut given = healthy.clone();
        arrange(&mut given);
        assert_eq!(fate(&given), *expected, "{name}");
    }
}
