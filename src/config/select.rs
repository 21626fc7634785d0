//! `--hosts`: picking hosts by name, address, role, group, glob or label, and leaving some out.

use std::collections::{BTreeMap, BTreeSet};

use super::{Host, HostId, groups};

/// The terms of `--hosts`. Without any that adds a host, it starts from all of them.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    included: Vec<SelectorTerm>,
    excluded: Vec<SelectorTerm>,
}

#[derive(Clone, Debug)]
enum SelectorTerm {
    /// A name, an address, a role, a group or a glob, in lower case.
    Name(String),
    Label {
        key: String,
        value: String,
    },
}

/// What a host can be picked by, beyond the names in its entry.
#[derive(Default)]
pub struct Traits {
    pub names: Vec<String>,
    pub labels: Vec<(String, String)>,
}

/// Why no hosts can be picked. A term that picks nothing is most likely a typing mistake.
#[derive(Debug, thiserror::Error)]
pub enum NoMatch {
    #[error(
        "--hosts {0} matches no host; give an address, a host name, a role, a group, a glob or a Node's label"
    )]
    Term(String),
    #[error("--hosts leaves no host to work on")]
    Nothing,
    #[error("--hosts names a label, and the Nodes cannot be listed: {0}")]
    LabelsUnknown(String),
}

fn all(hosts: &[Host]) -> BTreeSet<HostId> {
    hosts.iter().map(|host| host.id).collect()
}

fn has_name(host: &Host, traits: &Traits, term: &str) -> bool {
    // A glob such as `w*` is meant for names, so roles and groups match whole.
    let is_listed = host.groups.iter().any(|name| name.to_lowercase() == term);
    if is_listed || groups::implied_by(host.role).contains(&term) {
        return true;
    }
    let pattern = glob::Pattern::new(term).ok();
    let in_file = [
        Some(host.name.as_str()),
        Some(host.address()),
        host.hostname.as_deref(),
        host.private_address.as_deref(),
    ];
    let own = traits.names.iter().map(String::as_str);
    in_file.into_iter().flatten().chain(own).any(|name| {
        name.eq_ignore_ascii_case(term)
            || pattern
                .as_ref()
                .is_some_and(|glob| glob.matches(&name.to_lowercase()))
    })
}

impl SelectorTerm {
    fn parse(text: &str) -> Self {
        match text.split_once('=') {
            Some((key, value)) => Self::Label {
                key: key.trim().to_owned(),
                value: value.trim_start_matches('=').trim().to_owned(),
            },
            None => Self::Name(text.trim().to_lowercase()),
        }
    }

    fn label_key(&self) -> Option<&str> {
        match self {
            Self::Name(_) => None,
            Self::Label { key, .. } => Some(key),
        }
    }

    fn matches(&self, host: &Host, traits: &Traits) -> bool {
        match self {
            Self::Name(name) => has_name(host, traits, name),
            Self::Label { key, value } => traits.labels.iter().any(|(k, v)| k == key && v == value),
        }
    }

    fn pick(
        &self,
        hosts: &[Host],
        traits: &BTreeMap<HostId, Traits>,
    ) -> Result<BTreeSet<HostId>, NoMatch> {
        let none = Traits::default();
        let matching = hosts
            .iter()
            .filter(|host| self.matches(host, traits.get(&host.id).unwrap_or(&none)));
        let matching: BTreeSet<HostId> = matching.map(|host| host.id).collect();
        match self {
            _ if !matching.is_empty() => Ok(matching),
            Self::Name(name) => Err(NoMatch::Term(name.clone())),
            Self::Label { key, value } => Err(NoMatch::Term(format!("{key}={value}"))),
        }
    }

    /// The hosts that it picks, if the file alone tells.
    fn pick_offline(&self, hosts: &[Host]) -> Option<BTreeSet<HostId>> {
        match self {
            Self::Name(name) if !super::source::is_glob(name) => {
                self.pick(hosts, &BTreeMap::new()).ok()
            }
            Self::Name(_) | Self::Label { .. } => None,
        }
    }
}

impl Selector {
    pub fn new(terms: &[String]) -> Self {
        let mut selector = Self::default();
        for text in terms.iter().map(|text| text.trim()) {
            if let Some(rest) = text.strip_prefix('!') {
                selector.excluded.push(SelectorTerm::parse(rest));
            } else if text.contains("!=") {
                let label = text.replacen("!=", "=", 1);
                selector.excluded.push(SelectorTerm::parse(&label));
            } else {
                selector.included.push(SelectorTerm::parse(text));
            }
        }
        selector
    }

    fn terms(&self) -> impl Iterator<Item = &SelectorTerm> {
        self.included.iter().chain(&self.excluded)
    }

    /// Its terms, if they are names alone and leave nothing out.
    pub fn plain_names(&self) -> Option<Vec<&str>> {
        if !self.excluded.is_empty() {
            return None;
        }
        if self.included.is_empty() {
            return Some(vec![groups::ALL]);
        }
        let names = self.included.iter().map(|term| match term {
            SelectorTerm::Name(name) => Some(name.as_str()),
            SelectorTerm::Label { .. } => None,
        });
        names.collect()
    }

    pub fn has_labels(&self) -> bool {
        self.terms().any(|term| term.label_key().is_some())
    }

    /// Whether the file alone tells which hosts it picks.
    pub fn is_settled_by(&self, hosts: &[Host]) -> bool {
        self.terms().all(|term| term.pick_offline(hosts).is_some())
    }

    /// The hosts that could be picked. Where a term may be a name that only the host knows, all could.
    pub fn candidates(&self, hosts: &[Host]) -> BTreeSet<HostId> {
        let each = self.included.iter().map(|term| term.pick_offline(hosts));
        let mut candidates: BTreeSet<HostId> = match each.collect::<Option<Vec<_>>>() {
            Some(picked) if !picked.is_empty() => picked.into_iter().flatten().collect(),
            _ => all(hosts),
        };
        for term in &self.excluded {
            candidates = &candidates - &term.pick_offline(hosts).unwrap_or_default();
        }
        candidates
    }

    /// Names add up. Labels narrow them to the hosts that have one of the given values for every
    /// key, as with kubectl. The exclusions come last, wherever they stand.
    pub fn pick(
        &self,
        hosts: &[Host],
        traits: &BTreeMap<HostId, Traits>,
    ) -> Result<BTreeSet<HostId>, NoMatch> {
        let mut by_key: BTreeMap<Option<&str>, BTreeSet<HostId>> = BTreeMap::new();
        for term in &self.included {
            let matching = term.pick(hosts, traits)?;
            by_key.entry(term.label_key()).or_default().extend(matching);
        }
        let each = by_key.into_values();
        let mut picked = each.fold(all(hosts), |so_far, next| &so_far & &next);
        for term in &self.excluded {
            picked = &picked - &term.pick(hosts, traits)?;
        }
        if picked.is_empty() {
            return Err(NoMatch::Nothing);
        }
        Ok(picked)
    }
}
