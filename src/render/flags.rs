//! The flags that k0s is started with: the user's, and those that muster adds as k0sctl does.

use super::keys::KeysOfController;
use super::{ClusterInputs, HostInputs, arguments};
use crate::facts::{HostFacts, authority};
use crate::k0s::{Flags, Role};
use crate::k8s::resources::NodeName;

/// A joined host keeps `--token-file` if it has it: a controller that loses its data then fails to
/// start, where it would otherwise create a cluster of its own.
fn needs_token_file(inputs: &HostInputs, installed: Option<&Flags>) -> bool {
    match installed {
        _ if inputs.facts.is_some_and(HostFacts::is_fenced) => !inputs.is_bootstrap,
        Some(flags) => flags.text("token-file").is_some(),
        None => inputs.joined().is_none() && !inputs.is_bootstrap,
    }
}

/// k0sctl passes no kubelet argument on a `single` host, so one that it built is left without.
fn takes_kubelet_arg(role: Role, installed: Option<&Flags>, argument: &str) -> bool {
    match (role, installed) {
        (Role::Single, Some(flags)) => flags.kubelet_arg(argument).is_some(),
        _ => role.runs_pods(),
    }
}

/// The name that the Node has joined with, if the kubelet would otherwise take another from its host.
fn name_to_keep(facts: &HostFacts) -> Option<String> {
    let name = facts
        .joined_as()
        .filter(|name| *name != NodeName::new(&facts.hostname))?;
    let spelt = facts.flags()?.kubelet_arg("--hostname-override");
    Some(
        spelt
            .filter(|spelt| NodeName::new(spelt) == name)
            .unwrap_or(&name)
            .to_owned(),
    )
}

pub(super) fn render(shared: &ClusterInputs, inputs: &HostInputs) -> Flags {
    let host = inputs.host;
    let installed = inputs.joined().and_then(HostFacts::flags);

    let mut flags = host.flags.without_defaults(inputs.version.as_ref());
    flags.set("data-dir", host.flags.data_dir());
    if host.role.is_controller() {
        flags.set("config", host.flags.config_path());
    }
    if host.role.is_controller() && shared.dynamic_config {
        flags.set("enable-dynamic-config", "true");
    }
    // As a flag, since a dynamic configuration would override the controller manager's `extraArgs`.
    if host.role.is_controller()
        && KeysOfController::new(&shared.keys, inputs.facts)
            .trusts_both()
            .is_some()
    {
        let bundle = arguments::bundle_path(authority::CA, host.flags.data_dir());
        flags.set_arg(
            "kube-controller-manager-extra-args",
            "--root-ca-file",
            &bundle,
        );
    }
    if needs_token_file(inputs, installed) {
        flags.set("token-file", host.token_path());
    } else if inputs.is_bootstrap {
        flags.take("token-file");
    }

    if let Some(name) = &host.hostname
        && takes_kubelet_arg(host.role, installed, "--hostname-override")
    {
        flags.set_kubelet_arg("--hostname-override", name);
    }
    if host.role.runs_pods()
        && flags.kubelet_arg("--hostname-override").is_none()
        && let Some(name) = inputs.joined().and_then(name_to_keep)
    {
        flags.set_kubelet_arg("--hostname-override", &name);
    }
    let has_own_address =
        flags.kubelet_arg("--node-ip").is_some() || flags.is_on("enable-cloud-provider");
    if takes_kubelet_arg(host.role, installed, "--node-ip")
        && !has_own_address
        && let Some(address) = shared.addresses.node_ip(host.id, inputs.joined())
    {
        flags.set_kubelet_arg("--node-ip", address);
    }
    flags
}
