//! Builds the facts that the tables start from. Host `n` is called `hn`, and has the address of its entry.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::config::{Cluster, Host};
use crate::digest::Digest;
use crate::facts::objects::ObjectFacts;
use crate::facts::{
    ControllerHealth, FileFact, HostFacts, InstallPaths, Known, Member, Observed, Process,
    Supervised, Workloads,
};
use crate::host::answer;
use crate::k0s::config::Storage;
use crate::k8s::resources::Node;
use crate::render::worker_profiles::WorkerProfiles;
use crate::render::{
    self, Addresses, ClusterInputs, Desired, DynamicEdit, HostInputs, Source, Timing, stamp,
};

const BINARY: &str = "/usr/local/bin/k0s";
const CREDENTIALS: [&str; 6] = [
    "ca.crt",
    "admin.crt",
    "admin.key",
    "etcd/ca.crt",
    "apiserver-etcd-client.crt",
    "apiserver-etcd-client.key",
];

fn machine(host: &Host) -> HostFacts {
    let (number, service, address) = (host.id.position(), host.role.service(), host.address());
    let answer = format!(
        "B\n\nB host\nnow=10\nuptime=10\nos=debian\nname=h{number}\nmachine-id={number}\nmachine=x86_64\nboot=0\n\
         service={service}\nbinary={BINARY}\n\nB addresses\n2: eth0 inet {address}/24\n\nB default-interface\neth0"
    );
    HostFacts {
        systemd: true,
        service_state: "inactive (dead)".to_owned(),
        ..answer::facts(answer.as_bytes(), &InstallPaths::of(host)).unwrap()
    }
}

/// The file's hosts, with nothing on them.
pub fn bare(cluster: &Cluster) -> Observed {
    Observed {
        hosts: cluster
            .hosts
            .iter()
            .map(|host| (host.id, Known::Is(machine(host))))
            .collect(),
        selected: cluster.hosts.iter().map(|host| host.id).collect(),
        local: Default::default(),
        control_plane: Default::default(),
        stale_side: Vec::new(),
        nodes: Known::Absent,
        vitals: Known::Absent,
        symptoms: BTreeMap::new(),
        objects: ObjectFacts::absent(&[]),
        cluster_config: Known::Absent,
        config_failure: Known::Absent,
        charts: Known::Absent,
        workloads: Known::default(),
        past_rollouts: Known::Absent,
        deprecated_apis: Known::default(),
        autopilot: Known::Absent,
        corefile: Known::Absent,
        preflight: BTreeMap::new(),
        detached: Known::Absent,
        reaches_api: Default::default(),
        survivors: BTreeMap::new(),
        host_texts: BTreeMap::new(),
    }
}

fn put<'f>(facts: &'f mut HostFacts, path: &str, mode: u32, text: &str) -> &'f mut FileFact {
    let root = ["root".to_owned(), "0".to_owned()];
    let file = FileFact {
        size: text.len() as u64,
        mode,
        user: root.clone(),
        group: root,
        digest: Some(Digest::of(text)),
        on_record: true,
        ..FileFact::default()
    };
    facts.texts.insert(path.to_owned(), text.to_owned());
    facts.files.entry(path.to_owned()).or_insert(file)
}

/// A host that has joined, and runs what is desired.
fn running(host: &Host, desired: &Desired, cluster: &Cluster) -> HostFacts {
    let mut facts = machine(host);
    let (version, data_dir) = (
        desired.version.as_ref().unwrap().to_string(),
        &desired.paths.data_dir,
    );
    let token = desired
        .flags
        .text("token-file")
        .and_then(|_| render::spent_token(host, None));
    for file in desired.files.iter().chain(&token) {
        if let Source::Text(text) = &file.source {
            put(&mut facts, &file.path, file.access.mode, text);
        }
    }
    let binary = put(&mut facts, BINARY, 0o750, &version);
    binary.tag = version;
    let binary = binary.clone();
    let kubeconfig = |server| {
        format!(
            "clusters:\n- cluster:\n    certificate-authority-data: cGVt\n    server: https://{server}:6443\n"
        )
    };
    if host.role.runs_pods() {
        put(
            &mut facts,
            &format!("{data_dir}/kubelet.conf"),
            0o600,
            &kubeconfig(cluster.hosts[0].address()),
        );
    }
    if host.role.is_controller() {
        put(
            &mut facts,
            &format!("{data_dir}/pki/admin.conf"),
            0o600,
            &kubeconfig("localhost"),
        );
        for name in CREDENTIALS {
            put(&mut facts, &format!("{data_dir}/pki/{name}"), 0o600, "pem");
        }
    }
    let mut environment = desired.environment.clone();
    environment.insert(stamp::VARIABLE.to_owned(), desired.stamp.to_string());
    let command = [BINARY, host.role.command()].map(str::to_owned);
    let process = Process {
        instance: format!("p{}", host.id.position()),
        started: 1,
        argv: command.into_iter().chain(desired.flags.argv()).collect(),
        environment,
        binary,
    };
    let programs = [
        "etcd",
        "kube-apiserver",
        "kube-scheduler",
        "kube-controller-manager",
        "keepalived",
        "kubelet",
    ];
    let steady = Supervised {
        age: 1000.0,
        is_frozen: false,
    };
    let facts = HostFacts {
        process: Some(process),
        components: programs.map(|name| (name.to_owned(), steady)).into(),
        enabled: true,
        service_state: "active (running)".to_owned(),
        available_memory: Some(8 << 30),
        has_ca_key: host.role.is_controller(),
        has_serving_certificate: host.role.runs_pods(),
        has_age: false,
        has_etcd_data: host.role.is_controller()
            && Storage::of(cluster.config(), host.role) == Storage::Etcd,
        ..facts
    };
    facts.parsed()
}

fn node(host: &Host, desired: &Desired) -> Option<Node> {
    let name = desired.node.as_ref()?;
    let mut node = parse(json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": host.address()}],
            "nodeInfo": {"kubeletVersion": desired.version.as_ref()?.kubernetes()},
            "allocatable": {"pods": "110"},
        },
    }));
    let registration = crate::k8s::marks::Registration::of(&desired.flags, host.role);
    registration.apply_to(&mut node, &Default::default(), desired.version.as_ref());
    Some(node)
}

/// A healthy cluster that is as the file says. Its first host created it, and leads etcd.
pub fn built(cluster: &Cluster) -> Observed {
    let before = bare(cluster);
    let shared = ClusterInputs {
        keys: Default::default(),
        cluster,
        local: &before.local,
        addresses: Addresses::new(cluster, &before.reached().collect()),
        dynamic_config: cluster.dynamic_config,
        dynamic: DynamicEdit::new(cluster, &before, Some(Timing::default()), false),
        profiles: WorkerProfiles::default(),
        joined_controller: None,
    };
    let (mut observed, mut nodes) = (before.clone(), BTreeMap::new());
    for host in &cluster.hosts {
        let number = host.id.position();
        let inputs = HostInputs {
            host,
            facts: before.facts(host.id),
            version: cluster.version.clone(),
            is_bootstrap: number == 0,
        };
        let desired = render::host(&shared, &inputs);
        let facts = running(host, &desired, cluster);
        let plane = &mut observed.control_plane;
        if host.role.is_controller() {
            let member = facts.has_etcd_data.then(|| number.to_string());
            let health = ControllerHealth {
                api_ready: true,
                in_quorum: member.is_some(),
                member,
                leader: number == 0,
                peers: (0..cluster.controllers().count())
                    .map(|peer| Member {
                        id: peer.to_string(),
                        name: format!("h{peer}"),
                        ..Member::default()
                    })
                    .collect(),
                ..Default::default()
            };
            plane.health.insert(host.id, health);
        }
        if facts.has_etcd_data {
            let peer_urls = vec![format!("https://{}:2380", host.address())];
            let member = Member {
                id: number.to_string(),
                name: facts.hostname.clone(),
                peer_urls,
                learner: false,
            };
            plane.members.get_or_insert_default().push(member);
        }
        nodes.extend(node(host, &desired).map(|node| (node.name(), node)));
        observed.hosts.insert(host.id, Known::Is(facts));
    }
    observed.nodes = Known::Is(nodes);
    observed.workloads = Known::Is(Workloads::default());
    observed.deprecated_apis = Known::Is(Default::default());
    observed.local.kept = Known::Absent;
    observed
}

pub fn parse<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// The Deployment `web`, with a Ready pod on each of these nodes and a budget that lets half go.
pub fn web(nodes: &[&str]) -> Workloads {
    app("web", nodes, &json!({}))
}

/// A Deployment with a pod of this spec on each of these nodes, and a budget that lets half of them go.
pub fn app(app: &str, nodes: &[&str], spec: &Value) -> Workloads {
    let metadata = json!({"name": app, "namespace": "default"});
    let pods = (10..).zip(nodes).map(|(number, node)| {
        let name = format!("{app}-{number}");
        let mut spec = spec.clone();
        spec["nodeName"] = json!(node);
        parse(json!({
            "metadata": {
                "name": name,
                "namespace": "default",
                "uid": name,
                "labels": {"app": app, "pod-template-hash": "abc"},
                "ownerReferences": [{"kind": "ReplicaSet", "name": format!("{app}-abc"), "controller": true}],
            },
            "spec": spec,
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        }))
    });
    let spec = json!({"replicas": nodes.len(), "strategy": {"rollingUpdate": {"maxSurge": 1}}});
    let status = json!({"desiredHealthy": nodes.len() / 2, "expectedPods": nodes.len()});
    Workloads {
        pods: pods.collect(),
        deployments: vec![parse(json!({"metadata": metadata, "spec": spec}))],
        budgets: vec![parse(
            json!({"metadata": metadata, "spec": {"selector": {"matchLabels": {"app": app}}}, "status": status}),
        )],
        ..Workloads::default()
    }
}

/// The `spec` of a file with hosts of these roles.
pub fn spec(roles: &[&str]) -> Value {
    let hosts = (1..).zip(roles).map(|(number, role)| {
        json!({"role": role, "ssh": {"address": format!("10.0.0.{number}")}, "k0sDownloadURL": "http://mirror/%v"})
    });
    json!({"hosts": Vec::from_iter(hosts), "k0s": {"version": "v1.33.9+k0s.0", "config": {"spec": {"api": {"port": 6443}}}}})
}
