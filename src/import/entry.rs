//! One host's entry: what it takes for muster to give the host what it runs with.

use serde_json::{Map, Value, json};

use crate::config::Environment;
use crate::edit::inventory::InventoryHost;
use crate::edit::variables::Variables;
use crate::facts::HostFacts;
use crate::k0s::{self, Flags, Role};
use crate::mask;
use crate::render::environment;

/// The flags without those that muster adds itself, or that the role stands for.
fn own_flags(facts: &HostFacts) -> Flags {
    let mut flags = facts
        .flags()
        .unwrap_or_default()
        .without_defaults(facts.version().as_ref());
    for name in ["enable-worker", "single", "enable-dynamic-config"] {
        flags.take(name);
    }
    let usual = Flags::default();
    let paths = [
        ("data-dir", usual.data_dir()),
        ("config", usual.config_path()),
        ("token-file", k0s::TOKEN_PATH),
    ];
    for (name, path) in paths {
        if flags.text(name) == Some(path) {
            flags.take(name);
        }
    }
    flags
}

/// A flag with a variable for each of its nested values that may be a secret.
fn install_flag(flag: &str, variables: &mut Variables) -> String {
    let Some((name, nested)) = flag
        .split_once('=')
        .filter(|(name, _)| name.ends_with("-extra-args"))
    else {
        return flag.to_owned();
    };
    let words = nested.split(' ').map(|word| match word.split_once('=') {
        Some((key, value)) if mask::suggests_secret(word) => {
            format!("{key}={}", variables.hide(key, value))
        }
        None if !word.starts_with('-') && !mask::harmless(word) => variables.hide(name, word),
        _ => word.to_owned(),
    });
    format!("{name}={}", Vec::from_iter(words).join(" "))
}

/// Any variable may be a secret, unless its value or its name says what it is.
fn variables_of(facts: &HostFacts, variables: &mut Variables) -> Environment {
    let mut environment = match facts.process {
        Some(_) => environment::running(facts, &Environment::new()),
        None => environment::installed(facts),
    };
    for (name, value) in &mut environment {
        let is_plain_proxy = name.to_uppercase().ends_with("_PROXY") && !value.contains('@');
        if !is_plain_proxy && !mask::harmless_as(name, value) {
            *value = variables.hide(name, value);
        }
    }
    environment
}

pub fn describe(
    host: &InventoryHost,
    facts: &HostFacts,
    variables: &mut Variables,
) -> InventoryHost {
    let (mut flags, role, peer) = (own_flags(facts), facts.role(), facts.peer_address());
    let mut settings: Map<String, Value> = Map::new();
    let mut private_address = peer
        .clone()
        .filter(|peer| *peer != host.address && facts.has_address(peer));
    // On a `single` host k0sctl does nothing with these two keys.
    if role != Some(Role::Single) {
        let name = flags.take_kubelet_arg("--hostname-override");
        settings.extend(name.map(|name| ("hostname".to_owned(), name.into())));
        let first_ip = flags
            .kubelet_arg("--node-ip")
            .and_then(|pair| pair.split(',').next());
        let is_peer = peer.as_deref().is_none_or(|peer| Some(peer) == first_ip);
        // Under a cloud provider, `privateAddress` does not reach the kubelet.
        if first_ip.is_some() && is_peer && !flags.is_on("enable-cloud-provider") {
            private_address = flags.take_kubelet_arg("--node-ip");
        }
    }
    // `privateAddress` would add `--node-ip` to a kubelet that runs without it.
    if role.is_some_and(Role::runs_pods)
        && facts
            .flags()
            .unwrap_or_default()
            .kubelet_arg("--node-ip")
            .is_none()
    {
        private_address = None;
    }
    let install_flags = Vec::from_iter(
        flags
            .argv()
            .iter()
            .map(|flag| install_flag(flag, variables)),
    );
    if !install_flags.is_empty() {
        settings.insert("installFlags".to_owned(), json!(install_flags));
    }
    let environment = variables_of(facts, variables);
    if !environment.is_empty() {
        settings.insert("environment".to_owned(), json!(environment));
    }
    let program = facts.argv().and_then(<[String]>::first);
    if let Some(path) = program.filter(|path| *path != k0s::BINARY_PATH) {
        settings.insert("k0sInstallPath".to_owned(), json!(path));
    }
    InventoryHost {
        role,
        private_address,
        settings,
        ..host.clone()
    }
}

/// For a host that does not answer, or has no service of k0s's. No run may take it for a bare one.
pub fn put_aside(host: &InventoryHost) -> InventoryHost {
    InventoryHost {
        settings: Map::from_iter([("maintenance".to_owned(), true.into())]),
        ..host.clone()
    }
}
