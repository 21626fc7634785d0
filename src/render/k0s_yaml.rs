//! One controller's k0s.yaml: the user's configuration, with that controller's addresses.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::keys::KeysOfController;
use super::notes::{HEADER, Notes};
use super::{ClusterInputs, HostInputs, arguments, unicast};
use crate::config::tree;
use crate::facts::HostFacts;
use crate::k0s::config::{self as k0s_config, API_ADDRESS, PEER_ADDRESS, SANS, Storage};

/// A controller's k0s.yaml, and what it means to a restart.
#[derive(Clone)]
pub struct K0sYaml {
    pub value: Value,
    pub text: String,
    pub meaning: BTreeMap<String, String>,
    /// The meaning of the file that is on the host; empty if there is none, and absent if it is not YAML.
    pub on_disk: Option<BTreeMap<String, String>>,
    /// `meaning` and `on_disk`, with the settings that a dynamic configuration takes out of them.
    pub whole: BTreeMap<String, String>,
    pub whole_on_disk: Option<BTreeMap<String, String>>,
}

/// The names that muster has added to the host's certificate for controllers.
fn added_names(facts: Option<&HostFacts>) -> Vec<String> {
    facts.and_then(Notes::of).unwrap_or_default().controllers
}

/// Settings that are taken from a host.
struct Inherited {
    config: Value,
    /// Whether its file says that they did not come from k0sctl.yaml.
    is_marked: bool,
}

fn inherited(facts: &HostFacts) -> Option<Inherited> {
    let written = facts.installation.written_config.clone();
    let mut config = written.filter(Value::is_object)?;
    arguments::take_out(&mut config, &facts.paths.data_dir);
    let added = added_names(Some(facts));
    let mut sans = k0s_config::strings(&config, SANS);
    sans.retain(|san| !added.iter().any(|name| name == san));
    let sans = json!(sans);
    k0s_config::set(&mut config, SANS, sans);
    let is_marked = Notes::of(facts).is_none_or(|notes| notes.is_inherited);
    Some(Inherited { config, is_marked })
}

/// Where the file gives no settings: the host's own, or for a new controller another's, without
/// that controller's address.
fn from_hosts(shared: &ClusterInputs, inputs: &HostInputs) -> Option<Inherited> {
    let own = inputs.facts.and_then(inherited);
    if own.is_some() || inputs.joined().is_some() {
        return own;
    }
    let mut copy = inherited(shared.joined_controller?)?;
    k0s_config::merge(
        &mut copy.config,
        &json!({"spec": {"api": {"address": null}}}),
    );
    Some(copy)
}

/// Settings that are taken from a host have its addresses in them.
fn without_former_addresses(mut config: Value, shared: &ClusterInputs) -> Value {
    let former = &shared.addresses.former;
    if k0s_config::text(&config, API_ADDRESS).is_some_and(|address| former.contains(address)) {
        k0s_config::merge(&mut config, &json!({"spec": {"api": {"address": null}}}));
    }
    config
}

fn set_api_address(
    config: &mut Value,
    shared: &ClusterInputs,
    inputs: &HostInputs,
    in_use: Option<&Value>,
) {
    let private = shared.addresses.private(inputs.host.id);
    let own = private.unwrap_or(inputs.host.address());
    if let Some(address) = shared.addresses.moves_to(inputs.host.id) {
        return k0s_config::set(config, API_ADDRESS, address.into());
    }
    if let Some(address) = in_use.and_then(|old| k0s_config::text(old, API_ADDRESS))
        && (address == own
            || inputs
                .joined()
                .is_some_and(|facts| facts.has_address(address)))
    {
        k0s_config::set(config, API_ADDRESS, address.into());
        return;
    }
    let needs_ipv6 = in_use.is_none() && k0s_config::prefers_ipv6(config);
    let would_pick_shared =
        in_use.is_none() && private.is_some() && shared.addresses.default_is_shared(inputs.host.id);
    if config["spec"]["api"]["onlyBindToAddress"] == true || needs_ipv6 || would_pick_shared {
        k0s_config::set(config, API_ADDRESS, own.into());
    }
}

fn set_peer_address(
    config: &mut Value,
    shared: &ClusterInputs,
    inputs: &HostInputs,
    in_use: Option<&Value>,
) {
    let host = inputs.host;
    if k0s_config::text(&host.k0s_config, PEER_ADDRESS).is_some() {
        return;
    }
    let private = shared.addresses.private(host.id);
    let peer = match in_use.map(|old| k0s_config::text(old, PEER_ADDRESS)) {
        Some(old) => shared.addresses.moves_to(host.id).or(old),
        None if config.pointer(PEER_ADDRESS).is_some() => private.or(Some(host.address())),
        None => private,
    };
    if let Some(peer) = peer {
        k0s_config::set(config, PEER_ADDRESS, peer.into());
    } else if let Some(Value::Object(etcd)) = config.pointer_mut("/spec/storage/etcd") {
        etcd.remove("peerAddress");
    }
}

/// Puts every controller's address in the certificate, and returns those that were not there.
fn add_sans(config: &mut Value, addresses: &[String]) -> Vec<String> {
    let given = k0s_config::strings(config, SANS);
    let added: Vec<String> = addresses
        .iter()
        .filter(|address| !given.contains(&address.as_str()))
        .cloned()
        .collect();
    let all: Value = given
        .into_iter()
        .chain(added.iter().map(String::as_str))
        .collect();
    k0s_config::set(config, SANS, all);
    added
}

fn add_arguments(config: &mut Value, shared: &ClusterInputs, inputs: &HostInputs) {
    let data_dir = inputs.host.flags.data_dir();
    let keys = KeysOfController::new(&shared.keys, inputs.facts);
    if keys.keyring.is_some_and(|keyring| keyring.text().is_some()) {
        arguments::add_encryption(config, data_dir);
    }
    if shared.cluster.options.audit_log {
        arguments::add_audit_log(config, data_dir);
    }
    if let Some(rotation) = keys.trusts_both() {
        arguments::add_bundles(config, rotation, data_dir);
    }
}

fn meaning_on_disk(
    shared: &ClusterInputs,
    facts: Option<&HostFacts>,
    dynamic: bool,
) -> Option<BTreeMap<String, String>> {
    let Some(facts) = facts.filter(|facts| facts.text(&facts.paths.config).is_some()) else {
        return Some(BTreeMap::new());
    };
    let mut implied = shared.addresses.past_and_present();
    implied.extend(added_names(Some(facts)));
    Some(k0s_config::meaning(
        facts.installation.written_config.as_ref()?,
        &implied,
        dynamic,
    ))
}

/// The file's text. One that has these settings, and these notes as comments, is left as it is, as a
/// new muster alone is no reason to write to a host.
fn text(config: &Value, notes: &Notes, facts: Option<&HostFacts>) -> String {
    let noted = notes.written_into(config);
    if let Some(facts) = facts
        && facts.installation.written_config.as_ref() == Some(config)
        && *config != noted
        && Notes::of(facts).as_ref() == Some(notes)
        && let Some(text) = facts.text(&facts.paths.config)
    {
        return text.to_owned();
    }
    format!("{HEADER}{}", tree::to_yaml(&noted))
}

impl K0sYaml {
    pub(super) fn render(shared: &ClusterInputs, inputs: &HostInputs) -> Self {
        let mut notes = Notes::default();
        notes.assumed_settings.clone_from(&shared.profiles.assumed);
        notes.is_followed = shared.dynamic.as_ref().is_some_and(|edit| edit.is_followed);
        let mut value = json!({});
        if let Some(given) = &shared.cluster.k0s_config {
            value = inputs.host.config_over(given);
            unicast::fill_in(&mut value, shared, inputs);
        } else if let Some(Inherited { config, is_marked }) = from_hosts(shared, inputs) {
            value = without_former_addresses(config, shared);
            notes.is_inherited = is_marked;
        }
        for (key, default) in [
            ("apiVersion", "k0s.k0sproject.io/v1beta1"),
            ("kind", "ClusterConfig"),
        ] {
            if !value[key].is_string() {
                value[key] = default.into();
            }
        }
        let in_use = inputs.joined().and_then(HostFacts::settings_in_use);
        if k0s_config::text(&value, API_ADDRESS).is_none() {
            set_api_address(&mut value, shared, inputs, in_use.as_ref());
        }
        if Storage::of(&value, inputs.host.role) == Storage::Etcd {
            set_peer_address(&mut value, shared, inputs, in_use.as_ref());
        }
        add_arguments(&mut value, shared, inputs);
        let added_before = added_names(inputs.facts);
        let sans = shared
            .addresses
            .sans(added_before.iter().map(String::as_str));
        notes.controllers = add_sans(&mut value, &sans);
        let mut implied = shared.addresses.past_and_present();
        implied.extend(sans);

        Self {
            meaning: k0s_config::meaning(&value, &implied, shared.dynamic_config),
            on_disk: meaning_on_disk(shared, inputs.facts, shared.dynamic_config),
            whole: k0s_config::meaning(&value, &implied, false),
            whole_on_disk: meaning_on_disk(shared, inputs.facts, false),
            text: text(&value, &notes, inputs.facts),
            value,
        }
    }
}
