//! The values of flags that k0s passes on unread, and that the program which gets them refuses.

use std::collections::BTreeSet;

use super::flags::{entries, entry_key};
use super::schema::{self, Shape, keys};
use super::{Flags, Role, Version, labels, table};

/// One flag that would keep a host from working.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Some of the flag's text, to find it in the file by.
    pub written: String,
    pub message: String,
    /// Not so if the version may accept more than muster knows of.
    pub is_sure: bool,
}

const VERBOSITY: Shape = Shape::Integer(0, i32::MAX as i64);
const CONTAINERD_LEVELS: Shape = Shape::OneOf(&[
    "debug", "error", "fatal", "info", "panic", "trace", "warn", "warning",
]);
const ETCD_LEVELS: Shape =
    Shape::OneOf(&["debug", "dpanic", "error", "fatal", "info", "panic", "warn"]);
const IPTABLES_MODES: Shape = Shape::OneOf(&["auto", "legacy", "nft"]);
const K0S_GATES: Shape = Shape::Map(&[keys("IPv6SingleStack", Shape::Bool)]);

struct Search<'a> {
    flags: &'a Flags,
    version: Option<&'a Version>,
    found: Vec<Refusal>,
}

impl Search<'_> {
    fn report(&mut self, written: &str, problem: Option<String>) {
        let is_sure = self.version.is_none_or(table::describes);
        self.add(is_sure, written, problem);
    }

    fn add(&mut self, is_sure: bool, written: &str, problem: Option<String>) {
        self.found.extend(problem.map(|message| Refusal {
            written: written.to_owned(),
            message,
            is_sure,
        }));
    }

    fn value(&mut self, name: &str, shape: Shape) {
        if let Some(text) = self.flags.text(name) {
            self.report(
                name,
                schema::argument_problem(&format!("`--{name}`"), text, shape),
            );
        }
    }

    /// Only the levels of the programs that this role runs are read.
    fn log_levels(&mut self, role: Role) {
        for (program, level) in self.flags.pairs("logging") {
            let (runs, shape) = match program {
                "containerd" => (role.runs_pods(), CONTAINERD_LEVELS),
                "kubelet" => (role.runs_pods(), VERBOSITY),
                "etcd" => (role.is_controller(), ETCD_LEVELS),
                _ => (role.is_controller(), VERBOSITY),
            };
            if runs && table::LOG_LEVELS.iter().any(|(known, _)| *known == program) {
                let subject = format!("`{program}` in `--logging`");
                let problem = schema::argument_problem(&subject, &level.to_lowercase(), shape);
                self.report(&format!("{program}="), problem);
            }
        }
    }

    fn feature_gates(&mut self) {
        let is_listed = self.version.is_some_and(schema::lists_arguments);
        for (gate, state) in self.flags.pairs("feature-gates") {
            let problem = schema::argument_problem(
                "`--feature-gates`",
                &format!("{gate}={state}"),
                K0S_GATES,
            );
            let advice = " (Kubernetes' own gates go under `featureGates` in k0s.yaml)";
            self.add(is_listed, gate, problem.map(|problem| problem + advice));
        }
    }

    fn labels(&mut self) {
        for (key, value) in self.flags.node_labels() {
            self.report(key, labels::refusal(key, value));
        }
    }

    fn taints(&mut self) {
        let direct = entries(
            self.flags
                .kubelet_arg("--register-with-taints")
                .unwrap_or_default(),
        );
        for taint in direct {
            self.report(
                taint,
                labels::split_taint(taint)
                    .err()
                    .map(|error| error.to_string()),
            );
        }
        let mut seen = BTreeSet::new();
        for taint in self.flags.list("taints") {
            if !seen.insert(entry_key("taints", taint)) {
                let problem = format!(
                    "the API refuses `{taint}` beside another taint with its key and effect"
                );
                self.report(taint, Some(problem));
            }
        }
    }

    fn kubelet(&mut self) {
        let is_listed = self.version.is_some_and(schema::lists_arguments);
        for (flag, text) in self.flags.pairs("kubelet-extra-args") {
            // The kubelet reads `_` in a flag's name as `-`.
            let Some(name) = flag.strip_prefix("--").map(|name| name.replace('_', "-")) else {
                continue;
            };
            let problem = schema::kubelet_flag_problem(&name, text, self.version);
            self.add(is_listed, flag, problem);
        }
        if let Some(name) = self.flags.kubelet_arg("--hostname-override")
            && !name.is_empty()
            && !labels::is_node_name(name)
        {
            self.report(
                "--hostname-override",
                Some(format!("`--hostname-override` {}", labels::NODE_NAME_RULE)),
            );
        }
    }
}

/// What would be refused among the flags of a host with this role.
pub fn of(flags: &Flags, role: Role, version: Option<&Version>) -> Vec<Refusal> {
    let mut search = Search {
        flags,
        version,
        found: Vec::new(),
    };
    search.log_levels(role);
    search.feature_gates();
    if flags.is_on("enable-k0s-cloud-provider") {
        search.value("k0s-cloud-provider-port", Shape::Integer(0, 65535));
    }
    if role.runs_pods() {
        search.value("iptables-mode", IPTABLES_MODES);
        search.labels();
        search.taints();
        search.kubelet();
    }
    search.found
}
