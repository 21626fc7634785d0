//! The lab controller that all cases share: its settings, and its creation.

use std::sync::Arc;

use serde_json::{Value, json};

use super::case::PRIORITIES;
use super::client::Client;
use super::objects;
use crate::config::HostId;
use crate::config::select::Selector;
use crate::exec::Driver;
use crate::facts::Endpoint;
use crate::host::{self, Holder};
use crate::inside::contract::lab_host::harness;
use crate::plan::{Apply, Approval, Command, Request};

const SCHEDULER_CONFIG: &str = "/etc/scheduler.json";

/// The default scheduler, but with `NodeAffinity` as its first filter. No other filter then sees
/// another case's nodes, so their cordons and taints do not wake this case's pending pods.
fn scheduler_config() -> Value {
    let kubeconfig = "/var/lib/k0s/pki/scheduler.conf";
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig, "qps": 500, "burst": 1000},
        "leaderElection": {"leaseDuration": "120s", "renewDeadline": "100s"},
        "podMaxBackoffSeconds": 2,
        "profiles": [{"plugins": {"filter": {"enabled": [{"name": "NodeAffinity"}]}}}],
    })
}

/// Lets the controller keep up with many cases on a busy machine, and do without kubelets.
pub fn tune(spec: &mut Value) {
    let file =
        json!({"data": scheduler_config().to_string(), "dst": SCHEDULER_CONFIG, "perm": "0644"});
    spec["hosts"][0]["files"] = json!([file]);
    spec["hosts"][0]["environment"] = json!({"GOGC": "400"});
    let config = &mut spec["k0s"]["config"]["spec"];
    config["api"]["extraArgs"] = json!({
        "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
        "enable-priority-and-fairness": "false",
    });
    config["scheduler"]["extraArgs"] = json!({"config": SCHEDULER_CONFIG});
    config["controllerManager"]["extraArgs"] = json!({
        "kube-api-qps": "500",
        "kube-api-burst": "1000",
        "leader-elect-lease-duration": "120s",
        "leader-elect-renew-deadline": "100s",
        "node-monitor-grace-period": "24h",
        "controllers": "*,-serviceaccount-controller,-root-ca-certificate-publisher-controller,-ttl-controller",
    });
}

/// Builds the lab's cluster, and returns the way to its API server.
pub async fn create(spec: &Value) -> Endpoint {
    let cluster = crate::config::tests::cluster(spec);
    let machines = host::machines(&cluster.hosts);
    let driver = Driver::new(cluster, machines, Arc::new(|_| {}));
    let request = Request::on_all_hosts(Command::Apply(Apply::default()));
    let holder = Holder {
        run: crate::digest::nonce(),
        description: "generated drains".to_owned(),
    };
    let created = driver.run(&request, Approval::Unlimited, &holder).await;
    created.unwrap_or_else(|error| panic!("{}", crate::report::failure::text(&error)));
    let observed = driver.observe(&Selector::default()).await.unwrap();
    let endpoint = Endpoint {
        url: format!("https://{}:6443", harness::address(1)),
        ..observed
            .facts(HostId::at(0))
            .unwrap()
            .api_endpoint()
            .unwrap()
    };
    let client = Client::new(&endpoint);
    for class in PRIORITIES.map(objects::priority_class) {
        let path = "/apis/scheduling.k8s.io/v1/priorityclasses";
        client.create(path, &class).await;
    }
    endpoint
}
