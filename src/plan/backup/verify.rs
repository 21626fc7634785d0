//! `backup --verify`: a copy of the control plane is started from an archive, on one controller and
//! cut off from all else.

use std::path::Path;

use serde_json::{Value, json};

use crate::config::{Host, tree};
use crate::facts::{Archive, HostFacts, STATE_DIR};
use crate::k0s::config::{self as k0s_config, API_ADDRESS, Database, PEER_ADDRESS};
use crate::k0s::table;
use crate::plan::check::host::lack_of_room;
use crate::plan::{
    Adaptation, Cleanup, Code, Findings, HostTask, Inputs, Need, Phase, PhaseName, Plan, Schedule,
    Step, Verification,
};

/// The programs that k0s unpacks, and etcd's log.
const ROOM_BESIDE_THE_DATA: u64 = 700 << 20;
/// The archive's database is unpacked, and then restored.
const COPIES: u64 = 2;

const API_ARGUMENTS: &str = "/spec/api/extraArgs";
/// All that the copy takes of the archive's k0s.yaml. Nothing else is needed to serve the data, and
/// much else names an address, a database or a chart.
const SETTINGS: [&str; 8] = [
    API_ARGUMENTS,
    "/spec/featureGates",
    "/spec/installConfig",
    "/spec/network/serviceCIDR",
    "/spec/network/podCIDR",
    "/spec/network/dualStack",
    "/spec/network/primaryAddressFamily",
    "/spec/storage/etcd/extraArgs/quota-backend-bytes",
];

/// How the arguments of the API server begin that write to the host, or lead out of the copy.
const DROPPED: [&str; 6] = [
    "audit-log-",
    "audit-webhook-",
    "etcd-",
    "bind-address",
    "advertise-address",
    "secure-port",
];

/// The components that the copy runs without. The applier would find its manifests missing, and
/// delete what they have made, CRDs with all their objects included.
const DISABLED: [&str; 4] = [
    "applier-manager",
    "autopilot",
    "helm",
    "konnectivity-server",
];

/// The bytes of disk that a copy of the control plane takes on a controller.
pub fn room(facts: &HostFacts) -> u64 {
    ROOM_BESIDE_THE_DATA + COPIES * facts.etcd_size
}

/// The copy of one archive on one controller.
struct ArchiveCopy<'a> {
    archive: &'a Archive,
    host: &'a Host,
    facts: &'a HostFacts,
    findings: Findings,
}

impl ArchiveCopy<'_> {
    /// From the ranges that are reserved for documentation.
    fn address(&self) -> &'static str {
        let config = self.archive.config.as_ref().unwrap_or_default();
        let range = k0s_config::text(config, "/spec/network/serviceCIDR");
        if k0s_config::prefers_ipv6(config) || range.is_some_and(|range| range.contains(':')) {
            "2001:db8::1"
        } else {
            "192.0.2.1"
        }
    }

    /// Points an argument at the archive's copy of its file, so that the host's cannot hide a lack.
    fn redirect(&mut self, name: &str, value: &mut Value) {
        let data_dir = &self.facts.paths.data_dir;
        let Some(path) = value.as_str().filter(|path| path.starts_with('/')) else {
            return;
        };
        let is_read = name.ends_with("-file") || name.ends_with("-config");
        if self.archive.files.contains_key(path) {
            *value = format!("{data_dir}/muster/files{path}").into();
        } else if is_read && !path.starts_with(&format!("{data_dir}/pki/")) {
            let problem = format!("the backup lacks {path}, which the API server needs");
            let finding = Code::BackupIncomplete.about_cluster(problem);
            self.findings
                .add(finding.warning_unless(!self.host.uploads(path)));
        }
    }

    fn config(&mut self) -> Value {
        let own = self.archive.config.as_ref().unwrap_or_default();
        let mut config = k0s_config::empty();
        for setting in SETTINGS {
            if let Some(value) = own.pointer(setting) {
                k0s_config::set(&mut config, setting, value.clone());
            }
        }
        for word in k0s_config::strings(own, "/spec/api/rawArgs") {
            if let Some(flag) = word.strip_prefix("--")
                && let Some(name) = flag.split('=').next()
                && let Some(value) = k0s_config::argument(own, "/spec/api", name)
                && !value.starts_with("--")
            {
                k0s_config::set(
                    &mut config,
                    &format!("{API_ARGUMENTS}/{name}"),
                    value.into(),
                );
            }
        }
        if let Some(Value::Object(arguments)) = config.pointer_mut(API_ARGUMENTS) {
            arguments.retain(|name, _| !DROPPED.iter().any(|start| name.starts_with(start)));
            for (name, value) in arguments {
                self.redirect(name, value);
            }
        }
        k0s_config::set(&mut config, "/spec/telemetry/enabled", false.into());
        k0s_config::set(&mut config, API_ADDRESS, self.address().into());
        if self.archive.database == Some(Database::Sqlite) {
            config["spec"]["storage"] = json!({"type": "kine"});
        } else {
            k0s_config::set(&mut config, PEER_ADDRESS, self.address().into());
        }
        config
    }

    fn disabled_components(&self) -> String {
        let version = self.facts.disk_version();
        let is_known = |name: &&str| table::reject_component(name, version.as_ref()).is_none();
        Vec::from_iter(DISABLED.into_iter().filter(is_known)).join(",")
    }

    fn check(&mut self) {
        if self.archive.database.is_none() {
            let problem = "the backup holds certificates and no data";
            self.findings.add(
                Code::BackupIncomplete
                    .about_cluster(problem)
                    .with_fix("Back the database up with its own tools"),
            );
        }
        if let (Some(taken), Some(own)) = (&self.archive.version, self.facts.disk_version())
            && taken.line() > own.line()
        {
            let problem = format!("it has k0s {own}, and the backup was taken on {taken}");
            self.findings.add(
                Code::BackupMismatch
                    .about(self.host, problem)
                    .with_fix("Verify it on a cluster of that version"),
            );
        }
        let needed = room(self.facts);
        self.findings.extend(lack_of_room(
            self.host, self.facts, STATE_DIR, needed, "the copy",
        ));
    }
}

pub fn plan(path: &Path, inputs: Inputs) -> Plan {
    let (cluster, observed) = (inputs.cluster, inputs.observed);
    let mut plan = Plan::empty(cluster);
    let Some(archive) = &observed.local.archive else {
        plan.needs.push(Need::Archive(path.to_owned()));
        return plan;
    };
    let installed = observed.reached().filter(|(id, facts)| {
        cluster.serves_runs(&cluster[*id])
            && facts.has_had_cluster()
            && facts.disk_version().is_some()
    });
    // The copy takes processor time, which etcd's leader can spare least.
    let Some((id, facts)) = installed.min_by_key(|(id, _)| observed.control_plane.is_leader(*id))
    else {
        let finding =
            Code::NoCluster.about_cluster("no controller has a k0s to start the copy with");
        plan.findings
            .add(finding.with_fix("`muster restore` starts the cluster itself from the backup"));
        return plan;
    };
    let mut copy = ArchiveCopy {
        archive,
        host: &cluster[id],
        facts,
        findings: Findings::default(),
    };
    copy.check();
    let step = Step::Verify(Box::new(Verification {
        paths: facts.paths.clone(),
        archive: path.to_owned(),
        changes: Adaptation {
            config: Some(tree::to_yaml(&copy.config())),
            left_out: vec!["images".to_owned(), "manifests".to_owned()],
            revision: None,
        },
        address: copy.address(),
        disabled_components: copy.disabled_components(),
    }));
    let tasks = vec![HostTask::new(id, vec![step])];
    Plan {
        phases: Vec::from_iter(Phase::on_hosts(
            PhaseName::Verify,
            Schedule::OneAtATime,
            tasks,
        )),
        cleanup: Cleanup::tidying(cluster, [copy.host].into_iter()),
        findings: copy.findings,
        ..plan
    }
}
