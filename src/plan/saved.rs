//! A saved plan: the plan as it was reviewed, and fingerprints of all that it rested on. It holds
//! no secret, so applying it means planning again and finding that nothing has moved.

use std::collections::{BTreeMap, BTreeSet};

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Code, Consents, Intent, Plan};
use crate::config::{Cluster, HostName, PreflightCheck};
use crate::digest::Digest;
use crate::facts::resources::WorkloadId;
use crate::facts::{HostFacts, Observed};
use crate::k0s::Version;
use crate::secret;

const FORMAT: u32 = 1;

/// The command line that made the plan.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invocation {
    pub config: Vec<String>,
    pub hosts: Vec<String>,
    pub k0s_version: Option<Version>,
    pub no_drain: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skip_preflight: Vec<PreflightCheck>,
    pub intent: Intent,
    #[serde(default, skip_serializing_if = "Consents::is_empty")]
    pub allow: Consents,
    /// Absent where the file decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_timeout: Option<Duration>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_wait: bool,
}

/// The content of the file that `plan --out` writes.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    format_version: u32,
    pub invocation: Invocation,
    /// Goes into every fingerprint, so that none can be looked up or compared across plans.
    salt: String,
    config: Digest,
    local_files: BTreeMap<String, Digest>,
    hosts: BTreeMap<HostName, Digest>,
    plan: Value,
}

/// Why a file cannot be applied as a saved plan.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("it is not a saved plan: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("it has format version {0}, and this muster reads version {FORMAT}")]
    Newer(Value),
}

/// What a reviewer agreed to for one host or object. The order is not part of it, as that may
/// follow etcd's leader.
#[derive(PartialEq, Eq)]
struct Reviewed {
    action: String,
    drain: bool,
    version: Option<String>,
    /// Those of a Node, or of the dynamic configuration.
    api_changes: Vec<Value>,
}

impl Reviewed {
    fn of(entry: &Value) -> Self {
        let on_node = items(&entry["changes"]).filter(|change| change["kind"] == "node");
        Self {
            action: text(&entry["action"]).to_owned(),
            drain: entry["drain"] == true,
            version: entry["version"].as_str().map(str::to_owned),
            api_changes: on_node
                .chain(items(&entry["settings"]))
                .map(|change| json!([change["subject"], change["to"]]))
                .collect(),
        }
    }

    fn does_nothing(&self) -> bool {
        matches!(self.action.as_str(), "none" | "keep" | "abandoned")
    }

    /// Whether a later round may do `later` under this entry.
    fn covers(&self, later: &Self) -> bool {
        // A plan that could not know a local binary's version says so, and shows a restart.
        let same_version = self.version.is_none() || self.version == later.version;
        let same_action = self.action == later.action
            || (self.version.is_none() && self.action == "restart" && later.action == "upgrade");
        // A `controller+worker` may restart again after its upgrade, for its worker profile.
        let same_action = same_action || (self.action == "upgrade" && later.action == "restart");
        let is_same = same_action && same_version && self.drain == later.drain;
        let is_less = later.action == "write" && !self.does_nothing();
        (is_same || is_less)
            && later
                .api_changes
                .iter()
                .all(|change| self.api_changes.contains(change))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn reviewed(plan: &Value) -> BTreeMap<String, Reviewed> {
    let mut entries = BTreeMap::new();
    for host in items(&plan["hosts"]) {
        entries.insert(format!("host {}", text(&host["name"])), Reviewed::of(host));
    }
    for hop in items(&plan["hops"]) {
        let entry = json!({"action": "upgrade", "version": hop["version"]});
        for name in items(&hop["controllers"]).chain(items(&hop["workers"])) {
            let what = format!("host {} to k0s {}", text(name), text(&hop["version"]));
            entries.insert(what, Reviewed::of(&entry));
        }
    }
    for object in items(&plan["objects"]) {
        let name = format!(
            "{} {}/{}",
            text(&object["kind"]),
            text(&object["namespace"]),
            text(&object["name"])
        );
        entries.insert(name, Reviewed::of(object));
    }
    entries
}

/// The workloads that a plan shows with a gap in their service. Jobs and bare pods come and go, and
/// their names with them, so they are not bound.
fn gaps(plan: &Value) -> BTreeSet<(WorkloadId, &'static str)> {
    let mut gaps = BTreeSet::new();
    for entry in items(&plan["workloads"]).filter(|entry| entry["oneOff"] != true) {
        let gap = match text(&entry["fate"]) {
            "interrupt" => "is interrupted",
            "stay" if entry["lastReplica"] == true => {
                "stays through a restart with its last replica"
            }
            _ => continue,
        };
        let id = WorkloadId::deserialize(entry).ok();
        gaps.extend(id.map(|id| (id, gap)));
    }
    gaps
}

/// The losses that a plan shows, by their codes, subjects and messages.
fn losses(plan: &Value) -> BTreeSet<[&str; 3]> {
    let findings = items(&plan["findings"]).filter(|finding| {
        Code::deserialize(&finding["code"])
            .is_ok_and(|code| Code::consents().any(|consent| consent == code))
    });
    findings
        .map(|finding| {
            [
                &finding["code"],
                &finding["subject"]["name"],
                &finding["message"],
            ]
            .map(text)
        })
        .collect()
}

/// What a plan takes from a host. Clocks, free space and renewed certificates are left out.
fn state(facts: &HostFacts) -> Value {
    let pki = format!("{}/pki/", facts.paths.data_dir);
    let own = facts
        .files
        .iter()
        .filter(|(path, _)| !path.starts_with(&pki));
    let files: Vec<Value> = own
        .map(|(path, file)| json!([path, file.digest, file.mode, file.user, file.group]))
        .collect();
    let process = facts.process.as_ref().map(|process| &process.instance);
    json!([
        files,
        process,
        facts.drop_ins,
        facts.environment_files,
        facts.enabled,
        facts.cluster_id()
    ])
}

fn masked(plan: &Value) -> Value {
    let text = secret::mask_credentials(&format!("{plan:#}"));
    serde_json::from_str(&text).expect("masking leaves JSON whole")
}

fn fingerprint(salt: &str, value: Value) -> Digest {
    Digest::of(format!("{salt}{value}"))
}

fn differing<'a, K: Ord, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> BTreeSet<&'a K> {
    old.keys()
        .chain(new.keys())
        .filter(|key| old.get(key) != new.get(key))
        .collect()
}

impl Saved {
    pub fn new(
        invocation: Invocation,
        salt: String,
        cluster: &Cluster,
        observed: &Observed,
        plan: &Plan,
    ) -> Self {
        let mut local_files = BTreeMap::new();
        for (path, file) in &observed.local.files {
            // Relative to the config, so that a checkout in another directory is the same.
            let name = path.strip_prefix(&cluster.directory).unwrap_or(path);
            local_files.insert(
                name.display().to_string(),
                fingerprint(&salt, json!(file.digest)),
            );
        }
        let mut hosts = BTreeMap::new();
        for (id, facts) in observed
            .reached()
            .filter(|(id, _)| observed.is_selected(*id) && !cluster[*id].maintenance)
        {
            hosts.insert(cluster[id].name.clone(), fingerprint(&salt, state(facts)));
        }
        Self {
            format_version: FORMAT,
            invocation,
            config: fingerprint(&salt, json!(cluster.digest)),
            local_files,
            hosts,
            plan: masked(&json!(plan)),
            salt,
        }
    }

    pub fn parse(text: &str) -> Result<Self, Unusable> {
        let value: Value = serde_json::from_str(text)?;
        if value["formatVersion"]
            .as_u64()
            .is_some_and(|version| version > FORMAT.into())
        {
            return Err(Unusable::Newer(value["formatVersion"].clone()));
        }
        let saved: Self = serde_json::from_value(value)?;
        Ok(Self {
            plan: masked(&saved.plan),
            ..saved
        })
    }

    /// The workloads that it shows may be interrupted. A plan of the first release names no
    /// workloads, and so binds none.
    pub fn interruptions(&self) -> Option<BTreeSet<WorkloadId>> {
        let shown = self.plan["workloads"].as_array()?.iter().filter(|entry| {
            entry["fate"] == "interrupt"
                || items(&entry["fallbacks"]).any(|fate| fate == "interrupt")
        });
        Some(
            shown
                .filter_map(|entry| WorkloadId::deserialize(entry).ok())
                .collect(),
        )
    }

    /// The losses, the gaps in services and the pace that the reviewer has not seen.
    fn unseen(&self, now: &Self) -> Vec<String> {
        let mut unseen = Vec::new();
        let shown = losses(&self.plan);
        for [code, subject, message] in losses(&now.plan) {
            // A hop's finding is shown with its version before it.
            if !shown
                .iter()
                .any(|old| old[..2] == [code, subject] && old[2].ends_with(message))
            {
                unseen.push(format!(
                    "the saved plan did not show that {message} [{code}]"
                ));
            }
        }
        if !self.plan["workloads"].is_null() {
            for (id, gap) in gaps(&now.plan).difference(&gaps(&self.plan)) {
                unseen.push(format!("the saved plan did not show that {id} {gap}"));
            }
        }
        let [shown, planned] = [self, now].map(|saved| saved.plan["workerBudget"].as_u64());
        if planned > shown {
            unseen.push("more workers would restart at once than the saved plan showed".to_owned());
        }
        unseen
    }

    fn again(&self, cluster: &Cluster, observed: &Observed, plan: &Plan) -> Self {
        Self::new(
            self.invocation.clone(),
            self.salt.clone(),
            cluster,
            observed,
            plan,
        )
    }

    fn moved_locally(&self, now: &Self) -> Vec<String> {
        let mut moved = Vec::new();
        if now.config != self.config {
            moved.push("the config has changed".to_owned());
        }
        for path in differing(&self.local_files, &now.local_files) {
            moved.push(format!("the local file {path} has changed"));
        }
        moved
    }

    /// What is no longer as it was when the plan was made.
    pub fn moved(&self, cluster: &Cluster, observed: &Observed, plan: &Plan) -> Vec<String> {
        let now = self.again(cluster, observed, plan);
        let mut moved = self.moved_locally(&now);
        for host in differing(&self.hosts, &now.hosts) {
            moved.push(format!("host {host} has changed"));
        }
        if moved.is_empty() {
            for what in differing(&reviewed(&self.plan), &reviewed(&now.plan)) {
                moved.push(format!("the plan for {what} is no longer the same"));
            }
            moved.extend(self.unseen(&now));
        }
        moved
    }

    /// What a later round would do that the saved plan did not show.
    pub fn exceeded_by(&self, cluster: &Cluster, observed: &Observed, plan: &Plan) -> Vec<String> {
        let now = self.again(cluster, observed, plan);
        let shown = reviewed(&self.plan);
        let mut excess = self.moved_locally(&now);
        excess.extend(self.unseen(&now));
        for (what, later) in reviewed(&now.plan) {
            if !later.does_nothing() && !shown.get(&what).is_some_and(|entry| entry.covers(&later))
            {
                excess.push(format!(
                    "the saved plan did not show this {} of {what}",
                    later.action
                ));
            }
        }
        excess
    }
}
