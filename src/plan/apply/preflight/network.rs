//! Whether a joining host and the controllers reach each other, on the ports that they will use.

use std::net::IpAddr;

use serde_json::Value;

use super::verdict::Problem;
use crate::config::{HostId, PreflightCheck};
use crate::facts::{Destination, HostFacts};
use crate::k0s::config as k0s_config;
use crate::k0s::ports::{self, Port, Server};
use crate::plan::apply::{Draft, HostDraft};
use crate::plan::requirement::Route;
use crate::plan::{Action, Code, Findings, ReasonKind};
use crate::render;

/// A route, and what may change whether it works.
pub(super) struct Probe<'a> {
    pub route: Route,
    from: &'a HostDraft<'a>,
    doubt: Option<&'static str>,
    /// The host before whose start it is tried again, where a hook or a file may open it by then.
    pub is_asked_again_by: Option<HostId>,
}

/// A controller that stays, as it is going to listen.
struct Controller<'a> {
    draft: &'a HostDraft<'a>,
    facts: &'a HostFacts,
    config: Value,
    ports: Vec<Port>,
    /// Whether it listens so already.
    is_serving: bool,
}

impl<'a> Controller<'a> {
    /// `None` also for one that is down, or whose k0s.yaml is not known.
    fn of(draft: &Draft<'a>, one: &'a HostDraft<'a>) -> Option<Self> {
        let observed = draft.inputs.observed;
        let facts = observed.facts(one.host.id)?;
        let is_ready = observed.control_plane.is_ready(one.host.id);
        let is_coming = one.plan.action == Action::Install;
        if !one.host.role.is_controller() || one.host.reset || !(is_ready || is_coming) {
            return None;
        }
        let (flags, config) = match &one.target {
            Some(target) => (
                target.desired.flags.clone(),
                target.desired.k0s_yaml.as_ref()?.value.clone(),
            ),
            None => (facts.flags()?, facts.k0s_config()?),
        };
        let is_edited =
            one.plan.has_reason(ReasonKind::Config) || one.plan.has_reason(ReasonKind::Flag);
        let mut ports = ports::of_controller(one.host.role, &flags, &config);
        // The API holds the port in use, and the file's may be another.
        if draft.dynamic_config && is_ready {
            ports.retain(|port| port.server != Server::Konnectivity);
        }
        Some(Self {
            draft: one,
            facts,
            ports,
            config,
            is_serving: is_ready && !is_edited,
        })
    }

    /// Where others reach a port. A virtual IP may have no holder yet, so the controllers stand for it.
    fn destination(&self, port: &Port) -> Option<Destination> {
        let virtual_ips = k0s_config::virtual_ips(&self.config);
        let mut named = port.named_addresses(&self.config).into_iter();
        let (address, port) = match named.find(|(address, _)| !virtual_ips.contains(address)) {
            Some((address, number)) => (address.to_owned(), number),
            None => (
                render::first_address(self.facts, &virtual_ips)?.to_string(),
                port.number,
            ),
        };
        Some(Destination { address, port })
    }

    fn is_needed_by(&self, other: &HostDraft, server: Server) -> bool {
        let joins = other.plan.action == Action::Install;
        let role = other.host.role;
        let is_new = self.draft.plan.action == Action::Install;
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
    fn lasting_doubt(&self, from: &HostDraft, route: &Route) -> Option<&'static str> {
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

    fn probe(&self, draft: &Draft, from: &'a HostDraft<'a>, port: &Port) -> Option<Probe<'a>> {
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
            from.hook_doubt().or(self.draft.hook_doubt())
        };
        let lasting_doubt = self.lasting_doubt(from, &route);
        let installed = [from, self.draft]
            .into_iter()
            .filter(|one| one.plan.action == Action::Install);
        let last = installed.max_by_key(|one| {
            (
                one.plan.wave(),
                draft.bootstrap != Some(one.host.id),
                one.host.id,
            )
        });
        let is_asked_again = passing_doubt.is_some() && lasting_doubt.is_none();
        Some(Probe {
            route,
            from,
            doubt: lasting_doubt.or(passing_doubt),
            is_asked_again_by: if is_asked_again {
                last.map(|one| one.host.id)
            } else {
                None
            },
        })
    }
}

pub(super) fn probes<'a>(draft: &'a Draft<'a>) -> Vec<Probe<'a>> {
    let joins = draft
        .changed()
        .any(|one| one.plan.action == Action::Install);
    if !joins || draft.skips(PreflightCheck::Network) {
        return Vec::new();
    }
    let controllers = draft
        .hosts
        .iter()
        .filter_map(|one| Controller::of(draft, one));
    let controllers: Vec<Controller> = controllers.collect();
    let mut probes = Vec::new();
    for from in draft.hosts.iter().filter(|one| one.target.is_some()) {
        let mut own: Vec<Probe> = Vec::new();
        for controller in controllers
            .iter()
            .filter(|one| one.draft.host.id != from.host.id)
        {
            let needed = controller
                .ports
                .iter()
                .filter(|port| controller.is_needed_by(from, port.server));
            own.extend(needed.filter_map(|port| controller.probe(draft, from, port)));
        }
        // A load balancer stands for every controller.
        own.sort_by_key(|probe| (probe.route.to.clone(), !probe.route.is_served));
        own.dedup_by_key(|probe| probe.route.to.clone());
        probes.append(&mut own);
    }
    probes
}

pub(super) fn check(draft: &Draft, probe: &Probe, findings: &mut Findings) {
    let host = probe.from.host;
    let Some(facts) = draft.preflight_of(host) else {
        return;
    };
    if !facts.connections.contains_key(&probe.route.to) {
        let problem = "its network is not checked, as that takes bash or busybox";
        return findings.add(Code::PreflightDoubt.about(host, problem));
    }
    let Some(problem) = probe.route.problem(facts) else {
        return;
    };
    let found = Problem {
        check: PreflightCheck::Network,
        problem: format!("it {problem}"),
        fix: "Let it through the firewalls on the way".to_owned(),
        doubt: probe.doubt,
    };
    draft.report(host, found, findings);
}
