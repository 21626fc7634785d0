//! Taking a host out: what the cluster knows it as, and what is deleted from it.

use std::collections::BTreeSet;

use super::{Action, Cause, HostPlan, Notes, Reason};
use crate::config::Host;
use crate::host::{Site, VITAL, Wipe};
use crate::k0s::config::{self as k0s_config, PEER_ADDRESS};
use crate::observe::{Facts, Survey};
use crate::render::ledger::Ledger;

fn is_named(host: &Host, address: &str) -> bool {
    host.address() == address
        || host
            .private_address
            .iter()
            .flat_map(|pair| pair.split(','))
            .any(|own| own == address)
}

/// The Node of a host that could not be asked.
pub(super) fn find_node(host: &Host, survey: &Survey) -> Option<String> {
    let nodes = &survey
        .api
        .as_ref()
        .ok()
        .filter(|_| host.role.runs_pods())?
        .nodes;
    let by_name = host
        .hostname
        .as_deref()
        .or(host.flags.kubelet_arg("--hostname-override"));
    let by_address = || {
        nodes.iter().find(|(name, node)| {
            **name == host.address() || node.internal_ips().any(|ip| is_named(host, ip))
        })
    };
    match by_name {
        Some(name) => Some(name.to_lowercase()).filter(|name| nodes.contains_key(name)),
        None => by_address().map(|(name, _)| name.clone()),
    }
}

/// The etcd member that a controller is, or was before it was wiped.
pub(super) fn find_member(host: &Host, index: usize, survey: &Survey) -> Option<String> {
    let plane = &survey.control_plane;
    let facts = survey.facts(index);
    let configured = facts.and_then(Facts::k0s_config);
    let is_own = |address: &str| {
        is_named(host, address)
            || facts.is_some_and(|facts| facts.has_address(address))
            || configured
                .as_ref()
                .and_then(|config| k0s_config::text(config, PEER_ADDRESS))
                == Some(address)
    };
    let is_anothers = |id: &String| {
        plane
            .health
            .iter()
            .any(|(other, health)| *other != index && health.member.as_ref() == Some(id))
    };
    let own = plane
        .health
        .get(&index)
        .and_then(|health| health.member.as_ref());
    let mut members = plane
        .members
        .iter()
        .flatten()
        .filter(|member| !is_anothers(&member.id));
    members
        .find(|member| own.map_or_else(|| is_own(member.address()), |own| *own == member.id))
        .map(|member| member.id.clone())
}

/// Whether there is anything of k0s on the host.
pub fn is_installed(facts: &Facts) -> bool {
    facts.argv().is_some() || facts.joined() || facts.has_ca_key || facts.half_reset
}

pub(super) fn plan(plan: &mut HostPlan, host: &Host, survey: &Survey, notes: &mut Notes) {
    let facts = survey.facts(plan.index);
    let own_name = facts.filter(|_| host.role.runs_pods()).map(|facts| {
        let stated = host
            .hostname
            .as_ref()
            .filter(|_| facts.flags().is_none())
            .map(|name| name.to_lowercase());
        stated.unwrap_or_else(|| {
            facts.node_name(&facts.flags().unwrap_or_else(|| host.flags.clone()))
        })
    });
    // A replacement may have taken the name over.
    let is_taken = |name: &String| {
        survey.seen().any(|(i, other)| {
            i != plan.index
                && other.joined()
                && other
                    .flags()
                    .is_some_and(|flags| other.node_name(&flags) == *name)
        })
    };
    plan.node = own_name
        .or_else(|| find_node(host, survey))
        .filter(|name| survey.node(name).is_some() && !is_taken(name));

    let mut say = |statement: String| plan.reasons.push(Reason::new(Cause::Request, statement));
    plan.node
        .iter()
        .for_each(|name| say(format!("its Node {name} is deleted")));
    if host.role.is_controller() && find_member(host, plan.index, survey).is_some() {
        say("it leaves etcd".to_owned());
    }
    if let Some(facts) = facts.filter(|facts| is_installed(facts)) {
        match erasure(host, facts, &[]) {
            Ok((site, _)) => say(format!("k0s and {} are deleted from it", site.data_dir)),
            Err(problem) => notes.refuse(host, problem),
        }
    } else if facts.is_none() {
        notes.warn(
            host,
            "it cannot be reached, so it is not cleaned; wipe it before it comes back",
        );
    }
    if !plan.reasons.is_empty() {
        plan.action = Action::Remove;
    }
}

/// What a reset deletes from a host, by the paths that were really installed.
pub fn erasure(host: &Host, facts: &Facts, keep: &[String]) -> Result<(Site, Wipe), String> {
    let flags = facts.flags().unwrap_or_else(|| host.flags.clone());
    let binary = facts
        .argv()
        .and_then(|argv| argv.into_iter().next())
        .unwrap_or_else(|| facts.binary_path().to_owned());
    let site = Site {
        service: facts.site.service,
        binary: Some(binary.clone()),
        data_dir: flags.data_dir().to_owned(),
        kubelet_dir: flags.kubelet_dir(),
        config: flags.config_path().to_owned(),
        token: flags
            .text("token-file")
            .unwrap_or(host.token_path())
            .to_owned(),
    };
    if let Some(path) = [&site.data_dir, &site.kubelet_dir]
        .into_iter()
        .find(|path| VITAL.contains(&path.as_str()) || !path.starts_with('/'))
    {
        return Err(format!(
            "k0s was installed into {path}, which holds more than k0s; clean this host by hand"
        ));
    }
    let ledger = Ledger::read(facts).map_err(|error| error.to_string())?;
    let listed = |orphan: bool| {
        ledger
            .files
            .iter()
            .filter(move |(_, entry)| entry.orphan == orphan && (orphan || !entry.replaced))
            .map(|(path, _)| path.clone())
    };
    let marked = host
        .files
        .iter()
        .filter(|file| file.orphan)
        .map(|file| file.path.clone());
    let earlier = facts
        .text(&format!("{}/keep", crate::observe::STATE_DIR))
        .unwrap_or_default()
        .lines()
        .filter(|line| !line.is_empty())
        .map(str::to_owned);
    let keep: BTreeSet<String> = keep
        .iter()
        .cloned()
        .chain(listed(true))
        .chain(marked)
        .chain(earlier)
        .collect();

    let mut files: BTreeSet<String> = listed(false).chain([site.token.clone()]).collect();
    files.extend(facts.is_controller().then(|| site.config.clone()));
    // k0s writes this one itself, unless the user has taken it over.
    files.extend(
        facts
            .text(crate::k0s::CONTAINERD_CONFIG)
            .filter(|text| text.contains("k0s_managed=true"))
            .map(|_| crate::k0s::CONTAINERD_CONFIG.to_owned()),
    );
    files.extend(
        (host.binary != crate::config::Binary::Existing && is_installed(facts)).then_some(binary),
    );
    let users = if facts.is_controller() {
        k0s_config::system_users(&facts.k0s_config().unwrap_or_default())
    } else {
        BTreeSet::new()
    };
    Ok((
        site,
        Wipe {
            files: Vec::from_iter(files),
            users: Vec::from_iter(users),
            keep: Vec::from_iter(keep),
        },
    ))
}
