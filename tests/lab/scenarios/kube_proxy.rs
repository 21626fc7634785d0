//! k0s's own kube-proxy, as pods on the nodes. The stand-in has none.

use serde_json::json;

use crate::harness::{DISABLED, Lab, NEW, eventually};

pub fn is_available() -> bool {
    std::env::var_os("K0S").is_some()
}

/// Builds the image of a version's kube-proxy, and returns its bundle.
pub fn bundle(lab: &Lab, version: &str) -> String {
    lab.control(&["proxy-image", version])
}

/// Turns it on in the config of a cluster with one node.
pub fn enable(lab: &Lab, controllers: impl IntoIterator<Item = usize>, node: usize) {
    if !is_available() {
        return;
    }
    lab.edit_hosts(controllers, |entry| {
        entry["installFlags"][0] = DISABLED.replace("kube-proxy,", "").into()
    });
    let image = json!({"src": bundle(lab, NEW), "dstDir": "/var/lib/k0s/images"});
    lab.edit_hosts([node], |entry| {
        entry["files"].as_array_mut().unwrap().push(image.clone())
    });
    lab.edit(|spec| spec["k0s"]["config"]["spec"]["images"]["repository"] = "lab.invalid".into());
    lab.on(node, "mkdir -p /lib/modules");
}

/// Requires that a new Service gets its rules on the node.
pub fn assert_is_watching(lab: &Lab, node: usize, service: &str) {
    if !is_available() {
        return;
    }
    lab.kubectl(&format!("create service clusterip {service} --tcp 80"));
    let has_rules = format!("iptables-save | grep -q default/{service}:");
    eventually("kube-proxy has seen the Service", || {
        lab.try_on(node, &has_rules).code == 0
    });
}
