//! One controller's k0s.yaml: the user's configuration, with that controller's addresses.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Setting, Subject};
use crate::k0s::config::{self as k0s_config, API_ADDRESS, PEER_ADDRESS, SANS, Storage};
use crate::observe::Facts;

const HEADER: &str =
    "# Written by muster. Change k0sctl.yaml instead: an edit here is undone by the next apply.\n";
/// Marks a file whose settings came from the host, as k0sctl.yaml had none.
const INHERITED: &str = "# Settings: inherited";
/// Lists the names that were added for controllers, so that they are known as such after those have left.
const ADDED: &str = "# Controllers: ";

#[derive(Clone)]
pub struct K0sYaml {
    pub value: Value,
    pub text: String,
    pub meaning: BTreeMap<String, String>,
    /// The meaning of the file that is on the host; empty if there is none, and absent if it is not YAML.
    pub on_disk: Option<BTreeMap<String, String>>,
}

fn added_names(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .filter_map(|line| line.strip_prefix(ADDED))
        .flat_map(str::split_whitespace)
}

/// The host's own settings, where the file gives none and they are not just ones it used to give.
fn inherited(facts: &Facts) -> Option<Value> {
    let text = facts.text(&facts.site.config)?;
    let mut config = facts.k0s_config().filter(|config| {
        config.is_object() && (!text.starts_with(HEADER) || text.contains(INHERITED))
    })?;
    let sans: Vec<&str> = k0s_config::strings(&config, SANS)
        .into_iter()
        .filter(|san| !added_names(text).any(|added| added == *san))
        .collect();
    let sans = json!(sans);
    k0s_config::set(&mut config, SANS, sans);
    Some(config)
}

/// Another controller's settings for a new one, without that controller's addresses.
fn copied(model: &Facts, subject: &Subject) -> Option<Value> {
    let mut config = inherited(model).filter(|_| !subject.facts.is_some_and(Facts::joined))?;
    k0s_config::merge(&mut config, &json!({"spec": {"api": {"address": null}}}));
    Some(config)
}

fn set_addresses(config: &mut Value, setting: &Setting, subject: &Subject) {
    let (host, addresses) = (&setting.cluster.hosts[subject.index], setting.addresses);
    let private = addresses.private(subject.index);
    let own = private.unwrap_or(host.address());
    let joined = subject.facts.filter(|facts| facts.joined());
    // A file of ours that has gone missing is made again as it first was.
    let present = joined.and_then(|facts| {
        facts.k0s_config().or_else(|| {
            super::Revision::running(facts)
                .is_none()
                .then_some(Value::Null)
        })
    });
    let in_use = |pointer: &str| {
        present
            .as_ref()
            .and_then(|config| k0s_config::text(config, pointer))
    };

    if k0s_config::text(config, API_ADDRESS).is_none() {
        let network = &config["spec"]["network"];
        let needed = config["spec"]["api"]["onlyBindToAddress"] == true
            || (network["nodeLocalLoadBalancing"]["enabled"] == true
                && network["dualStack"]["primaryAddressFamily"] == "IPv6")
            || (present.is_none()
                && private.is_some()
                && addresses.default_is_shared(subject.index));
        let kept = in_use(API_ADDRESS).filter(|address| {
            *address == own || joined.is_some_and(|facts| facts.has_address(address))
        });
        if let Some(address) = kept.or(needed.then_some(own)) {
            k0s_config::set(config, API_ADDRESS, address.into());
        }
    }
    if Storage::of(config, host.role) == Storage::Etcd {
        let peer = match (&present, in_use(PEER_ADDRESS)) {
            (Some(_), Some(_)) if addresses.is_stated(subject.index) && private.is_some() => {
                private
            }
            (Some(_), in_use) => in_use,
            (None, _) => private.or(config.pointer(PEER_ADDRESS).map(|_| own)),
        };
        match (
            peer,
            config
                .pointer_mut("/spec/storage/etcd")
                .and_then(Value::as_object_mut),
        ) {
            (Some(peer), _) => k0s_config::set(config, PEER_ADDRESS, peer.into()),
            (None, Some(etcd)) => drop(etcd.remove("peerAddress")),
            (None, None) => {}
        }
    }
}

impl K0sYaml {
    pub(super) fn render(setting: &Setting, subject: &Subject) -> Self {
        let own_or_model = || {
            subject
                .facts
                .and_then(inherited)
                .or_else(|| copied(setting.model?, subject))
        };
        let from_host = setting
            .cluster
            .k0s_config
            .is_none()
            .then(own_or_model)
            .flatten();
        let mut header = format!(
            "{HEADER}{}",
            if from_host.is_some() {
                format!("{INHERITED}\n")
            } else {
                String::new()
            }
        );
        let mut value = setting
            .cluster
            .k0s_config
            .clone()
            .or(from_host)
            .unwrap_or_else(|| json!({}));
        for (key, default) in [
            ("apiVersion", "k0s.k0sproject.io/v1beta1"),
            ("kind", "ClusterConfig"),
        ] {
            if !value[key].is_string() {
                value[key] = default.into();
            }
        }
        set_addresses(&mut value, setting, subject);
        let mut sans: Vec<String> = k0s_config::strings(&value, SANS)
            .into_iter()
            .map(str::to_owned)
            .collect();
        let added: Vec<String> = setting
            .addresses
            .sans
            .iter()
            .filter(|address| !sans.contains(address))
            .cloned()
            .collect();
        header += &format!("{ADDED}{}\n", added.join(" "));
        sans.extend(added);
        k0s_config::set(&mut value, SANS, sans.into());

        let known = &setting.addresses.known;
        let on_disk = match subject
            .facts
            .and_then(|facts| Some((facts, facts.text(&facts.site.config)?)))
        {
            None => Some(BTreeMap::new()),
            Some((facts, text)) => {
                let implied: BTreeSet<String> = known
                    .iter()
                    .cloned()
                    .chain(added_names(text).map(str::to_owned))
                    .collect();
                facts
                    .k0s_config()
                    .map(|config| k0s_config::meaning(&config, &implied, setting.dynamic_config))
            }
        };
        let text = header + &crate::config::tree::to_yaml(&value);
        Self {
            meaning: k0s_config::meaning(&value, known, setting.dynamic_config),
            on_disk,
            text,
            value,
        }
    }
}
