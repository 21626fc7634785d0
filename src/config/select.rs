//! `--hosts`: picking hosts by name, address, role or glob.

use super::Host;

#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<String>);

#[derive(Debug, thiserror::Error)]
#[error("--hosts {0} matches no host; give an address, a host name, a role or a glob")]
pub struct NoMatch(String);

impl Selector {
    pub fn new(terms: &[String]) -> Self {
        Self(
            terms
                .iter()
                .map(|term| term.trim().to_lowercase())
                .collect(),
        )
    }

    /// Which hosts could be picked. Where a term may be a name that only the host knows, all could.
    pub fn worth_asking(&self, hosts: &[Host]) -> Vec<bool> {
        let has_glob = self.0.iter().any(|term| super::source::is_glob(term));
        self.pick(hosts, |_| None)
            .ok()
            .filter(|_| !has_glob)
            .unwrap_or_else(|| vec![true; hosts.len()])
    }

    /// Whether each host is picked; without terms, all are. `own_name` gives what a host calls itself.
    pub fn pick<'a>(
        &self,
        hosts: &[Host],
        own_name: impl Fn(usize) -> Option<&'a str>,
    ) -> Result<Vec<bool>, NoMatch> {
        let mut picked = vec![self.0.is_empty(); hosts.len()];
        for term in &self.0 {
            let pattern = glob::Pattern::new(term).ok();
            let fits = |name: &str| {
                name.eq_ignore_ascii_case(term)
                    || pattern
                        .as_ref()
                        .is_some_and(|p| p.matches(&name.to_lowercase()))
            };
            let mut any = false;
            for (i, host) in hosts.iter().enumerate() {
                let names = [
                    Some(host.name.as_str()),
                    Some(host.address()),
                    host.hostname.as_deref(),
                    host.private_address.as_deref(),
                    own_name(i),
                ];
                // A glob such as `w*` is meant for names, so roles match whole.
                if [host.role.name(), host.role.command()].contains(&term.as_str())
                    || names.into_iter().flatten().any(fits)
                {
                    (picked[i], any) = (true, true);
                }
            }
            if !any {
                return Err(NoMatch(term.clone()));
            }
        }
        Ok(picked)
    }
}
