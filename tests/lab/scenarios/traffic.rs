//! The servers of `services.yaml`, and a client that reaches them through kube-proxy.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::process::Child;

use serde_json::Value;

use crate::harness::{Lab, Net, eventually};

const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/debug/examples/client");
const SERVICES: [&str; 2] = ["one=10.96.1.1:8080", "two=10.96.1.2:8080"];
const BELOW_EPHEMERAL_PORTS: Range<u16> = 20_000..30_000;

/// A process that ends with the test.
struct Background(Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// What the client saw of one Service.
#[derive(Debug)]
pub struct Count {
    pub failed: usize,
    pub sent: usize,
}

pub fn pods(net: &Net, app: &str) -> Option<Vec<Value>> {
    let path = format!("/api/v1/namespaces/default/pods?labelSelector=app%3D{app}");
    let list: Value = serde_json::from_str(&net.request(1, "GET", &path, None)?).ok()?;
    list["items"].as_array().cloned()
}

pub fn ready(net: &Net, app: &str) -> Option<usize> {
    let is_ready = |pod: &&Value| {
        pod["metadata"]["deletionTimestamp"].is_null()
            && pod["status"]["containerStatuses"][0]["ready"] == true
    };
    Some(pods(net, app)?.iter().filter(is_ready).count())
}

/// The IDs of the containers of each pod in `default`, by its app and UID.
pub fn containers(lab: &Lab) -> BTreeMap<(String, String), String> {
    let list = lab.get("/api/v1/namespaces/default/pods").unwrap();
    let pods = list["items"].as_array().unwrap().iter();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    pods.filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
        .map(|pod| {
            let metadata = &pod["metadata"];
            let id = text(&pod["status"]["containerStatuses"][0]["containerID"]);
            (
                (text(&metadata["labels"]["app"]), text(&metadata["uid"])),
                id,
            )
        })
        .collect()
}

/// Runs `action`, and returns the app of each pod whose container is no longer the same.
pub fn disturbed(lab: &Lab, action: impl FnOnce()) -> Vec<String> {
    let mut before = containers(lab);
    action();
    let after = containers(lab);
    before.retain(|pod, id| after.get(pod) != Some(id));
    before.into_keys().map(|(app, _)| app).collect()
}

pub fn await_servers(lab: &Lab) {
    eventually("the servers are Ready", || {
        let counts = ["one", "two", "three"].map(|app| ready(lab, app));
        let is_whole = |app| pods(lab, app).map(|pods| pods.len()) == ready(lab, app);
        counts[0] > Some(0) && counts[1..] == [Some(2), Some(3)] && is_whole("one")
    });
}

/// Requires that a kubelet hears of a new pod after a restore. Its watch may pause twice for up to a
/// minute: before it connects again, and before it lists again.
pub fn assert_new_pod_runs(lab: &Lab) {
    let began = std::time::Instant::now();
    lab.kubectl("-n kube-public run new --image=lab.invalid/idle:1 --image-pull-policy=Never");
    lab.kubectl("-n kube-public wait --for=condition=ready --timeout=3m pod/new");
    println!("a new pod ran after {:.1?}", began.elapsed());
}

/// The processes on a host of the pods in the default namespace.
pub fn processes(lab: &Lab, host: usize) -> String {
    let pods = lab.kubectl("get pods -o jsonpath={.items[*].metadata.uid}");
    let search = format!("grep -lE '{}' /proc/[0-9]*/cgroup", pods.replace(' ', "|"));
    lab.on(host, &search)
}

pub fn deploy(lab: &Lab, servers: &str) {
    // Pods that are made before the last node takes any would all start on the others.
    eventually("no node is tainted", || {
        !lab.kubectl("get nodes -o jsonpath={..taints}")
            .contains("not-ready")
    });
    std::fs::write(lab.path("services.yaml"), servers).unwrap();
    lab.kubectl("apply -f services.yaml");
    await_servers(lab);
}

/// Has the API refuse pods that have no owner.
pub fn require_owners(lab: &Lab) {
    std::fs::write(lab.path("owners.yaml"), include_str!("../owners.yaml")).unwrap();
    lab.kubectl("apply -f owners.yaml");
    let bare = "kubectl --kubeconfig kubeconfig run bare --image none --dry-run=server 2>&1";
    eventually("the policy is in force", || {
        lab.run(&["sh", "-c", bare])
            .out
            .contains("a pod needs an owner")
    });
}

/// Waits until a Service answers. A probe that meets the rules of an earlier kube-proxy ties its
/// source port to a dead pod for two minutes, so the probes use ports that the client never gets.
pub fn await_service(lab: &Lab, address: &str) {
    let mut ports = BELOW_EPHEMERAL_PORTS.cycle();
    let answers = |port: u16| {
        let curl = format!("curl -fsm 1 --noproxy * --local-port {port} {address}");
        lab.run(&Vec::from_iter(curl.split(' '))).code == 0
    };
    eventually("the Service answers", || {
        ports.by_ref().take(6).all(answers)
    });
}

/// The counts for `one` and `two` while `action` runs.
pub fn during(lab: &Lab, action: impl FnOnce()) -> [Count; 2] {
    to_each(lab, &SERVICES, action).try_into().unwrap()
}

/// The counts for each `NAME=ADDRESS:PORT` while `action` runs. The second host has to keep its Node.
pub fn to_each(lab: &Lab, services: &[&str], action: impl FnOnce()) -> Vec<Count> {
    let log = File::create(lab.path("kube-proxy.log")).unwrap();
    let _proxy = Background(lab.lab(&["proxy", "2"]).stderr(log).spawn().unwrap());
    for service in services {
        await_service(lab, service.split_once('=').unwrap().1);
    }
    let report = lab.run_during(&[&[CLIENT], services].concat(), action).ok();
    eprint!("{}", report.err);
    let numbers: Vec<usize> = report
        .out
        .split_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect();
    let counts = numbers.chunks(2).map(|pair| Count {
        failed: pair[0],
        sent: pair[1],
    });
    counts.collect()
}
