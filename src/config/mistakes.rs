//! Mistakes that k0s or the kubelet would show only on a host. They do not stop a load: a cluster may
//! run with one already, and only a plan can tell. `validate` takes them for errors.

use std::net::IpAddr;

use serde_json::Value;

use super::K0S_YAML;
use super::diagnostic::{Diagnostics, Place};
use super::k0s_yaml::Layers;
use super::tree::{self, YamlNode};
use super::{Cluster, Host, Mistake, MistakeSubject, host_k0s_yaml, misplaced};
use crate::k0s::config::{Database, VRRP_INSTANCES};
use crate::k0s::schema::{self, Problem, ProblemKind};
use crate::k0s::{Role, config as k0s_config, refusals, table};
use crate::text::did_you_mean;

/// A better message for a key that k0s.yaml lacks here, if the file has it at another level.
fn misplaced_key(problem: &Problem) -> Option<String> {
    if problem.kind != ProblemKind::UnknownKey {
        return None;
    }
    let below = problem.path.iter().map(String::as_str);
    let hint = misplaced::hint(&Vec::from_iter(K0S_YAML.into_iter().chain(below)))?;
    Some(format!(
        "k0s.yaml has no key `{}` here{hint}",
        problem.path.last()?
    ))
}

/// The item of `installFlags` that holds `text`.
fn flag_with<'a>(host: &'a YamlNode, text: &str) -> &'a Place {
    let flags = host.at("installFlags");
    let mut items = flags.items().iter();
    let item = items.rfind(|item| item.text().is_some_and(|item| item.contains(text)));
    &item.unwrap_or(flags).place
}

/// False for `0.0.0.0`, which stands for each host's own addresses.
fn is_one_address(address: &str) -> bool {
    !address
        .parse::<IpAddr>()
        .is_ok_and(|ip| ip.is_unspecified())
}

struct Search<'a> {
    cluster: &'a Cluster,
    layers: &'a Layers<'a>,
    found: &'a mut Diagnostics,
    mistakes: Vec<Mistake>,
}

impl Search<'_> {
    fn report(&mut self, is_sure: bool, place: &Place, message: String, subject: MistakeSubject) {
        let is_listed = |known: &Mistake| known.place == *place && known.message == message;
        if !is_sure {
            self.found.warn(place, message);
        } else if !self.mistakes.iter().any(is_listed) {
            self.mistakes.push(Mistake {
                place: place.clone(),
                message,
                subject,
            });
        }
    }

    /// Whether the version, if one is pinned, is in the table, and the controllers get this k0s.yaml.
    fn knows_settings(&self) -> bool {
        self.cluster.version.as_ref().is_none_or(table::describes) && self.cluster.gives_settings()
    }

    fn settings(&mut self, config: &Value, layers: &Layers) {
        for problem in schema::problems(config, self.cluster.schema_target()) {
            if let Some(place) = layers.place_of(&problem.path) {
                let message = misplaced_key(&problem).unwrap_or_else(|| problem.message.clone());
                self.report(
                    self.knows_settings(),
                    place,
                    message,
                    MistakeSubject::Setting(problem),
                );
            }
        }
    }

    /// k0s only logs this, and installs the chart with its defaults.
    fn chart_values(&mut self) {
        let charts = k0s_config::items(self.cluster.config(), k0s_config::CHARTS);
        for (position, chart) in charts.iter().enumerate() {
            let values = chart["values"].as_str().unwrap_or_default();
            let pointer = format!("{}/{position}/values", k0s_config::CHARTS);
            let path: Vec<String> = pointer.split('/').skip(1).map(str::to_owned).collect();
            if !tree::value(values).is_some_and(|data| data.is_object() || data.is_null())
                && let Some(place) = self.layers.place_of(&path)
            {
                let message = "these `values` are not a YAML map with each key once".to_owned();
                self.report(
                    self.knows_settings(),
                    place,
                    message,
                    MistakeSubject::ChartValues(values.to_owned()),
                );
            }
        }
    }

    /// A setting that does not go with the roles of the hosts, or with their number.
    fn layout(&mut self) {
        let config = self.cluster.config();
        let controllers = Vec::from_iter(self.cluster.controllers().filter(|host| !host.reset));
        let mut problems = Vec::new();
        if controllers.len() > 1 && Database::of(config, Role::Controller) == Some(Database::Sqlite)
        {
            problems.push(("/spec/storage", "kine on SQLite serves one controller; use etcd, or give kine a shared `dataSource`"));
        }
        let is_on = |pointer: &str| config.pointer(pointer) == Some(&Value::Bool(true));
        if controllers.iter().any(|host| host.role == Role::Single) {
            for (pointer, message) in [
                (
                    "/spec/network/nodeLocalLoadBalancing/enabled",
                    "k0s has no `nodeLocalLoadBalancing` on a `single` host",
                ),
                (
                    "/spec/network/controlPlaneLoadBalancing/enabled",
                    "k0s has no `controlPlaneLoadBalancing` on a `single` host",
                ),
            ] {
                if is_on(pointer) {
                    problems.push((pointer, message));
                }
            }
        }
        if controllers.len() > 1
            && is_on("/spec/api/onlyBindToAddress")
            && k0s_config::text(config, k0s_config::API_ADDRESS).is_some_and(is_one_address)
        {
            problems.push((
                k0s_config::API_ADDRESS,
                "with `onlyBindToAddress`, every controller would listen on this one address. Leave it out, and each gets its own `privateAddress`",
            ));
        }
        for (pointer, message) in problems {
            self.report_at(pointer, message, MistakeSubject::Layout);
        }
        for (position, instance) in k0s_config::items(config, VRRP_INSTANCES).iter().enumerate() {
            if controllers.len() > 1
                && is_on("/spec/network/controlPlaneLoadBalancing/enabled")
                && k0s_config::text(instance, "/unicastSourceIP").is_some()
            {
                let message = "every controller would get this `unicastSourceIP`. Leave it out and keep `unicastPeers`, even if empty, and each gets its own";
                self.report_at(
                    &format!("{VRRP_INSTANCES}/{position}/unicastSourceIP"),
                    message,
                    MistakeSubject::UnicastSource,
                );
            }
        }
    }

    fn report_at(&mut self, pointer: &str, message: &str, subject: MistakeSubject) {
        let path = Vec::from_iter(pointer.split('/').skip(1).map(str::to_owned));
        if let Some(place) = self.layers.place_of(&path) {
            self.report(
                self.cluster.gives_settings(),
                place,
                message.to_owned(),
                subject,
            );
        }
    }

    fn address(&mut self, host: &Host, node: &YamlNode) {
        let config = self.cluster.config();
        if self.cluster.k0s_config.is_none() {
            return;
        }
        let stated = host
            .flags
            .kubelet_arg("--node-ip")
            .or(host.private_address.as_deref());
        let own = stated.unwrap_or(host.address());
        let may_use_another = stated.is_none() && host.private_interface.is_some();
        // Such a provider may have a pod range of its own.
        let is_custom = config["spec"]["network"]["provider"] == "custom";
        for address in own
            .split(',')
            .filter_map(|text| text.parse::<IpAddr>().ok())
        {
            for range in schema::ranges(config) {
                if range.network.contains(&address) {
                    let message = format!(
                        "{address} is inside `{}` {}; give the cluster another range",
                        range.key(),
                        range.network
                    );
                    let is_sure = self.knows_settings()
                        && !may_use_another
                        && !(range.is_for_pods && is_custom);
                    self.report(
                        is_sure,
                        &node.place,
                        message,
                        MistakeSubject::HostInRange(host.id, range),
                    );
                }
            }
        }
    }

    fn flags(&mut self, host: &Host, node: &YamlNode) {
        for refusal in refusals::of(&host.flags, host.role, self.cluster.version.as_ref()) {
            let (place, message) = (flag_with(node, &refusal.written), refusal.message.clone());
            self.report(
                refusal.is_sure,
                place,
                message,
                MistakeSubject::Flag(refusal),
            );
        }
    }

    fn profile(&mut self, host: &Host, node: &YamlNode) {
        let cluster = self.cluster;
        let known = k0s_config::profile_names(cluster.config());
        let Some(name) = host
            .flags
            .text("profile")
            .filter(|name| !known.contains(name))
        else {
            return;
        };
        let may_be_in_api = cluster.dynamic_config
            || cluster
                .controllers()
                .any(|host| host.flags.disables("worker-config"));
        let is_sure = self.knows_settings() && !may_be_in_api;
        let doubt = if is_sure {
            ""
        } else {
            ", so the cluster has to have it already"
        };
        let hint = did_you_mean(name, known, "");
        let message = format!("`workerProfiles` has no `{name}`{doubt}{hint}");
        self.report(
            is_sure,
            flag_with(node, "--profile"),
            message,
            MistakeSubject::Profile(name.to_owned()),
        );
    }
}

/// Those that are not sure, as with a version that the table lacks, go into `found` as warnings.
pub fn find(
    cluster: &Cluster,
    nodes: &[&YamlNode],
    layers: &Layers,
    found: &mut Diagnostics,
) -> Vec<Mistake> {
    let mut search = Search {
        cluster,
        layers,
        found,
        mistakes: Vec::new(),
    };
    search.settings(cluster.config(), layers);
    search.chart_values();
    search.layout();
    for (host, node) in cluster
        .hosts
        .iter()
        .zip(nodes)
        .filter(|(host, _)| !host.reset)
    {
        search.address(host, node);
        if !host.k0s_config.is_null() {
            let own = layers.with(node.at(host_k0s_yaml::KEY));
            search.settings(&host.config_over(cluster.config()), &own);
        }
        search.flags(host, node);
        if host.role.runs_pods() {
            search.profile(host, node);
        }
    }
    search.mistakes.sort_by(|a, b| a.place.cmp(&b.place));
    search.mistakes
}
