//! Finding the hosts for the commands that make no plan.

use std::collections::BTreeSet;

use super::Error;
use crate::config::select::Selector;
use crate::config::{Cluster, Host, HostId, HostName};
use crate::exec::Driver;
use crate::plan::selection;
use crate::report;
use crate::text::some_of;

pub fn controllers() -> Selector {
    Selector::new(&["controller".to_owned()])
}

/// Those of `picked` that may be touched, in the file's order. A removed host may be someone else's by now.
pub fn in_service(driver: &Driver, picked: BTreeSet<HostId>) -> Result<Vec<&Host>, Error> {
    let hosts = picked.into_iter().map(|id| &driver.cluster[id]);
    let (skipped, hosts): (Vec<&Host>, Vec<&Host>) =
        hosts.partition(|host| host.maintenance || host.reset);
    if !skipped.is_empty() {
        let names = some_of(skipped.iter().map(|host| driver.name(host.id)), 6);
        report::warning(format!(
            "{names}: skipped, as the file has `maintenance: true` or `reset: true`"
        ));
    }
    if hosts.is_empty() {
        return Err(Error::usage("no host is left to work on"));
    }
    Ok(hosts)
}

/// The cluster is asked only if the file cannot tell.
pub async fn pick<'a>(driver: &'a Driver, selector: &Selector) -> Result<Vec<&'a Host>, Error> {
    let picked = if selector.is_settled_by(&driver.cluster.hosts) {
        selection::select(selector, &driver.cluster, None)?
    } else {
        driver.observe(selector).await?.selected
    };
    in_service(driver, picked)
}

/// For a host that has not been observed, and has given its host name.
pub fn name(host: &Host, hostname: &str) -> HostName {
    let own = host.stated_node_name();
    host.name
        .called(&own.unwrap_or_else(|| hostname.to_lowercase()))
}

/// The controllers whose history gets a run.
pub fn recorders(cluster: &Cluster) -> Vec<HostId> {
    cluster.serving_controllers().map(|host| host.id).collect()
}
