//! Whether a joining host and the controllers reach each other, on the ports that they will use.

use std::net::IpAddr;

use serde_json::Value;

use super::preflight::{self, PreflightProblem, hook_doubt};
use crate::config::{HostId, PreflightCheck};
use crate::facts::{Destination, HostFacts};
use crate::k0s::config as k0s_config;
use crate::k0s::ports::{self, Port, Server};
use crate::plan::policy::requirement::Route;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Action, Code, Finding, ReasonKind};
use crate::render;

/// A route, and what may change whether it works.
pub struct RouteProbe<'a> {
    pub route: Route,
    from: &'a HostWork<'a>,
    doubt: Option<&'static str>,
    /// The host before whose start it is tried again, where a hook or a file may open it by then.
    pub is_asked_again_by: Option<HostId>,
}

/// A controller that stays, as it is going to listen.
struct ListeningController<'a> {
    work: &'a HostWork<'a>,
    facts: &'a HostFacts,
    config: &'a Value,
    ports: Vec<Port>,
    /// Whether it listens so already.
    is_serving: bool,
}

impl<'a> ListeningController<'a> {
    /// `None` also for one that is down, or whose k0s.yaml is not known.
    fn of(scope: &Scope<'a>, work: &'a HostWork<'a>) -> Option<Self> {
        let observed = scope.inputs.observed;
        let facts = observed.facts(work.host.id)?;
        let is_ready = observed.control_plane.is_ready(work.host.id);
        let is_coming = work.action == Action::Install;
        if !work.host.role.is_controller() || work.host.reset || !(is_ready || is_coming) {
            return None;
        }
        let (flags, config) = match work.target {
            Some(target) => (&target.desired.flags, target.desired.config()?),
            None => (facts.flags()?, facts.k0s_config()?),
        };
        let is_edited = work.has_reason(ReasonKind::Config) || work.has_reason(ReasonKind::Flag);
        let mut ports = ports::of_controller(work.host.role, flags, config);
        // The API holds the port in use, and the file's may be another.
        if scope.diff.dynamic_config && is_ready {
            ports.retain(|port| port.server != Server::Konnectivity);
        }
        Some(Self {
            work,
            facts,
            ports,
            config,
            is_serving: is_ready && !is_edited,
        })
    }

    /// Where others reach a port. A virtual IP may have no holder yet, so the controllers stand for it.
    fn destination(&self, port: &Port) -> Option<Destination> {
        let virtual_ips = k0s_config::virtual_ips(self.config);
        let mut named = port.named_addresses(self.config).into_iter();
        let (address, port) = match named.find(|(address, _)| !virtual_ips.contains(address)) {
            Some((address, number)) => (address.to_owned(), number),
            None => (
                render::first_address(self.facts, &virtual_ips)?.to_string(),
                port.number,
            ),
        };
        Some(Destination { address, port })
    }

    fn is_needed_by(&self, other: &HostWork, server: Server) -> bool {
        let joins = other.action == Action::Install;
        let role = other.host.role;
        let is_new = self.work.action == Action::Install;
        match server {
            Server::Api | Server::Konnectivity => joins && role.runs_pods(),
            Server::Join => joins && role.is_controller(),
            // A member that its peers cannot reach counts against the quorum.
            Server::EtcdPeers => (joins || is_new) && role.is_controller(),
            Server::EtcdClients | Server::Kubelet => false,
        }
    }

    /// Why a route may work for k0s and not for a plain connection. etcd's members call each other
    /// directly, and one that is cut off costs a quorum.
    fn lasting_doubt(&self, from: &HostWork, route: &Route) -> Option<&'static str> {
        let mut variables = from.host.environment.keys();
        if route.server == Server::EtcdPeers {
            None
        } else if !self.is_serving && !self.facts.has_address(&route.to.address) {
            Some("that address may answer only once a controller runs behind it")
        } else if variables.any(|name| name.eq_ignore_ascii_case("HTTPS_PROXY")) {
            Some("it may go through its proxy")
        } else {
            None
        }
    }

    fn probe(&self, scope: &Scope, from: &'a HostWork<'a>, port: &Port) -> Option<RouteProbe<'a>> {
        let route = Route {
            from: from.host.id,
            to: self.destination(port)?,
            server: port.server,
            is_served: self.is_serving,
        };
        let is_named = route.to.address.parse::<IpAddr>().is_err();
        let passing_doubt = if is_named && from.host.uploads("/etc/hosts") {
            Some("its `files` may give that name an address, and it is asked again after them")
        } else {
            hook_doubt(from).or(hook_doubt(self.work))
        };
        let lasting_doubt = self.lasting_doubt(from, &route);
        let installed = [from, self.work]
            .into_iter()
            .filter(|work| work.action == Action::Install);
        let last = installed.max_by_key(|work| {
            (
                work.wave(),
                scope.diff.bootstrap != Some(work.host.id),
                work.host.id,
            )
        });
        let is_asked_again = passing_doubt.is_some() && lasting_doubt.is_none();
        Some(RouteProbe {
            route,
            from,
            doubt: lasting_doubt.or(passing_doubt),
            is_asked_again_by: if is_asked_again {
                last.map(|work| work.host.id)
            } else {
                None
            },
        })
    }
}

pub fn probes<'a>(scope: &'a Scope<'a>) -> Vec<RouteProbe<'a>> {
    let joins = scope.changed().any(|work| work.action == Action::Install);
    if !joins || scope.inputs.skips(PreflightCheck::Network) {
        return Vec::new();
    }
    let controllers = scope
        .hosts
        .iter()
        .filter_map(|work| ListeningController::of(scope, work));
    let controllers: Vec<ListeningController> = controllers.collect();
    let mut probes = Vec::new();
    for from in scope.hosts.iter().filter(|work| work.target.is_some()) {
        let mut own: Vec<RouteProbe> = Vec::new();
        for controller in controllers
            .iter()
            .filter(|controller| controller.work.host.id != from.host.id)
        {
            let needed = controller
                .ports
                .iter()
                .filter(|port| controller.is_needed_by(from, port.server));
            own.extend(needed.filter_map(|port| controller.probe(scope, from, port)));
        }
        // A load balancer stands for every controller.
        own.sort_by_key(|probe| (probe.route.to.clone(), !probe.route.is_served));
        own.dedup_by_key(|probe| probe.route.to.clone());
        probes.append(&mut own);
    }
    probes
}

pub fn check(scope: &Scope, probe: &RouteProbe) -> Option<Finding> {
    let host = probe.from.host;
    let facts = preflight::answer(scope.inputs, host)?;
    if !facts.connections.contains_key(&probe.route.to) {
        let problem = "its network is not checked, as that takes bash or busybox";
        return Some(Code::PreflightDoubt.about(host, problem));
    }
    let problem = probe.route.problem(facts)?;
    let found = PreflightProblem {
        check: PreflightCheck::Network,
        problem: format!("it {problem}"),
        fix: "Let it through the firewalls on the way".to_owned(),
        doubt: probe.doubt,
    };
    found.finding(scope.inputs, host)
}
