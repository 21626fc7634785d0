//! `--hosts`: picking hosts by name, address, role or glob.

use std::collections::{BTreeMap, BTreeSet};

use super::{Host, HostId};

/// The terms of `--hosts`. Without any, it picks every host.
#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<String>);

/// A term that picks nothing, which is most likely a typing mistake.
#[derive(Debug, thiserror::Error)]
#[error("--hosts {0} matches no host; give an address, a host name, a role or a glob")]
pub struct NoMatch(String);

fn all(hosts: &[Host]) -> BTreeSet<HostId> {
    hosts.iter().map(|host| host.id).collect()
}

fn matches(term: &str, host: &Host, own_name: Option<&str>) -> bool {
    // A glob such as `w*` is meant for names, so roles match whole.
    if term == host.role.name() || term == host.role.command() {
        return true;
    }
    let pattern = glob::Pattern::new(term).ok();
    let names = [
        Some(host.name.as_str()),
        Some(host.address()),
        host.hostname.as_deref(),
        host.private_address.as_deref(),
        own_name,
    ];
    names.into_iter().flatten().any(|name| {
        name.eq_ignore_ascii_case(term)
            || pattern
                .as_ref()
                .is_some_and(|glob| glob.matches(&name.to_lowercase()))
    })
}

impl Selector {
    pub fn new(terms: &[String]) -> Self {
        Self(
            terms
                .iter()
                .map(|term| term.trim().to_lowercase())
                .collect(),
        )
    }

    /// The hosts that could be picked. Where a term may be a name that only the host knows, all could.
    pub fn candidates(&self, hosts: &[Host]) -> BTreeSet<HostId> {
        if self.0.iter().any(|term| super::source::is_glob(term)) {
            return all(hosts);
        }
        self.pick(hosts, &BTreeMap::new())
            .unwrap_or_else(|_| all(hosts))
    }

    /// `own_names` has what the hosts call themselves, where that is known.
    pub fn pick(
        &self,
        hosts: &[Host],
        own_names: &BTreeMap<HostId, &str>,
    ) -> Result<BTreeSet<HostId>, NoMatch> {
        if self.0.is_empty() {
            return Ok(all(hosts));
        }
        let mut picked = BTreeSet::new();
        for term in &self.0 {
            let matching = hosts
                .iter()
                .filter(|host| matches(term, host, own_names.get(&host.id).copied()));
            let matching: Vec<HostId> = matching.map(|host| host.id).collect();
            if matching.is_empty() {
                return Err(NoMatch(term.clone()));
            }
            picked.extend(matching);
        }
        Ok(picked)
    }
}
