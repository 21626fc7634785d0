//! Which of k0s's own images a cluster runs.
//!
//! `k0s airgap list-images` also names those of components that are turned off. So it is given
//! settings in which those have a mark for their version.

use serde_json::{Value, json};

use super::{Flags, Role, config};

const UNUSED: &str = "unused";

/// The keys under `spec.images` whose components a controller with these settings does not deploy.
fn unused_keys(settings: &Value, role: Role, flags: &Flags) -> Vec<&'static str> {
    let provider = config::text(settings, "/spec/network/provider").unwrap_or("kuberouter");
    let lacks = |name: &str| provider != name || flags.disables("network-provider");
    let lacks_proxy = settings["spec"]["network"]["kubeProxy"]["disabled"] == true;
    let components: [(bool, &[&str]); 6] = [
        (
            lacks("kuberouter"),
            &["/kuberouter/cni", "/kuberouter/cniInstaller"],
        ),
        (
            lacks("calico"),
            &["/calico/cni", "/calico/node", "/calico/kubecontrollers"],
        ),
        (lacks_proxy || flags.disables("kube-proxy"), &["/kubeproxy"]),
        (
            role == Role::Single || flags.disables("konnectivity-server"),
            &["/konnectivity"],
        ),
        (flags.disables("coredns"), &["/coredns"]),
        (flags.disables("metrics-server"), &["/metricsserver"]),
    ];
    let unused = components.into_iter().filter(|(is_unused, _)| *is_unused);
    unused.flat_map(|(_, keys)| keys).copied().collect()
}

/// The k0s.yaml to list the images with.
pub fn listing_config(settings: &Value, role: Role, flags: &Flags) -> Value {
    let network = &settings["spec"]["network"];
    let spec = json!({
        "images": settings["spec"]["images"],
        "network": {"provider": network["provider"], "nodeLocalLoadBalancing": network["nodeLocalLoadBalancing"]},
    });
    let mut listing = config::empty();
    config::merge(&mut listing, &json!({"spec": spec}));
    for key in unused_keys(settings, role, flags) {
        let mark = json!({"image": UNUSED, "version": UNUSED});
        config::set(&mut listing["spec"]["images"], key, mark);
    }
    listing
}

/// The images in use, of those that k0s has listed with a `listing_config`.
pub fn in_use(listed: &str) -> Vec<String> {
    let used = listed
        .lines()
        .filter(|image| image.rsplit(':').next() != Some(UNUSED));
    used.map(str::to_owned).collect()
}

/// The pull policy with which a pod gets an image if k0s's own pods would.
pub fn pull_policy(settings: &Value) -> &'static str {
    match config::text(settings, "/spec/images/default_pull_policy") {
        Some("Never") => "Never",
        _ => "IfNotPresent",
    }
}
