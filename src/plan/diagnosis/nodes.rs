//! The kubelets and their Nodes, in a cluster whose API works.

use std::collections::BTreeMap;

use super::host::Examined;
use super::{Diagnosis, has_young_controller};
use crate::facts::Destination;
use crate::k0s::config as k0s_config;
use crate::k8s::resources::Node;
use crate::plan::maintenance::diff::restart_command;
use crate::plan::membership::Unlisted;
use crate::plan::{Code, Finding, Inputs, Need, availability};
use crate::text::some_of;

const PRESSURES: [&str; 4] = [
    "DiskPressure",
    "MemoryPressure",
    "PIDPressure",
    "NetworkUnavailable",
];

/// The seconds since its kubelet renewed its Lease, once it has missed two renewals. It renews four
/// times in the Lease's duration.
fn silence(host: &Examined) -> Option<i64> {
    let vitals = host.inputs.observed.vitals.value()?;
    let name = host.node_name.as_ref()?.to_string();
    let tenure = vitals.leases.get(&("kube-node-lease".to_owned(), name))?;
    let age = vitals.since(tenure.renewed_at()?, host.facts?);
    (age > tenure.lease_duration_seconds / 2).then_some(age)
}

fn stale_lease(host: &Examined) -> Option<Finding> {
    let problem = format!("its kubelet last renewed its Lease {}s ago", silence(host)?);
    // A kubelet backs off while its API server is away.
    let may_catch_up = has_young_controller(host.inputs) && host.node?.is_ready();
    let code = if may_catch_up {
        Code::Settling
    } else {
        Code::LeaseStale
    };
    Some(code.about(host.entry, problem))
}

/// What the Node's conditions say against it.
fn complaint(node: &Node) -> Option<String> {
    if !node.is_ready() {
        let why = node
            .ready_condition()
            .map_or("it has no status", |ready| &ready.message);
        return Some(format!("is not Ready: {}", why.trim_end_matches('.')));
    }
    let mut conditions = node.status.conditions.iter();
    let pressure = conditions.find(|condition| {
        condition.status == "True" && PRESSURES.contains(&condition.r#type.as_str())
    })?;
    Some(format!("has {}: {}", pressure.r#type, pressure.message))
}

fn node(host: &Examined) -> Option<Finding> {
    if host
        .inputs
        .observed
        .node(host.node_name.as_ref()?)
        .is_absent()
    {
        let finding = Code::NodeMissing.about(host.entry, "its Node does not exist");
        return Some(finding.with_fix(format!(
            "{} registers it again",
            restart_command(host.entry)
        )));
    }
    let problem = format!("its Node {}", complaint(host.node?)?);
    Some(Code::NodeNotReady.about(host.entry, problem))
}

fn fault(host: &Examined) -> Option<Finding> {
    host.crash_loop()
        .or_else(|| host.any_component_fault())
        .or_else(|| stale_lease(host))
        .or_else(|| node(host))
}

/// The server that a worker calls, unless it balances its calls itself.
fn api_server<'a>(host: &Examined<'a>) -> Option<&'a str> {
    let config = host
        .inputs
        .observed
        .model_controller()?
        .k0s_config()
        .unwrap_or_default();
    if host.entry.role.is_controller() || k0s_config::balances_on_nodes(config) {
        return None;
    }
    host.facts?.api_server()
}

/// One fault for all the workers that cannot connect to one address.
fn examine_routes(inputs: Inputs, ailing: &[&Examined], diagnosis: &mut Diagnosis) {
    let mut cut_off: BTreeMap<&str, Vec<&Examined>> = BTreeMap::new();
    let mut unasked = BTreeMap::new();
    for host in ailing.iter().filter(|host| !host.is_put_aside()) {
        let Some(url) = api_server(host) else {
            continue;
        };
        match inputs.observed.reaches_api.get(&host.entry.id) {
            Some(reaches) if reaches.value() == Some(&false) => {
                cut_off.entry(url).or_default().push(host)
            }
            Some(_) => {}
            None => unasked.extend(Destination::of_url(url).map(|server| (host.entry.id, server))),
        }
    }
    for (url, hosts) in cut_off {
        let names = some_of(hosts.iter().map(|host| &host.entry.name), 6);
        diagnosis.add(
            Code::ApiUnreachable
                .about_cluster(format!("{names} cannot connect to the API at {url}")),
        );
        diagnosis
            .explained
            .extend(hosts.iter().map(|host| host.entry.id));
    }
    if !unasked.is_empty() {
        diagnosis.needs.push(Need::ApiServers(unasked));
    }
}

pub fn examine(inputs: Inputs, hosts: &[Examined], diagnosis: &mut Diagnosis) {
    let (observed, mut ailing) = (inputs.observed, Vec::new());
    for host in hosts {
        if diagnosis.explained.contains(&host.entry.id) || fault(host).is_none() {
            continue;
        }
        let controller = host
            .facts
            .and_then(|facts| availability::only_controller_of(inputs, facts));
        if controller.is_some_and(|id| !observed.control_plane.is_ready(id))
            && !diagnosis.is_healthy()
        {
            diagnosis.explained.insert(host.entry.id);
        } else {
            ailing.push(host);
        }
    }
    examine_routes(inputs, &ailing, diagnosis);
    diagnosis.examine(ailing, fault);

    if inputs.is_narrowed() || !diagnosis.is_healthy() {
        return;
    }
    for name in Unlisted::find(inputs).nodes {
        if let Some(complaint) = observed.node(name).value().and_then(|node| complaint(node)) {
            let problem = format!("the Node {name}, which the file does not list, {complaint}");
            diagnosis.add(Code::NodeNotReady.about_cluster(problem));
        }
    }
}
