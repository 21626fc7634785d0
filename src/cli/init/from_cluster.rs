//! `muster init --from-cluster`: looks at a running cluster until the file describes all of it.

use std::path::Path;

use crate::cli::private_file::write_private;
use crate::cli::{Error, Global, session};
use crate::config::select::Selector;
use crate::config::{Cluster, HostId};
use crate::edit::inventory::InventoryHost;
use crate::edit::new_file::{self, Settings};
use crate::edit::variables::Variables;
use crate::exec::Driver;
use crate::facts::Observed;
use crate::import::{self, Imported};
use crate::k0s::config as k0s_config;
use crate::plan::{self, Apply, Command, Inputs, Request, RoundsDone};
use crate::report;
use crate::text::some_of;

/// One look finds a host, the next its directories, and the next what is in them.
const MOST_LOOKS: usize = 6;

/// The controllers that no etcd names. Behind an external address the API names none either.
async fn api_servers(driver: &Driver, observed: &Observed) -> Result<Vec<String>, Error> {
    let Some(facts) = observed.model_controller() else {
        return Ok(Vec::new());
    };
    let is_balanced = k0s_config::external_url(facts.k0s_config().unwrap_or_default()).is_some();
    if facts.has_etcd_data || is_balanced || !observed.control_plane.has_ready_api() {
        return Ok(Vec::new());
    }
    let asked = driver.api().api_servers().await;
    asked.map_err(|error| Error::failed(format!("the controllers cannot be listed: {error}")))
}

/// Without the API, the workers would be missing from the file.
fn require_cluster(cluster: &Cluster, observed: &Observed) -> Result<(), Error> {
    let first = HostId::at(0);
    let problem = match (
        observed.hosts[&first].cause(),
        observed
            .joined(first)
            .filter(|facts| facts.flags().is_some()),
        observed.nodes.cause(),
    ) {
        (Some(cause), ..) => cause.to_string(),
        (_, None, _) => "it runs no k0s cluster under systemd".to_owned(),
        (_, Some(facts), _) if !facts.is_controller() => {
            "it is a worker; name a controller".to_owned()
        }
        (.., Some(cause)) => format!("its cluster's Nodes cannot be listed: {cause}"),
        _ => return Ok(()),
    };
    Err(Error::failed(format!("{}: {problem}", cluster[first].name)))
}

/// Says where the file does not describe the cluster as it runs.
fn warn_of_differences(cluster: &Cluster, observed: &Observed) {
    let (request, done) = (
        Request::on_all_hosts(Command::Apply(Apply::default())),
        RoundsDone::default(),
    );
    let plan = plan::make(
        &request,
        Inputs::new(cluster, observed, &done, &request.consents),
    );
    for host in plan.changed().filter(|host| host.action.is_disruptive()) {
        let reasons = some_of(&host.reasons, 3);
        report::warning(format!(
            "{}: an apply would {} it: {reasons}",
            host.name, host.action
        ));
    }
    if import::has_registries(observed) {
        report::warning(
            "`spec.options.registries` is not imported; add it by hand, or an apply deletes the hosts' mirrors and logins",
        );
    }
    for host in cluster.hosts.iter().filter(|host| host.maintenance) {
        report::warning(format!(
            "{}: its k0s could not be read, so it has `maintenance: true`; complete its entry by hand",
            host.name
        ));
    }
}

fn hand_over(variables: &Variables, path: Option<&Path>) -> Result<(), Error> {
    let names = Vec::from_iter(variables.0.keys().cloned()).join(", ");
    match path {
        Some(path) => write_private(path, variables.exports().as_bytes())?,
        None if names.is_empty() => {}
        None => report::warning(format!(
            "the file needs the variables {names}, which may be secret; --env-out FILE saves their values"
        )),
    }
    Ok(())
}

fn text(imported: &Imported, settings: &Settings) -> String {
    new_file::text(
        &imported.hosts,
        &Settings {
            k0s: imported.k0s.clone(),
            options: imported.options.clone(),
            ..settings.clone()
        },
    )
}

/// `hosts` begin with a controller.
pub async fn file(
    hosts: Vec<InventoryHost>,
    settings: &Settings,
    env_out: Option<&Path>,
    global: &Global,
) -> Result<String, Error> {
    let mut imported = Imported {
        hosts,
        ..Imported::default()
    };
    for _ in 0..MOST_LOOKS {
        let file = text(&imported, settings);
        let cluster = super::load(&file, &imported.variables)?;
        let (cluster, observed, api_servers) = session::look(cluster, global, async |session| {
            let driver = &session.driver;
            let observed = driver.observe_one_cluster(&Selector::default()).await?;
            let api_servers = api_servers(driver, &observed).await?;
            Ok((driver.named_cluster(), observed, api_servers))
        })
        .await?;
        let next = import::file(&imported.hosts, &observed, &api_servers);
        let is_hopeless = observed
            .facts(HostId::at(0))
            .is_none_or(|facts| !facts.is_controller() || facts.flags().is_none());
        if is_hopeless || text(&next, settings) == file {
            require_cluster(&cluster, &observed)?;
            warn_of_differences(&cluster, &observed);
            hand_over(&next.variables, env_out)?;
            return Ok(file);
        }
        imported = next;
    }
    Err(Error::failed(
        "the cluster keeps changing; try again when no run is at work",
    ))
}
